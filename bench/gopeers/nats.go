package main

import (
	"net"
	"time"

	"github.com/nats-io/nats.go"
)

const natsAt = "127.0.0.1:14222"

// natsPipe publishes on one subject and subscribes to another.
type natsPipe struct {
	c   *nats.Conn
	sub *nats.Subscription
	to  string
}

func newNatsPipe(from, to string) pipe {
	c, err := nats.Connect(natsAt)
	for try := 0; err != nil && try < 200; try++ { // the broker is starting
		time.Sleep(10 * time.Millisecond)
		c, err = nats.Connect(natsAt)
	}
	check(err)
	p := &natsPipe{c, must(c.SubscribeSync(from)), to}
	check(c.Flush())
	return p
}

func (p *natsPipe) Send(m []byte) { check(p.c.Publish(p.to, m)) }

// Flush leaves it to the client's flusher: Conn.Flush is a broker round trip.
func (p *natsPipe) Flush() {}

func (p *natsPipe) Recv() ([]byte, error) {
	m, err := p.sub.NextMsg(time.Minute)
	if err != nil {
		return nil, err
	}
	return m.Data, nil
}

func natsLibrary() library {
	return library{
		serve:  func(net.Listener) { p := newNatsPipe("s", "c"); ready(natsAt); sink(p) },
		dial:   func(_, _ string) pipe { return newNatsPipe("c", "s") },
		window: true,
	}
}
