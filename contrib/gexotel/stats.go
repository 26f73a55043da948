package gexotel

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/activemsg/activemsg/gex"
)

// observe has each collection report one snapshot of rt's Stats.
func observe(rt *gex.Runtime, id identity, meter metric.Meter) (metric.Registration, error) {
	b := builder{meter: meter}
	groups := []group{rankMetrics(&b), peerMetrics(&b), handlerMetrics(&b), endpointMetrics(&b), streamMetrics(&b), memoryMetrics(&b)}
	if b.err != nil {
		return nil, b.err
	}
	var mu sync.Mutex // readers may collect at the same time
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		mu.Lock()
		defer mu.Unlock()
		s := rt.Stats()
		for _, g := range groups {
			g(report{o, id}, &s)
		}
		return nil
	}, b.all...)
}

// A group reports some of the metrics. It sees the snapshots one at a time, in their order.
type group func(report, *gex.Stats)

var (
	sent     = attribute.String("gex.direction", "sent")
	received = attribute.String("gex.direction", "received")
)

func rankMetrics(b *builder) group {
	uptime := b.seconds("gex.uptime", "Time since the runtime was made.")
	stalls := b.counter("gex.watchdog.stalls", "{stall}", "Stalls that the watchdog has logged.")
	strays := b.counter("gex.stray_connections", "{connection}", "Connections from outside the job, all refused.")
	teams := b.level("gex.team.count", "{team}", "Teams that are not freed.")
	taken := b.counter("gex.buffer.taken", "{buffer}", "Packet buffers handed out.")
	borrowed := b.counter("gex.buffer.borrowed", "{buffer}", "Packet buffers handed out beyond the budget.")
	inUse := b.level("gex.buffer.in_use", "{buffer}", "Packet buffers that are out.")
	parks := b.counter("gex.poller.parks", "{park}", "Times that the poller went to sleep.")
	handovers := b.counter("gex.poller.handovers", "{handover}", "Times that a slow handler made reading pass to another goroutine.")
	return func(r report, s *gex.Stats) {
		r.ObserveFloat64(uptime, s.Uptime.Seconds(), r.labels())
		r.count(stalls, s.Stalls)
		r.count(strays, s.StrayConnections)
		broken := 0
		for _, t := range s.Teams {
			if t.Failure != "" {
				broken++
			}
		}
		r.level(teams, len(s.Teams)-broken, attribute.String("gex.team.state", "ok"))
		r.level(teams, broken, attribute.String("gex.team.state", "broken"))
		r.count(taken, s.Buffers.Taken)
		r.count(borrowed, s.Buffers.Borrowed)
		r.level(inUse, s.Buffers.InUse)
		r.count(parks, s.Poller.Parks)
		r.count(handovers, s.Poller.Handovers)
	}
}

// peerMetrics sums over the peers, so that a rank has the same series in a job of any size.
func peerMetrics(b *builder) group {
	peers := b.level("gex.peer.count", "{rank}", "Ranks of the job, by how this one reaches them.")
	messages := b.counter("gex.messages", "{message}", "Messages, calls included.")
	bytes := b.counter("gex.message.io", "By", "Payloads of messages, calls included.")
	spilled := b.counter("gex.message.spilled", "{message}", "Messages that handlers and callbacks sent without credit.")
	creditStalls := b.counter("gex.credit.stalls", "{stall}", "Attempts to send that found no credit.")
	linkBytes := b.counter("gex.link.read", "By", "All that was read from links, with its framing.")
	linkStalls := b.counter("gex.link.stalls", "{stall}", "Times that a link was full.")
	reconnects := b.counter("gex.link.reconnects", "{connection}", "TCP connections that were lost and made again.")
	pending := b.level("gex.operation.pending", "{operation}", "Operations that have not completed.")
	// A rank's counters start anew when it restarts, and the sums must not fall.
	var retired gex.PeerStats
	var previous []gex.PeerStats
	return func(r report, s *gex.Stats) {
		for rank, p := range previous {
			if p.Incarnation != 0 && p.Incarnation != s.Peers[rank].Incarnation {
				addCounters(&retired, &p)
			}
		}
		previous = s.Peers
		sum := retired
		states := map[string]int{"self": 0, "shm": 0, "unix": 0, "tcp": 0, "tls": 0, "unlinked": 0, "down": 0}
		for _, p := range s.Peers {
			switch {
			case p.Rank == s.Rank:
				states["self"]++
			case p.Down != "":
				states["down"]++
			default:
				states[cmp.Or(p.Transport, "unlinked")]++
			}
			addCounters(&sum, &p)
			sum.PendingCompletions += p.PendingCompletions
		}
		for state, n := range states {
			r.level(peers, n, attribute.String("gex.peer.state", state))
		}
		r.traffic(messages, bytes, sum.Sent, sent)
		r.traffic(messages, bytes, sum.Received, received)
		r.count(spilled, sum.Spilled)
		r.count(creditStalls, sum.CreditStalls)
		r.count(linkBytes, sum.LinkBytes)
		r.count(linkStalls, sum.LinkStalls)
		r.count(reconnects, sum.Reconnects)
		r.level(pending, sum.PendingCompletions)
	}
}

func addCounters(sum, p *gex.PeerStats) {
	sum.Sent.Messages += p.Sent.Messages
	sum.Sent.Bytes += p.Sent.Bytes
	sum.Received.Messages += p.Received.Messages
	sum.Received.Bytes += p.Received.Bytes
	sum.Spilled += p.Spilled
	sum.CreditStalls += p.CreditStalls
	sum.LinkBytes += p.LinkBytes
	sum.LinkStalls += p.LinkStalls
	sum.Reconnects += p.Reconnects
}

