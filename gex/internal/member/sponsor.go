package member

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/activemsg/activemsg/gex/internal/engine"
	"github.com/activemsg/activemsg/internal/bootstrap"
	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// sponsor is a member's half of engine's apply. If it only hangs up, the applicant tries again.
func (l *Layer) sponsor(conn net.Conn) {
	e := l.engine
	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithTimeout(e.Context, e.Settings.AdmissionTime())
	defer cancel()
	helpers.Go(func() {
		<-ctx.Done()
		conn.Close()
	})

	view, to := l.Latest(), json.NewEncoder(conn)
	var a directory.Applicant
	if to.Encode(engine.Terms{View: view.Number, Founders: view.Founders, Heartbeat: e.Settings.Heartbeat}) != nil ||
		json.NewDecoder(io.LimitReader(conn, 2*bootstrap.MaxAddress)).Decode(&a) != nil {
		return
	}
	waiting, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	helpers.Go(func() {
		_, _ = io.CopyN(io.Discard, conn, 2) // Only a newline can follow, unless the applicant hangs up.
		cancel()
	})
	if err := checkApplicant(a, view.View); err != nil {
		_ = to.Encode(engine.Verdict{Refusal: errs.Append(nil, err)}) // If it is lost, the applicant asks again.
		return
	}

	l.post(func() { l.machine.Sponsor(a) })
	defer l.post(func() { l.machine.Dismiss(a.Token) })
	var holder uint64 // the incarnation that has been asked whether it lives
	for err := error(nil); err == nil; view, err = l.Next(waiting, view) {
		if _, admitted := view.Admitted(a.Token); admitted {
			_ = to.Encode(engine.Verdict{View: view.View}) // If it is lost, the job drops this member again.
			return
		}
		if i := view.Index(a.Rank); i >= 0 && !view.Members[i].Leaving && view.Members[i].Incarnation != holder {
			holder = view.Members[i].Incarnation
			entry := e.Directory.Get(a.Rank)
			helpers.Go(func() {
				if a.Rank == e.Rank || e.Mesh.Check(waiting, a.Rank) == nil && entry.Down() == nil && entry.Leaving() == nil && !l.hasAdmitted(a) {
					refuse(fmt.Errorf("%w: rank %d is taken by a living member: stop that one first, or give this process another GEX_RANK, or unset GEX_RANK and GEX_SIZE", errs.ErrConfig, a.Rank))
				}
			})
		}
	}
	if e.Context.Err() == nil && ctx.Err() == nil {
		_ = to.Encode(engine.Verdict{Refusal: errs.Append(nil, context.Cause(waiting))})
	}
}

func (l *Layer) hasAdmitted(a directory.Applicant) bool {
	_, admitted := l.Latest().Admitted(a.Token)
	return admitted
}

func malformed(a directory.Applicant) bool {
	return a.Rank < directory.AnyRank || a.Rank >= directory.MaxOpenRanks || len(a.Address) > bootstrap.MaxAddress
}

func checkApplicant(a directory.Applicant, view directory.View) error {
	if malformed(a) {
		return fmt.Errorf("%w: it asks for rank %d, with an address of %d bytes", errs.ErrCorrupt, a.Rank, len(a.Address))
	}
	free := directory.MaxOpenRanks - view.Founders
	for _, m := range view.Members {
		if m.Rank >= view.Founders {
			free--
		}
	}
	if a.Rank == directory.AnyRank && free == 0 {
		return fmt.Errorf("%w: the job has no free rank below %d, which is the limit", errs.ErrTooLarge, directory.MaxOpenRanks)
	}
	return nil
}
