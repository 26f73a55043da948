package peer

import (
	"errors"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/resume"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

const (
	// readSize bounds one read into the pass's buffer.
	readSize = 64 << 10
	// shortRead is the read after a big fragment: enough for the next one's
	// record, and little of the raw bytes that can go straight to their place.
	shortRead = 512
)

// receiver cuts one link's bytes into records. Only the reader calls it. Bytes
// are copied out of the link before they are checked or used, so a peer cannot
// change them afterwards, and a slow handler pins nothing.
type receiver struct {
	peer     *Peer
	link     transport.Reader
	stream   *stream // if the link is TCP
	heard    bool    // since the last beat
	silence  int     // of a lane: the beats since it was heard
	lane     bool
	checksum bool
	after    int // the link is read once the peer has sent so many Switch records
	stopped  bool
	watch    poller.Watch

	pass    *poller.Pass // during Read
	carry   []byte       // the start of a record or frame that has not all come
	sealed  int          // bytes of checked records that are still to be parsed
	counted int          // records that quiescence counts, in this Read
	fragment
}

// Read implements poller.Receiver. Unless raw bytes can go straight to their place, it
// reads into the pass's buffer, behind what the last read has left.
func (r *receiver) Read(pass *poller.Pass) bool {
	p := r.peer
	if r.after > p.switches {
		return false
	}
	r.pass = pass
	var n int
	var inPlace bool
	var err error
	if r.left >= inPlaceSize {
		n, inPlace, err = r.readRaw()
	}
	if !inPlace {
		// Records start aligned in the buffer as they do in the stream.
		buf := pass.Buffer[-(r.left+r.padding)&7:]
		size, kept := readSize, len(r.carry)
		if r.wasInPlace {
			size = shortRead
		}
		n, err = r.link.Read(buf[kept:min(kept+size, len(buf))])
		if n > 0 {
			err = r.parse(buf[:kept+n])
		}
	}
	if n > 0 {
		pass.Bytes, r.heard = n, true
		p.Outbox.Heard.Add(uint64(n))
		// Quiescence may count a message as received only now that its endpoint is busy.
		p.received.Add(uint64(r.counted + pass.Messages))
		r.counted = 0
		if r.stream != nil {
			r.stream.heard()
		} else if err == nil && p.isClient() {
			err = p.checkBacklog()
		}
	}
	if err != nil {
		r.fail(err)
	}
	return n > 0 || err != nil
}

func (r *receiver) fail(err error) {
	if broken, is := errors.AsType[*resume.BrokenError](err); is {
		r.stream.broke(broken.Err)
		return
	}
	r.endSink(err)
	if r.peer.isClient() && !isHangUp(err) && !errors.Is(err, errs.ErrFinished) {
		r.peer.expel(err)
	}
	r.watch.Remove()
	r.peer.Fail(err)
}

// parse takes what it can of b, which starts with room for the bytes that were carried
// over, and carries the rest over.
func (r *receiver) parse(b []byte) (err error) {
	if len(r.carry) > 0 {
		copy(b, r.carry)
	}
	r.carry, r.wasInPlace = r.carry[:0], false
	for size := 0; len(b) > 0 && !r.stopped; b = b[size:] {
		switch {
		case r.left+r.padding > 0:
			size, err = r.takeRaw(b)
		case !r.checksum:
			size, err = r.takeRecords(b)
		case r.sealed > 0:
			size, err = r.takeRecords(b[:r.sealed])
			if size == 0 && err == nil {
				err = wire.Malformed(0, "it does not end with its seal")
			}
		default:
			r.sealed, err = wire.OpenSeal(b)
			if r.sealed > 0 {
				size = wire.SealSize
				continue
			}
			size = 0
		}
		if size == 0 || err != nil {
			r.carry = append(r.carry, b...)
			break
		}
		r.sealed = max(0, r.sealed-size) // a short fragment lies within the seal, and a long one follows it
		if size == len(b) {
			break
		}
	}
	return err
}

// takeRecords takes b's first record, or its first messages of one pair, and returns
// their size: 0 if the record has not all come.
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
	case r.lane && h.Kind() != wire.Receipt && (!h.Has(wire.Bulk) || h.Kind() == wire.Part || h.Kind() >= wire.StreamKinds):
		return 0, wire.Malformed(h, "it came on a lane")
	case h.Kind() == wire.Message:
		return r.peer.inbound.Deliver(r.pass, b)
	case r.peer.isClient() && checkFromClient(h) != nil:
		return 0, checkFromClient(h)
	case h.Has(wire.Bulk):
		return size, r.beginFragment(wire.Split(b))
	default:
		return size, r.takeOther(wire.Split(b))
	}
}

// Close implements poller.Receiver.
func (r *receiver) Close(cause error) {
	r.stopped = true
	if down := r.peer.Down(); down != nil {
		r.endSink(down)
	}
	r.endSink(errs.ErrClosed)
	r.link.CloseRead()
	if cause != nil {
		go r.peer.Fail(cause)
	}
}
