package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
)

// connPipe is a bare buffered socket, with a 4-byte length before each message.
type connPipe struct {
	r   *bufio.Reader
	w   *bufio.Writer
	hdr [4]byte
	buf [64]byte
}

func newConnPipe(c net.Conn) pipe {
	return &connPipe{r: bufio.NewReaderSize(c, 32<<10), w: bufio.NewWriterSize(c, 32<<10)}
}

func (p *connPipe) Send(m []byte) {
	binary.LittleEndian.PutUint32(p.hdr[:], uint32(len(m)))
	must(p.w.Write(p.hdr[:]))
	must(p.w.Write(m))
}

func (p *connPipe) Flush() { check(p.w.Flush()) }

func (p *connPipe) Recv() ([]byte, error) {
	if _, err := io.ReadFull(p.r, p.buf[:4]); err != nil {
		return nil, err
	}
	m := p.buf[:binary.LittleEndian.Uint32(p.buf[:])]
	_, err := io.ReadFull(p.r, m)
	return m, err
}

func bufioLibrary() library {
	return library{
		serve: func(l net.Listener) { ready(l.Addr().String()); sink(newConnPipe(must(l.Accept()))) },
		dial:  func(network, addr string) pipe { return newConnPipe(must(net.Dial(network, addr))) },
	}
}
