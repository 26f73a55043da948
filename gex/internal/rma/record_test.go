package rma

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/wire"
)

// alone returns the memory of a job of one rank.
func alone(t *testing.T) *Memory {
	log := slog.New(slog.DiscardHandler)
	job, err := bootstrap.Detect(bootstrap.Options{Size: 1, Log: log})
	require.NoError(t, err)
	var settings engine.Settings
	require.NoError(t, settings.Resolve(1))
	m := New(engine.New(job, settings, log))
	require.NoError(t, m.e.Join(t.Context()))
	t.Cleanup(func() { require.NoError(t, m.e.Leave(context.Background(), errs.ErrDeparted)) })
	return m
}

// FuzzRecords plays a broken peer. The word that stands for a key is replaced by
// the real one, so that its records get past the first check.
func FuzzRecords(f *testing.F) {
	const size, key = 64, 0x59454b59454b5945
	ref := segment.Ref{Key: key, Off: 8, Len: 8}
	put, list := request{id: 1, size: 8, layout: segment.Whole(ref)}, request{id: 1, layout: segment.Layout{Ref: ref}}
	f.Add(uint8(kindPut), false, append(put.append(nil), "12345678"...))
	f.Add(uint8(kindPut), true, wire.AppendWords(list.append(nil), 1, 2, 4, 4))
	f.Add(uint8(kindGet), false, wire.AppendWords(list.append(nil), 1, 2, 7, 2))
	f.Add(uint8(kindAtomic), false, ref.Append(wire.AppendWords(nil, 1, uint64(segment.Add), 0, 1, 0)))
	f.Add(uint8(kindPull), false, ref.Append(ref.Append(wire.AppendWords(nil, 1))))
	for kind := kindPut; kind <= kindFreed; kind++ {
		f.Add(uint8(kind), false, wire.AppendWords(nil, 1, 2))
		f.Add(uint8(kind), false, wire.AppendWords(nil, 1, 2, 3))
	}
	f.Fuzz(func(t *testing.T, kind uint8, bulk bool, body []byte) {
		m, mem := alone(t), make([]byte, 4*size)
		s, err := m.Expose(mem[size:2*size], false)
		require.NoError(t, err)
		o := m.newOp("a get", 0) // it has id 1, and asks nobody
		o.get = &get{size: 8, missing: 8, marks: []gather.Cursor{gather.Slice(mem[2*size:][:8])}}
		o.begin(nil)

		h := wire.NewHead(wire.Kind(kind), 0)
		body = bytes.ReplaceAll(body, wire.AppendWords(nil, key), wire.AppendWords(nil, s.Ref().Key))
		if bulk {
			err = inline(len(body), m.beginPut)(0, h, append(body, "raw!"...))
		} else if take := m.recordFuncs()[h.Kind()]; take != nil {
			err = take(0, h, body)
		}
		if err != nil {
			require.ErrorIs(t, err, errs.ErrCorrupt)
		}
		require.NoError(t, m.Free(s))
		require.Zero(t, s.Pins())
		require.Equal(t, make([]byte, size), mem[:size])
		require.Equal(t, make([]byte, 2*size-8), mem[2*size+8:])
	})
}
