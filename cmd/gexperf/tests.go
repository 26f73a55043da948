package main

import "context"

const (
	micros    = "µs"
	millions  = "M msg/s"
	gigabytes = "GB/s"
	percent   = "%"

	small  = 8
	medium = 64
	large  = 1 << 20
)

// A test is run by every rank. Rank 0's value is its result.
type test struct {
	name, unit string
	size       int  // the default
	fixed      bool // -size does not apply
	run        func(s *session, ctx context.Context, size int) (float64, error)
	about      string
}

var tests = []test{
	{"am-lat", micros, small, false, (*session).messageLatency, "half a round trip, handler to handler"},
	{"call-lat", micros, small, false, (*session).callLatency, "half a blocking Call"},
	{"am-rate", millions, small, false, (*session).messageRate, "Send in a loop, until the receiver confirms the count"},
	{"am-lat-read", micros, medium, false, (*session).readLatency, "am-lat with a 16-byte header, and every byte read"},
	{"call-lat-read", micros, medium, false, (*session).readCallLatency, "call-lat with a 16-byte header, and every byte read"},
	{"am-rate-read", millions, medium, false, (*session).readRate, "am-rate with a 16-byte header, and every byte read"},
	{"am-lat-two", micros, small, false, (*session).messageLatencyOfTwo, "am-lat with two handlers in turn"},
	{"call-lat-two", micros, small, false, (*session).callLatencyOfTwo, "call-lat with two handlers in turn"},
	{"am-rate-two", millions, small, false, (*session).messageRateOfTwo, "am-rate with two handlers in turn"},
	{"am-bw", gigabytes, large, false, (*session).longBandwidth, "long messages into the receiver's segment"},
	{"am-bw-read", gigabytes, large, false, (*session).readBandwidth, "long messages whose handler reads every byte"},
	{"am-bw-plain", gigabytes, large, false, (*session).plainBandwidth, "plain messages, copied to the receiver's buffer"},
	{"put-bw", gigabytes, large, false, (*session).putBandwidth, "puts, up to remote completion"},
	{"get-bw", gigabytes, large, false, (*session).getBandwidth, "gets"},
	{"putv-bw", gigabytes, large, false, (*session).listBandwidth, "puts of a list of 256-byte pieces"},
	{"fadd-lat", micros, small, true, (*session).fetchAddLatency, "a whole remote atomic add"},
	{"barrier", micros, 0, true, (*session).barrier, "a Barrier of all ranks"},
	{"allreduce", micros, small, false, (*session).allReduce, "a sum of float64 vectors"},
	{"broadcast", micros, small, false, (*session).broadcast, "a Broadcast from rank 0"},
	{"alltoall", micros, small, false, (*session).allToAll, "an AllToAll, of that size for each pair"},
	{"tail-lat", micros, small, false, (*session).tailLatency, "percentile of a whole Call"},
	{"gap-lat", micros, small, false, (*session).gapLatency, "the same, each after 5 ms of silence"},
	{"bulk-lat", micros, small, false, (*session).bulkLatency, "the same, while another endpoint streams 1 MiB messages"},
	{"busy-lat", micros, small, false, (*session).busyLatency, "the same, while both ranks compute on every core"},
	{"host-echo", micros, small, false, (*session).hostEcho, "percentile of the program's own TCP echo during am-lat"},
	{"idle", percent, 0, true, (*session).idle, "share of a core that the busiest idle rank uses"},
}
