// Package gexotel gives a gex runtime OpenTelemetry spans and metrics.
//
//	stop, err := gexotel.Instrument(rt)
//	if err != nil {
//		return err
//	}
//	defer stop()
//
// Each call and stream gets a client span on the rank that makes it and a server span on the
// rank that serves it, and its duration is measured on both. These follow version 1.45.0 of
// the semantic conventions for RPC. The runtime's own metrics are read from
// [gex.Runtime.Stats] at each collection. Messages, batches and queries have no spans.
//
// docs/telemetry.md in the repository lists every span, attribute and metric.
package gexotel

import (
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/activemsg/activemsg/gex"
)

const scope = "github.com/activemsg/activemsg/contrib/gexotel"

// An Option changes where [Instrument] reports. Of two of a kind, the later counts, and
// one that is given nil does nothing.
type Option struct{ apply func(*config) }

type config struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
}

// WithTracerProvider replaces the global provider of tracers. Spans begin and end where
// nothing may wait, so a provider that exports over a network must do so in batches.
func WithTracerProvider(p trace.TracerProvider) Option {
	if p == nil {
		return Option{}
	}
	return Option{func(c *config) { c.tracers = p }}
}

// WithMeterProvider replaces the global provider of meters.
func WithMeterProvider(p metric.MeterProvider) Option {
	if p == nil {
		return Option{}
	}
	return Option{func(c *config) { c.meters = p }}
}

// WithPropagator replaces the global propagator, which carries nothing until the program
// sets it. Without either, a trace ends at the rank on which it began.
//
// What the propagator writes travels as metadata, and counts towards [gex.MaxMetadata]. It
// takes at most half of that: beyond it, the largest fields are left out.
func WithPropagator(p propagation.TextMapPropagator) Option {
	if p == nil {
		return Option{}
	}
	return Option{func(c *config) { c.propagator = p }}
}

// Instrument traces and measures rt from now on. Call it on every rank, before Join so that
// it sees every call, and before adding interceptors whose work the spans should cover. It
// fails with [gex.ErrInvalid] if rt is nil or is instrumented already. A process that lets an
// open job choose its rank must call it after Join, or else gets [gex.ErrNotJoined].
//
// stop ends the collection of the runtime's metrics, which Close does not, and lets later
// calls pass untouched. Calls that have begun are still reported when they end. It may be
// repeated. It neither flushes the providers nor shuts them down.
func Instrument(rt *gex.Runtime, options ...Option) (stop func() error, _ error) {
	c := config{otel.GetTracerProvider(), otel.GetMeterProvider(), otel.GetTextMapPropagator()}
	for _, o := range options {
		if o.apply != nil {
			o.apply(&c)
		}
	}
	stop, err := instrument(rt, c)
	return stop, failed("Instrument", err)
}

func instrument(rt *gex.Runtime, c config) (stop func() error, _ error) {
	if rt == nil {
		return nil, fmt.Errorf("%w: the runtime is nil", gex.ErrInvalid)
	}
	if rt.Rank() < 0 {
		return nil, fmt.Errorf("its series need the rank that an open job has yet to give it: %w", gex.ErrNotJoined)
	}
	id, err := claim(rt)
	if err != nil {
		return nil, err
	}
	meter := c.meters.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	calls, err := newCalls(id, c.tracers.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), meter, c.propagator)
	if err != nil {
		id.release(rt)
		return nil, err
	}
	collection, err := observe(rt, id, meter)
	if err != nil {
		id.release(rt)
		return nil, err
	}
	// Interceptors cannot be removed, so they come after all that can fail.
	rt.InterceptCalls(calls.beginClient)
	rt.InterceptHandlers(calls.beginServer)
	return sync.OnceValue(func() error {
		defer id.release(rt)
		calls.stopped.Store(true)
		return failed("stop", collection.Unregister())
	}), nil
}

func failed(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("gexotel: %s: %w", call, err)
}
