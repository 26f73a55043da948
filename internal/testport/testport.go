// Package testport gives tests TCP addresses that stay free while nothing listens at them.
package testport

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"github.com/activemsg/activemsg/internal/reach"
)

// Reserve returns a loopback address that the system gives to no other socket until the test ends.
func Reserve(t testing.TB) string { return ReserveOn(t, "127.0.0.1") }

// ReserveOn is Reserve for a given address of this host. It leaves a connection on the port,
// which keeps the system from handing the port out, and does not keep a listener from binding it.
// The same port of the host's other addresses is not reserved.
func ReserveOn(t testing.TB, host string) string {
	t.Helper()
	keep := func(conn net.Conn, err error) {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
	}
	l, err := reach.Listen(t.Context(), net.ListenConfig{}, "tcp", net.JoinHostPort(host, "0"))
	if errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
		t.Skip("this host has no such address: ", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	keep(net.Dial("tcp", l.Addr().String()))
	keep(l.Accept())
	return l.Addr().String()
}
