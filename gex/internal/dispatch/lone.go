package dispatch

import (
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/race"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/poller"
)

// lone is the poller.Work of a message that came alone to an idle endpoint. It
// does what a batch of one would, in fewer steps, since its latency counts.
type lone struct {
	*Endpoint
	body []byte
}

// DeliverLone is Deliver for one record, which is all that the turn has read.
func (f *Flow) DeliverLone(t *poller.Turn, h *Handler, record []byte) error {
	e := f.endpoint
	if f.open() || h.Concurrent || !e.take(t) {
		return f.Deliver(t, h, record)
	}
	e.address(f, h)
	head := wire.ReadHead(record)
	e.delivery.head, e.delivery.more = head, false
	f.owed += int64(len(record) + wire.MessageOverhead)
	e.lone.body, t.Work = record[wire.HeadSize:][:head.Len()], &e.lone
	return nil
}

// Run implements poller.Work.
func (l *lone) Run() {
	l.run()
	l.letGo()
}

func (l *lone) run() {
	e, d, returned := l.Endpoint, &l.delivery, false
	e.owner.Store(cpu.Goroutine())
	defer func() {
		e.owner.Store(0)
		if d.flow.settle(0); !returned {
			survive(e, recover())
		}
	}()
	switch h := d.handler; {
	case e.hasDuties() && !e.pause():
	case d.head.Has(wire.Tracked | wire.Long):
		e.runOne(l.body, nil)
	default:
		if err := h.Invoke(d, l.body, l.body[h.prefix:]); err != nil {
			d.conclude(err)
		}
	}
	race.Scramble(l.body)
	returned = true
}
