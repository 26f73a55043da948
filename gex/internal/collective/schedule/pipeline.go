package schedule

// A delivery says who gets the results of a pipeline.
type delivery uint8

const (
	toOwner  delivery = iota // they stay where they were computed
	toRoot                   // one rank gets all
	toAll                    // every rank gets all
	prefixes                 // every rank gets its own scan
)

// pipeline reduces a large vector. Rank r owns block r: it receives that block
// from everyone, a chunk at a time, combines the chunks along the tree while
// they are in its cache, and sends the result on while the next ones arrive.
// Whatever the team's size, a rank sends each element at most twice.
func (p *Plan) pipeline(b Blocks, how delivery, root int) {
	if p.Size == 1 {
		p.Copy(b.in(Dst, 0, 1), b.in(Src, 0, 1))
		return
	}
	t, longest := NewTree(p.Size), b.Len(0)
	stride := min(longest, max(1, max(p.Block, p.Segment/p.Size)/p.Width))
	chunk := func(buf Buffer, owner, at int) Span {
		n := b.Len(owner)
		return b.in(buf, owner, owner+1).part(min(max(at, 0), n), min(at+stride, n))
	}
	// Tmp has a place for each rank's operand. Ours stays in Src, which leaves
	// our place free for a result on its way out.
	p.Reserve(p.Size * stride)
	var result Span
	for at := 0; at < longest+stride; at += stride {
		mine := chunk(Src, p.Rank, at)
		n := mine.Len()
		p.eachPeer(func(to, from int) {
			p.Recv(from, Tmp.at(from*stride, n))
			if how == toAll || how == toRoot && p.Rank == root {
				p.Recv(from, chunk(Dst, from, at-stride))
			}
			p.Send(to, chunk(Src, to, at))
			if how == toAll || how == toRoot && to == root {
				p.Send(to, result)
			}
		})
		result = chunk(Dst, p.Rank, at)
		switch {
		case how == prefixes:
			p.Copy(Tmp.at(p.Rank*stride, n), mine)
			p.prefixes(t, 0, p.Size, stride, n)
			p.Copy(result, Tmp.at(p.Rank*stride, n))
			p.eachPeer(func(to, from int) {
				p.Recv(from, chunk(Dst, from, at))
				p.Send(to, Tmp.at(to*stride, n))
			})
			continue
		case how == toOwner:
			result = Dst.at(min(at, longest), n)
		case how == toRoot && p.Rank != root:
			result = Tmp.at(p.Rank*stride, n)
		}
		p.fold(t, 0, p.Size, stride, mine, result)
	}
}

// Fold reduces Size vectors of n elements, side by side in Tmp, into the first.
// It involves no other rank.
func (p *Plan) Fold(n int) { p.fold(NewTree(p.Size), 0, p.Size, n, Tmp.at(p.Rank*n, n), Tmp.at(0, n)) }

// fold combines the operands of the ranks [lo, hi) and returns where the result
// is: in into, unless there is only one.
func (p *Plan) fold(t Tree, lo, hi, stride int, mine, into Span) Span {
	if hi-lo == 1 {
		if lo == p.Rank {
			return mine
		}
		return Tmp.at(lo*stride, mine.Len())
	}
	mid := t.Split(lo, hi)
	left := p.fold(t, lo, mid, stride, mine, Tmp.at(lo*stride, mine.Len()))
	right := p.fold(t, mid, hi, stride, mine, Tmp.at(mid*stride, mine.Len()))
	p.Combine(into, left, right)
	return into
}
