package release

import (
	"fmt"
	"go/types"
	"strings"
)

// A listing describes packages, one promise to a line. It leaves out what may
// change freely: the names of parameters, unexported fields, and where an
// aliased type lives.
type listing struct {
	lines   []string
	aliases *strings.Replacer
}

func (l *listing) add(format string, args ...any) {
	l.lines = append(l.lines, l.aliases.Replace(fmt.Sprintf(format, args...)))
}

func typeString(t types.Type) string {
	if signature, ok := t.(*types.Signature); ok {
		return "func" + signatureString(signature)
	}
	return types.TypeString(anonymous(t), (*types.Package).Name)
}

// anonymous drops the names from a function type.
func anonymous(t types.Type) types.Type {
	signature, ok := t.(*types.Signature)
	if !ok {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var unnamed []*types.Var
		for v := range tuple.Variables() {
			unnamed = append(unnamed, types.NewParam(0, nil, "", anonymous(v.Type())))
		}
		return types.NewTuple(unnamed...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}

func signatureString(s *types.Signature) string {
	return typeParameters(s.TypeParams()) + strings.TrimPrefix(types.TypeString(anonymous(s), (*types.Package).Name), "func")
}

func typeParameters(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var each []string
	for p := range list.TypeParams() {
		each = append(each, p.Obj().Name()+" "+typeString(p.Constraint()))
	}
	return "[" + strings.Join(each, ", ") + "]"
}

func describe(pkg *types.Package) []string {
	var exported []types.Object
	var renames []string
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			exported = append(exported, object)
			if _, isType := object.(*types.TypeName); isType {
				if named, ok := types.Unalias(object.Type()).(*types.Named); ok && named.Obj().Pkg() != pkg {
					renames = append(renames, typeString(named), pkg.Name()+"."+name)
				}
			}
		}
	}
	l := listing{aliases: strings.NewReplacer(renames...)}
	for _, object := range exported {
		name := pkg.Name() + "." + object.Name()
		switch o := object.(type) {
		case *types.Const:
			l.add("%s const %s = %s", name, typeString(o.Type()), o.Val().ExactString())
		case *types.Var:
			l.add("%s var %s", name, typeString(o.Type()))
		case *types.Func:
			l.add("%s %s", name, typeString(o.Type()))
		case *types.TypeName:
			l.addType(name, types.Unalias(o.Type()))
		}
	}
	return l.lines
}

func (l *listing) addType(name string, t types.Type) {
	head := name + " type"
	if named, ok := t.(*types.Named); ok {
		head += typeParameters(named.TypeParams())
	}
	switch u := t.Underlying().(type) {
	case *types.Struct:
		l.add("%s struct", head)
		l.addFields(name, u)
	case *types.Interface:
		// A new method breaks implementations, so it must change this line.
		var names []string
		for method := range u.Methods() {
			names = append(names, method.Name())
		}
		for embedded := range u.EmbeddedTypes() {
			names = append(names, terms(embedded)...)
		}
		l.add("%s interface { %s }", head, strings.Join(names, ", "))
	default:
		l.add("%s %s", head, typeString(u))
	}
	onValue, onPointer := types.NewMethodSet(t), types.NewMethodSet(types.NewPointer(t))
	// A struct that programs hold by value may be a map's key.
	if _, isStruct := t.Underlying().(*types.Struct); isStruct && types.Comparable(t) && onPointer.Len() == onValue.Len() {
		l.add("%s comparable", name)
	}
	l.addMethods(name, "method", onValue, new(types.MethodSet))
	l.addMethods(name, "pointer method", onPointer, onValue)
}

// terms spells out the types that a constraint allows.
func terms(t types.Type) (all []string) {
	switch u := t.Underlying().(type) {
	case *types.Interface:
		for embedded := range u.EmbeddedTypes() {
			all = append(all, terms(embedded)...)
		}
	case *types.Union:
		for term := range u.Terms() {
			if term.Tilde() {
				all = append(all, term.String())
			} else {
				all = append(all, terms(term.Type())...)
			}
		}
	default:
		all = append(all, typeString(t))
	}
	return all
}

func (l *listing) addFields(name string, s *types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		if field.Exported() {
			l.add("%s", strings.TrimSpace(fmt.Sprintf("%s.%s field %s %s", name, field.Name(), typeString(field.Type()), s.Tag(i))))
		} else if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			l.addFields(name, inner)
		}
	}
}

func (l *listing) addMethods(name, kind string, set, except *types.MethodSet) {
	for selection := range set.Methods() {
		if method := selection.Obj(); method.Exported() && except.Lookup(nil, method.Name()) == nil {
			l.add("%s.%s %s%s", name, method.Name(), kind, strings.TrimPrefix(typeString(anonymous(selection.Type())), "func"))
		}
	}
}
