package launch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/notice"
)

// A history is what the ranks have told and done, in order. It does no I/O.
type history struct {
	clock int // counts events; a time of 0 means never
	ranks []record
	first int // the first rank to exit with a failure, or -1
	alive int // counts a rank that is about to restart

	formed  bool // a rank has joined
	openJob bool
	missed  int // the first rank that was restarted too late, or -1
}

// A record is of a rank's present process.
type record struct {
	process *process
	// predecessor is the failure that this process is to make good, until it has joined.
	predecessor *record
	remark      string // why it was not restarted

	joinBegan, joinEnded int
	troubled             int           // when it first aborted or lost a peer
	trouble              notice.Notice // which of the two
	open                 bool          // it has joined, and neither closed nor aborted
	joined               bool          // ever
	left                 bool          // it has closed or left in good order, and not called Join since
	exited               bool
	status               syscall.WaitStatus
}

func (r *record) failed() bool   { return r.exited && r.status != 0 }
func (r *record) member() bool   { return r.open && !r.exited }
func (r *record) aborted() bool  { return r.troubled != 0 && r.trouble.Kind == notice.Aborted }
func (r *record) reason() string { return strings.Join(strings.Fields(r.trouble.Text), " ") }

// failure describes a record that has failed.
func (r *record) failure(rank int) *Failure {
	f := failureOf(rank, r.status)
	f.process = r.process
	if r.remark != "" {
		f.what += ", " + r.remark
	}
	if r.aborted() {
		f.quote = r.reason()
	}
	return f
}

func newHistory(size int) *history {
	return &history{ranks: make([]record, size), first: -1, missed: -1, alive: size}
}

func (h *history) has(rank int) bool { return rank >= 0 && rank < len(h.ranks) }

func (h *history) note(n notice.Notice) {
	if !h.has(n.Rank) || !h.has(n.Peer) {
		return
	}
	h.clock++
	switch r := &h.ranks[n.Rank]; n.Kind {
	case notice.Joining:
		r.joinBegan, r.left = h.clock, false
		h.openJob = h.openJob || n.Text == notice.OpenJob
	case notice.JoinEnded:
		r.joinEnded = h.clock
	case notice.Started:
		if h.openJob && (r.joined || r.predecessor != nil) {
			h.forgive(n.Rank)
		}
		r.open, r.joined, r.predecessor, h.formed = true, true, nil, true
	case notice.Left:
		r.open, r.left = false, true
	case notice.Aborted, notice.Lost:
		r.open = r.open && n.Kind == notice.Lost
		if r.troubled == 0 {
			r.troubled, r.trouble = h.clock, n
		}
	}
}

func (h *history) exit(rank int, status syscall.WaitStatus) {
	r := &h.ranks[rank]
	if r.exited {
		return
	}
	r.exited, r.status = true, status
	h.alive--
	if r.failed() && h.first < 0 {
		h.first = rank
	}
}

// cause returns the first cause of failure, or nil. Exits come in no useful
// order, since a rank's peers may notice its end and exit sooner than it does,
// so cause goes from the first failed rank to the peer that it had lost, and so
// on back in time. The answer is not final while a rank on that path still runs.
func (h *history) cause() (f *Failure, final bool) {
	if h.first < 0 {
		return nil, false
	}
	final = true
	for rank, before := h.first, h.clock+1; ; {
		r := &h.ranks[rank]
		if f != nil && r.predecessor != nil { // The process that was lost is not the present one.
			r = r.predecessor
		}
		final = final && r.exited
		switch {
		case r.failed():
			f = r.failure(rank)
		case r.aborted():
			f = &Failure{Rank: rank, Code: f.Code, what: "gave up", quote: r.reason()}
		case r.exited:
			f.what += fmt.Sprintf(" after rank %d had left with status 0", rank)
		default:
			f.what += fmt.Sprintf(" after losing rank %d", rank)
		}
		if r.troubled == 0 || r.troubled >= before || r.aborted() || r.status.Signaled() {
			return f, final
		}
		rank, before = r.trouble.Peer, r.troubled
	}
}

// unclosed lists the ranks that are in the job, as far as they have said.
func (h *history) unclosed() (ranks []int) {
	for rank, r := range h.ranks {
		if r.open {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// stranded finds ranks that wait in Join for one that has exited. A Join that
// began before the exited rank's last Join ended is that same Join, and is
// about to return. An open job needs no particular rank once it has formed, but
// until then its Join outlasts another's that fails.
func (h *history) stranded() *Failure {
	absent := -1
	for rank, r := range h.ranks {
		if r.exited && (absent < 0 || r.joinEnded < h.ranks[absent].joinEnded) {
			absent = rank
		}
	}
	if absent < 0 || h.openJob && slices.ContainsFunc(h.ranks, func(r record) bool { return r.member() }) {
		return nil
	}
	since := h.ranks[absent].joinEnded
	if h.openJob && !h.formed {
		since = 0
	}
	var waiting []int
	for rank, r := range h.ranks {
		dismissed := r.predecessor != nil && h.formed
		if !r.exited && !dismissed && r.joinBegan > max(r.joinEnded, since) {
			waiting = append(waiting, rank)
		}
	}
	if waiting == nil {
		return nil
	}
	f := failureOf(absent, h.ranks[absent].status)
	if h.ranks[absent].failed() {
		f.process = h.ranks[absent].process
	}
	f.what += fmt.Sprintf(" without joining the job, while %s waited in Join", errs.Ranks(waiting))
	return f
}

// replace gives a rank whose process has failed a new record, and returns the old one.
func (h *history) replace(rank int, status syscall.WaitStatus) *record {
	old := h.ranks[rank]
	old.exited, old.status = true, status
	h.ranks[rank] = record{predecessor: cmp.Or(old.predecessor, &old)}
	return &old
}

// restore undoes replace, up to the exit, whose status it returns.
func (h *history) restore(rank int, remark string) syscall.WaitStatus {
	r := &h.ranks[rank]
	*r = *r.predecessor
	r.exited, r.remark = false, remark
	return r.status
}

// miss records that a restarted rank has come too late. Its failure stands, but does not cut
// short what the other ranks do after they have closed.
func (h *history) miss(rank int) {
	h.restore(rank, "too late to rejoin the job")
	h.ranks[rank].exited = true
	h.alive--
	if h.missed < 0 {
		h.missed = rank
	}
}

// over says whether the job has gone: no rank but the given one is a member, and one
// has left or ended for good, so that it cannot form anew.
func (h *history) over(except int) bool {
	ended := false
	for rank := range h.ranks {
		r := &h.ranks[rank]
		if rank != except && r.member() {
			return false
		}
		ended = ended || r.left || r.exited
	}
	return h.formed && ended
}

// forgive forgets the troubles that a rank's return to an open job has made good, so that
// they are not blamed for a later failure.
func (h *history) forgive(rank int) {
	for i := range h.ranks {
		if r := &h.ranks[i]; i == rank || !r.aborted() && r.trouble.Peer == rank {
			r.troubled = 0
		}
	}
}
