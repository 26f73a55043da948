package reach

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// execTime bounds the wait for a child to drop its copy of a socket.
const execTime = 5 * time.Second

// Listen is config.Listen for an address that is dialled or taken again right after Close.
//
// A child that the program starts has a copy of every socket from its fork until its exec,
// and a listener works while any copy is open. So Close shuts the socket down first, which
// refuses further connections and frees a TCP port. A Unix name stays taken until the last
// copy has gone, so Listen waits for a name that is taken but refuses connections.
// ctx bounds only that wait.
func Listen(ctx context.Context, config net.ListenConfig, network, addr string) (net.Listener, error) {
	var l net.Listener
	var err error
	ended := AwaitExec(ctx, func() bool {
		l, err = config.Listen(context.WithoutCancel(ctx), network, addr)
		return network == "unix" && errors.Is(err, syscall.EADDRINUSE) && refuses(addr)
	})
	if err != nil {
		return nil, cmp.Or(ended, err)
	}
	return &listener{socket: l.(socket)}, nil
}

// AwaitExec calls bind again while that says that a child may still hold its name, for a few
// seconds at most. It fails only if ctx ends first.
func AwaitExec(ctx context.Context, bind func() (held bool)) error {
	for deadline := time.Now().Add(execTime); bind() && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func refuses(name string) bool {
	conn, err := net.Dial("unix", name)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

type socket interface {
	net.Listener
	syscall.Conn
}

type listener struct {
	socket
	closing atomic.Bool
}

// Accept reports the failure that the shutdown causes as the close that follows it.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.socket.Accept()
	if err != nil && l.closing.Load() {
		return nil, net.ErrClosed
	}
	return conn, err
}

func (l *listener) Close() error {
	l.closing.Store(true)
	if raw, err := l.SyscallConn(); err == nil {
		// This fails only once closed, or on a system that cannot shut a listener down.
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
	}
	return l.socket.Close()
}
