package schedule

import "math/bits"

// The reductions. In each, Dst may start where Src starts, except as
// ReduceScatter says. Large vectors go to the pipeline; the rest is here.

// AllReduce leaves the reduction of n elements in every rank's Dst.
func (p *Plan) AllReduce(n int) {
	if p.Size == 1 || p.large(n) {
		p.pipeline(share(n, p.Size), toAll, 0)
		return
	}
	t := NewTree(p.Size)
	pieces, whole := share(n, t.slots), Dst.at(0, n)
	p.Reserve(n)
	p.halve(t, pieces.Start, whole)
	if t.follows(p.Rank) {
		p.Recv(p.Rank-1, whole)
		p.Wait()
		return
	}
	slot := t.slot(p.Rank)
	for d := t.slots / 2; d >= 1; d /= 2 {
		p.Recv(t.first(slot^d), t.held(slot^d, d, pieces.Start, whole))
		p.Send(t.first(slot^d), t.held(slot, d, pieces.Start, whole))
		p.Wait()
	}
	if t.leads(p.Rank) {
		p.Send(p.Rank+1, whole)
		p.Wait()
	}
}

// Reduce leaves the reduction of n elements in the root's Dst.
func (p *Plan) Reduce(n, root int) {
	if p.Size == 1 || p.large(n) {
		p.pipeline(share(n, p.Size), toRoot, root)
		return
	}
	t := NewTree(p.Size)
	pieces, whole := share(n, t.slots), Tmp.at(n, n)
	if p.Rank == root {
		whole = Dst.at(0, n)
	}
	p.Reserve(2 * n)
	p.halve(t, pieces.Start, whole)
	if t.follows(p.Rank) {
		if p.Rank == root {
			p.Recv(root-1, whole)
			p.Wait()
		}
		return
	}
	slot, goal := t.slot(p.Rank), t.slot(root)
	for d := t.slots / 2; d >= 1; d /= 2 {
		if (slot^goal)&d != 0 {
			p.Send(t.first(slot^d), t.held(slot, d, pieces.Start, whole))
			p.Wait()
			return
		}
		p.Recv(t.first(slot^d), t.held(slot^d, d, pieces.Start, whole))
		p.Wait()
	}
	if p.Rank != root {
		p.Send(root, whole)
		p.Wait()
	}
}

// ReduceScatter reduces Size blocks of n elements and leaves block r in rank
// r's Dst, which may be its own block of Src.
func (p *Plan) ReduceScatter(n int) {
	total := n * p.Size
	if p.Size == 1 || p.large(total) {
		p.pipeline(Equal(n), toOwner, 0)
		return
	}
	t := NewTree(p.Size)
	whole, slot := Tmp.at(total, total), t.slot(p.Rank)
	p.Reserve(2 * total)
	p.halve(t, func(piece int) int { return t.first(piece) * n }, whole)
	// Mirroring is its own inverse: the slot that holds our blocks is the one
	// whose blocks we hold.
	other := t.mirror(slot)
	if t.first(other) != p.Rank {
		p.Recv(t.first(other), Dst.at(0, n))
	}
	for r := t.first(other); r < t.first(other+1) && !t.follows(p.Rank); r++ {
		if block := whole.part(r*n, (r+1)*n); r == p.Rank {
			p.Copy(Dst.at(0, n), block)
		} else {
			p.Send(r, block)
		}
	}
	p.Wait()
}

// mirror returns slot with its bits in reverse order.
func (t Tree) mirror(slot int) int {
	return int(bits.Reverse(uint(slot)) >> (bits.UintSize - bits.Len(uint(t.slots-1))))
}

// held returns the part of whole that a slot is left with after the halving
// round of distance d. start divides whole into one piece for each slot.
func (t Tree) held(slot, d int, start func(piece int) int, whole Span) Span {
	lo := t.mirror(slot & (2*d - 1))
	return whole.part(start(lo), start(lo+t.slots/(2*d)))
}

// halve reduces Src by recursive halving, nearest slots first as the tree
// demands. Each slot's first rank ends with the piece mirror(slot) of whole.
// The start of Tmp receives the operands.
func (p *Plan) halve(t Tree, start func(piece int) int, whole Span) {
	mine := Src.at(0, whole.Len())
	if t.follows(p.Rank) {
		p.Send(p.Rank-1, mine)
		p.Wait()
		return
	}
	if t.leads(p.Rank) {
		theirs := Tmp.at(0, whole.Len())
		p.Recv(p.Rank+1, theirs)
		p.Wait()
		p.Combine(whole, mine, theirs)
		mine = whole
	}
	slot := t.slot(p.Rank)
	for d := 1; d < t.slots; d *= 2 {
		kept := t.held(slot, d, start, mine)
		left, right := kept, Tmp.at(0, kept.Len())
		p.Recv(t.first(slot^d), right)
		p.Send(t.first(slot^d), t.held(slot^d, d, start, mine))
		p.Wait()
		if slot&d != 0 {
			left, right = right, left
		}
		p.Combine(t.held(slot, d, start, whole), left, right)
		mine = whole
	}
}

// Scan leaves in rank r's Dst the reduction of n elements over ranks 0 to r.
func (p *Plan) Scan(n int) {
	if p.Size == 1 || p.large(n) {
		p.pipeline(share(n, p.Size), prefixes, 0)
		return
	}
	t := NewTree(p.Size)
	prefix := Dst.at(0, n)
	if t.follows(p.Rank) {
		p.Send(p.Rank-1, Src.at(0, n))
		p.Wait()
		p.Recv(p.Rank-1, prefix)
		p.Wait()
		return
	}
	// Recursive doubling: total covers the subtree reached so far, and second is
	// the prefix of the rank that follows this one in its slot.
	p.Reserve(3 * n)
	theirs, total, second := Tmp.at(0, n), Tmp.at(n, n), Tmp.at(2*n, n)
	p.Copy(total, Src.at(0, n))
	p.Copy(prefix, total)
	if t.leads(p.Rank) {
		p.Recv(p.Rank+1, theirs)
		p.Wait()
		p.Combine(total, total, theirs)
		p.Copy(second, total)
	}
	slot := t.slot(p.Rank)
	for d := 1; d < t.slots; d *= 2 {
		p.Recv(t.first(slot^d), theirs)
		p.Send(t.first(slot^d), total)
		p.Wait()
		if slot&d == 0 {
			p.Combine(total, total, theirs)
			continue
		}
		p.Combine(total, theirs, total)
		p.Combine(prefix, theirs, prefix)
		if t.leads(p.Rank) {
			p.Combine(second, theirs, second)
		}
	}
	if t.leads(p.Rank) {
		p.Send(p.Rank+1, second)
		p.Wait()
	}
}

// Prefixes turns Size vectors of n elements, side by side in Tmp, into their
// scan. It involves no other rank.
func (p *Plan) Prefixes(n int) { p.prefixes(NewTree(p.Size), 0, p.Size, n, n) }

// prefixes scans the vectors [lo, hi), which start stride elements apart.
func (p *Plan) prefixes(t Tree, lo, hi, stride, n int) {
	if hi-lo == 1 {
		return
	}
	mid := t.Split(lo, hi)
	p.prefixes(t, lo, mid, stride, n)
	p.prefixes(t, mid, hi, stride, n)
	for r := mid; r < hi; r++ {
		p.Combine(Tmp.at(r*stride, n), Tmp.at((mid-1)*stride, n), Tmp.at(r*stride, n))
	}
}
