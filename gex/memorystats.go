package gex

// MemoryStats describes a rank's remote memory.
type MemoryStats struct {
	// Segments and SegmentBytes are what it owns now, and Mappings is the number
	// of its peers' segments that it has mapped now.
	Segments     int `json:"segments"`
	SegmentBytes int `json:"segmentBytes"`
	Mappings     int `json:"mappings"`
	// MapFailures counts the segments that could not be shared or mapped.
	MapFailures uint64 `json:"mapFailures"`

	// Direct accesses are those that it made by loads and stores.
	DirectTransfers uint64 `json:"directTransfers"`
	DirectBytes     uint64 `json:"directBytes"`
	DirectAtomics   uint64 `json:"directAtomics"`
	// Sent accesses are those that it asked a segment's owner to serve.
	SentPuts    uint64 `json:"sentPuts"`
	SentGets    uint64 `json:"sentGets"`
	SentBytes   uint64 `json:"sentBytes"`
	SentAtomics uint64 `json:"sentAtomics"`
	// Its long messages, by the strategies "ordered", "put" and "get" of Config.Long.
	LongOrdered uint64 `json:"longOrdered"`
	LongPut     uint64 `json:"longPut"`
	LongGet     uint64 `json:"longGet"`

	// Served and Refused count its answers to its peers' accesses.
	Served  uint64 `json:"served"`
	Refused uint64 `json:"refused"`
	// ReverseGets counts the payloads of long messages that it fetched, and
	// PeakReverseGets is the most that were in flight from one peer.
	ReverseGets     uint64 `json:"reverseGets"`
	PeakReverseGets int    `json:"peakReverseGets"`
}
