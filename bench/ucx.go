package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const ucxPort = 14001

// ucx runs ucx_perftest, at the UCP level, which is the one that programs use.
func (l *lab) ucx(w work) probe {
	test := map[string]string{"am-lat": "ucp_am_lat", "am-rate": "ucp_am_bw", "am-bw": "ucp_am_bw", "put-bw": "ucp_put_bw"}[w.tests]
	// It takes a count, not a time: these guesses only set the length of a run.
	transports, seconds := "posix,cma,self", 0.2e-6+float64(w.size)/15e9
	if w.transport == "tcp" {
		transports, seconds = "tcp,self", 12e-6+float64(w.size)/4e9
	}
	count := max(10, int(w.duration.Seconds()/seconds))
	base := fmt.Sprintf("env UCX_TLS=%s UCX_NET_DEVICES=lo ucx_perftest -p %d", transports, ucxPort)
	server := words("%s -c %s", base, l.cores[0])
	client := words("%s 127.0.0.1 -c %s -f -t %s -s %d -n %d -w %d", base, l.cores[1], test, w.size, count, count/5)
	return probe{who: "UCX", kit: ucxKit, key: strings.Join(client, " "), run: func(ctx context.Context) ([]float64, error) {
		rate, err := ucxRate(ctx, server, client)
		switch w.tests {
		case "am-lat":
			return []float64{1e6 / rate}, err // it counts both legs of a round trip
		case "am-rate":
			return []float64{rate / 1e6}, err
		}
		return []float64{rate * float64(w.size) / 1e9}, err
	}}
}

func ucxRate(ctx context.Context, server, client []string) (float64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	served := make(chan error, 1)
	go func() {
		_, err := output(ctx, server...)
		served <- err
	}()
	for !listening(ucxPort) {
		select {
		case err := <-served:
			return 0, errors.Join(errors.New("ucx_perftest never listened"), err)
		case <-time.After(4 * time.Millisecond):
		}
	}
	out, err := output(ctx, client...)
	if err != nil {
		cancel()
	}
	err = errors.Join(err, <-served)
	if err != nil {
		return 0, err
	}
	return parseUCX(out)
}

// listening looks without connecting, for the server takes only one client.
func listening(port int) bool {
	sockets, err := os.ReadFile("/proc/net/tcp")
	return err == nil && strings.Contains(string(sockets), fmt.Sprintf(":%04X 00000000:0000 0A", port))
}

var ucxResult = regexp.MustCompile(`(?m)^(?:Final:)? +\d+ .* ([\d.]+) *$`)

// parseUCX returns the overall messages per second: the last line's last column.
func parseUCX(out string) (float64, error) {
	lines := ucxResult.FindAllStringSubmatch(out, -1)
	if lines == nil {
		return 0, fmt.Errorf("no result in ucx_perftest's output:\n%s", out)
	}
	return strconv.ParseFloat(lines[len(lines)-1][1], 64)
}
