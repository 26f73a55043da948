package collective

import (
	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
	"github.com/activemsg/activemsg/internal/transport"
)

// A mailbox is a place for one short record beside a shared-memory link's ring. A
// waiting rank can poll it without reading the link. One team, the world, sends the
// shortest records of its opening exchange that way.
//
// The sender may still use the ring: the two ends find the mailbox at different
// times, and if they disagree on the call they may disagree on what fits. A
// receiver therefore always looks in its slot too.

// maxMailboxBody is the most data that goes through a mailbox.
const maxMailboxBody = transport.LetterSize - headerSize

// mailboxPath is a team's state for using mailboxes. Once UseMailboxes has set it up,
// only the team's owner touches it.
type mailboxPath struct {
	useMailboxes bool
	fitsMailbox  bool                        // every record of this exchange should fit a mailbox
	wake         header                      // the record that wakes a neighbour that has stopped polling its mailbox
	received     *[transport.LetterSize]byte // holds the record last taken from a mailbox
}

// UseMailboxes gives the team the links' mailboxes. Only one team of a job can
// have them.
func (t *Team) UseMailboxes() {
	t.useMailboxes, t.received = true, new([transport.LetterSize]byte)
	t.wake = startRecord(nil, kindWake, 0, t.id, 0, 0)
}

// findMailboxes looks up the mailboxes of the neighbours that have been linked since
// the last call, and opens those from which this rank receives.
func (t *Team) findMailboxes() {
	for i := range t.steps {
		if s := &t.steps[i]; s.mailbox == nil {
			s.mailbox = t.node.net.Mailbox(s.job)
			if s.mailbox != nil && s.Merge != schedule.None {
				s.mailbox.Open()
			}
		}
	}
}

// takeFromMailbox returns the record that has come through a step's mailbox. It is
// valid until the next call.
func (t *Team) takeFromMailbox(s *step) (header, error) {
	n := s.mailbox.Take(t.number, t.received)
	if n < headerSize {
		return nil, t.blame(s.Peer, "a letter that is cut short")
	}
	return t.received[:n], nil
}
