// Package plain handles values that are nothing but their bytes: types with no
// pointer, which can travel between processes as they lie in memory.
package plain

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"github.com/activemsg/activemsg/internal/errs"
)

// Check returns an error that names the first pointer in T, if it has one.
func Check[T any]() error {
	t := reflect.TypeFor[T]()
	if path, found := pointerIn(t); found != nil {
		what := t.String()
		if path != "" {
			what += fmt.Sprintf("%s is a %v, which", path, found)
		}
		return fmt.Errorf("%w: %s holds a pointer: use only numbers, booleans, arrays and structs of them", errs.ErrInvalid, what)
	}
	return nil
}

func pointerIn(t reflect.Type) (path string, found reflect.Type) {
	switch kind := t.Kind(); {
	case kind >= reflect.Bool && kind <= reflect.Complex128:
		return "", nil
	case kind == reflect.Array:
		path, found = pointerIn(t.Elem())
		return "[]" + path, found
	case kind == reflect.Struct:
		for i := range t.NumField() {
			path, found = pointerIn(t.Field(i).Type)
			if found != nil {
				return "." + t.Field(i).Name + path, found
			}
		}
		return "", nil
	}
	return "", t
}

// Layout describes T's fields, in order, without the names of its types. Two
// programs can exchange a value if they agree on its layout.
func Layout[T any]() string { return layout(reflect.TypeFor[T]()) }

func layout(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), layout(t.Elem()))
	case reflect.Struct:
		fields := make([]string, t.NumField())
		for i := range fields {
			fields[i] = t.Field(i).Name + " " + layout(t.Field(i).Type)
		}
		return "struct{" + strings.Join(fields, "; ") + "}"
	}
	return t.Kind().String()
}

// Size returns the size of a T in bytes.
func Size[T any]() int {
	var v T
	return int(unsafe.Sizeof(v))
}

// Bytes views *v, of at most 1 GiB, as bytes. Unlike unsafe.Slice, it needs no check at run time.
func Bytes[T any](v *T) []byte {
	return (*[1 << 30]byte)(unsafe.Pointer(v))[:unsafe.Sizeof(*v):unsafe.Sizeof(*v)]
}

// Load copies a T from b, which must be long enough and aligned for it.
func Load[T any](b []byte) (v T) {
	if unsafe.Sizeof(v) == 0 {
		return v
	}
	_ = b[unsafe.Sizeof(v)-1]
	return *(*T)(unsafe.Pointer(unsafe.SliceData(b)))
}

// SliceBytes views s as bytes.
func SliceBytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*Size[T]())
}

// Slice views b, which must be aligned for T, as the whole Ts that fit in it.
func Slice[T any](b []byte) []T {
	if size := Size[T](); size > 0 && len(b) >= size {
		return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/size)
	}
	return nil
}

// View is Slice for a program's own types and memory, which it checks.
func View[To, From any](s []From) ([]To, error) {
	if err := cmp.Or(Check[From](), Check[To]()); err != nil {
		return nil, err
	}
	var zero To
	switch b, size := SliceBytes(s), Size[To](); {
	case size == 0 || len(b)%size != 0:
		return nil, fmt.Errorf("%w: %d bytes are not a whole number of %v, of %d bytes each", errs.ErrInvalid, len(b), reflect.TypeFor[To](), size)
	case len(b) > 0 && uintptr(unsafe.Pointer(&b[0]))%unsafe.Alignof(zero) != 0:
		return nil, fmt.Errorf("%w: a %v must start at a multiple of %d bytes", errs.ErrMisaligned, reflect.TypeFor[To](), unsafe.Alignof(zero))
	default:
		return Slice[To](b), nil
	}
}

// Overlap says whether two slices share memory.
func Overlap[T any](a, b []T) bool {
	x, y := SliceBytes(a), SliceBytes(b)
	start := func(s []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }
	return len(x) > 0 && len(y) > 0 && start(x) < start(y)+uintptr(len(y)) && start(y) < start(x)+uintptr(len(x))
}
