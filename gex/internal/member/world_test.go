package member

import (
	"io"
	"math/rand/v2"
	"time"

	"github.com/activemsg/activemsg/gex/internal/peer"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
)

const (
	heartbeat = 30 * time.Second
	beat      = heartbeat / beatsPerHeartbeat
	maxHosts  = 32
)

// A world is a job of Machines on one goroutine and a clock of its own, so a seed repeats
// its trace. Its links behave as package peer's do: they lose nothing while both ends
// live, and an end's last records only if the path is broken just then.
type world struct {
	random *rand.Rand
	now    time.Duration
	agenda agenda
	serial int
	nodes  []*node // in a fixed job, by rank
	beat   time.Duration
	cuts   [maxHosts][maxHosts]int // the faults that stop each path now
	local  bool                    // the links are Unix sockets, which cannot be resumed
	trace  uint64
}

type event struct {
	at     time.Duration
	serial int
	node   *node // whose pause delays it, or nil
	run    func()
}

type agenda []event

func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}

func (a *agenda) push(e event) {
	*a = append(*a, e)
	for i := len(*a) - 1; i > 0 && a.Less(i, (i-1)/2); i = (i - 1) / 2 {
		a.Swap(i, (i-1)/2)
	}
}

func (a *agenda) pop() event {
	first, last := (*a)[0], len(*a)-1
	a.Swap(0, last)
	*a = (*a)[:last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && a.Less(child+1, child) {
			child++
		}
		if !a.Less(child, i) {
			break
		}
		a.Swap(i, child)
	}
	return first
}

// A node is a process.
type node struct {
	*Machine    // nil until it is a member
	world       *world
	host        int
	appliedAt   uint64  // the view that it saw before its admission
	links       []*link // by rank
	ended       bool
	pausedUntil time.Duration
	busy        bool // its heartbeats leave during the pause
	heldUp      bool // they do so out of band
	hasty       bool // a planted bug: it counts a third too much silence
	givenUp     bool // by somebody
	onDown      func()
}

// link is one end's view of a pair of processes.
type link struct {
	peer            *node // nil for a vacant rank
	rank            int
	incarnation     uint64
	contact, linked bool
	suspended       bool // this end has seen the connection end
	broken          bool // a new connection is needed
	down            error
	downAt          time.Duration
	heard, due      bool
	outOfBand       bool // it has been heard that way
	silence         int
	laneStalls      int // the faults that stop its lanes now
	laneSilence     int
	queue           [][]byte
}

func emptyWorld(seed uint64) *world {
	return &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Second, beat: beat}
}

func newWorld(size int, seed uint64, tamper func(*node) Network) *world {
	w := emptyWorld(seed)
	for rank := range size {
		w.add(rank).become(rank, size, tamper)
	}
	for _, n := range w.nodes {
		for rank, p := range w.nodes {
			n.links = append(n.links, &link{peer: p, rank: rank, incarnation: 1})
		}
	}
	for _, n := range w.nodes {
		n.start()
	}
	w.run(time.Second)
	return w
}

func (w *world) add(host int) *node {
	n := &node{world: w, host: host, onDown: func() {}}
	w.nodes = append(w.nodes, n)
	return n
}

func (n *node) become(rank, size int, tamper func(*node) Network) {
	var network Network = n
	if tamper != nil {
		network = tamper(n)
	}
	n.Machine = NewMachine(rank, size, beatsPerHeartbeat*n.world.beat, network)
}

func (n *node) start() {
	n.Start()
	n.world.after(n.world.upTo(n.world.beat), n.tick)
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) schedule(d time.Duration, n *node, f func()) {
	w.serial++
	w.agenda.push(event{w.now + d, w.serial, n, f})
}

func (w *world) after(d time.Duration, f func()) { w.schedule(d, nil, f) }

func (w *world) run(d time.Duration) {
	end := w.now + d
	for len(w.agenda) > 0 && w.agenda[0].at <= end {
		e := w.agenda.pop()
		w.now, w.trace = e.at, w.trace*31+uint64(e.at)+uint64(e.serial)
		switch n := e.node; {
		case n != nil && n.ended:
		case n != nil && n.paused():
			e.at = n.pausedUntil
			w.agenda.push(e)
		default:
			e.run()
		}
	}
	w.now = end
}

// cut stops the path between two hosts for a time.
func (w *world) cut(a, b int, d time.Duration) {
	if a != b {
		there, back := &w.cuts[a][b], &w.cuts[b][a]
		*there, *back = *there+1, *back+1
		w.after(d, func() { *there, *back = *there-1, *back-1 })
	}
}

