package launch

// Addr returns the ranks' GEX_ADDR, which is unique to the job.
func (j *Job) Addr() string { return j.addr }
