package main

import (
	"fmt"
	"strconv"
)

// medians is a row with a cell for each probe.
func medians(label string, probes ...probe) row {
	return row{label, probes, func(res results) (cells []string) {
		for _, p := range probes {
			cells = append(cells, figure(res.median(p)))
		}
		return cells
	}}
}

var transportNames = map[string]string{"shm": "shm", "unix": "Unix", "tcp": "TCP"}

func (l *lab) goroutinesTable() table {
	t := table{
		name: "goroutines", rounds: l.extraRounds,
		header: []string{"Transport, goroutines", "`am-rate`, M/s in all", "`call-lat`, µs", "Calls, M/s in all"},
	}
	for _, transport := range []string{"shm", "unix", "tcp"} {
		for _, n := range []int{1, 8, 1000} {
			rate := l.gex(l.work(transport, "am-rate,call-lat", 8), "-goroutines="+strconv.Itoa(n))
			lat := rate.at(1)
			t.rows = append(t.rows, row{fmt.Sprint(transportNames[transport], ", ", n), []probe{rate, lat}, func(res results) []string {
				return []string{figure(res.median(rate)), figure(res.median(lat)), figure(float64(n) / (2 * res.median(lat)))}
			}})
		}
	}
	return t
}

func (l *lab) tailsTable() table {
	t := table{
		name: "tails", rounds: l.extraRounds,
		header: []string{"A whole 8 B call, µs", "shm median", "shm p99", "TCP median", "TCP p99"},
	}
	for _, load := range []struct {
		test, about string
		length      float64 // a p99 needs some hundreds of samples
	}{
		{"tail-lat", "back to back", 1},
		{"gap-lat", "after 5 ms of silence", 7},
		{"bulk-lat", "beside bulk on another endpoint", 4},
		{"busy-lat", "while every core computes", 10},
	} {
		var probes []probe
		for _, transport := range []string{"shm", "tcp"} {
			w := l.work(transport, load.test, 8)
			probes = append(probes, l.gex(w.lasting(min(2, load.length)), "-percentile=50"), l.gex(w.lasting(load.length)))
		}
		t.rows = append(t.rows, medians(fmt.Sprintf("`%s`: %s", load.test, load.about), probes...))
	}
	return t
}

// sizes lie on both sides of the packet buffer, the fragment, the ring and the window.
var sizes = []int{0, 8, 64, 512, 4 * kib, 32 * kib, 63 * kib, 64 * kib, 256 * kib, mib, 4 * mib, 5 * mib, 16 * mib, 64 * mib}

func (l *lab) sizesTable() table {
	t := table{name: "sizes", rounds: l.extraRounds, header: []string{
		"Transport, size", "`am-lat`, µs", "Open MPI, µs", "Long, GB/s", "Open MPI, GB/s", "`am-bw-plain`, GB/s", "Open MPI, GB/s",
	}}
	var panels []panel
	for _, transport := range []string{"shm", "tcp"} {
		name := transportNames[transport]
		var columns [6][]probe
		for _, size := range sizes {
			r := l.sizeRow(transport, size)
			for i, p := range r.probes {
				columns[i] = append(columns[i], p)
			}
			t.rows = append(t.rows, r)
		}
		bandwidths := []curve{{"gex, plain", blue, columns[4]}, {"Open MPI", grey, columns[5]}}
		if transport == "shm" {
			bandwidths = append(bandwidths, curve{"gex, long, every byte read", orange, columns[2]}, curve{"Open MPI, every byte read", black, columns[3]})
		} else {
			bandwidths = append(bandwidths, curve{"gex, long", orange, columns[2]})
		}
		panels = append(panels,
			panel{name + ": half a round trip, µs", []curve{{"gex, plain", blue, columns[0]}, {"Open MPI", grey, columns[1]}}},
			panel{name + ": bandwidth, GB/s", bandwidths})
	}
	t.chart = func(res results) string { return drawChart(panels, res) }
	return t
}

// sizeRow puts each of gex's figures before Open MPI's for the same work. On
// shared memory a long message would never reach the receiver's core unless it
// were read, so there both read it.
func (l *lab) sizeRow(transport string, size int) row {
	w := l.work(transport, "am-lat,am-bw", size).lasting(0.25)
	ours, theirs := l.gex(w.as("am-lat,am-bw,am-bw-plain")), l.openMPI(w)
	theirLong := theirs.at(1)
	if transport == "shm" {
		ours, theirs = l.gex(w.as("am-lat,am-bw-read,am-bw-plain")), l.openMPI(w.as("am-lat,am-bw,am-bw-read"))
		theirLong = theirs.at(2)
	}
	return medians(transportNames[transport]+", "+bytesText(size), ours, theirs, ours.at(1), theirLong, ours.at(2), theirs.at(1))
}
