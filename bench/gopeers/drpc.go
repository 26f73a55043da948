package main

import (
	"context"
	"net"

	"storj.io/drpc"
	"storj.io/drpc/drpcconn"
	"storj.io/drpc/drpcmanager"
	"storj.io/drpc/drpcserver"
	"storj.io/drpc/drpcstream"
)

type rawEncoding struct{}

func (rawEncoding) Marshal(m drpc.Message) ([]byte, error) { return *m.(*[]byte), nil }

func (rawEncoding) MarshalAppend(buf []byte, m drpc.Message) ([]byte, error) {
	return append(buf, *m.(*[]byte)...), nil
}

func (rawEncoding) Unmarshal(data []byte, m drpc.Message) error {
	b := m.(*[]byte)
	*b = append((*b)[:0], data...)
	return nil
}

type drpcPipe struct {
	s       drpc.Stream
	in, out []byte
}

func (p *drpcPipe) Send(m []byte) { p.out = m; check(p.s.MsgSend(&p.out, rawEncoding{})) }
func (p *drpcPipe) Flush()        { check(p.s.(interface{ RawFlush() error }).RawFlush()) }
func (p *drpcPipe) Recv() ([]byte, error) {
	err := p.s.MsgRecv(&p.in, rawEncoding{})
	return p.in, err
}

type drpcSink struct{}

func (drpcSink) HandleRPC(s drpc.Stream, _ string) error { sink(&drpcPipe{s: s}); return nil }

// drpcLibrary flushes by hand, which batches a stream.
func drpcLibrary() library {
	opts := drpcmanager.Options{WriterBufferSize: 32 << 10, Stream: drpcstream.Options{ManualFlush: true}}
	return library{
		serve: func(l net.Listener) {
			ready(l.Addr().String())
			check(drpcserver.NewWithOptions(drpcSink{}, drpcserver.Options{Manager: opts}).Serve(context.Background(), l))
		},
		dial: func(network, addr string) pipe {
			c := drpcconn.NewWithOptions(must(net.Dial(network, addr)), drpcconn.Options{Manager: opts})
			return &drpcPipe{s: must(c.NewStream(context.Background(), "/b/stream", rawEncoding{}))}
		},
	}
}
