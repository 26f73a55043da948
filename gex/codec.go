package gex

import (
	"bytes"
	"encoding"
	"encoding/json"
)

// A Codec turns values into bytes and back, from any goroutine. For protobuf,
// Append is proto.MarshalOptions.MarshalAppend and Decode is proto.Unmarshal.
type Codec[T any] interface {
	// Append appends the encoding of v to buf.
	Append(buf []byte, v T) ([]byte, error)
	// Decode returns the value in data, and does not keep data.
	Decode(data []byte) (T, error)
}

// JSON returns the codec of package encoding/json.
func JSON[T any]() Codec[T] { return jsonCodec[T]{} }

type jsonCodec[T any] struct{}

func (jsonCodec[T]) Append(buf []byte, v T) ([]byte, error) {
	out := bytes.NewBuffer(buf)
	err := json.NewEncoder(out).Encode(&v)
	return out.Bytes(), err
}

func (jsonCodec[T]) Decode(data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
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
