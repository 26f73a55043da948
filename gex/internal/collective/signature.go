package collective

import (
	"fmt"
	"math/bits"
	"reflect"
	"strings"

	"github.com/activemsg/activemsg/internal/plain"
)

// varies is the count of a call whose ranks may bring different lengths.
const varies = -1

// A call is what one rank asked for.
type call struct {
	op   Op
	elem elementType // nil if the program passes no data
	// count is the length of one rank's block, or of the vector.
	count int
	// refusal says what is wrong with the arguments. Such a call still takes part
	// in the opening exchange, so that the others fail too instead of waiting.
	refusal error

	// The data that moves first: the call's own, or the lengths of its parts.
	stage
	// rest, if set, goes on from there.
	rest func() error
}

// signature is equal on ranks whose calls agree. All tallies do.
func (c *call) signature(layout uint64) uint64 {
	head := uint64(min(c.op, OpQuiesce)) | uint64(uint32(c.root))<<32
	if c.operator != nil {
		head |= uint64(c.operator.kind()) << 8
	}
	return mix(mix(layout, head), uint64(c.count))
}

func (c *call) describe() string {
	text := c.op.String()
	switch {
	case c.elem == nil, c.op == OpAlloc:
	case c.count == varies:
		text += fmt.Sprint(" of ", c.elem)
	default:
		text += fmt.Sprint(" of ", c.count, " ", c.elem)
	}
	if c.op.reduces() && c.operator != nil {
		text += fmt.Sprint(" by ", c.operator.kind())
	}
	if c.op.rooted() {
		text += fmt.Sprint(" with root ", c.root)
	}
	if c.refusal != nil {
		text += fmt.Sprintf(" (%v)", c.refusal)
	}
	return text
}

// An elementType is comparable, and costs nothing to make.
type elementType interface {
	fmt.Stringer
	examine() element
}

type typeOf[T any] struct{}

func (typeOf[T]) String() string {
	name, layout := reflect.TypeFor[T]().String(), plain.Layout[T]()
	if strings.Contains(name, ".") {
		return name + " (" + layout + ")"
	}
	return name
}

func (typ typeOf[T]) examine() element {
	return element{typ: typ, layout: hashText(plain.Layout[T]()), err: plain.Check[T]()}
}

// An element is a type that a team has seen.
type element struct {
	typ    elementType
	layout uint64
	err    error
}

// element looks a type up. Programs use few, so a list is quickest.
func (t *Team) element(typ elementType) (layout uint64, err error) {
	if typ == nil {
		return 0, nil
	}
	for i := range t.elements {
		if e := &t.elements[i]; e.typ == typ {
			return e.layout, e.err
		}
	}
	t.elements = append(t.elements, typ.examine())
	return t.element(typ)
}

func mix(hash, x uint64) uint64 {
	hi, lo := bits.Mul64(hash*0xd6e8feb86659fd93^x^0xa0761d6478bd642f, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

func hashText(text string) uint64 {
	hash := uint64(len(text))
	for i := range len(text) {
		hash = mix(hash, uint64(text[i]))
	}
	return hash
}
