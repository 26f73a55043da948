package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/activemsg/activemsg/gex"
	"github.com/activemsg/activemsg/gex/gextest"
	"github.com/activemsg/activemsg/gex/internal/fault"
	"github.com/activemsg/activemsg/internal/bootstrap"
)

func TestRanksRegisterInAnyOrderAndMayLackAHandler(t *testing.T) {
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		names := []string{"a", "b", "c"}
		ask := map[string]*gex.Method[none, byte]{}
		for i := range names {
			name := names[(i+rt.Rank())%3]
			f := func(context.Context, gex.Message[none]) (byte, []byte, error) { return name[0], nil, nil }
			if name == "a" && rt.Rank() == 1 {
				continue
			} else if name == "a" && rt.Rank() == 2 {
				f = nil // it only sends
			}
			ask[name] = gex.HandleCall(rt, name, f, gex.On(rt.Endpoint(name)))
		}
		join(t, ctx, rt)
		for name, method := range ask {
			for to := range 3 {
				letter, _, err := method.Call(ctx, to, none{}, nil)
				if name == "a" && to > 0 {
					wantError(t, err, gex.ErrNoHandler, gex.ErrNotSent)
					require.Regexp(t, fmt.Sprintf(`rank %d does not serve "a".* rank %d`, to, rt.Rank()), err)
					continue
				}
				must(t, err)
				require.Equal(t, name[0], letter)
			}
		}
	})
}

func TestAnotherLayoutFailsJoinEverywhere(t *testing.T) {
	everywhere(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		if rt.Rank() == 2 {
			gex.Handle(rt, "point", ignore[struct{ X, Y float32 }])
		} else {
			gex.Handle(rt, "point", ignore[struct{ X, Y int32 }])
		}
		err := rt.Join(ctx)
		wantError(t, err, gex.ErrMismatch)
		require.Regexp(t, `"point".*ranks 0.*1.*rank 2`, err)
	})
}

func TestABadRegistrationFailsJoinEverywhere(t *testing.T) {
	stranger, err := gex.New(gex.Config{Size: 1})
	must(t, err)
	for remedy, register := range map[string]func(rt *gex.Runtime){
		"pointer":         func(rt *gex.Runtime) { gex.Handle(rt, "bad", ignore[struct{ Next *int }]) },
		"string":          func(rt *gex.Runtime) { gex.HandleCall(rt, "bad", echo[[2]struct{ Name string }]) },
		"limit is 256":    func(rt *gex.Runtime) { gex.Handle(rt, "bad", ignore[[gex.MaxHeader + 1]byte]) },
		"twice":           func(rt *gex.Runtime) { gex.Handle(rt, "bad", ignore[int]); gex.Handle(rt, "bad", ignore[int]) },
		"a name is":       func(rt *gex.Runtime) { gex.Handle(rt, "", ignore[int]) },
		"codec is nil":    func(rt *gex.Runtime) { gex.HandleValue[int](rt, "bad", nil, nil) },
		"another runtime": func(rt *gex.Runtime) { gex.Handle(rt, "bad", ignore[int], gex.On(stranger.Endpoint(""))) },
	} {
		for culprit := range 2 {
			t.Run(fmt.Sprint(remedy, " on ", culprit), func(t *testing.T) {
				run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					if rt.Rank() == culprit {
						register(rt)
					}
					err := rt.Join(ctx)
					wantError(t, err, gex.ErrInvalid)
					require.ErrorContains(t, err, remedy)
				})
			})
		}
	}
}

