package bootstrap

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
)

const maxInvitation = 512

// An invitation is what rank 0 broadcasts through a Bootstrap.
type invitation struct {
	Addrs  []string `json:",omitempty"` // to be tried in this order
	Secret string   `json:",omitempty"`
	Error  string   `json:",omitempty"`
}

// encode keeps to maxInvitation by leaving out the last addresses, or the end
// of the error.
func (inv invitation) encode() []byte {
	for {
		data, _ := json.Marshal(inv) // strings always encode
		switch {
		case len(data) <= maxInvitation:
			return data
		case len(inv.Addrs) > 0:
			inv.Addrs = inv.Addrs[:len(inv.Addrs)-1]
		default:
			inv.Error = strings.ToValidUTF8(inv.Error[:len(inv.Error)*7/8], "")
		}
	}
}

// open starts rank 0's listener and makes it known. It returns what the other ranks dial.
func (r *round) open(ctx context.Context) (net.Listener, []string, error) {
	if r.carrier == nil {
		l, err := r.listenAtAddr(ctx)
		return l, []string{r.addr}, err
	}
	l, addrs, err := r.listenAnywhere(ctx)
	inv := invitation{Addrs: addrs, Secret: rand.Text()}
	if err != nil {
		inv = invitation{Error: err.Error()}
	}
	_, sendErr := r.carrier.Broadcast(ctx, inv.encode())
	if err != nil {
		return nil, nil, fmt.Errorf("rank 0 could not join: %w", err)
	}
	if sendErr != nil {
		l.Close()
		return nil, nil, fmt.Errorf("%s bootstrap: %w", r.Launcher, sendErr)
	}
	r.useSecret(inv.Secret)
	return l, addrs, nil
}

// locate returns the addresses at which rank 0 may be.
func (r *round) locate(ctx context.Context) ([]string, error) {
	if r.carrier == nil {
		return []string{r.addr}, nil
	}
	data, err := r.carrier.Broadcast(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("%s bootstrap: %w", r.Launcher, err)
	}
	var inv invitation
	err = json.Unmarshal(data, &inv)
	if inv.Error != "" {
		return nil, newFault(errs.ErrConfig, fmt.Sprintf("rank 0 could not join: %s", inv.Error))
	}
	if err != nil || len(inv.Addrs) == 0 || inv.Secret == "" {
		return nil, fmt.Errorf("%w: the %s bootstrap's Broadcast did not return rank 0's data", errs.ErrCorrupt, r.Launcher)
	}
	r.useSecret(inv.Secret)
	return inv.Addrs, nil
}

// useSecret adds the program's own secret, if any, which the launcher never sees.
func (r *round) useSecret(fresh string) {
	r.site.Credentials.Secret = append([]byte(fresh), r.credentials.Secret...)
}

// listenAnywhere listens on a free port and returns the addresses that lead to it.
func (r *round) listenAnywhere(ctx context.Context) (net.Listener, []string, error) {
	s := anyNetwork
	if r.pmi != nil && r.pmi.oneHost(ctx) {
		s = oneNetwork
	}
	b, err := r.bind(ctx, s, []netip.Addr{reach.Loopback})
	if err != nil {
		return nil, nil, err
	}
	l, err := b.Listen(0)
	if err != nil {
		return nil, nil, err
	}
	return l, l.Advertised, nil
}

// listenAtAddr listens where the job's address leads. Behind NAT that address is not
// this host's own, and its port may be the one that is forwarded to GEX_LISTEN's.
func (r *round) listenAtAddr(ctx context.Context) (net.Listener, error) {
	settings := r.listening
	if settings.advertisedHost == "" || network(r.addr) == "unix" {
		return listenAt(ctx, r.addr)
	}
	host, port, _ := net.SplitHostPort(r.addr)
	if port == strconv.Itoa(int(settings.advertisedPort)) {
		port = settings.ports.String()
	}
	l, err := listenAt(ctx, net.JoinHostPort(host, port))
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return listenAt(ctx, net.JoinHostPort(settings.host, port))
	}
	return l, err
}

// listenAt listens on exactly addr if that is a literal address or localhost.
// Any other name may mean something else here than on other hosts (Debian maps
// a host's own name to 127.0.1.1) or not be in DNS yet, so only its port is used.
func listenAt(ctx context.Context, addr string) (net.Listener, error) {
	bind := addr
	if isHostName(addr) {
		_, port, _ := net.SplitHostPort(addr)
		bind = ":" + port
	}
	l, err := reach.Listen(ctx, net.ListenConfig{}, network(addr), bind)
	if err == nil {
		return l, nil
	}
	if errors.Is(err, ctx.Err()) {
		return nil, fmt.Errorf("rank 0 stopped waiting for %s to become free: %w", addr, err)
	}
	remedy := "give an address of rank 0's host, or behind NAT set GEX_ADVERTISE"
	if errors.Is(err, syscall.EADDRINUSE) {
		remedy = "another program, another job or a duplicate rank 0 has it; choose another port"
	}
	return nil, fmt.Errorf("%w: rank 0 cannot listen on %s (%s): %w", errs.ErrConfig, addr, remedy, err)
}
