package main

import (
	"encoding/binary"
	"log"
	"time"
)

// wantAck is the first byte of a message that is answered.
const wantAck = 1

// sink counts bytes, and answers a wantAck message with the 8-byte total.
func sink(p pipe) {
	var total uint64
	ack := make([]byte, 8)
	for {
		m, err := p.Recv()
		if err != nil {
			return
		}
		total += uint64(len(m))
		if m[0] == wantAck {
			binary.LittleEndian.PutUint64(ack, total)
			p.Send(ack)
			p.Flush()
		}
	}
}

type client struct {
	pipe
	window bool
	sent   uint64
}

var ping = []byte{wantAck, 0, 0, 0, 0, 0, 0, 0}

// ask requests an answer and returns the total that it must carry.
func (c *client) ask() uint64 {
	c.Send(ping)
	c.Flush()
	c.sent += 8
	return c.sent
}

func (c *client) await(want uint64) {
	if got := binary.LittleEndian.Uint64(must(c.Recv())); got != want {
		log.Panicf("peer received %d bytes, want %d", got, want)
	}
}

// latency returns the mean half round trip in microseconds.
func (c *client) latency(d time.Duration) float64 {
	n, start := 0, time.Now()
	for ; time.Since(start) < d; n += 16 {
		for range 16 {
			c.await(c.ask())
		}
	}
	return time.Since(start).Seconds() * 1e6 / float64(n) / 2
}

// stream returns messages per second, timed until the peer confirms them all.
func (c *client) stream(d time.Duration) float64 {
	msg := make([]byte, 8)
	batch := 256
	if c.window {
		batch = 8192
	}
	var pending []uint64
	n, start := 0, time.Now()
	for ; time.Since(start) < d; n += batch {
		for range batch {
			c.Send(msg)
		}
		c.sent += uint64(batch * len(msg))
		if c.window {
			pending = append(pending, c.ask())
			if len(pending) > 2 {
				c.await(pending[0])
				pending = pending[1:]
			}
		}
	}
	for _, want := range append(pending, c.ask()) {
		c.await(want)
	}
	return float64(n) / time.Since(start).Seconds()
}
