package mesh

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/activemsg/activemsg/internal/directory"
	"github.com/activemsg/activemsg/internal/errs"
)

// These are the names of transports. Auto is only a setting, and TLS only an
// outcome.
const (
	Auto = "auto"
	Shm  = "shm"
	Unix = "unix"
	TCP  = "tcp"
	TLS  = "tls"
)

// AllowsRings says whether a setting lets ranks of one host be linked by shared memory.
func AllowsRings(transport string) bool { return transport == Auto || transport == Shm }

// MaxLanes is the limit of Settings.Lanes.
const MaxLanes = 64

const minRingSize = 4 << 10

// Settings are what a rank states in its hello, and each pair agrees on.
//
// Transport is Auto, Shm, Unix or TCP. Checksum is "auto", "on" or "off", where
// "auto" wants checksums only on TCP without TLS. Both are "auto" if empty.
// Lanes counts the TCP connections of a pair, the first one included.
//
// A pair takes the smaller Lanes and RingSize, and has checksums if either rank wants them.
// Only a client reads the Heartbeat of another. The other settings must be equal.
type Settings struct {
	Transport, Checksum                             string
	Lanes, RingSize, Window, BufferSize, MaxPayload int
	Heartbeat                                       time.Duration
}

// checksumChoices is ordered so that each choice wants checksums wherever the
// one before it does.
var checksumChoices = []string{"off", "auto", "on"}

// check returns an error if the mesh could not make a connection with s.
func (s Settings) check() error {
	switch {
	case s.Lanes < 1 || s.Lanes > MaxLanes:
		return fmt.Errorf("%d lanes; use 1 to %d", s.Lanes, MaxLanes)
	case s.RingSize < minRingSize || s.RingSize&(s.RingSize-1) != 0:
		return fmt.Errorf("a ring of %d bytes; use a power of two from %d up", s.RingSize, minRingSize)
	case !slices.Contains([]string{Auto, Shm, Unix, TCP}, s.Transport):
		return fmt.Errorf("transport %q; use auto, shm, unix or tcp", s.Transport)
	case !slices.Contains(checksumChoices, s.Checksum):
		return fmt.Errorf("checksum %q; use auto, on or off", s.Checksum)
	}
	return nil
}

// wantsChecksum reports whether frames on a transport carry checksums.
func (s Settings) wantsChecksum(transport string) bool {
	return s.Checksum == "on" || s.Checksum == "auto" && transport == TCP
}

// A featureSet has a bit for each optional part of the protocol. No bit has a
// meaning yet.
type featureSet struct {
	Offered, Required uint64
}

// agree works out a pair's settings from its two hellos, or returns an error
// that matches errs.ErrMismatch. Their order changes only the text of the
// error, so both ranks come to the same result.
func agree(mine, theirs hello) (Settings, error) {
	a, b := mine.settings, theirs.settings
	features := mine.features.Offered & theirs.features.Offered
	ranks := [2]int{mine.from.rank, theirs.from.rank}
	err := errors.Join(
		requireFeatures(mine, theirs, features),
		requireFeatures(theirs, mine, features),
		requireEqual("Transport (GEX_TRANSPORT)", ranks, a.Transport, b.Transport),
		requireEqual("Limits.Window", ranks, a.Window, b.Window),
		requireEqual("Limits.BufferSize", ranks, a.BufferSize, b.BufferSize),
		requireEqual("Limits.MaxPayload", ranks, a.MaxPayload, b.MaxPayload),
	)
	if err != nil {
		return Settings{}, err
	}
	agreed := a
	agreed.Lanes = min(a.Lanes, b.Lanes)
	agreed.RingSize = min(a.RingSize, b.RingSize)
	agreed.Heartbeat = max(a.Heartbeat, b.Heartbeat) // Links do not use it, but the result must not depend on the order.
	agreed.Checksum = strongerChecksum(a.Checksum, b.Checksum)
	if err := agreed.check(); err != nil {
		return Settings{}, fmt.Errorf("%w: ranks %d and %d would have %w", errs.ErrMismatch, ranks[0], ranks[1], err)
	}
	return agreed, nil
}

// strongerChecksum returns the choice that wants checksums in more places. A
// choice that this build does not know wins, so that check reports it.
func strongerChecksum(a, b string) string {
	i, j := slices.Index(checksumChoices, a), slices.Index(checksumChoices, b)
	if i < 0 || j >= 0 && i > j {
		return a
	}
	return b
}

func requireEqual[T cmp.Ordered](name string, ranks [2]int, a, b T) error {
	if a == b {
		return nil
	}
	other := fmt.Sprint("rank ", ranks[1])
	if ranks[1] == directory.AnyRank {
		other = "the process that asks to join (check its GEX_SIZE too, on which defaults depend)"
	}
	return fmt.Errorf("%w: %s is %v on rank %d, but %v on %s; set it alike on every rank", errs.ErrMismatch, name, a, ranks[0], b, other)
}

func requireFeatures(asker, other hello, common uint64) error {
	lacking := asker.features.Required &^ common
	if lacking == 0 {
		return nil
	}
	return fmt.Errorf("%w: rank %d requires the features %#x, which it does not share with rank %d; build both with the same gex",
		errs.ErrMismatch, asker.from.rank, lacking, other.from.rank)
}
