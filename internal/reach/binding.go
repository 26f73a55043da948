package reach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/activemsg/activemsg/internal/errs"
)

// Loopback is where a job on one host listens.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A Binding says where a process listens, and what it tells others to dial.
// The zero value is any port of Loopback.
type Binding struct {
	// IP is the address to listen on. An unspecified one stands for all.
	IP    netip.Addr
	Ports Ports
	// Hosts are the addresses or names that others dial, the likeliest first. The default is IP.
	Hosts []string
	// Port is the one that others dial. The default is the listener's.
	Port uint16
}

// Private reports whether only this host can reach the listener, at a port that nobody chose.
func (b Binding) Private() bool { return cmp.Or(b.IP, Loopback).IsLoopback() && b.Ports == Ports{} }

// A Listener is an open Binding.
type Listener struct {
	net.Listener
	// Local leads to it from its own network namespace.
	Local netip.AddrPort
	// Advertised has each host:port that others are to try.
	Advertised []string
}

// Listen takes the first of the ports that is free. keepAlive is that of net.ListenConfig.
func (b Binding) Listen(keepAlive time.Duration) (*Listener, error) {
	config := net.ListenConfig{KeepAlive: keepAlive}
	config.SetMultipathTCP(false)
	ip := cmp.Or(b.IP, Loopback)
	for port := b.Ports.First; ; port++ {
		l, err := Listen(context.Background(), config, "tcp", netip.AddrPortFrom(ip, port).String())
		switch taken := errors.Is(err, syscall.EADDRINUSE) && port != 0; {
		case err == nil:
			return b.describe(l, ip), nil
		case taken && port < b.Ports.Last:
		case taken:
			return nil, fmt.Errorf("%w: no port of %v is free: GEX_LISTEN needs one for each rank of this host, so give it a wider range or another: %w",
				errs.ErrConfig, b.Ports, err)
		case errors.Is(err, syscall.EADDRNOTAVAIL) && !b.Private():
			return nil, fmt.Errorf("%w: this host has no address %v: give GEX_LISTEN one of its own, and GEX_ADVERTISE one that NAT forwards: %w", errs.ErrConfig, ip, err)
		case errors.Is(err, syscall.EACCES) && port != 0:
			return nil, fmt.Errorf("%w: this user may not listen on port %d: give GEX_LISTEN ports above 1023: %w", errs.ErrConfig, port, err)
		default:
			return nil, err
		}
	}
}

func (b Binding) describe(l net.Listener, ip netip.Addr) *Listener {
	if ip.IsUnspecified() {
		ip = Loopback
	}
	port := l.Addr().(*net.TCPAddr).AddrPort().Port()
	described := &Listener{Listener: l, Local: netip.AddrPortFrom(ip, port)}
	hosts := b.Hosts
	if len(hosts) == 0 {
		hosts = []string{ip.String()}
	}
	for _, host := range hosts {
		described.Advertised = append(described.Advertised, net.JoinHostPort(host, strconv.Itoa(int(cmp.Or(b.Port, port)))))
	}
	return described
}
