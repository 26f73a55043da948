package rma

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/host"
	"github.com/activemsg/activemsg/internal/segment"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
)

// service hands out segments' descriptors. The peer writes a Ref. The owner
// writes an Offer, and if that is of a segment, sends its file.
const service = "segment"

// The steps of the hand-over, between those of package segment.
const (
	stepAsk     segment.Step = "ask for the peer's segment"
	stepOffer   segment.Step = "offer the segment"
	stepReceive segment.Step = "receive the peer's segment"
)

// checkRoom finds a shortage before the owner is troubled, and before a dial that
// would wait for descriptors.
func (m *Memory) checkRoom() error {
	if err := m.room.Take(); err != nil {
		return err
	}
	m.room.Give()
	return host.CanReceive()
}

func (m *Memory) fetch(ctx context.Context, r segment.Ref) (whole segment.Ref, file *os.File, err error) {
	if err := m.checkRoom(); err != nil {
		return whole, nil, err
	}
	faults := segment.Faults(m.fault)
	var c *net.UnixConn
	err = faults.Do(stepAsk, func() (err error) {
		c, err = m.e.Mesh.Open(ctx, int(r.Rank), service)
		return err
	})
	if err != nil {
		return whole, nil, err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	err = faults.Do(stepReceive, func() error {
		whole, err = askFor(c, r)
		if err == nil {
			file, err = transport.ReceiveFile(c)
		}
		return err
	})
	return whole, file, err
}

func askFor(c io.ReadWriter, r segment.Ref) (segment.Ref, error) {
	if _, err := c.Write(r.Append(nil)); err != nil {
		return r, err
	}
	var answer [1 + segment.RefSize]byte
	if _, err := io.ReadFull(c, answer[:1]); err != nil {
		return r, err
	}
	if answer[0] != granted {
		cause, _ := io.ReadAll(io.LimitReader(c, wire.MaxControl)) // Decode refuses a truncated error
		return r, errs.Decode(cause)
	}
	if _, err := io.ReadFull(c, answer[1:]); err != nil {
		return r, err
	}
	whole := refAt(answer[1:], 0)
	if whole.Key != r.Key || whole.Slot() != r.Slot() {
		return r, fmt.Errorf("%w: the owner offered another segment", errs.ErrCorrupt)
	}
	return whole, nil
}

// serveFetch is the owner's side of fetch. Its errors are the peer's to report.
func (m *Memory) serveFetch(rank int, c *net.UnixConn) {
	defer c.Close()
	var request [segment.RefSize]byte
	if _, err := io.ReadFull(c, request[:]); err != nil {
		return
	}
	s, file, err := m.share(segment.DecodeRef(request))
	if err != nil {
		_, _ = c.Write(Offer(nil, fmt.Errorf("rank %d: %w", m.e.Rank, err)))
		return
	}
	defer file.Close()
	m.mu.Lock()
	if !s.Retired() && !slices.Contains(m.mappers[s], rank) { // if it is, the peer will see that it is not live
		m.mappers[s] = append(m.mappers[s], rank)
	}
	m.mu.Unlock()
	if _, err := c.Write(Offer(s, nil)); err == nil {
		_ = transport.SendFiles(c, file)
	}
}

func (m *Memory) share(r segment.Ref) (s *segment.Segment, file *os.File, err error) {
	s = m.table.Find(r)
	if s == nil || !m.owns(r) {
		return nil, nil, r.Stale()
	}
	err = segment.Faults(m.fault).Do(stepOffer, func() (err error) {
		file, err = s.Share()
		return err
	})
	return s, file, err
}
