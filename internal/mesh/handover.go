package mesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/activemsg/activemsg/internal/transport"
)

// handOver sets up rings over conn: the creator sends their file and one end
// of a fresh socket pair for the bell (the socket on which a writer wakes the
// reader), and the other rank answers. Each has built its whole link before it
// says yes, and conn has no part in that link, so nothing can fail after the
// answer and conn is still good after a no.
//
// Either both ranks get a link, or both get the reason in denied. If conn breaks,
// the error is in err.
func (m *Mesh) handOver(d *dialState, conn *net.UnixConn, ringSize int, creator bool) (link transport.Link, denied, err error) {
	h := handOver{config: &m.config, conn: conn, ringSize: ringSize}
	link, denied, err = h.run(creator)
	if link != nil {
		d.handOverWorked.Store(true)
	}
	return link, denied, err
}

// requireHandOver is handOver for a connection that has no other use.
func (m *Mesh) requireHandOver(ctx context.Context, d *dialState, conn *net.UnixConn, ringSize int, creator bool) (transport.Link, error) {
	var link transport.Link
	err := during(ctx, conn, func() error {
		made, denied, err := m.handOver(d, conn, ringSize, creator)
		link = made
		return cmp.Or(err, denied)
	})
	if err != nil && link != nil {
		link.Close()
	}
	return link, err
}

// A handOver is one rank's progress in setting up rings.
type handOver struct {
	config   *Config
	conn     *net.UnixConn
	ringSize int
	failed   error // It is the error of the first step that failed. Later steps are skipped.
	link     transport.Link
}

func (h *handOver) run(creator bool) (link transport.Link, denied, err error) {
	if creator {
		denied, err = h.offer()
	} else {
		denied, err = h.take()
	}
	if denied == nil && err == nil {
		return h.link, nil, nil
	}
	if h.link != nil {
		h.link.Close()
	}
	return nil, denied, err
}

func (h *handOver) step(name string, do func() error) {
	if h.failed != nil {
		return
	}
	var err error
	if h.config.Fault != nil {
		err = h.config.Fault(name)
	}
	if err == nil {
		err = do()
	}
	if err != nil {
		h.failed = fmt.Errorf("the shared-memory hand-over failed on rank %d at step %q: %w", h.config.Rank, name, err)
	}
}

func (h *handOver) offer() (denied, err error) {
	var memory, ours, theirs *os.File
	defer func() { transport.CloseFiles(memory, ours, theirs) }()
	h.step("create", func() (err error) {
		memory, err = transport.NewRingFile(h.ringSize)
		if err == nil {
			ours, theirs, err = transport.SocketPair()
		}
		return err
	})
	h.build(memory, ours, true)
	h.step("send", func() error { return transport.SendFiles(h.conn, memory, theirs) })
	if h.failed != nil {
		if err := transport.SendFiles(h.conn); err != nil {
			return nil, err
		}
	}
	transport.CloseFiles(memory, ours, theirs) // They are not held while the other rank is slow.
	if err := sendNote(h.conn, h.failed); err != nil {
		return nil, err
	}
	denied, err = readNote(h.conn)
	return cmp.Or(h.failed, denied), err
}

func (h *handOver) take() (denied, err error) {
	files, lost := transport.ReceiveFiles(h.conn, 2)
	defer transport.CloseFiles(files...)
	if lost != nil && !errors.Is(lost, transport.ErrFilesLost) {
		return nil, lost
	}
	h.failed, err = readNote(h.conn)
	if err != nil {
		return nil, err
	}
	h.step("receive", func() error { return lost })
	if h.failed == nil {
		h.build(files[0], files[1], false)
	}
	return h.failed, sendNote(h.conn, h.failed)
}

// build makes h.link, and keeps neither file.
func (h *handOver) build(memory, bell *os.File, creator bool) {
	var rings *transport.Rings
	h.step("map", func() (err error) {
		rings, err = transport.MapRings(memory, h.ringSize, creator)
		return err
	})
	h.step("link", func() error {
		conn, err := net.FileConn(bell)
		if err != nil {
			return err
		}
		link, err := rings.Link(conn)
		rings = nil // Link owns them, even if it fails.
		if err == nil {
			h.link = link
		}
		return err
	})
	if rings != nil {
		rings.Close()
	}
}