func handlerMetrics(b *builder) group {
	messages := b.counter("gex.handler.messages", "{message}", "Messages and calls that a handler has received.")
	bytes := b.counter("gex.handler.io", "By", "Payloads that a handler has received.")
	failures := b.counter("gex.handler.failures", "{failure}", "A handler's errors and panics, and the messages refused for it.")
	skipped := b.counter("gex.handler.skipped", "{call}", "Calls that were not run, because their callers had left.")
	late := b.counter("gex.handler.late_errors", "{failure}", "Failures that came after the caller had left.")
	running := b.level("gex.handler.running", "{goroutine}", "Goroutines that are in a handler.")
	kept := b.level("gex.handler.kept", "{call}", "Deferred calls that have not been answered.")
	busy := b.seconds("gex.handler.time", "A sampled estimate of how long a handler has run, summed over goroutines.")
	return func(r report, s *gex.Stats) {
		for _, h := range s.Handlers {
			name := attribute.String("gex.handler.name", text(h.Name))
			r.traffic(messages, bytes, h.Received, name)
			r.count(failures, h.Failures, name)
			r.count(skipped, h.Skipped, name)
			r.count(late, h.LateErrors, name)
			r.level(running, h.Running, name)
			r.level(kept, h.Kept, name)
			r.ObserveFloat64(busy, h.Time.Seconds(), r.labels(name))
		}
	}
}

func endpointMetrics(b *builder) group {
	inbox := b.level("gex.endpoint.inbox", "By", "Messages that wait for an endpoint to take them up.")
	overflow := b.level("gex.endpoint.overflow", "By", "What an endpoint's handlers have sent without credit, and has not left.")
	return func(r report, s *gex.Stats) {
		for _, e := range s.Endpoints {
			name := attribute.String("gex.endpoint.name", text(e.Name))
			r.level(inbox, e.InboxBytes, name)
			r.level(overflow, e.OverflowBytes, name)
		}
	}
}

func streamMetrics(b *builder) group {
	open := b.level("gex.stream.open", "{stream}", "Ends of streams that are open.")
	messages := b.counter("gex.stream.messages", "{message}", "Messages of streams.")
	bytes := b.counter("gex.stream.io", "By", "Bytes of the messages of streams.")
	return func(r report, s *gex.Stats) {
		r.level(open, s.Streams.Open)
		r.traffic(messages, bytes, s.Streams.Sent, sent)
		r.traffic(messages, bytes, s.Streams.Received, received)
	}
}

func memoryMetrics(b *builder) group {
	segments := b.level("gex.memory.segments", "{segment}", "Segments that the rank owns.")
	usage := b.level("gex.memory.usage", "By", "Size of the segments that the rank owns.")
	mappings := b.level("gex.memory.mappings", "{segment}", "Segments of peers that the rank has mapped.")
	mapFailures := b.counter("gex.memory.map_failures", "{segment}", "Segments that could not be shared or mapped.")
	transfers := b.counter("gex.memory.transfers", "{transfer}", "Puts and gets that the rank has made.")
	bytes := b.counter("gex.memory.io", "By", "Bytes of the puts and gets that the rank has made.")
	atomics := b.counter("gex.memory.atomics", "{operation}", "Atomic operations that the rank has made.")
	served := b.counter("gex.memory.served", "{access}", "Accesses of peers that the rank has served.")
	refused := b.counter("gex.memory.refused", "{access}", "Accesses of peers that the rank has refused.")
	direct, byOwner := attribute.String("gex.memory.path", "direct"), attribute.String("gex.memory.path", "sent")
	return func(r report, s *gex.Stats) {
		m := s.Memory
		r.level(segments, m.Segments)
		r.level(usage, m.SegmentBytes)
		r.level(mappings, m.Mappings)
		r.count(mapFailures, m.MapFailures)
		r.count(transfers, m.DirectTransfers, direct)
		r.count(transfers, m.SentPuts+m.SentGets, byOwner)
		r.count(bytes, m.DirectBytes, direct)
		r.count(bytes, m.SentBytes, byOwner)
		r.count(atomics, m.DirectAtomics, direct)
		r.count(atomics, m.SentAtomics, byOwner)
		r.count(served, m.Served)
		r.count(refused, m.Refused)
	}
}

// A builder makes instruments, and keeps them and their errors for the registration.
type builder struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (b *builder) keep(o metric.Observable, err error) {
	b.all, b.err = append(b.all, o), errors.Join(b.err, err)
}

func (b *builder) counter(name, unit, description string) metric.Int64ObservableCounter {
	o, err := b.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	b.keep(o, err)
	return o
}

func (b *builder) level(name, unit, description string) metric.Int64ObservableUpDownCounter {
	o, err := b.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	b.keep(o, err)
	return o
}

func (b *builder) seconds(name, description string) metric.Float64ObservableCounter {
	o, err := b.meter.Float64ObservableCounter(name, metric.WithUnit("s"), metric.WithDescription(description))
	b.keep(o, err)
	return o
}

// A report is one runtime's part of one collection.
type report struct {
	metric.Observer
	id identity
}

func (r report) labels(more ...attribute.KeyValue) metric.ObserveOption {
	return metric.WithAttributes(r.id.with(more...)...)
}

func (r report) count(o metric.Int64ObservableCounter, n uint64, labels ...attribute.KeyValue) {
	r.ObserveInt64(o, int64(n), r.labels(labels...))
}

func (r report) level(o metric.Int64ObservableUpDownCounter, n int, labels ...attribute.KeyValue) {
	r.ObserveInt64(o, int64(n), r.labels(labels...))
}

func (r report) traffic(messages, bytes metric.Int64ObservableCounter, t gex.Traffic, label attribute.KeyValue) {
	r.count(messages, t.Messages, label)
	r.count(bytes, t.Bytes, label)
}
