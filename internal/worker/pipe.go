package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/activemsg/activemsg/internal/transport"
)

// A Pipe is one end of the socket that a worker inherits. After the two processes have met on it,
// it stands in for listeners: an end dials by passing one half of a new socket pair through it.
type Pipe struct {
	*net.UnixConn
	// Met ends the meeting, until which Accept leaves the socket alone.
	Met func()
	met <-chan struct{}
}

func newPipe(f *os.File) (*Pipe, error) {
	conn, err := unixConn(f)
	if err != nil {
		return nil, err
	}
	meeting, met := context.WithCancel(context.Background())
	return &Pipe{conn, met, meeting.Done()}, nil
}

// unixConn closes f. What it returns is not inherited by children.
func unixConn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	local, is := conn.(*net.UnixConn)
	if !is {
		conn.Close()
		return nil, fmt.Errorf("a %T is no Unix socket", conn)
	}
	return local, nil
}

// Dial implements mesh.Pipe.
func (p *Pipe) Dial() (net.Conn, error) {
	ours, theirs, err := transport.SocketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := transport.SendFiles(p.UnixConn, theirs); err != nil {
		ours.Close()
		return nil, err
	}
	return unixConn(ours)
}

// Accept implements net.Listener.
func (p *Pipe) Accept() (net.Conn, error) {
	<-p.met
	f, err := transport.ReceiveFile(p.UnixConn)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		err = net.ErrClosed
	}
	if err != nil {
		return nil, err
	}
	return unixConn(f)
}

// Addr implements net.Listener.
func (p *Pipe) Addr() net.Addr { return p.LocalAddr() }
