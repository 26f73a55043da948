package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"syscall"
	"time"
)

// hostEcho shows whether a busy runtime starves the program's own sockets.
func (s *session) hostEcho(ctx context.Context, size int) (float64, error) {
	return s.drive(ctx, func() (float64, error) {
		conn, err := dialEcho()
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		played := make(chan error, 1)
		go func() { played <- s.play(ctx, s.ping, math.MaxInt, payloadOf(size)) }()

		request, reply := pattern(small), make([]byte, small)
		value, err := s.sampled(pace, func() error {
			if _, err := conn.Write(request); err != nil {
				return err
			}
			clear(reply)
			if _, err := io.ReadFull(conn, reply); err != nil || bytes.Equal(reply, request) {
				return err
			}
			return errDamaged
		})
		s.ping.stop.Store(true)
		defer s.ping.stop.Store(false)
		return value, errors.Join(err, <-played)
	})
}

// dialEcho returns a loopback connection to a goroutine that echoes it.
func dialEcho() (net.Conn, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		return nil, err
	}
	server, err := l.Accept()
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	go func() {
		defer server.Close() // which the client sees, if the echo fails
		for buf := make([]byte, small); ; {
			if _, err := io.ReadFull(server, buf); err != nil {
				return
			}
			if _, err := server.Write(buf); err != nil {
				return
			}
		}
	}()
	return client, nil
}

// idle measures ranks that are connected, and have just been busy.
func (s *session) idle(ctx context.Context, _ int) (float64, error) {
	if _, err := s.drive(ctx, func() (float64, error) { return 0, s.play(ctx, s.ping, 100, nil) }); err != nil {
		return 0, err
	}
	time.Sleep(s.opts.duration / 8)
	start := time.Now()
	before, err1 := cpuTime()
	time.Sleep(s.opts.duration)
	after, err2 := cpuTime()
	share := float64(after-before) / float64(time.Since(start))
	if err := errors.Join(err1, err2); err != nil {
		return 0, err
	}
	time.Sleep(s.opts.duration / 8) // lest this rank wake one that still measures
	return s.largest(ctx, 100*share)
}

func cpuTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
