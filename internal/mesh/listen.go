package mesh

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/reach"
)

// listen opens every listener that may be of use. Only those that the job is
// sure to need have to work.
func (m *Mesh) listen() ([]net.Listener, error) {
	if m.config.Pipe != nil {
		rand.Read(m.self.socket[:])
		return []net.Listener{m.config.Pipe}, nil
	}
	var listeners []net.Listener
	var unixErr, tcpErr error
	want := m.config.Settings.Transport
	if linux || want == Unix {
		var name socketName
		rand.Read(name[:])
		var l net.Listener
		l, unixErr = net.Listen("unix", name.path())
		if unixErr == nil {
			listeners, m.self.socket = append(listeners, l), name
		}
	}
	// A process that joins comes to a member's own port, whatever the transport of links.
	entrance := m.config.OnApplicant != nil && m.config.Binding.Ports != reach.Ports{}
	if !m.withoutTCP() || entrance {
		var l *reach.Listener
		l, tcpErr = m.config.Binding.Listen(noKeepAlive)
		if tcpErr == nil && m.withoutTCP() {
			listeners = append(listeners, l)
		} else if tcpErr == nil {
			listeners, m.self.tcp = append(listeners, l), l.Local
			if !slices.Equal(l.Advertised, m.self.targets()) {
				m.self.advertised = l.Advertised
			}
		}
	}
	if len(listeners) == 0 || tcpErr != nil && (want == TCP || !m.config.Binding.Private()) {
		for _, l := range listeners {
			l.Close()
		}
		return nil, fmt.Errorf("listening for transport %s: %w", want, errors.Join(unixErr, tcpErr))
	}
	return listeners, nil
}

// takeEntrance listens at the first entrance that is free, and says whether one was.
func (m *Mesh) takeEntrance() bool {
	for _, name := range m.config.Entrances {
		if l, err := net.Listen("unix", name); err == nil {
			m.running.Go(func() { m.acceptor.Serve(m.ctx, l) })
			return true
		}
	}
	return false
}

// awaitEntrance tries again at each beat, since the members that hold the entrances may all
// go. A job that nobody can find would be formed a second time.
func (m *Mesh) awaitEntrance() {
	for taken := false; !taken; taken = m.takeEntrance() {
		select {
		case <-time.After(m.beat()):
		case <-m.ctx.Done():
			return
		}
	}
}
