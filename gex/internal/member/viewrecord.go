package member

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// A viewMessage has one of its three parts.
type viewMessage struct {
	Step    uint64
	Report  *report           `json:",omitempty"`
	Propose *directory.Change `json:",omitempty"`
	Commit  bool              `json:",omitempty"` // of the change that the receiver has accepted
}

func (message viewMessage) encode() []byte {
	body, _ := json.Marshal(message) // numbers and slices always encode
	return append([]byte{viewRecord}, body...)
}

func decodeViewMessage(record []byte) (message viewMessage, ok bool) {
	if json.Unmarshal(record[1:], &message) != nil {
		return message, false
	}
	if message.Report != nil && message.Propose != nil {
		return message, false
	}
	return message, message.Commit == (message.Report == nil && message.Propose == nil)
}

// receiveView takes a member's message, or declares the member dead if that breaks the rules.
func (m *Machine) receiveView(from int, message viewMessage) {
	var err error
	switch v := m.open; {
	case v.ended:
	case message.Step == v.view.Step:
		err = m.takePart(from, message)
	case message.Step == v.view.Step+1:
		m.inNextView(from, func() { m.receiveView(from, message) })
	case message.Step > v.view.Step:
		err = errors.New("it is too far ahead")
	case message.Step+1 == v.view.Step && message.Report != nil:
		m.network.Send(from, viewMessage{Step: message.Step, Commit: true}.encode())
	}
	if err != nil {
		m.declareDead(from, Rejected, fmt.Errorf("%w: its record to rank %d does not fit view %d: %s", errs.ErrCorrupt, m.rank, m.open.view.Number, err.Error()))
	}
}

// inNextView puts off what a record calls for. That lapses if its sender goes down meanwhile.
func (m *Machine) inNextView(from int, event func()) {
	incarnation := m.incarnationOf(from)
	m.open.early = append(m.open.early, func() {
		if m.incarnationOf(from) == incarnation && !m.isDown(from) {
			event()
		}
	})
}

// takePart takes a message of the present step.
func (m *Machine) takePart(from int, message viewMessage) error {
	v := m.open
	switch {
	case message.Report != nil:
		if err := m.checkReport(from, *message.Report); err != nil {
			return err
		}
		v.reports[from] = *message.Report
	case message.Propose != nil:
		if from != m.leader() {
			return errors.New("it proposes, and is not the leader")
		}
		if err := m.checkChange(*message.Propose); err != nil {
			return err
		}
		v.accepted = &proposal{v.view.Index(from), *message.Propose}
	case v.accepted == nil:
		return errors.New("it commits what was never proposed")
	default:
		delete(v.reports, from)
		m.install()
	}
	return nil
}

func (m *Machine) checkReport(from int, r report) error {
	view := m.open.view
	switch {
	case len(r.Down) != bitmapSize(len(view.Members)):
		return errors.New("it reports on other members")
	case !admissible(r.Wishes.Admit):
		return errors.New("its applicants are malformed")
	case r.Accepted == nil:
		return nil
	case r.Accepted.Ballot < 0 || r.Accepted.Ballot > min(view.Index(from), view.Index(m.rank)):
		return fmt.Errorf("it cannot have accepted ballot %d", r.Accepted.Ballot)
	}
	return m.checkChange(r.Accepted.Change)
}

// checkChange is passed by every change that this rank accepts, so that install cannot fail.
func (m *Machine) checkChange(c directory.Change) error {
	dropped := slices.Concat(c.Failed, c.Finished)
	switch {
	case len(dropped) > maxDropped || len(c.Leaving) > maxDropped || !admissible(c.Joined):
		return errors.New("its change is malformed")
	case slices.ContainsFunc(dropped, func(rank int) bool { return !m.isDown(rank) }):
		return errors.New("it drops a member that has not been given up")
	}
	return m.open.view.CheckChange(c)
}

func admissible(applicants []directory.Applicant) bool {
	return len(applicants) <= maxJoined && !slices.ContainsFunc(applicants, malformed)
}
