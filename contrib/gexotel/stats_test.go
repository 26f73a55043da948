package gexotel_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/activemsg/activemsg/contrib/gexotel"
	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func TestRuntimeMetricsSumOverPeers(t *testing.T) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		s := newSDK(t)
		s.run(3, func(rt *gex.Runtime) script {
			m := gex.HandleCall(rt, "echo", echo)
			return func(ctx context.Context) error {
				for i, to := range []int{1, 2, 2} {
					_, _, err := m.Call(ctx, to, 0, make([]byte, 100))
					require.NoError(t, err)
					assert.EqualValues(t, i+1, s.value("gex.messages", labels{"gex.rank": "0", "gex.direction": "sent"}))
				}
				assert.EqualValues(t, 2, s.value("gex.peer.count", labels{"gex.rank": "0", "gex.peer.state": rt.Stats().Peers[1].Transport}))
				assert.EqualValues(t, 1, s.value("gex.peer.count", labels{"gex.rank": "0", "gex.peer.state": "self"}))
				_, err := rt.Alloc(4096)
				assert.EqualValues(t, 1, s.value("gex.memory.segments", labels{"gex.rank": "0"}))
				assert.EqualValues(t, 4096, s.value("gex.memory.usage", labels{"gex.rank": "0"}))
				return err
			}
		}, transport)

		assert.EqualValues(t, 300, s.value("gex.message.io", labels{"gex.rank": "0", "gex.direction": "sent"}))
		for rank := range 3 { // each was called as often as its number
			who := labels{"gex.rank": fmt.Sprint(rank), "gex.direction": "received"}
			assert.EqualValues(t, rank, s.value("gex.messages", who))
			assert.EqualValues(t, 100*rank, s.value("gex.message.io", who))
			who = labels{"gex.rank": fmt.Sprint(rank), "gex.handler.name": "echo"}
			assert.EqualValues(t, rank, s.value("gex.handler.messages", who))
			assert.EqualValues(t, 100*rank, s.value("gex.handler.io", who))
		}
	})
}

func TestCountersDoNotFallWhenAPeerRestarts(t *testing.T) {
	ctx, s := t.Context(), newSDK(t)
	config := gex.Config{Open: true, Size: 1, Addr: "@gexotel-" + rand.Text(), Secret: []byte(rand.Text())}
	start := func(rank int) (*gex.Runtime, *gex.Method[int, int]) {
		config.Rank = rank
		rt, err := gex.New(config)
		require.NoError(t, err)
		m := gex.HandleCall(rt, "echo", echo)
		require.NoError(t, rt.Join(ctx))
		return rt, m
	}
	first, _ := start(0)
	s.instrument(first)
	for calls := 1; calls <= 3; calls++ {
		second, m := start(1)
		require.NoError(t, call(ctx, m, 0))
		assert.EqualValues(t, calls, s.value("gex.messages", labels{"gex.rank": "0", "gex.direction": "received"}))
		require.NoError(t, second.Leave(ctx))
	}
	require.NoError(t, first.Leave(ctx))
}

func TestRuntimesOfOneRankDoNotCollide(t *testing.T) {
	s := newSDK(t)
	job := func(calls int) (stop func() error) {
		rt := alone(t)
		stop = s.instrument(rt)
		m := gex.HandleCall(rt, "echo", echo)
		require.NoError(t, rt.Join(t.Context()))
		for range calls {
			require.NoError(t, call(t.Context(), m, 0))
		}
		return stop
	}
	stopFirst := job(1)
	job(2)
	for _, name := range []string{"gex.handler.messages", "rpc.client.call.duration", "rpc.server.call.duration"} {
		assert.EqualValues(t, 1, s.value(name, labels{"gex.instance": "0"}))
		assert.EqualValues(t, 2, s.value(name, labels{"gex.instance": "1"}))
	}

	require.NoError(t, stopFirst())
	assert.EqualValues(t, 2, s.value("gex.handler.messages", nil))
	job(3)
	require.NoError(t, stopFirst()) // which must not free its successor's number
	job(4)
	assert.EqualValues(t, 3, s.value("gex.handler.messages", labels{"gex.instance": "0"}))
	assert.EqualValues(t, 4, s.value("gex.handler.messages", labels{"gex.instance": "2"}))
}

func TestStopEndsCollectionAndLetsOpenCallsFinish(t *testing.T) {
	s, rt := newSDK(t), alone(t)
	stop := s.instrument(rt)
	assert.Contains(t, s.collect(), "gex.uptime")
	stopper := gex.HandleCall(rt, "stop", func(context.Context, message) (int, []byte, error) { return 0, nil, stop() })
	var md gex.Metadata
	after := gex.HandleCall(rt, "after", func(ctx context.Context, _ message) (int, []byte, error) {
		md = gex.IncomingMetadata(ctx)
		return 0, nil, nil
	})
	require.NoError(t, rt.Join(t.Context()))
	require.NoError(t, errors.Join(call(t.Context(), stopper, 0), call(t.Context(), after, 0)))
	s.outcome("stop", client, "OK")
	s.outcome("stop", server, "OK")
	assert.Len(t, s.spans.Started(), 2)
	assert.Nil(t, md)
	assert.NotContains(t, s.collect(), "gex.uptime")

	s.instrument(rt)
	require.NoError(t, call(t.Context(), after, 0))
	s.chain(s.span("after", client), s.span("after", server))
}

var errMeter = errors.New("no callbacks")

type (
	brokenMeters struct{ noop.MeterProvider }
	brokenMeter  struct{ noop.Meter }
)

func (brokenMeters) Meter(string, ...metric.MeterOption) metric.Meter { return brokenMeter{} }

func (brokenMeter) RegisterCallback(metric.Callback, ...metric.Observable) (metric.Registration, error) {
	return nil, errMeter
}

func TestFailedInstrumentLeavesNothingBehind(t *testing.T) {
	_, err := gexotel.Instrument(nil)
	assert.ErrorIs(t, err, gex.ErrInvalid)

	s, rt := newSDK(t), alone(t)
	_, err = gexotel.Instrument(rt, append(s.options, gexotel.WithMeterProvider(brokenMeters{}))...)
	assert.ErrorIs(t, err, errMeter)
	s.instrument(rt)
	_, err = gexotel.Instrument(rt, s.options...)
	assert.ErrorIs(t, err, gex.ErrInvalid)

	m := gex.HandleCall(rt, "echo", echo)
	require.NoError(t, errors.Join(rt.Join(t.Context()), call(t.Context(), m, 0)))
	assert.Len(t, s.spans.Ended(), 2)
}

func TestManualListsEveryMetricWithItsUnit(t *testing.T) {
	manual, err := os.ReadFile("../../docs/telemetry.md")
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the manual is in the repository, and not in this module")
	}
	require.NoError(t, err)
	listed, emitted := labels{}, labels{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\S+)` \\| (?:counter|level|histogram) \\| `(\\S+)` ").FindAllStringSubmatch(string(manual), -1) {
		listed[row[1]] = row[2]
	}
	s := newSDK(t)
	s.run(1, func(rt *gex.Runtime) script {
		m := gex.HandleCall(rt, "echo", echo)
		return func(ctx context.Context) error { return call(ctx, m, 0) }
	})
	for name, m := range s.collect() {
		emitted[name] = m.Unit
	}
	assert.Equal(t, emitted, listed)
}
