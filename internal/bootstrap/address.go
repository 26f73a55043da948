package bootstrap

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// LocalAddr returns a fresh Options.Addr for a job on this host: an abstract
// Unix name on Linux, elsewhere a loopback port that was free a moment ago.
func LocalAddr() (string, error) {
	if runtime.GOOS == "linux" {
		return abstractName(), nil
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer l.Close()
	return l.Addr().String(), nil
}

func abstractName() string { return "@gex-" + rand.Text() }

func network(addr string) string {
	if strings.HasPrefix(addr, "@") {
		return "unix"
	}
	return "tcp"
}

// isHostName reports whether addr names its host, other than as localhost.
func isHostName(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	if err != nil || network(addr) == "unix" || host == "localhost" {
		return false
	}
	_, err = netip.ParseAddr(host)
	return err != nil
}

func ipOf(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return loopback
}

// chooseIP settles the address to advertise, given this end of the rendezvous.
func (r *round) chooseIP(local netip.Addr) (err error) {
	r.site.IP = local
	switch {
	case network(r.addr) == "unix": // a local job stays on loopback, whatever the setting
	case r.iface != "":
		r.site.IP, err = findInterface(r.iface)
	case local.IsLoopback() && isHostName(r.addr):
		// The name led to loopback here, but other hosts may be using it too.
		if public := publicIPs(); len(public) > 0 {
			r.site.IP = public[0]
		}
	}
	return err
}

type interfaceIP struct {
	name    string
	ip      netip.Addr
	running bool
}

// interfaceIPs lists this host's routable addresses, IPv4 first.
func interfaceIPs() []interfaceIP {
	var all []interfaceIP
	interfaces, _ := net.Interfaces() // without a list, nothing matches
	for _, i := range interfaces {
		addrs, _ := i.Addrs()
		for _, addr := range addrs {
			prefix, err := netip.ParsePrefix(addr.String())
			if err == nil && i.Flags&net.FlagUp != 0 && (prefix.Addr().Is4() || !prefix.Addr().IsLinkLocalUnicast()) {
				all = append(all, interfaceIP{i.Name, prefix.Addr(), i.Flags&net.FlagRunning != 0})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b interfaceIP) int { return cmp.Compare(a.ip.BitLen(), b.ip.BitLen()) })
	return all
}

func publicIPs() (ips []netip.Addr) {
	for _, i := range interfaceIPs() {
		if i.running && i.ip.IsGlobalUnicast() {
			ips = append(ips, i.ip)
		}
	}
	return ips
}

// findInterface returns the first address that matches a name, an address or a CIDR.
func findInterface(want string) (netip.Addr, error) {
	prefix, _ := netip.ParsePrefix(want) // the zero prefix contains nothing
	exact, _ := netip.ParseAddr(want)
	var have []string
	for _, i := range interfaceIPs() {
		if i.name == want || i.ip == exact || prefix.Contains(i.ip) {
			return i.ip, nil
		}
		have = append(have, fmt.Sprint(i.name, " ", i.ip))
	}
	return netip.Addr{}, badSetting(fmt.Sprintf("the interface %q (GEX_INTERFACE) matches no name, address or CIDR on this host, which has: %s",
		want, strings.Join(have, ", ")))
}
