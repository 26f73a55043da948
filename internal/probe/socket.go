package probe

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// conversationTime bounds how long a listener keeps a connection.
const conversationTime = 10 * time.Second

var errStranger = errors.New("the socket is another user's")

func checkUser(conn net.Conn, owner int) error {
	uid, err := userOf(conn.(*net.UnixConn))
	if err == nil && uid != owner {
		return errStranger
	}
	return err
}

// A Listener serves one user.
type Listener struct {
	socket  net.Listener
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func listen(addr string, owner int, serve func(net.Conn)) (*Listener, error) {
	if err := Supported(); err != nil {
		return nil, err
	}
	socket, err := net.Listen("unix", addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Listener{socket: socket, cancel: cancel}
	l.running.Go(func() {
		for ctx.Err() == nil {
			conn, err := socket.Accept()
			switch {
			case err != nil: // closed, or out of descriptors
				select {
				case <-ctx.Done():
				case <-time.After(100 * time.Millisecond):
				}
			case checkUser(conn, owner) != nil:
				conn.Close()
			default:
				l.running.Go(func() {
					defer conn.Close()
					_ = conn.SetDeadline(time.Now().Add(conversationTime)) // fails only once closed
					defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
					serve(conn)
				})
			}
		}
	})
	return l, nil
}

// Close ends the listener and its connections. A nil Listener is closed.
func (l *Listener) Close() {
	if l != nil {
		l.cancel()
		l.socket.Close()
		l.running.Wait()
	}
}

// talk has f use a connection to a listener of owner's, until ctx ends.
func talk(ctx context.Context, addr string, owner int, f func(net.Conn) error) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := checkUser(conn, owner); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return f(conn)
}

func readAnswer(conn net.Conn) (*Answer, error) {
	var a Answer
	if err := json.NewDecoder(io.LimitReader(conn, maxAnswer)).Decode(&a); err != nil {
		return nil, err
	}
	if a.Status == nil {
		return nil, errors.New("the answer has no status")
	}
	return &a, nil
}

// Serve answers this user's questions at a rank's place.
func Serve(p Place, answer func(Question) Answer) (*Listener, error) {
	return listen(p.Addr(), os.Geteuid(), func(conn net.Conn) {
		var q [1]byte
		if _, err := io.ReadFull(conn, q[:]); err == nil {
			_ = json.NewEncoder(conn).Encode(answer(Question(q[0]))) // the asker may have given up
		}
	})
}

func ask(ctx context.Context, p Place, q Question) (a *Answer, err error) {
	err = talk(ctx, p.Addr(), os.Geteuid(), func(conn net.Conn) (err error) {
		_, err = conn.Write([]byte{byte(q)})
		if err == nil {
			a, err = readAnswer(conn)
		}
		return err
	})
	return a, err
}
