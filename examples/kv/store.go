package main

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/activemsg/activemsg/gex"
)

// maxSmall is the largest value that travels in a reply. The reader fetches a
// larger one itself, so that the shard's handlers go on with other requests.
const maxSmall = 16 << 10

var errNotFound = errors.New("no such key")

// A value never changes once it is stored, so it can be read with no lock.
type value struct {
	small []byte
	large *gex.Segment
}

// location answers a lookup. A small value is the reply's payload.
type location struct{ Large gex.Ref }

// update heads a payload of a key and then its value.
type update struct {
	KeyLen int32
	Delete bool
}

// A store is this rank's shard, and its way to all the shards.
type store struct {
	rt     *gex.Runtime
	lookup *gex.Method[struct{}, location]
	change *gex.Method[update, struct{}]
	shard  map[string]value // only plain handlers touch it, one at a time
}

func newStore(rt *gex.Runtime) *store {
	s := &store{rt: rt, shard: map[string]value{}}
	s.lookup = gex.HandleCall(rt, "lookup", s.onLookup, gex.Sentinels(errNotFound))
	s.change = gex.HandleCall(rt, "change", s.onChange)
	return s
}

func owner(key string, shards int) int { return int(crc32.ChecksumIEEE([]byte(key)) % uint32(shards)) }

func (s *store) get(ctx context.Context, key string) ([]byte, error) {
	for {
		at, data, err := s.lookup.Call(ctx, owner(key, s.rt.Size()), struct{}{}, []byte(key))
		switch {
		case err != nil:
			return nil, err
		case at.Large.Len() == 0:
			return data, nil
		}
		data = make([]byte, at.Large.Len())
		// The reference is stale if the value has been replaced since the lookup.
		if err := s.rt.Get(ctx, data, at.Large); !errors.Is(err, gex.ErrStaleReference) {
			return data, err
		}
	}
}

func (s *store) put(ctx context.Context, key string, data []byte) error {
	_, _, err := s.change.Call(ctx, owner(key, s.rt.Size()), update{KeyLen: int32(len(key))}, slices.Concat([]byte(key), data))
	return err
}

func (s *store) delete(ctx context.Context, key string) error {
	_, _, err := s.change.Call(ctx, owner(key, s.rt.Size()), update{KeyLen: int32(len(key)), Delete: true}, []byte(key))
	return err
}

func (s *store) onLookup(_ context.Context, m gex.Message[struct{}]) (location, []byte, error) {
	v, found := s.shard[string(m.Payload)]
	switch {
	case !found:
		return location{}, nil, errNotFound
	case v.large != nil:
		return location{v.large.Ref()}, nil, nil
	}
	return location{}, v.small, nil
}

func (s *store) onChange(_ context.Context, m gex.Message[update]) (none struct{}, _ []byte, _ error) {
	key, data := string(m.Payload[:m.Header.KeyLen]), bytes.Clone(m.Payload[m.Header.KeyLen:])
	old := s.shard[key]
	switch {
	case m.Header.Delete:
		delete(s.shard, key)
	case len(data) <= maxSmall:
		s.shard[key] = value{small: data}
	default:
		segment, err := s.rt.Expose(data, gex.ReadOnly())
		if err != nil {
			return none, nil, err
		}
		s.shard[key] = value{large: segment}
	}
	if old.large != nil {
		return none, nil, old.large.Free()
	}
	return none, nil, nil
}