// stallLanes stops the lanes between two hosts for a time, while their main links work.
func (w *world) stallLanes(a, b int, d time.Duration) {
	w.eachLink(a, b, func(_ *node, l *link) {
		l.laneStalls++
		w.after(d, func() { l.laneStalls-- })
	})
}

func (n *node) cutFrom(p *node) bool { return n.world.cuts[n.host][p.host] > 0 }

func (w *world) partition(side uint64, d time.Duration) { w.after(d, w.separate(side)) }

// separate cuts every path between the hosts whose bit is set and the others.
func (w *world) separate(side uint64) (heal func()) {
	var pairs [][2]int
	for a := range maxHosts {
		for b := 0; b < maxHosts && side>>a&1 == 1; b++ {
			if side>>b&1 == 0 {
				pairs = append(pairs, [2]int{a, b})
			}
		}
	}
	add := func(faults int) {
		for _, pair := range pairs {
			w.cuts[pair[0]][pair[1]] += faults
			w.cuts[pair[1]][pair[0]] += faults
		}
	}
	add(1)
	return func() { add(-1) }
}

// reset ends the connections between two hosts.
func (w *world) reset(a, b int) {
	w.eachLink(a, b, func(n *node, l *link) {
		l.broken, l.suspended = true, true
		n.attend(l)
	})
}

// eachLink calls f for both ends of every link between two hosts.
func (w *world) eachLink(a, b int, f func(*node, *link)) {
	for _, n := range w.nodes {
		for _, l := range n.links {
			if l.linked && (n.host == a && l.peer.host == b || n.host == b && l.peer.host == a) {
				f(n, l)
			}
		}
	}
}

func (n *node) paused() bool { return n.world.now < n.pausedUntil }

func (n *node) pause(d time.Duration, busy bool) {
	n.pausedUntil, n.busy = max(n.pausedUntil, n.world.now+d), busy
}

// linkTo returns this end of the pair with p, or nil if p's rank is another's here, or nobody's.
func (n *node) linkTo(p *node) *link {
	if p.rank < len(n.links) && n.links[p.rank].peer == p {
		return n.links[p.rank]
	}
	return nil
}

// refuses says whether n knows that p is no member any more. If it neither does nor has a
// link to p, it has yet to hear of p, which must dial again.
func (n *node) refuses(p *node) bool {
	if l := n.linkTo(p); l != nil {
		return l.down != nil
	}
	if p.rank < len(n.links) && n.links[p.rank].peer != nil {
		return n.links[p.rank].incarnation > p.incarnation
	}
	return n.Machine != nil && p.incarnation <= n.appliedAt
}

// end ends the process. Some of its last records may be lost. bye, unless it is nil, is
// what its peers hear behind them.
func (n *node) end(bye error) {
	for _, l := range n.links {
		if bye == nil {
			l.queue = l.queue[:n.world.random.IntN(len(l.queue)+1)]
		}
		n.hangUp(l, bye)
	}
	n.ended = true
}

func (n *node) hangUp(l *link, bye error) {
	if n.ended || !l.linked || l.down != nil || n.cutFrom(l.peer) {
		return
	}
	p, back := l.peer, l.peer.linkTo(n)
	if back == nil {
		return
	}
	if !l.broken {
		n.deliver(l)
		if bye != nil {
			p.After(0, func() { p.sever(back, bye) })
		}
	}
	p.attend(back)
}

func (n *node) tick() {
	if n.ended {
		return
	}
	n.world.after(n.world.beat+n.world.upTo(time.Millisecond), n.tick)
	var contacts []peer.Contact
	for _, l := range n.links {
		if !l.contact || l.down != nil || n.paused() && !n.busy {
			continue
		}
		p, cut := l.peer, n.cutFrom(l.peer)
		l.broken = l.broken || cut
		if l.linked && !l.broken && !p.ended && !p.refuses(n) {
			if back := p.linkTo(n); n.paused() && n.heldUp {
				back.outOfBand = true
			} else {
				back.heard = true
			}
		} else if !cut {
			n.attend(l)
		}
		if !n.paused() {
			l.silence++
			if l.heard {
				l.heard, l.silence = false, 0
			} else if l.outOfBand {
				l.silence = min(l.silence, 3)
			}
			l.laneSilence++
			if l.laneStalls == 0 {
				l.laneSilence = 0
			}
			mute := p.paused() || p.Machine == nil
			c := peer.Contact{
				Rank: l.rank, Incarnation: l.incarnation, Heard: l.silence == 0, Silence: max(l.silence, l.laneSilence),
				PathWorks: !cut && !p.ended && (mute || n.world.local && l.linked),
			}
			c.OutOfBand, l.outOfBand = l.outOfBand, false
			if n.hasty {
				c.Silence += l.silence / 3
			}
			contacts = append(contacts, c)
		}
	}
	if !n.paused() {
		n.Beat(contacts)
	}
}

