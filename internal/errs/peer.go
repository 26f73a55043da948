package errs

import (
	"errors"
	"fmt"
)

// PeerError says that a rank is gone for good.
type PeerError struct {
	Rank int
	Err  error
}

func (e *PeerError) Error() string {
	if e.Rank < 0 {
		return fmt.Sprintf("client %d is gone: %v", e.Rank, e.Err)
	}
	return fmt.Sprintf("rank %d is down: %v", e.Rank, e.Err)
}

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Err }

// Unconfirmed marks the cause of a peer's failure as this rank's view alone. The job may
// yet keep that peer, and lose this rank instead.
func Unconfirmed(cause error) error { return unconfirmed{cause} }

// IsUnconfirmed says whether a peer's failure is this rank's view alone.
func IsUnconfirmed(err error) bool {
	_, marked := errors.AsType[unconfirmed](err)
	return marked || errors.Is(err, ErrExpelled)
}

type unconfirmed struct{ error }

func (u unconfirmed) Unwrap() error { return u.error }
