package schedule

// Broadcast copies the root's n elements of Dst to every rank's Dst.
func (p *Plan) Broadcast(n, root int) {
	segment := max(1, p.Segment/4/p.Width) // short, since a chain takes Size of them to fill
	switch {
	case p.Size <= 3 || !p.large(n):
		p.descend(root, func(int, int) Span { return Dst.at(0, n) })
	case n/segment >= p.Size:
		p.chain(n, segment, root)
	default:
		blocks := share(n, p.Size)
		p.descend(root, func(lo, hi int) Span { return blocks.in(Dst, lo, hi) })
		p.circulate(blocks)
	}
}

// chain passes segments down the ranks in a line, each rank forwarding one
// while it receives the next.
func (p *Plan) chain(n, segment, root int) {
	var held Span
	for lo := 0; lo < n+segment; lo += segment {
		next := Span{Dst, min(lo, n), min(lo+segment, n)}
		if p.Rank != root {
			p.Recv(p.ahead(-1), next)
		}
		if p.ahead(1) != root {
			p.Send(p.ahead(1), held)
		}
		p.Wait()
		held = next
	}
}

// A branch is an edge of the tree that halves the team again and again: parent
// hands the ranks [lo, hi) over to child, or collects them from it.
type branch struct{ parent, child, lo, hi int }

// branches appends the edges that touch this rank, from the top down. Only the
// first can have it as the child.
func (p *Plan) branches(edges []branch, root int) []branch {
	for lo, hi, holder := 0, p.Size, root; hi-lo > 1; {
		mid := (lo + hi) / 2
		edge := branch{holder, mid, mid, hi}
		if holder >= mid {
			edge = branch{holder, lo, lo, mid}
		}
		if p.Rank == edge.parent || p.Rank == edge.child {
			edges = append(edges, edge)
		}
		if edge.lo <= p.Rank && p.Rank < edge.hi {
			holder = edge.child
		}
		if p.Rank < mid {
			hi = mid
		} else {
			lo = mid
		}
	}
	return edges
}

// descend sends each subtree what span says its ranks need.
func (p *Plan) descend(root int, span func(lo, hi int) Span) {
	for _, e := range p.branches(make([]branch, 0, MaxRounds), root) {
		if e.child == p.Rank {
			p.Recv(e.parent, span(e.lo, e.hi))
			p.Wait()
		} else {
			p.Send(e.child, span(e.lo, e.hi))
		}
	}
	p.Wait()
}

// stage reserves Tmp for the blocks of this rank's subtree, and returns the
// number of elements that come before them.
func (p *Plan) stage(b Blocks, root int) int {
	lo, hi := 0, p.Size
	if p.Rank != root {
		e := p.branches(make([]branch, 0, MaxRounds), root)[0]
		lo, hi = e.lo, e.hi
	}
	p.Reserve(b.Start(hi) - b.Start(lo))
	return b.Start(lo)
}

// Scatter copies block r of the root's Src to rank r's Dst. No span of Src
// crosses a block's end. At the root, Dst may be its own block of Src.
func (p *Plan) Scatter(b Blocks, root int) {
	mine := Dst.at(0, b.Len(p.Rank))
	if p.Size <= 3 || p.large(b.Start(p.Size)) {
		p.star(root, func() { p.Recv(root, mine) }, func(r int) { p.Send(r, b.in(Src, r, r+1)) })
		if p.Rank == root {
			p.Copy(mine, b.in(Src, root, root+1))
		}
		return
	}
	base := p.stage(b, root)
	staged := func(lo, hi int) Span { return Span{Tmp, b.Start(lo) - base, b.Start(hi) - base} }
	if p.Rank == root {
		for r := range p.Size {
			p.Copy(staged(r, r+1), b.in(Src, r, r+1))
		}
	}
	p.descend(root, staged)
	p.Copy(mine, staged(p.Rank, p.Rank+1))
}

