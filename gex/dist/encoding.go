package dist

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"reflect"
	"unsafe"

	"github.com/activemsg/activemsg/gex"
)

// cast views a slice as one of another type that has the same layout.
func cast[To, From any](s []From) []To {
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), len(s))
}

func memoryOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

// textOf views the bytes of *v, whose kind is string.
func textOf[T any](v *T) []byte {
	s := *(*string)(unsafe.Pointer(v))
	return unsafe.Slice(unsafe.StringData(s), len(s))
}

// A batch of a Map or Counter is a run of fields, each a length and bytes.

func appendField(b, field []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// cutField panics if b is cut short, which the runtime makes the handler's error.
func cutField(b []byte) (field, rest []byte) {
	length, n := binary.Uvarint(b)
	if n <= 0 || length > uint64(len(b)-n) {
		panic(gex.ErrCorrupt)
	}
	return b[n:][:length], b[n:][length:]
}

// values encodes strings, and types that have no pointers.
type values[T any] struct{ text bool }

func newValues[T any]() (values[T], error) {
	if reflect.TypeFor[T]().Kind() == reflect.String {
		return values[T]{text: true}, nil
	}
	return values[T]{}, checkNoPointers[T]()
}

func (c values[T]) bytes(v *T) []byte {
	if c.text {
		return textOf(v)
	}
	return memoryOf(v)
}

func (c values[T]) decode(b []byte) (v T) {
	if c.text {
		*(*string)(unsafe.Pointer(&v)) = string(b)
	} else {
		copy(memoryOf(&v), b)
	}
	return v
}

// keys encodes keys so that equal ones have equal bytes, which sort as the keys do. A
// string is its bytes. Anything else is its integers in order, most significant byte
// first, with the sign bits flipped and the padding left out.
type keys[K any] struct {
	values[K]
	order []keyByte
}

// keyByte says where a byte of the encoding lies in a key's memory, which is little-endian.
type keyByte struct {
	offset uintptr
	flip   byte
}

func newKeys[K any]() (c keys[K], err error) {
	c.values, err = newValues[K]()
	if err == nil && !c.text {
		err = c.add(reflect.TypeFor[K](), 0)
	}
	return c, err
}

func (c *keys[K]) add(t reflect.Type, offset uintptr) (err error) {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			err = c.add(t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if err == nil && field.Name != "_" {
				err = c.add(field.Type, offset+field.Offset)
			}
		}
	case kind > reflect.Uintptr:
		return fmt.Errorf("%w: a key holds a %v, whose equal values may differ in their bits: use math.Float64bits", gex.ErrInvalid, t)
	default:
		first := len(c.order)
		for i := t.Size(); i > 0; i-- {
			c.order = append(c.order, keyByte{offset: offset + i - 1})
		}
		if kind >= reflect.Int && kind <= reflect.Int64 {
			c.order[first].flip = 0x80
		}
	}
	return err
}

// encode returns a key's bytes, which it builds in *room unless it is a string.
func (c *keys[K]) encode(key *K, room *[]byte) []byte {
	if c.text {
		return textOf(key)
	}
	*room = (*room)[:0]
	for _, b := range c.order {
		*room = append(*room, memoryOf(key)[b.offset]^b.flip)
	}
	return *room
}

func (c *keys[K]) decode(encoded []byte) (key K) {
	if c.text {
		return c.values.decode(encoded)
	}
	for i, b := range c.order {
		memoryOf(&key)[b.offset] = encoded[i] ^ b.flip
	}
	return key
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ownerOf hashes an encoded key to one of the ranks, alike in every process.
func ownerOf(key []byte, ranks []int) int {
	member, _ := bits.Mul64(uint64(crc32.Checksum(key, castagnoli))*0x9e3779b97f4a7c15, uint64(len(ranks)))
	return ranks[member]
}
