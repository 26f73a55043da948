package xmit

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/internal/bytepool"
	"github.com/activemsg/activemsg/internal/cpu"
	"github.com/activemsg/activemsg/internal/gather"
	"github.com/activemsg/activemsg/internal/transport"
	"github.com/activemsg/activemsg/internal/wire"
	"github.com/activemsg/activemsg/outbuf"
)

// script is a link and a scheduler that do only what the test tells them.
type script struct {
	transport.Link
	room            int
	written         []byte
	ready, critical int
}

func (s *script) Write(pieces [][]byte, _ transport.Attention) (int, error) {
	all := bytes.Join(pieces, nil)
	n := min(len(all), s.room)
	s.written, s.room = append(s.written, all[:n]...), s.room-n
	return n, nil
}

func (s *script) Room(bool) bool      { return s.room > 0 }
func (s *script) Ready(*Peer, Mode)   { s.ready++ }
func (s *script) CloseWrite()         {}
func (s *script) Streaming()          {}
func (s *script) Refused(*Peer, bool) { s.critical++ }
func (s *script) Starved(int)         {}

func (s *script) push(p *Peer) {
	if s.ready > 0 {
		s.ready--
		p.Push(false)
	}
}

func (s *script) retry(p *Peer) {
	if s.critical > 0 {
		if _, last := p.Retry(false); last {
			s.critical--
		}
	}
}

type raw struct{ done *int }

func (raw) Frame(body []byte, _, n int) (wire.Head, []byte, int) {
	return wire.NewHead(wire.MemoryKinds, 0), body, n
}

func (r raw) Done(int, error) { *r.done++ }

// However sends, refusals and the scheduler's answers interleave, all is written
// once the scheduler has done what it was asked: nothing waits for a later send.
func TestNothingIsLeftUnscheduled(t *testing.T) {
	for seed := range uint64(3000) {
		random, s := rand.New(rand.NewPCG(seed, 0)), new(script)
		env := &Env{Buffers: outbuf.NewPool(4096, 1), Staging: new(bytepool.Pool), Clock: cpu.NewClock(), Window: 1 << 30, Fragment: 3000, Scheduler: s}
		p := NewPeer(env, 1)
		p.Attach(false, s)
		pair, message := p.Pair(0, 0), wire.NewHead(wire.Message, 0)
		var messages, acks, started, done int
		for range 1 + random.IntN(16) {
			header, mode := wire.AppendWords(nil, uint64(messages)), Mode(random.IntN(3))
			switch random.IntN(9) {
			case 0:
				if payload := make([]byte, random.IntN(3000)); !pair.Quick(message, header, payload) {
					require.NoError(t, pair.Send(message, 0, header, payload, nil))
				}
				messages++
			case 6:
				if !pair.Brief(message.WithLen(8), uint64(messages), 0) {
					require.NoError(t, pair.Send(message, 0, header, nil, nil))
				}
				messages++
			case 1:
				require.NoError(t, p.Post(wire.NewHead(wire.Ack, 0), header, nil, mode))
				acks++
			case 2:
				source := gather.Slice(make([]byte, random.IntN(9000)))
				p.Start(&Transfer{Source: &source, Size: source.Len(), Framer: raw{&done}}, mode)
				started++
			case 3:
				p.Flush()
			case 4:
				s.push(p)
			case 5:
				s.retry(p)
			default:
				s.room += random.IntN(1 << random.IntN(16))
			}
		}
		for s.room = 1 << 30; s.ready+s.critical > 0; s.retry(p) {
			s.push(p)
		}
		require.True(t, p.Drained(), "seed %d", seed)
		require.Equal(t, started, done)
		require.Zero(t, env.Buffers.Stats().InUse)

		var next uint64
		for at := 0; at < len(s.written); {
			h, body := wire.Split(s.written, at)
			switch at += h.Size(); h.Kind() {
			case wire.Message:
				require.Equal(t, next, wire.Word(body, 0))
				next++
			case wire.Ack:
				acks -= len(body) / 8
			default:
				n, _ := wire.Span(body)
				at += wire.Pad(n)
			}
		}
		require.Equal(t, []int{messages, 0}, []int{int(next), acks})
	}
}