// Gather copies rank r's Src to block r of the root's Dst. At the root, Src may
// be its own block of Dst.
func (p *Plan) Gather(b Blocks, root int) {
	mine := Src.at(0, b.Len(p.Rank))
	if p.Size <= 3 || p.large(b.Start(p.Size)) {
		if p.Rank == root {
			p.Copy(b.in(Dst, root, root+1), mine)
		}
		p.star(root, func() { p.Send(root, mine) }, func(r int) { p.Recv(r, b.in(Dst, r, r+1)) })
		return
	}
	buf, base := Dst, 0
	if p.Rank != root {
		buf, base = Tmp, p.stage(b, root)
	}
	staged := func(lo, hi int) Span { return Span{buf, b.Start(lo) - base, b.Start(hi) - base} }
	p.Copy(staged(p.Rank, p.Rank+1), mine)
	edges := p.branches(make([]branch, 0, MaxRounds), root)
	for _, e := range edges {
		if e.parent == p.Rank {
			p.Recv(e.child, staged(e.lo, e.hi))
		}
	}
	p.Wait()
	if up := edges[0]; up.child == p.Rank {
		p.Send(up.parent, staged(up.lo, up.hi))
		p.Wait()
	}
}

// star has the root deal with every other rank directly.
func (p *Plan) star(root int, atLeaf func(), atRoot func(leaf int)) {
	if p.Rank == root {
		p.eachPeer(func(leaf, _ int) { atRoot(leaf) })
		return
	}
	atLeaf()
	p.Wait()
}

// AllGather copies rank r's Src to block r of every rank's Dst. Src may be this
// rank's own block of Dst.
func (p *Plan) AllGather(b Blocks) {
	p.Copy(b.in(Dst, p.Rank, p.Rank+1), Src.at(0, b.Len(p.Rank)))
	p.circulate(b)
}

// circulate is Bruck's allgather, in place: a rank holds the d blocks from its
// own onwards and doubles d each round. Nothing arrives twice, so it suits
// every size.
func (p *Plan) circulate(b Blocks) {
	for d := 1; d < p.Size; d *= 2 {
		k, from := min(d, p.Size-d), p.ahead(d)
		p.Recv(from, b.in(Dst, from, min(from+k, p.Size)))
		p.Recv(from, b.in(Dst, 0, max(0, from+k-p.Size)))
		p.Send(p.ahead(-d), b.in(Dst, p.Rank, min(p.Rank+k, p.Size)))
		p.Send(p.ahead(-d), b.in(Dst, 0, max(0, p.Rank+k-p.Size)))
		p.Wait()
	}
}

// AllToAll copies block j of rank i's Src to block i of rank j's Dst. Blocks
// have n elements. Src and Dst do not overlap.
func (p *Plan) AllToAll(n int) {
	if p.Size <= 8 || n*p.Width >= p.Swap {
		p.AllToAllVarying(Equal(n), Equal(n))
		return
	}
	// Bruck's algorithm: a block bound k ranks ahead moves d ranks in round d if
	// k has that bit. Until then it waits where the one from k ranks behind
	// will end up.
	place := func(k int) Span { return Dst.at(p.ahead(-k)*n, n) }
	half := p.Size / 2 * n
	p.Reserve(2 * half)
	for k := range p.Size {
		p.Copy(place(k), Src.at(p.ahead(k)*n, n))
	}
	for d := 1; d < p.Size; d *= 2 {
		packed := 0
		for k := d; k < p.Size; k = (k + 1) | d {
			p.Copy(Tmp.at(packed, n), place(k))
			packed += n
		}
		p.Recv(p.ahead(-d), Tmp.at(half, packed))
		p.Send(p.ahead(d), Tmp.at(0, packed))
		p.Wait()
		for k, at := d, half; k < p.Size; k, at = (k+1)|d, at+n {
			p.Copy(place(k), Tmp.at(at, n))
		}
	}
}

// AllToAllVarying is AllToAll with this rank's Src divided as out and its Dst as in.
// No span of Src crosses a block's end.
func (p *Plan) AllToAllVarying(out, in Blocks) {
	p.Copy(in.in(Dst, p.Rank, p.Rank+1), out.in(Src, p.Rank, p.Rank+1))
	p.eachPeer(func(to, from int) {
		p.Recv(from, in.in(Dst, from, from+1))
		p.Send(to, out.in(Src, to, to+1))
	})
}
