package gex

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"
)

// A Codec turns values into bytes and back, from any goroutine. For protobuf,
// Append is proto.MarshalOptions.MarshalAppend and Decode is proto.Unmarshal.
type Codec[T any] interface {
	// Append appends the encoding of v to buf.
	Append(buf []byte, v T) ([]byte, error)
	// Decode returns the value in data, and does not keep data.
	Decode(data []byte) (T, error)
}

// JSON returns the codec of package encoding/json, which leaves out unexported
// fields. If T holds a struct that would lose all its fields so, Join fails.
func JSON[T any]() Codec[T] { return jsonCodec[T]{} }

type jsonCodec[T any] struct{}

const jsonRemedy = `tag it json:"-", or use another codec`

func (jsonCodec[T]) Append(buf []byte, v T) ([]byte, error) {
	out := bytes.NewBuffer(buf)
	err := json.NewEncoder(out).Encode(&v)
	if _, unsupported := errors.AsType[*json.UnsupportedTypeError](err); unsupported {
		err = fmt.Errorf("%w: %s", err, jsonRemedy)
	}
	return out.Bytes(), err
}

func (jsonCodec[T]) Decode(data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

func checkJSON[T any]() error {
	t, remedy := lostInJSON(reflect.TypeFor[T](), map[reflect.Type]bool{}), "export its fields, "+jsonRemedy
	switch t {
	case nil:
		return nil
	case reflect.TypeFor[Ref]():
		remedy = "send it in a header or a collective"
	}
	return fmt.Errorf("%w: %v has no exported field, so JSON would send none of it: %s", ErrInvalid, t, remedy)
}

// lostInJSON returns a struct type within t that has fields, of which
// encoding/json sees none; or nil.
func lostInJSON(t reflect.Type, seen map[reflect.Type]bool) reflect.Type {
	p := reflect.PointerTo(t)
	if seen[t] || p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return lostInJSON(t.Elem(), seen)
	case reflect.Struct:
		visible := t.Size() == 0
		for f := range t.Fields() {
			// An embedded struct may add nothing, as a sync.Mutex does, and is let be.
			visible = visible || f.IsExported() || f.Anonymous
			if f.IsExported() && !f.Anonymous && f.Tag.Get("json") != "-" {
				if lost := lostInJSON(f.Type, seen); lost != nil {
					return lost
				}
			}
		}
		if !visible {
			return t
		}
	}
	return nil
}

// Binary returns the codec of a type with the standard library's binary
// marshalers, as in Binary[time.Time]().
func Binary[T any, P interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}]() Codec[T] {
	return binaryCodec[T, P]{}
}

type binaryCodec[T any, P interface {
	*T
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}] struct{}

func (binaryCodec[T, P]) Append(buf []byte, v T) ([]byte, error) {
	data, err := P(&v).MarshalBinary()
	return append(buf, data...), err
}

func (binaryCodec[T, P]) Decode(data []byte) (v T, err error) {
	err = P(&v).UnmarshalBinary(data)
	return v, err
}

// coder is a codec with buffers to encode into.
type coder[T any] struct {
	codec Codec[T]
	fault error // why the codec cannot carry a T
	spare sync.Pool
}

func newCoder[T any](codec Codec[T]) *coder[T] {
	c := &coder[T]{codec: codec}
	switch codec.(type) {
	case nil:
		c.fault = fmt.Errorf("%w: a codec is nil: use JSON, Binary or your own", ErrInvalid)
	case jsonCodec[T]:
		c.fault = checkJSON[T]()
	}
	return c
}

func (c *coder[T]) encode(v T) (buf *[]byte, err error) {
	if c.fault != nil {
		return nil, c.fault
	}
	buf, _ = c.spare.Get().(*[]byte)
	if buf == nil {
		buf = new([]byte)
	}
	*buf, err = c.codec.Append((*buf)[:0], v)
	if err != nil {
		return nil, fmt.Errorf("%w: encoding a %T: %w", ErrInvalid, v, err)
	}
	return buf, nil
}

func (c *coder[T]) decode(data []byte) (T, error) {
	v, err := c.codec.Decode(data)
	if err != nil {
		err = fmt.Errorf("%w: decoding a %T: %w", ErrInvalid, v, err)
	}
	return v, err
}
