package main

import (
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"math"
)

// A tree is a binomial tree of the Unbalanced Tree Search benchmark.
type tree struct {
	rootChildren int
	probability  float64 // that any other node has children
	children     int     // how many it then has
	seed         uint32
}

func (t tree) check() error {
	switch {
	case t.rootChildren < 0 || int64(t.rootChildren) > math.MaxUint32 || t.children < 0 || int64(t.children) > math.MaxUint32:
		return fmt.Errorf("-b and -m must be from 0 to %d", uint32(math.MaxUint32))
	case !(t.probability >= 0 && t.probability <= 1):
		return fmt.Errorf("-q is %v and must be from 0 to 1", t.probability)
	case t.probability == 1 && t.children > 0 && t.rootChildren > 0:
		return fmt.Errorf("with -q 1 the tree never ends")
	}
	return nil
}

const (
	stateSize = sha1.Size
	nodeSize  = stateSize + 4
)

type node struct {
	state [stateSize]byte
	depth uint32
}

// derive hashes a prefix and a number.
func derive(prefix []byte, i uint32) [stateSize]byte {
	var buf [stateSize + 4]byte
	return sha1.Sum(binary.BigEndian.AppendUint32(append(buf[:0], prefix...), i))
}

func (t tree) root() node { return node{state: derive(make([]byte, 16), t.seed)} }

func (t tree) degree(n *node) int {
	if n.depth == 0 {
		return t.rootChildren
	}
	if float64(binary.BigEndian.Uint32(n.state[16:])&math.MaxInt32)/(1<<31) < t.probability {
		return t.children
	}
	return 0
}

type totals struct{ nodes, depth, leaves uint64 }

func (s totals) String() string {
	return fmt.Sprintf("nodes=%d depth=%d leaves=%d", s.nodes, s.depth, s.leaves)
}

// A search is a depth-first walk of part of a tree.
type search struct {
	tree
	totals
	stack []node // counted, but their children are not
}

func (s *search) visit(n node) {
	s.nodes++
	s.depth = max(s.depth, uint64(n.depth))
	if s.degree(&n) == 0 {
		s.leaves++
	} else {
		s.stack = append(s.stack, n)
	}
}

// expand visits the children of the node on top of the stack.
func (s *search) expand() {
	parent := s.stack[len(s.stack)-1]
	s.stack = s.stack[:len(s.stack)-1]
	for i := range s.degree(&parent) {
		s.visit(node{derive(parent.state[:], uint32(i)), parent.depth + 1})
	}
}

// searchSerially is the plain Go version.
func searchSerially(t tree) totals {
	s := search{tree: t}
	for s.visit(t.root()); len(s.stack) > 0; {
		s.expand()
	}
	return s.totals
}
