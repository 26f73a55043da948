package collective

// An Op is a kind of collective call.
type Op uint8

// The kinds of call.
const (
	OpBarrier Op = iota + 1
	OpBroadcast
	OpGather
	OpGatherVarying
	OpScatter
	OpScatterVarying
	OpAllGather
	OpAllGatherVarying
	OpAllToAll
	OpAllToAllVarying
	OpReduce
	OpAllReduce
	OpReduceScatter
	OpScan
	OpSplit
	OpAlloc
	OpQuiesce
	OpClose
)

func (op Op) String() string {
	return [...]string{
		"nothing", "Barrier", "Broadcast", "Gather", "GatherVarying", "Scatter", "ScatterVarying", "AllGather", "AllGatherVarying",
		"AllToAll", "AllToAllVarying", "Reduce", "AllReduce", "ReduceScatter", "Scan", "Split", "Alloc", "Quiesce", "Close",
	}[op]
}

func (op Op) rooted() bool { return OpBroadcast <= op && op <= OpScatterVarying || op == OpReduce }

func (op Op) reduces() bool { return OpReduce <= op && op <= OpScan }

func (op Op) tallies() bool { return op >= OpQuiesce }
