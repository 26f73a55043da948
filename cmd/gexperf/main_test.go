package main

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
)

func gexperf(t *testing.T, ranks int, transport gextest.Option, args string) string {
	opts, err := parseFlags(strings.Fields("-time 1ms " + args))
	require.NoError(t, err)
	var out bytes.Buffer
	gextest.Run(t, ranks, func(ctx context.Context, rt *gex.Runtime) error {
		return runTests(ctx, rt, opts, &out)
	}, transport, gextest.Timeout(time.Minute))
	return out.String()
}

func TestEveryTestGivesAResult(t *testing.T) {
	gextest.EachTransport(t, func(t *testing.T, transport gextest.Option) {
		lines := json.NewDecoder(strings.NewReader(gexperf(t, 3, transport, "-json -size 70001 -goroutines 3")))
		for _, want := range tests {
			var got result
			require.NoError(t, lines.Decode(&got))
			size := 70001
			if want.fixed {
				size = want.size
			}
			_, name, _ := strings.Cut(t.Name(), "/")
			assert.Equal(t, result{want.name, name, 3, size, got.Value, want.unit}, got)
			assert.True(t, got.Value > 0 || want.name == "idle", "%+v", got)
		}
		assert.False(t, lines.More())
	})
}

func TestOneRankAndNoBytes(t *testing.T) {
	table := gexperf(t, 1, gextest.Transport("auto"), "-size 0")
	for _, want := range tests {
		assert.Regexp(t, `(?m)^`+want.name+` +\d+ +\d+\.\d+ `+want.unit, table)
	}
}

func TestDefaultSizesAndJSON(t *testing.T) {
	assert.Regexp(t, `^{"test":"am-lat","transport":"unix","ranks":2,"size":8,"value":[\d.e+-]+,"unit":"µs"}
{"test":"am-bw","transport":"unix","ranks":2,"size":1048576,"value":[\d.e+-]+,"unit":"GB/s"}
$`, gexperf(t, 2, gextest.Transport("unix"), "-json -test am-lat,am-bw"))
}

func TestDefaultSizesOfTheReadingTests(t *testing.T) {
	table := gexperf(t, 2, gextest.Transport("shm"), "-test am-lat-read,call-lat-read,am-rate-read,am-bw-read")
	assert.Regexp(t, `am-lat-read +64 .*\ncall-lat-read +64 .*\nam-rate-read +64 .*\nam-bw-read +1048576 `, table)
}

func TestReadersNoticeAnyWrongByte(t *testing.T) {
	for _, size := range []int{1, medium, len(patternBlock), 2*len(patternBlock) + 1} {
		payload := pattern(size)
		h := headerFor(7, payload)
		require.True(t, intact(h, payload))
		assert.False(t, intact(wideHeader{h.Number + 1, h.Check}, payload))
		assert.False(t, intact(wideHeader{h.Number, h.Check + 1}, payload))
		assert.False(t, intact(h, payload[:size-1]))
		for i := range payload {
			payload[i]++
			require.False(t, intact(h, payload), "byte %d of %d", i, size)
			payload[i]--
		}
	}
}

func TestOnlyTheTestsOfTwoHandlersAlternate(t *testing.T) {
	gextest.Run(t, 1, func(ctx context.Context, rt *gex.Runtime) error {
		s := newSession(rt, options{})
		for header := range uint64(4) { // a rank sends every other header
			assert.Same(t, s.ping.handlerFor(header), s.ping.handlerFor(header+2))
			assert.NotSame(t, s.pingTwo.handlerFor(header), s.pingTwo.handlerFor(header+2))
		}
		assert.NotSame(t, s.echoes[0], s.echoes[1])
		assert.NotSame(t, s.stream.counted[0], s.stream.counted[1])
		return rt.Join(ctx)
	})
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-test nope":       "want one of am-lat, ",
		"-size -1":         "-size: want 0 to",
		"-size 2000000000": "-size: want 0 to",
		"-size 1MiB":       "with no unit",
		"-time 0s":         "-time is 0s",
		"-goroutines 0":    "-goroutines is 0",
		"-percentile NaN":  "-percentile is NaN",
		"am-lat":           "name a test with -test",
	} {
		_, err := parseFlags(strings.Fields(args))
		assert.ErrorContains(t, err, want)
	}
}

func TestPercentile(t *testing.T) {
	samples := []time.Duration{4, 1, 3, 2}
	for p, want := range map[float64]time.Duration{1: 1, 50: 2, 51: 3, 99: 4, 100: 4} {
		assert.Equal(t, want, percentile(samples, p))
	}
}
