package errs

import "errors"

// Causes that come from judging who is still in the job.
var (
	ErrSilent     = errors.New("silent")
	ErrExpelled   = errors.New("it has declared this rank dead")
	ErrNoMajority = errors.New("no majority")
)
