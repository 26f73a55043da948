package errs

// AbsentError names the ranks that a collective was waiting for at its
// deadline, by their rank in the job.
type AbsentError struct {
	// Late ranks said that they had not called it.
	Late []int
	// Silent ranks did not answer when asked: they are paused or unreachable.
	Silent []int
}

func (e *AbsentError) Error() string {
	switch {
	case len(e.Silent) == 0:
		return Ranks(e.Late) + " never arrived"
	case len(e.Late) == 0:
		return Ranks(e.Silent) + " did not answer"
	}
	return Ranks(e.Late) + " never arrived and " + Ranks(e.Silent) + " did not answer"
}
