package main

import (
	"bufio"
	"context"
	"hash/crc32"
	"os"
	"slices"
	"strconv"

	"github.com/activemsg/activemsg/gex"
)

// A rank adds up repeats before it sends, in a table that fits the cache.
const (
	recentWords = 1 << 15
	recentBytes = 1 << 20
)

// A job is one rank's share of the work. Plain handlers run one at a time, and
// each phase's handler has its own state, which is read only after the Quiesce
// that ends the phase. So nothing here needs a lock.
type job struct {
	rt *gex.Runtime

	deal   *gex.Handler[span]
	pieces []piece

	count *wordSender
	owned *tally

	report  *wordSender
	reports [][]wordCount // on rank 0: each rank's most frequent words, in order
}

func newJob(rt *gex.Runtime) *job {
	j := &job{rt: rt, owned: newTally(), reports: make([][]wordCount, rt.Size())}
	j.deal = gex.Handle(rt, "deal", func(_ context.Context, m gex.Message[span]) error {
		j.pieces = append(j.pieces, piece{string(m.Payload), m.Header})
		return nil
	})
	j.count = handleWords(rt, "count", func(_ int, w wordCount) { j.owned.add(w.word, w.count) })
	j.report = handleWords(rt, "report", func(from int, w wordCount) {
		j.reports[from] = append(j.reports[from], wordCount{slices.Clone(w.word), w.count})
	})
	return j
}

func (j *job) run(ctx context.Context, paths []string, top int) error {
	if err := j.rt.Join(ctx); err != nil {
		return err
	}
	if j.rt.Rank() == 0 {
		if err := j.dealPieces(ctx, paths); err != nil {
			return err
		}
	}
	if err := j.rt.Quiesce(ctx); err != nil {
		return err
	}
	if err := j.countPieces(ctx); err != nil {
		return err
	}
	if err := j.rt.Quiesce(ctx); err != nil {
		return err
	}
	mine := mostFrequent(j.owned.all(), top)
	if j.rt.Rank() != 0 {
		for _, w := range mine {
			if err := j.report.send(ctx, 0, w); err != nil {
				return err
			}
		}
	}
	if err := j.rt.Close(ctx); err != nil || j.rt.Rank() != 0 {
		return err
	}
	j.reports[0] = mine
	return printCounts(first(merge(j.reports), top))
}

// dealPieces gives each piece to the rank that has the least to read so far.
func (j *job) dealPieces(ctx context.Context, paths []string) error {
	load := make([]int64, j.rt.Size())
	return walk(paths, func(p piece, cost int64) error {
		rank := slices.Index(load, slices.Min(load))
		load[rank] += cost
		return j.deal.Send(ctx, rank, p.span, []byte(p.path))
	})
}

func (j *job) countPieces(ctx context.Context) error {
	recent, castagnoli := newTally(), crc32.MakeTable(crc32.Castagnoli)
	flush := func() error {
		defer recent.reset()
		for w := range recent.all() {
			owner := int(crc32.Checksum(w.word, castagnoli) % uint32(j.rt.Size()))
			if err := j.count.send(ctx, owner, w); err != nil {
				return err
			}
		}
		return nil
	}
	var s scanner
	for _, p := range j.pieces {
		err := s.scan(p, func(word []byte) error {
			recent.add(word, 1)
			if len(recent.entries) < recentWords && len(recent.text) < recentBytes {
				return nil
			}
			return flush()
		})
		if err != nil {
			return err
		}
	}
	return flush()
}

func printCounts(counts []wordCount) error {
	out := bufio.NewWriterSize(os.Stdout, 64<<10) // keeps its first error for Flush
	for _, w := range counts {
		_, _ = out.Write(append(strconv.AppendInt(out.AvailableBuffer(), w.count, 10), ' '))
		_, _ = out.Write(w.word)
		_ = out.WriteByte('\n')
	}
	return out.Flush()
}

// maxPart is the most of a word that one message carries.
const maxPart = 1 << 20

// A wordSender sends words of any length. The header is the count, or 0 for a
// part that more will follow: messages between two ranks keep their order.
type wordSender struct{ handler *gex.Handler[int64] }

func handleWords(rt *gex.Runtime, name string, receive func(from int, w wordCount)) *wordSender {
	partial := make([][]byte, rt.Size())
	return &wordSender{gex.Handle(rt, name, func(_ context.Context, m gex.Message[int64]) error {
		word := m.Payload
		if m.Header == 0 || partial[m.From] != nil {
			word = append(partial[m.From], word...)
			partial[m.From] = word
		}
		if m.Header != 0 {
			partial[m.From] = nil
			receive(m.From, wordCount{word, m.Header})
		}
		return nil
	})}
}

func (s *wordSender) send(ctx context.Context, rank int, w wordCount) error {
	for ; len(w.word) > maxPart; w.word = w.word[maxPart:] {
		if err := s.handler.Send(ctx, rank, 0, w.word[:maxPart]); err != nil {
			return err
		}
	}
	return s.handler.Send(ctx, rank, w.count, w.word)
}