func TestBadCallsLoseNothingElse(t *testing.T) {
	const most = 100 << 10
	everywhere(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
		var seen sequence
		take := gex.Handle(rt, "take", seen.take)
		mirror := gex.HandleCall(rt, "mirror", echo[int])
		text := gex.HandleValue(rt, "text", gex.JSON[[]byte](), func(context.Context, int, []byte) error { return nil })
		sendsFail := func(to, size int, cause error) {
			t.Helper()
			payload := fill(0, size)
			_, _, called := mirror.Call(ctx, to, 0, payload)
			_, prepared := take.Prepare(ctx, to, parcel{}, size)
			for _, err := range []error{
				take.Send(ctx, to, parcel{}, payload), take.TrySend(to, parcel{}, payload), take.SendAsync(ctx, to, parcel{}, payload),
				take.Multicast(ctx, []int{0, to}, parcel{}, payload), text.Send(ctx, to, payload), called, prepared,
			} {
				wantError(t, err, cause, gex.ErrNotSent)
			}
		}
		allFail := func(cause error) {
			t.Helper()
			sendsFail(1, 0, cause)
			sendsFail(0, 70<<10, cause)
			_, local := rt.LocalRanks(ctx)
			_, recommended := take.RecommendedPayload(1)
			for _, err := range []error{rt.Barrier(ctx), rt.Quiesce(ctx), rt.Flush(ctx), local, recommended} {
				wantError(t, err, cause)
			}
		}
		allFail(gex.ErrNotJoined)
		join(t, ctx, rt)
		must(t, take.Multicast(ctx, []int{0, 1}, parcel{0, most}, fill(0, most)))
		wantError(t, rt.Join(ctx), gex.ErrInvalid)
		sendsFail(2, 0, gex.ErrUnknownRank)
		sendsFail(-1, 0, gex.ErrUnknownRank)
		wantError(t, rt.Flush(ctx, 2), gex.ErrUnknownRank)
		sendsFail(1, most+1, gex.ErrTooLarge)
		wantError(t, gex.Handle(rt, "take", ignore[int]).Send(ctx, 0, 0, nil), gex.ErrInvalid)
		wantError(t, take.From(rt.Endpoint("\xff")).Send(ctx, 0, parcel{}, nil), gex.ErrInvalid)
		must(t, take.Multicast(ctx, []int{0, 1}, parcel{Seq: 1}, nil))
		require.ErrorContains(t, rt.Close(ctx), "registered twice")
		require.EqualValues(t, 4, seen.total.Load())
		allFail(gex.ErrClosed)
		wantError(t, rt.Join(ctx), gex.ErrClosed)
		must(t, rt.Close(ctx))
	}, gextest.Config(gex.Config{Logger: new(logBook).logger(), Limits: gex.Limits{MaxPayload: most}}))
}

func TestBadSettingsAreRefusedWithTheRemedy(t *testing.T) {
	refused := func(t *testing.T, cfg gex.Config, remedy string) {
		_, err := gex.New(cfg)
		wantError(t, err, gex.ErrConfig)
		require.ErrorContains(t, err, remedy)
	}
	for remedy, cfg := range map[string]gex.Config{
		"BufferBudget is 1000: the minimum is 65536": {Limits: gex.Limits{BufferBudget: 1000}},
		"BufferBudget is 1023: the minimum is 1024":  {Limits: gex.Limits{BufferBudget: 1023, BufferSize: 1024}},
		"Window is -1":  {Limits: gex.Limits{Window: -1}},
		"power of two":  {Limits: gex.Limits{RingSize: 5000}},
		`"shm" "unix"`:  {Transport: "pigeon"},
		`"on" "off"`:    {Checksum: "yes"},
		"maximum is 1s": {Spin: time.Minute},
		"Lanes":         {Lanes: -1},
		"want 0 to 1":   {Rank: 2, Size: 2},
		"has no secret": {Size: 2, Addr: "127.0.0.1:1"},
	} {
		refused(t, cfg, remedy)
	}
	for _, variable := range []string{"GEX_TRANSPORT", "GEX_CHECKSUM", "GEX_LANES", "GEX_SPIN", "GEX_TLS"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "pigeon")
			refused(t, gex.Config{}, variable)
		})
	}
}

// joinTwo joins two ranks whose settings differ, and returns their errors. Rank 0
// gives up once rank 1 has.
func joinTwo(t *testing.T, configs ...gex.Config) (errs [2]error) {
	defer checkLeaks(t)()
	addr, err := bootstrap.LocalAddr()
	must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	inParallel(2, func(rank int) {
		cfg := configs[rank]
		cfg.Rank, cfg.Size, cfg.Addr, cfg.Transport = rank, 2, addr, transportOf(t)
		rt, err := gex.New(cfg)
		must(t, err)
		defer rt.Abort(nil)
		if errs[rank] = rt.Join(ctx); errors.Is(errs[rank], gex.ErrAuth) {
			cancel()
		}
	})
	return errs
}

