// Package metadata carries a call's metadata in contexts, encoded as it travels: a key
// and a value, as two texts, for each value.
package metadata

import (
	"context"
	"slices"

	"github.com/activemsg/activemsg/internal/wire"
)

// Max bounds the encoding of one call's metadata.
const Max = 16 << 10

// The two directions have keys of their own, so that a handler passes nothing on by accident.
type (
	outgoingKey struct{}
	incomingKey struct{}
)

// WithOutgoing returns a context whose calls carry md, behind what those of ctx carry.
// A key or value that overflows its length field also exceeds Max, so it is never sent.
func WithOutgoing(ctx context.Context, md map[string][]string) context.Context {
	encoded := slices.Clip(Outgoing(ctx))
	for key, values := range md {
		for _, value := range values {
			encoded = wire.AppendText(wire.AppendText(encoded, key), value)
		}
	}
	return context.WithValue(ctx, outgoingKey{}, encoded)
}

// Outgoing returns the encoding of what a call with ctx carries.
func Outgoing(ctx context.Context) []byte {
	encoded, _ := ctx.Value(outgoingKey{}).([]byte)
	return encoded
}

// WithIncoming returns a handler's context for a call that carried encoded, which it keeps.
func WithIncoming(ctx context.Context, encoded []byte) context.Context {
	return context.WithValue(ctx, incomingKey{}, encoded)
}

// Incoming decodes what WithIncoming was given, up to a pair that is cut short.
func Incoming(ctx context.Context) (md map[string][]string) {
	encoded, _ := ctx.Value(incomingKey{}).([]byte)
	for {
		key, rest, _ := wire.CutText(encoded)
		value, rest, whole := wire.CutText(rest)
		if !whole {
			return md
		}
		if md == nil {
			md = map[string][]string{}
		}
		md[key], encoded = append(md[key], value), rest
	}
}
