package collective

import (
	"github.com/activemsg/activemsg/gex/internal/collective/schedule"
	"github.com/activemsg/activemsg/internal/transport"
)

// One team, the world, sends the shortest records of its opening exchange through
// the mailboxes of shared-memory links. The two ends find a mailbox at different
// times, and may disagree on the call, so a receiver always looks in its slot too.

// maxLetterBody is the most data that goes through a mailbox.
const maxLetterBody = transport.LetterSize - headerSize

type shortcuts struct {
	allowed bool
	short   bool   // every record of this exchange should fit a mailbox
	wake    header // for a neighbour that dozes
	letter  *[transport.LetterSize]byte
}

// UseMailboxes gives the team the links' mailboxes. Only one team of a job can
// have them.
func (t *Team) UseMailboxes() {
	t.allowed, t.letter = true, new([transport.LetterSize]byte)
	t.wake = startRecord(nil, kindWake, 0, t.id, 0, 0)
}

// findMailboxes opens those of the neighbours that have been linked since the
// last call.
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

// takeLetter returns the record that has come through a step's mailbox.
func (t *Team) takeLetter(s *step) (header, error) {
	n := s.mailbox.Take(t.number, t.letter)
	if n < headerSize {
		return nil, t.blame(s.Peer, "a letter that is cut short")
	}
	return t.letter[:n], nil
}