// attend has the node see to a link soon: dial it, write to it or find it closed.
func (n *node) attend(l *link) {
	if !l.due {
		l.due = true
		n.After(1+n.world.upTo(5*time.Millisecond), func() {
			l.due = false
			if l.down == nil {
				n.connect(l)
			}
		})
	}
}

func (n *node) connect(l *link) {
	p := l.peer
	back := p.linkTo(n)
	switch {
	case n.cutFrom(p):
		l.broken = true
	case n.world.local && l.linked && (p.ended || p.refuses(n)):
		n.sever(l, io.EOF)
	case n.world.local && p.ended:
		n.sever(l, mesh.ErrGone)
	case p.ended:
		l.suspended = true
		// An open job is told of a refusal by a stranger only once the rank before it is down too.
		if before := n.links[(l.rank+len(n.links)-1)%len(n.links)]; l.linked || n.open == nil || before.down != nil {
			n.Refused(l.rank, l.linked, &mesh.Refusal{Reached: l.linked})
		}
	case p.paused() && (!l.linked || l.broken || p.refuses(n)):
		n.After(p.pausedUntil-n.world.now, func() { n.attend(l) })
	case p.refuses(n):
		n.sever(l, errs.ErrExpelled)
	case back == nil:
		if l.silence < 2 { // After that, a dial at each beat is enough.
			n.After(n.world.upTo(n.world.beat/30), func() { n.attend(l) })
		}
	default:
		if !l.linked || l.broken || back.broken {
			l.heard, back.heard = true, true
			p.attend(back)
		}
		for _, end := range []*link{l, back} {
			end.contact, end.linked, end.broken, end.suspended = true, true, false, false
		}
		n.deliver(l)
	}
}

func (n *node) deliver(l *link) {
	p, back := l.peer, l.peer.linkTo(n)
	for _, record := range l.queue {
		p.After(0, func() {
			if back.down == nil {
				p.receive(n.rank, record)
			}
		})
	}
	l.queue = nil
}

func (n *node) receive(from int, record []byte) {
	n.links[from].heard = true
	event, err := n.Parse(from, record)
	if err != nil {
		n.Fail(from, err)
	} else if event != nil {
		event()
	}
}

// sever gives up the process at the other end of a link.
func (n *node) sever(l *link, err error) {
	if l.down == nil {
		n.hangUp(l, nil)
		l.down, l.downAt, l.queue = err, n.world.now, nil
		l.peer.givenUp = true
		n.After(0, func() {
			n.About(l.rank, l.incarnation, func() { n.Down(l.rank, classify(err, false), err) })
			n.onDown()
		})
	}
}

func (n *node) Now() time.Duration              { return n.world.now }
func (n *node) After(d time.Duration, f func()) { n.world.schedule(d, n, f) }
func (n *node) Fail(rank int, err error)        { n.sever(n.links[rank], err) }

func (n *node) Send(to int, record []byte) {
	if l := n.links[to]; l.down == nil {
		l.contact, l.queue = true, append(l.queue, record)
		n.attend(l)
	}
}

func (n *node) Link(rank int) (ever, up bool) {
	l := n.links[rank]
	return l.linked, l.linked && !l.suspended && l.down == nil
}

func (n *node) Check(rank int, limit time.Duration, done func(Finding)) {
	w, l := n.world, n.links[rank]
	p, deadline := l.peer, w.now+limit
	var try func()
	try = func() {
		switch {
		case w.now >= deadline, p == nil:
			done(Silent)
		case n.cutFrom(p), !p.ended && (p.paused() || p.linkTo(n) == nil && !p.refuses(n)):
			n.After(min(w.beat, deadline-w.now), try)
		case p.ended && (l.linked || w.local):
			done(Gone)
		case p.ended:
			done(Silent)
		case p.refuses(n):
			done(Hostile)
		default:
			done(Alive)
		}
	}
	n.After(1+w.upTo(5*time.Millisecond), try)
}
