package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/activemsg/activemsg/internal/auth"
	"github.com/activemsg/activemsg/internal/errs"
	"github.com/activemsg/activemsg/internal/reach"
)

// SiteOf returns the site of a process that has reached a member of a job over conn.
func (j *Job) SiteOf(ctx context.Context, job [16]byte, conn net.Conn) (_ Site, err error) {
	r := j.newRound(nil)
	r.site.Job, r.site.Proven = job, ipOf(conn.RemoteAddr())
	r.site.Binding, err = r.bind(ctx, scopeOf(j.members[:1]), []netip.Addr{ipOf(conn.LocalAddr())})
	return r.site, err
}

// FindMember dials all the addresses of an open job at once, and returns the first result of
// greet, which owns each connection. Its error is auth.Final if a job has refused this process.
func FindMember[T io.Closer](ctx context.Context, j *Job, greet func(context.Context, auth.Credentials, net.Conn) (T, error)) (member T, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var (
		dials sync.WaitGroup
		first sync.Once
		found bool
	)
	answers := make(reach.Answers, len(j.members))
	for i, addr := range j.members {
		dials.Go(func() {
			raw, err := new(net.Dialer).DialContext(ctx, network(addr), addr)
			var greeted T
			if err == nil {
				greeted, err = greet(ctx, j.credentials, raw)
			}
			answers[i] = reach.Answer{Target: addr, Err: err}
			if err != nil {
				return
			}
			kept := false
			first.Do(func() { member, found, kept = greeted, true, true })
			cancel()
			if !kept {
				greeted.Close()
			}
		})
	}
	dials.Wait()
	if found {
		return member, nil
	}
	for _, a := range answers {
		if auth.Final(a.Err) && !errors.Is(a.Err, auth.ErrStranger) {
			return member, fmt.Errorf("cannot join the job at %s: %w", a.Target, a.Err)
		}
	}
	for _, a := range answers {
		if errors.Is(a.Err, errs.ErrBusy) {
			return member, fmt.Errorf("the member at %s has no room: %w", a.Target, a.Err)
		}
	}
	if network(j.addr) == "unix" {
		answers = reach.Answers{{Target: j.addr, Err: answers[0].Err}}
	}
	return member, fmt.Errorf("no member of a running job answers (%s); if one is running, Addr (GEX_ADDR) must list its GEX_LISTEN address", answers.Error())
}
