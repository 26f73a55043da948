package xmit

// Credit takes the credit that the peer returned, on the rank's reader. While
// the peer holds, only spilled messages may use it.
func (q *Pair) Credit(amount int64, hold bool) {
	p := q.peer
	p.mu.Lock()
	q.limit += amount
	if !hold && p.err == nil {
		q.admit = q.limit
		q.credited()
	}
	q.resume(Polled)
}

// Grant takes the peer's leave to send the numbered oversize message, on the
// rank's reader.
func (q *Pair) Grant(number uint64) {
	q.peer.mu.Lock()
	q.granted = max(q.granted, number) // the grant of a cancelled one may come late
	q.resume(Polled)
}

// resume gives a queue that may have been stuck another turn, and releases mu.
func (q *Pair) resume(mode Mode) {
	if q.queue.Len() == 0 {
		q.peer.unlock()
		return
	}
	q.activate()
	q.peer.launch(mode)
}

// refund returns the cost of bytes that reached the head of the queue and were
// not sent, as if the peer had handled them at once.
func (q *Pair) refund(cost int64) {
	if cost > 0 {
		q.limit += cost
		q.admit += cost
		q.credited()
	}
}

// Poll says that a sender has found no credit and will ask again, without
// waiting. Credit is quiet, so otherwise nobody might read it.
func (q *Pair) Poll() {
	p := q.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if !q.polled && q.spent >= q.admit && p.err == nil {
		q.polled = true
		p.env.Scheduler.Starved(1)
	}
}

func (q *Pair) credited() {
	if q.polled {
		q.polled = false
		q.peer.env.Scheduler.Starved(-1)
	}
	q.Credited.Wake()
}

func (q *Pair) starve(starved bool) {
	if starved == q.starved {
		return
	}
	q.starved = starved
	if starved {
		q.peer.env.Scheduler.Starved(1)
	} else {
		q.peer.env.Scheduler.Starved(-1)
	}
}

// Available returns the credit that ordinary sends have. They are admitted while
// it is above 0. A failed peer has plenty, since sends to it do not wait.
func (q *Pair) Available() int64 {
	p := q.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return int64(p.env.Window)
	}
	return q.admit - q.spent
}
