package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"go.uber.org/atomic"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/mesh"
	"github.com/activemsg/activemsg/internal/transport"
)

// A process joins a running job through one member, its sponsor. They speak JSON:
//
//	from the sponsor  Terms
//	to the sponsor    a directory.Applicant, once the process listens
//	from the sponsor  a Verdict, once the members have agreed

// Terms are what a process must know before it can apply.
type Terms struct {
	View      uint64 // the number of the sponsor's view
	Founders  int
	Heartbeat time.Duration
}

// A Verdict has the view that has admitted an applicant, or else the encoded reason for none.
type Verdict struct {
	View    directory.View
	Refusal []byte `json:",omitempty"`
}

const (
	maxVerdict = directory.MaxOpenRanks * 2 * bootstrap.MaxAddress
	// A process looks for a member again after up to searchPause, and while it waits for the
	// other founders, after foundingPause.
	searchPause, foundingPause = 100 * time.Millisecond, 500 * time.Millisecond
)

// AdmissionTime bounds one application. It leaves time to find that the rank's last process
// is silent, and to agree on that.
func (s *Settings) AdmissionTime() time.Duration { return 3*s.Heartbeat + 5*time.Second }

// sponsor is the connection to a member of a running job.
type sponsor struct {
	net.Conn
	job [16]byte
}

// foundOrApply is meet for an open job. It joins the job if that runs, and else helps to form it.
func (e *Engine) foundOrApply(ctx context.Context) (set *transport.Waitset, err error) {
	settings := e.Settings.forMesh()
	find := func(ctx context.Context) (*sponsor, error) {
		return bootstrap.FindMember(ctx, e.Job, func(ctx context.Context, c auth.Credentials, raw net.Conn) (*sponsor, error) {
			conn, job, err := mesh.Apply(ctx, c, settings, raw)
			return &sponsor{conn, job}, err
		})
	}
	for last := error(nil); ; {
		s, err := find(ctx)
		if err != nil && !lasting(err) && e.Job.Founder() {
			set, s, err = e.foundUnlessRunning(ctx, find)
		}
		if s != nil {
			set, err = e.apply(ctx, s)
		}
		if err == nil || lasting(err) {
			return set, err
		}
		if last == nil || ctx.Err() == nil || e.Job.Founder() && s == nil {
			last = err
		}
		e.Job.SetObstacle(last)
		select {
		case <-time.After(searchPause/2 + rand.N(searchPause/2)):
		case <-ctx.Done():
			if !errors.Is(last, ctx.Err()) {
				last = fmt.Errorf("%w: %w", last, ctx.Err())
			}
			return nil, last
		}
	}
}

// lasting says whether another attempt to join would only repeat err.
func lasting(err error) bool {
	return auth.Final(err) || errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrTooLarge) || errors.Is(err, errs.ErrCorrupt)
}

// foundUnlessRunning is found, but goes on looking for a job that runs already. If it finds
// one, it gives up and returns a member of that.
func (e *Engine) foundUnlessRunning(ctx context.Context, find func(context.Context) (*sponsor, error)) (*transport.Waitset, *sponsor, error) {
	ctx, cancel := context.WithCancel(ctx)
	var forming atomic.Pointer[[16]byte]
	running := make(chan *sponsor, 1)
	go func() {
		defer close(running)
		for {
			select {
			case <-time.After(foundingPause):
			case <-ctx.Done():
				return
			}
			s, err := find(ctx)
			if own := forming.Load(); err == nil && own != nil && *own == s.job {
				s.Close()
			} else if err == nil {
				running <- s
				cancel()
			}
		}
	}()
	set, err := e.found(ctx, func(job [16]byte) { forming.Store(&job) })
	cancel()
	s := <-running
	if s != nil && err == nil { // All the founders have come, so the others count on this one.
		s.Close()
		s = nil
	}
	return set, s, err
}

// apply asks a sponsor for this process's admission.
func (e *Engine) apply(ctx context.Context, s *sponsor) (set *transport.Waitset, err error) {
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()
	defer func() {
		if err != nil {
			e.closeUnstarted(set)
			set, err = nil, fmt.Errorf("asking the member at %v for admission: %w", s.RemoteAddr(), err)
		}
	}()
	from := json.NewDecoder(io.LimitReader(s, maxVerdict))
	var terms Terms
	_ = s.SetDeadline(time.Now().Add(e.Settings.AdmissionTime())) // if it fails, so does the read
	if err := from.Decode(&terms); err != nil {
		return nil, err
	}
	if err := e.checkTerms(terms); err != nil {
		return nil, err
	}
	e.JobID, e.Settings.Heartbeat = s.job, terms.Heartbeat
	_ = s.SetDeadline(time.Now().Add(e.Settings.AdmissionTime()))

	own := directory.Applicant{Rank: e.Rank, Token: rand.Uint64()}
	if e.Job.AnyRank {
		own.Rank = directory.AnyRank
	}
	site, err := e.Job.SiteOf(ctx, s.job, s)
	if err == nil {
		set, err = transport.NewWaitset()
	}
	if err == nil {
		own.Address, err = e.listen(site, terms.View)
	}
	if err == nil {
		err = json.NewEncoder(s).Encode(own)
	}
	var verdict Verdict
	if err == nil {
		err = from.Decode(&verdict)
	}
	if err == nil {
		err = e.assume(verdict, own.Token)
	}
	return set, err
}

func (e *Engine) checkTerms(terms Terms) error {
	switch {
	case terms.View == 0 || terms.Heartbeat < minHeartbeat:
		return fmt.Errorf("%w: its terms are malformed", errs.ErrCorrupt)
	case e.Job.Size != 0 && e.Job.Size != terms.Founders:
		return fmt.Errorf("%w: its job formed with %d ranks, and this process has a size of %d: if it is the right job, give that size in GEX_SIZE, or unset GEX_SIZE if it has no GEX_RANK",
			errs.ErrMismatch, terms.Founders, e.Job.Size)
	}
	return nil
}

// assume makes this process the member that a verdict says it is.
func (e *Engine) assume(verdict Verdict, token uint64) error {
	if verdict.Refusal != nil {
		return errs.Decode(verdict.Refusal)
	}
	self, admitted := verdict.View.Admitted(token)
	if err := verdict.View.Check(); err != nil || !admitted || !e.Job.AnyRank && self.Rank != e.Rank {
		return errors.Join(fmt.Errorf("%w: its view does not have this process", errs.ErrCorrupt), err)
	}
	if e.Job.AnyRank {
		e.Rank, e.Router.Rank, *e.Log = self.Rank, self.Rank, *e.Log.With("rank", self.Rank)
		e.Dispatcher.SetRank(self.Rank)
	}
	e.Directory.Load(verdict.View)
	e.Mesh.Assume(self.Rank)
	e.settle(verdict.View, e.Settings.Heartbeat)
	return nil
}

// settle takes what the members of an open job have in common.
func (e *Engine) settle(view directory.View, heartbeat time.Duration) {
	e.Job.SetObstacle(nil)
	e.View, e.Settings.Heartbeat = view, heartbeat
	e.Peers.Settle(e.Rank, heartbeat/10)
	if e.Mesh != nil {
		e.Mesh.SetHeartbeat(heartbeat)
	}
}
