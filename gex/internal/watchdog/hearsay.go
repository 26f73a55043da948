package watchdog

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/status"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/xmit"
)

const (
	questionKind = wire.MemberKinds + 8 + iota // empty
	answerKind                                 // a status.Rank, as JSON
)

// hearsay is what the peers have said of themselves. Questions and answers are
// control records, which pass a stuck handler. Each peer has one question at a time.
type hearsay struct {
	engine *engine.Engine
	asked  chan struct{} // askers has grown

	mu       sync.Mutex
	askers   map[int]bool
	peers    map[int]*word
	answered chan struct{} // closed, and replaced, by each answer
}

type word struct {
	status       *status.Rank
	asked, heard time.Duration
	awaited      bool
}

func (h *hearsay) init(e *engine.Engine) {
	h.engine, h.asked, h.answered = e, make(chan struct{}, 1), make(chan struct{})
	h.askers, h.peers = map[int]bool{}, map[int]*word{}
	e.OnRecord(questionKind, h.takeQuestion)
	e.OnRecord(answerKind, h.takeAnswer)
}

// ask asks a peer, unless its last answer is younger than age or one is awaited.
// It returns when the awaited one was asked for, if there is one.
func (h *hearsay) ask(rank int, age time.Duration) (asked time.Duration, awaited bool) {
	e := h.engine
	if leaving, _ := e.Parting(); leaving || e.Check(rank) != nil || rank == e.Rank || e.Down(rank) != nil {
		return 0, false
	}
	now := e.Clock.Now()
	h.mu.Lock()
	if h.peers[rank] == nil {
		h.peers[rank] = new(word)
	}
	p := h.peers[rank]
	due := !p.awaited && (p.status == nil || now-p.heard >= age)
	if due {
		p.asked, p.awaited = now, true
	}
	asked, awaited = p.asked, p.awaited
	h.mu.Unlock()
	if due {
		_ = e.Peer(rank).Post(wire.NewHead(questionKind, 0), nil, nil, xmit.Soon) // a dead peer is known by Down
	}
	return asked, awaited
}

func (h *hearsay) takeQuestion(from int, _ wire.Head, _ []byte) error {
	h.mu.Lock()
	h.askers[from] = true
	h.mu.Unlock()
	select {
	case h.asked <- struct{}{}:
	default:
	}
	return nil
}

func (h *hearsay) answer(r *status.Rank) {
	h.mu.Lock()
	askers := h.askers
	h.askers = map[int]bool{}
	h.mu.Unlock()
	body := encode(*r)
	for rank := range askers {
		_ = h.engine.Peer(rank).Post(wire.NewHead(answerKind, 0), body, nil, xmit.Soon) // a dead peer needs none
	}
}

// encode shortens a status's lists until it fits in a record.
func encode(r status.Rank) []byte {
	r.Down, r.Alarms, r.Waits, r.Teams = nil, nil, slices.Clone(r.Waits), slices.Clone(r.Teams)
	for keep := 1024; ; keep /= 2 {
		r.MoreTeams = r.MoreTeams || len(r.Teams) > keep
		r.Waits, r.Work, r.Teams = first(r.Waits, keep), first(r.Work, keep), first(r.Teams, keep)
		for i := range r.Waits {
			r.Waits[i].On, r.Waits[i].What = first(r.Waits[i].On, keep), string(first([]byte(r.Waits[i].What), 512))
		}
		for i := range r.Teams {
			r.Teams[i].Members = first(r.Teams[i].Members, keep)
		}
		if body, _ := json.Marshal(r); len(body) <= wire.MaxControl { // plain data always marshals
			return body
		}
	}
}

func first[T any](s []T, n int) []T { return s[:min(n, len(s))] }

func (h *hearsay) takeAnswer(from int, head wire.Head, body []byte) error {
	r := new(status.Rank)
	if json.Unmarshal(body, r) != nil || r.Rank != from {
		return wire.Malformed(head, "it is not its sender's status")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.peers[from]; p != nil {
		p.status, p.heard, p.awaited = r, h.engine.Clock.Now(), false
		close(h.answered)
		h.answered = make(chan struct{})
	}
	return nil
}

// await waits for a peer's answer, until a time on the rank's clock at most.
func (h *hearsay) await(rank int, until time.Duration) {
	for left := until - h.engine.Clock.Now(); left > 0; left = until - h.engine.Clock.Now() {
		h.mu.Lock()
		awaited, answered := h.peers[rank].awaited, h.answered
		h.mu.Unlock()
		if !awaited {
			return
		}
		select {
		case <-answered:
		case <-time.After(left):
		}
	}
}

// forget drops the answers, and starts the wait for those that are due afresh.
func (h *hearsay) forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.peers {
		p.status, p.asked = nil, h.engine.Clock.Now()
	}
}

// view holds this rank's own status, the answers younger than age, and the peers
// that have owed one for silence.
func (h *hearsay) view(own *status.Rank, age, silence time.Duration) *status.View {
	v, now := status.NewView(h.engine.Size), h.engine.Clock.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	for rank, p := range h.peers {
		switch {
		case h.engine.Down(rank) != nil:
		case p.awaited && now-p.asked >= silence:
			v.Absent[rank] = status.Absence{Kind: status.Silent, Detail: ": stopped, overloaded or unreachable", For: now - p.asked}
		case p.status != nil && now-p.heard < age:
			v.Ranks[rank] = p.status
		}
	}
	for rank, why := range own.Down {
		v.Absent[rank] = status.Absence{Kind: status.Gone, Detail: ": " + why}
	}
	v.Ranks[own.Rank] = own
	return v
}
