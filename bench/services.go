package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

// servicesTable measures calls and streams as a service makes them: see ./service.
func (l *lab) servicesTable() table {
	t := table{
		name: "services", rounds: l.rounds,
		header: []string{"Work", "gex", "Compared with", "Ratio (range)", "Target", "Holds", "Others"},
	}
	add := func(r row) { t.rows = append(t.rows, r) }
	for _, rate := range []int{1000, 5000} {
		paced := func(who, stack string) probe { return l.service(who, stack, "tcp", "paced", rate, 4) }
		plain, concurrent, bare, grpc := paced("gex", "plain"), paced("concurrent handler", "concurrent"), paced("`net.Conn`", "bare"), paced("gRPC", "grpc")
		label := fmt.Sprintf("TCP, %d calls a second: ", rate)
		add(contest(label+"server CPU", percent, 1.3, plain, []probe{bare}, concurrent, grpc))
		add(contest(label+"median latency", micros, 1.2, plain.at(1), []probe{bare.at(1)}, concurrent.at(1), grpc.at(1)))
	}
	callers := func(who, stack, transport string, n int) probe {
		return l.service(who, stack, transport, "callers", n, 2)
	}
	for _, n := range []int{16, 256} {
		add(contest(fmt.Sprintf("shm, %d callers", n), thousands, 1.5, callers("gex", "plain", "shm", n), []probe{callers("one caller", "plain", "shm", 1)}))
	}
	add(l.thousandCallers())
	add(contest("shm, a concurrent handler", thousands, 0.5, callers("gex", "concurrent", "shm", 1), []probe{callers("a plain one", "plain", "shm", 1)}))
	add(contest("TCP, a concurrent handler", thousands, 0.7, callers("gex", "concurrent", "tcp", 1), []probe{callers("a plain one", "plain", "tcp", 1)}))
	for _, transport := range []string{"shm", "tcp"} {
		w := l.work(transport, "poll-lat,poll-kept", 8).lasting(6)
		polled := l.gex(w)
		add(bound(transportNames[transport]+" `poll-lat` p99", micros, 1000, polled))
		add(bound(transportNames[transport]+" `poll-kept`", share, 90, polled.at(1)))
	}
	for _, c := range []struct {
		transport, network string
		unary, stream      float64
	}{{"shm", "unix", 10, 2}, {"tcp", "tcp", 3, 1.2}} {
		name := transportNames[c.transport]
		add(contest(name+", a generated unary call through gexgrpc", thousands, c.unary, callers("gex", "gexgrpc", c.transport, 1),
			[]probe{callers("gRPC", "grpc", c.network, 1), callers("tuned gRPC", "grpc-tuned", c.network, 1)}))
		stream := func(who, stack, transport string) probe { return l.service(who, stack, transport, "stream", 1, 2) }
		add(contest(name+", a stream of 64 KiB messages", gigabytes, c.stream, stream("gex", "plain", c.transport),
			[]probe{stream("tuned gRPC", "grpc-tuned-bytes", c.network)}))
		add(contest(name+", a generated stream of those through gexgrpc", gigabytes, noTarget, stream("gex", "gexgrpc", c.transport),
			[]probe{stream("tuned gRPC", "grpc-tuned", c.network)}))
	}
	return t
}

// thousandCallers compares calls a second. It derives them from gexperf's figure, which is the
// time of half a call as each caller sees it.
func (l *lab) thousandCallers() row {
	rate := func(who string, callers int) probe {
		latency := l.gex(l.work("shm", "call-lat", 8).lasting(2), fmt.Sprint("-goroutines=", callers))
		return l.ours([]quantity{{who, thousands}}, func(dir string) probe {
			p := latency.builtIn(dir)
			halfCall := p.run
			p.who, p.run = who, func(ctx context.Context) ([]float64, error) {
				figures, err := halfCall(ctx)
				for i, micros := range figures {
					figures[i] = 1000 * float64(callers) / (2 * micros)
				}
				return figures, err
			}
			return p
		})
	}
	return contest("shm `call-lat`, 1000 callers", thousands, 0.7, rate("gex", 1000), []probe{rate("one caller", 1)})
}

// service runs a test of ./service for a multiple of the usual time.
func (l *lab) service(who, stack, transport, test string, load int, length float64) probe {
	builtIn := func(dir string) probe {
		return command(who, serviceKit, parseNumbers, []string{filepath.Join(dir, "service")},
			words("-stack %s -transport %s -test %s -load %d -time %v", stack, transport, test, load, time.Duration(length*float64(l.duration))))
	}
	if stack == "bare" || strings.HasPrefix(stack, "grpc") {
		return builtIn(l.dir)
	}
	return l.ours(map[string][]quantity{
		"paced": {{who, percent}, {who, micros}}, "callers": {{who, thousands}}, "stream": {{who, gigabytes}},
	}[test], builtIn)
}
