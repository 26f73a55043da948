package main

import (
	"fmt"
	"strings"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

func (l *lab) mainTable() table {
	lat, rate := l.work("shm", "am-lat", 8), l.work("shm", "am-rate", 8)
	tcpLat, tcpBW := l.work("tcp", "am-lat", 8), l.work("tcp", "am-bw", mib)
	put, tcpFloor := l.work("shm", "put-bw", mib), l.floor("bare stream", "tcp-bw")
	latRead, rateRead := l.work("shm", "am-lat-read", 64), l.work("shm", "am-rate-read", 64)
	rows := []row{
		contest("shm `am-lat`, 8 B", micros, 0.9, l.gex(lat), l.cPeers(lat), l.floor("floor", "shm-lat")),
		contest("shm `call-lat`, 8 B", micros, 1.25, l.gex(lat.as("call-lat")), l.cPeers(lat)),
		contest("shm `am-rate`, 8 B", millions, 4, l.gex(rate), l.cPeers(rate), l.floor("bare ring", "shm-rate")),
		contest("shm `am-lat-read`, 16 + 64 B", micros, 0.9, l.gex(latRead), l.mpiPeers(latRead)),
		contest("shm `call-lat-read`, 16 + 64 B", micros, 1.1, l.gex(latRead.as("call-lat-read")), l.mpiPeers(latRead)),
		contest("shm `am-rate-read`, 16 + 64 B", millions, 3, l.gex(rateRead), l.mpiPeers(rateRead)),
	}
	for _, size := range []int{64 * kib, mib} {
		w, read := l.work("shm", "am-bw", size), l.work("shm", "am-bw-read", size)
		rows = append(rows,
			contest("shm `am-bw-read`, "+bytesText(size), gigabytes, 1, l.gex(read), l.mpiPeers(read)),
			contest("shm `am-bw-plain`, "+bytesText(size), gigabytes, 1, l.gex(w.as("am-bw-plain")), l.cPeers(w)))
	}
	rows = append(rows,
		contest("shm `put-bw`, 1 MiB", gigabytes, 1, l.gex(put), []probe{l.ucx(put)}),
		contest("TCP `am-lat`, 8 B", micros, 1, l.gex(tcpLat), l.cPeers(tcpLat), l.floor("floor", "tcp-lat")),
		contest("Unix `call-lat`, 8 B", micros, 1.3, l.gex(l.work("unix", "call-lat", 8)), []probe{l.floor("floor", "unix-lat")}, l.grpc("unix", "lat")...))
	for _, name := range []string{"Unix", "TCP"} {
		network := strings.ToLower(name)
		peers := append(l.grpc(network, "rate"), l.goPeer("drpc", "drpc", network, "rate"), l.goPeer("NATS", "nats", "tcp", "rate"))
		rows = append(rows, contest(name+" `am-rate`, 8 B", millions, 12,
			l.gex(l.work(network, "am-rate", 8)), peers, l.goPeer("bare bufio", "bufio", network, "rate")))
	}
	rows = append(rows,
		contest("TCP `am-bw`, 1 MiB, checksums off", gigabytes, 0.9, l.gex(tcpBW, "GEX_CHECKSUM=off"), l.cPeers(tcpBW)),
		contest("TCP `put-bw`, 1 MiB, checksums off", gigabytes, 0.8, l.gex(tcpBW.as("put-bw"), "GEX_CHECKSUM=off"), []probe{tcpFloor}))
	tcpStream := []probe{l.openMPI(tcpBW)}
	for _, test := range []string{"am-bw", "put-bw", "get-bw"} {
		rows = append(rows, contest("TCP `"+test+"`, 1 MiB", gigabytes, 0.8, l.gex(tcpBW.as(test)), tcpStream))
	}
	rows = append(rows, contest("TCP `am-bw-plain`, 1 MiB", gigabytes, 0.7, l.gex(tcpBW.as("am-bw-plain")), tcpStream))
	for _, transport := range []string{"shm", "tcp"} {
		for _, size := range []int{mib, 8 * mib, 64 * mib} {
			w := l.work(transport, "am-lat", size).lasting(2)
			rows = append(rows, contest(transportNames[transport]+" `am-lat`, "+bytesText(size), micros, 1.3, l.gex(w), []probe{l.openMPI(w)}))
		}
	}

	collective := func(label, test string, size, ranks int) {
		w := l.work("shm", test, size).among(ranks)
		label += fmt.Sprintf(", %d ranks", ranks)
		if ranks > 2 {
			label += " on 2 cores"
		}
		rows = append(rows, contest(label, micros, 1, l.gex(w), []probe{l.openMPI(w)}))
	}
	for _, ranks := range []int{2, 8} {
		collective("`barrier`", "barrier", 0, ranks)
		collective("`allreduce`, 8 B", "allreduce", 8, ranks)
	}
	for _, ranks := range []int{2, 4} {
		collective("`allreduce`, 1 MiB", "allreduce", mib, ranks)
	}

	idle, echo := lat.as("idle"), lat.as("host-echo").lasting(4)
	rows = append(rows,
		bound("`idle`, share of a core", percent, 0.5, l.gex(idle.lasting(6)), l.openMPI(idle)),
		bound("`host-echo` p99, GOMAXPROCS=1", micros, 1000, l.gex(echo, "GOMAXPROCS=1")),
		bound("`host-echo` p99, GOMAXPROCS=2", micros, 1000, l.gex(echo, "GOMAXPROCS=2")))
	return table{
		name: "main", rounds: l.rounds, rows: rows,
		header: []string{"Work", "gex", "Best peer", "Ratio (range)", "Target", "Holds", "Others"},
	}
}

// handlersTable sets two handlers, used in turn, against one.
func (l *lab) handlersTable() table {
	t := table{
		name: "handlers", rounds: l.rounds,
		header: []string{"Work", "Two handlers", "One handler", "Ratio (range)", "Target", "Holds"},
	}
	for _, transport := range []string{"shm", "tcp"} {
		add := func(test string, u unit, target float64) {
			w := l.work(transport, test, 8)
			label := fmt.Sprintf("%s `%s-two`, 8 B", transportNames[transport], test)
			t.rows = append(t.rows, comparison(label, u, target, l.gex(w.as(test+"-two")), l.gex(w)))
		}
		add("am-lat", micros, 1.15)
		add("call-lat", micros, 1.15)
		add("am-rate", millions, 0.85)
	}
	return t
}
