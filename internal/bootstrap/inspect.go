package bootstrap

// Addr returns where rank 0 listens, if that is known before Join.
func (j *Job) Addr() string { return j.addr }
