package gexgrpc

import (
	"errors"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/activemsg/activemsg/gex"
)

// A registration that gex refuses fails the runtime's next Close. These keep a call with a
// wrong name from causing that.
const (
	maxName    = 255     // gex's limit
	maxMethods = 1 << 14 // a quarter of gex's limit
)

// method is the gex handler of one name. gex lets a rank call only names that it has
// registered, so one that this rank does not serve is registered by its first call, with no
// function. Such a stand-in gives way to a service that comes later. Until a rank has
// accepted a call through it, it may be a caller's mistake, and gives way to other calls too.
type method struct {
	unary  *gex.Method[struct{}, struct{}] // exactly one of these is set
	stream *gex.StreamMethod

	confirmed atomic.Bool // some rank serves the name in this shape
	retired   atomic.Bool // set before the handler is freed
}

func (m *method) confirm() {
	if !m.confirmed.Load() {
		m.confirmed.Store(true)
	}
}

// gaveWay says whether a call failed only because m was retired under it, and can be made again.
func (m *method) gaveWay(err error) bool {
	return m.retired.Load() && errors.Is(err, gex.ErrNotSent) && errors.Is(err, gex.ErrInvalid)
}

func validName(name string) bool {
	return strings.HasPrefix(name, "/") && strings.Contains(name[1:], "/") && len(name) <= maxName && utf8.ValidString(name)
}

// method returns the handler through which to call a name.
func (n *Node) method(name string, streams bool) (*method, error) {
	n.mu.RLock()
	m := n.methods[name]
	n.mu.RUnlock()
	if m != nil && streams == (m.stream != nil) {
		return m, nil
	}
	return n.addStandIn(name, streams)
}

func (n *Node) addStandIn(name string, streams bool) (*method, error) {
	if !validName(name) {
		return nil, status.Errorf(codes.Unimplemented, "gexgrpc: malformed method name %q: use /service/method, in at most %d bytes of UTF-8", name, maxName)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if m := n.methods[name]; m != nil && streams == (m.stream != nil) {
		return m, nil
	} else if m != nil && m.confirmed.Load() {
		return nil, status.Errorf(codes.Unimplemented, "gexgrpc: %s has the other shape: use Invoke for a unary method, and NewStream for a stream", name)
	}
	n.retireLocked(name)
	if len(n.methods) >= maxMethods {
		for other, m := range n.methods {
			if !m.confirmed.Load() {
				n.retireLocked(other)
			}
		}
	}
	if len(n.methods) >= maxMethods {
		return nil, status.Errorf(codes.ResourceExhausted, "gexgrpc: cannot call %s: this rank uses %d methods, which is the limit", name, maxMethods)
	}
	m := new(method)
	if streams {
		m.stream = gex.HandleStream(n.rt, name, nil)
	} else {
		m.unary = gex.HandleCall[struct{}, struct{}](n.rt, name, nil)
	}
	n.methods[name] = m
	return m, nil
}

// retireLocked frees the stand-in of a name, if there is one. Calls that it has sent go on.
func (n *Node) retireLocked(name string) {
	m := n.methods[name]
	if m == nil {
		return
	}
	delete(n.methods, name)
	m.retired.Store(true)
	// Free fails only if the registration did, which the runtime reports.
	if m.stream != nil {
		_ = m.stream.Free()
	} else {
		_ = m.unary.Free()
	}
}
