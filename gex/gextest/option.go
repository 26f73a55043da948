package gextest

import (
	"cmp"
	"slices"
	"time"

	"github.com/activemsg/activemsg/gex"
)

// An Option changes how Run runs a job. Of two of a kind, the later counts.
type Option struct{ apply func(*settings) }

type settings struct {
	config    gex.Config
	transport string
	processes bool
	timeout   time.Duration
	mortal    []int
}

// Config gives every rank these settings. Run sets Rank, Size, Addr, Secret and
// Bootstrap itself. Without a Logger, the ranks log to the test.
func Config(cfg gex.Config) Option { return Option{func(s *settings) { s.config = cfg }} }

// Transport overrides the Transport of Config.
func Transport(name string) Option { return Option{func(s *settings) { s.transport = name }} }

// Timeout ends the ranks' context after d, if the test's deadline is not sooner.
func Timeout(d time.Duration) Option { return Option{func(s *settings) { s.timeout = d }} }

// Processes makes each rank a process, whose output goes to the test's log. Each
// runs the test binary, and this test from its start up to this call of Run, so
// the ranks share no variables and what comes before Run must be repeatable.
// What comes after Run happens in the original process only.
//
// Under go test -exec, put the same command in the variable GEXTEST_EXEC.
func Processes() Option { return Option{func(s *settings) { s.processes = true }} }

// MayFail lets these ranks return an error or, with Processes, exit or be killed,
// while the others go on. Run then accepts a PeerError from its own calls of
// Close, and ends these ranks once the others are done.
func MayFail(ranks ...int) Option {
	return Option{func(s *settings) { s.mortal = slices.Clone(ranks) }}
}

func (s *settings) mayFail(rank int) bool { return slices.Contains(s.mortal, rank) }

// common returns the Config without a place in a job.
func (s *settings) common() gex.Config {
	cfg := s.config
	cfg.Transport = cmp.Or(s.transport, cfg.Transport)
	cfg.Rank, cfg.Size, cfg.Addr, cfg.Secret, cfg.Bootstrap = 0, 0, "", nil, nil
	return cfg
}
