package engine

import (
	"errors"
	"io"

	"github.com/activemsg/activemsg/gex/internal/dispatch"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

const (
	// readSize bounds one read into the turn's buffer.
	readSize = 64 << 10
	// glanceSize is the read after a big fragment: enough for the next one's
	// record, and little of the raw bytes that can go straight to their place.
	glanceSize = 512
)

// receiver cuts one link's bytes into records. It is the reader's alone. Bytes
// are copied out of the link before they are checked or used, so a peer cannot
// change them afterwards, and a slow handler pins nothing.
type receiver struct {
	e        *Engine
	peer     *peer
	link     transport.Link
	ring     *transport.Ring // the link, if it is one
	between  bool            // it is, and is atRecord
	lane     bool
	checksum bool
	held     bool // a replacement whose turn has not come
	stopped  bool
	stop     func()

	turn   *poller.Turn // during Read
	carry  []byte       // the start of a record or frame that has not all come
	sealed int          // bytes of checked records that are still to be parsed
	fragment
	counted uint64 // for peer.received, when Read ends

	// The last route of a message, as checked.
	route   wire.Head
	handler *dispatch.Handler
	flow    *dispatch.Flow
	prefix  int
}

func (r *receiver) watch() {
	r.stop = r.e.Poller.Add(r.link, r)
	r.link = r.e.Faults.Reader(r.link, r.peer.out.Rank)
	r.ring, _ = r.link.(*transport.Ring)
}

// Read implements poller.Source.
func (r *receiver) Read(t *poller.Turn) bool {
	if r.turn != t {
		r.turn = t
	}
	var n int
	var err error
	if r.between {
		n = r.ring.ReadLone((*[transport.SlotSize]byte)(t.Buffer))
	}
	switch {
	case n > 0:
		err = r.takeAll(t.Buffer[:n])
	case r.held:
		return false
	default:
		n, err = r.read()
	}
	if t.Bytes = n; n > 0 {
		r.peer.out.Heard.Add(uint64(n))
		r.peer.received.Add(r.counted)
		r.counted = 0
	}
	if err != nil {
		r.fail(err)
		return true
	}
	return n > 0
}

func (r *receiver) fail(err error) {
	r.abandon(err)
	r.stop()
	// A lane may close before the main link has said why.
	if !r.lane || !errors.Is(err, io.EOF) {
		r.e.Fail(r.peer.out.Rank, err)
	}
}

func (r *receiver) read() (n int, err error) {
	if r.direct = false; r.left >= directSize {
		n, err = r.readRaw()
	}
	if !r.direct {
		n, err = r.readRecords()
	}
	r.between = r.ring != nil && r.atRecord()
	return n, err
}

// atRecord says whether the next bytes start a record of the main link, with no seal.
func (r *receiver) atRecord() bool {
	return len(r.carry)+r.left+r.padding == 0 && !r.checksum && !r.lane
}

func (r *receiver) readRecords() (int, error) {
	// Records start aligned in the buffer as they do in the stream.
	buf := r.turn.Buffer[-(r.left+r.padding)&7:]
	size := readSize
	if r.glance {
		size = glanceSize
	}
	kept := len(r.carry)
	n, err := r.link.Read(buf[kept:min(kept+size, len(buf))])
	if n == 0 {
		return 0, err
	}
	if r.glance = false; r.atRecord() {
		return n, r.takeAll(buf[:n])
	}
	copy(buf, r.carry)
	return n, r.parseAll(buf[:kept+n])
}

// takeAll is parseAll atRecord. One whole record is the case in which latency counts.
func (r *receiver) takeAll(b []byte) error {
	if len(b) >= wire.HeadSize {
		switch h := wire.ReadHead(b); {
		case h.Size() != len(b):
		case h.Kind() == wire.Message && h.WithLen(0) == r.route && h.Len() >= r.prefix:
			r.count(1, h.Len()-r.prefix)
			return r.flow.DeliverLone(r.turn, r.handler, b)
		case h.Kind() == wire.Reply && h.Flags() == wire.Counted|wire.Quiet && h.Len() >= 8:
			r.counted++
			r.takeReply(b[wire.HeadSize:][:h.Len()])
			return nil
		case h.Kind() > wire.Drop && !h.Has(wire.Bulk):
			return r.takeControl(h, b[wire.HeadSize:][:h.Len()])
		}
	}
	return r.parseAll(b)
}

// parseAll takes what it can of b, and carries the rest over to the next read.
func (r *receiver) parseAll(b []byte) error {
	rest, err := r.parse(b)
	r.carry, r.between = append(r.carry[:0], rest...), false
	return err
}

// parse takes what it can of b, and returns the rest.
func (r *receiver) parse(b []byte) (_ []byte, err error) {
	for len(b) > 0 && !r.stopped {
		if r.left+r.padding > 0 {
			rest, err := r.takeRaw(b)
			if err != nil {
				return nil, err
			}
			// A short fragment lies within the seal, and a long one follows it.
			b, r.sealed = rest, max(0, r.sealed-(len(b)-len(rest)))
			continue
		}
		records := b
		if r.checksum {
			if r.sealed == 0 {
				if r.sealed, err = wire.OpenSeal(b); r.sealed == 0 {
					return b, err
				}
				b = b[wire.SealSize:]
			}
			records = b[:r.sealed]
		}
		size, err := r.takeRecords(records)
		if err != nil {
			return nil, err
		}
		if r.checksum {
			if r.sealed -= size; size == 0 {
				return nil, wire.Malformed(0, "it does not end with its seal")
			}
		}
		if size == 0 {
			break
		}
		b = b[size:]
	}
	return b, nil
}

// takeRecords takes b's first record, or run of like messages, and returns its
// size: 0 if it has not all come.
func (r *receiver) takeRecords(b []byte) (int, error) {
	if len(b) < wire.HeadSize {
		return 0, nil
	}
	h := wire.ReadHead(b)
	switch size := h.Size(); {
	case size > wire.MaxRecord:
		return 0, wire.Malformed(h, "it is longer than any record")
	case size > len(b):
		return 0, nil
	case r.lane && (!h.Has(wire.Bulk) || h.Kind() == wire.Part):
		return 0, wire.Malformed(h, "it came on a lane")
	case h.Kind() == wire.Message:
		return r.takeMessages(h, b)
	case h.Has(wire.Bulk):
		return size, r.beginFragment(h, b[wire.HeadSize:][:h.Len()])
	default:
		return size, r.takeControl(h, b[wire.HeadSize:][:h.Len()])
	}
}

func (r *receiver) takeMessages(first wire.Head, b []byte) (size int, err error) {
	if first.WithLen(0) != r.route {
		if err := r.follow(first); err != nil {
			return 0, err
		}
	}
	count, bytes := 0, 0
	for h := first; h.WithLen(0) == r.route && h.Size() <= len(b)-size; {
		if h.Len() < r.prefix {
			return 0, wire.Malformed(h, "it is shorter than its header")
		}
		// Messages of one size are the rule, and their heads are equal.
		same, step, n := h, h.Size(), 0
		for h == same && step <= len(b)-size {
			n, size, h = n+1, size+step, 0
			if size+wire.HeadSize <= len(b) {
				h = wire.ReadHead(b[size : size+wire.HeadSize : size+wire.HeadSize])
			}
		}
		count, bytes = count+n, bytes+n*(same.Len()-r.prefix)
	}
	r.count(count, bytes)
	return size, r.flow.Deliver(r.turn, r.handler, b[:size])
}

// count notes messages for the last route's handler.
func (r *receiver) count(messages, bytes int) {
	r.turn.Messages += messages
	r.counted += uint64(messages)
	r.handler.Messages.Add(uint64(messages))
	r.peer.messages.Add(uint64(messages))
	if bytes > 0 {
		r.handler.Bytes.Add(uint64(bytes))
		r.peer.bytes.Add(uint64(bytes))
	}
}

// follow finds the handler and flow of a record that is part of a message.
func (r *receiver) follow(h wire.Head) (err error) {
	if h.WithLen(0) == r.route {
		return nil
	}
	if r.handler, r.prefix, err = r.e.Dispatcher.Lookup(h); err != nil {
		return err
	}
	p, key := r.peer, [2]int{h.Source(), r.handler.Target}
	if r.route, r.flow = h.WithLen(0), p.flows[key]; r.flow == nil {
		if p.flows == nil {
			p.flows = map[[2]int]*dispatch.Flow{}
		}
		r.flow = dispatch.NewFlow(p.out, h.Source(), r.handler)
		p.flows[key] = r.flow
	}
	return nil
}

// Close implements poller.Source.
func (r *receiver) Close(cause error) {
	r.stopped = true
	if down := r.peer.down.Load(); down != nil {
		r.abandon(down)
	}
	r.abandon(errs.ErrClosed)
	r.link.CloseRead()
	if cause != nil {
		go r.e.Fail(r.peer.out.Rank, cause)
	}
}