func TestAWrongSecretIsRefusedAndNeverShown(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		var book logBook
		errs := joinTwo(t, gex.Config{Secret: []byte("sesame, the right one"), Logger: book.logger()}, gex.Config{Secret: []byte("sesame, the wrong one"), Logger: book.logger()})
		wantError(t, errs[1], gex.ErrAuth)
		require.ErrorContains(t, errs[0], "rank 1")
		require.NotContains(t, fmt.Sprint(errs, book.String()), "sesame")
	})
}

func TestDifferentSettingsFailJoinEverywhere(t *testing.T) {
	eachTransport(t, func(t *testing.T) {
		secret := []byte("a secret for two ranks")
		for _, err := range joinTwo(t, gex.Config{Secret: secret}, gex.Config{Secret: secret, Limits: gex.Limits{Window: 4096}}) {
			wantError(t, err, gex.ErrMismatch)
			require.ErrorContains(t, err, "Window:4096")
		}
	})
}

func TestAJoinThatIsCutShortWhileLinkingCanBeRetried(t *testing.T) {
	onSharedMemory(t, func(t *testing.T) {
		linking := newGate()
		run(t, 2, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
			mirror := gex.HandleCall(rt, "mirror", echo[int])
			if rt.Rank() == 0 {
				short, expire := context.WithCancel(ctx)
				defer expire()
				err := rt.Join(fault.With(short, fault.Hooks{Step: func(string) error {
					expire()
					return linking.wait(ctx)
				}}))
				linking.open()
				wantError(t, err, context.Canceled)
				require.ErrorContains(t, err, "connecting to rank 1")
			}
			join(t, ctx, rt)
			wantError(t, rt.Join(ctx), gex.ErrInvalid)
			_, _, err := mirror.Call(ctx, 1-rt.Rank(), 0, nil)
			must(t, errors.Join(err, rt.Barrier(ctx)))
		})
	})
}

func TestACorruptFrameFailsOnlyItsPeer(t *testing.T) {
	mark := fill(5, 16)
	for name, c := range map[string]struct {
		checksum     string
		size, offset int // of the damage, from the payload; the head starts at -32
	}{
		"a payload":            {"on", 100, 3},
		"a fragment":           {"on", 200 << 10, 3},
		"a kind, with no sums": {"off", 100, -32},
		"a handler's number":   {"off", 100, -28},
		"a length":             {"off", 100, -25},
	} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T) {
				over := newGate()
				run(t, 3, func(t *testing.T, ctx context.Context, rt *gex.Runtime) {
					take := gex.Handle(rt, "take", func(context.Context, gex.Message[parcel]) error {
						t.Error("a damaged message was handled")
						return nil
					})
					mirror := gex.HandleCall(rt, "mirror", echo[int])
					join(t, fault.With(ctx, fault.Hooks{Tamper: func(_ int, b []byte) {
						if at := bytes.Index(b, mark); at >= 0 {
							b[at+c.offset] ^= 0x7F
						}
					}}), rt)
					defer rt.Abort(nil)
					switch rt.Rank() {
					case 0:
						defer over.open()
						down := <-rt.PeerDown(ctx)
						wantDown(t, down, 1, gex.ErrCorrupt)
						_, _, err := mirror.Call(ctx, 1, 0, nil)
						wantDown(t, err, 1, gex.ErrCorrupt)
						_, _, err = mirror.Call(ctx, 2, 0, nil)
						must(t, err)
					case 1:
						var done gex.Event
						_ = take.SendAsync(ctx, 0, parcel{5, c.size}, fill(5, c.size), done.Remote()) // the event says the same
						require.ErrorAs(t, done.Wait(ctx), new(*gex.PeerError))
					}
					if rt.Rank() != 0 {
						must(t, over.wait(ctx))
					}
				}, gextest.Config(gex.Config{Checksum: c.checksum, Logger: new(logBook).logger()}))
			})
		})
	}
}
