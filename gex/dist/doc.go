// Package dist has containers that are spread over the members of a team: an [Array], a
// [Map], a [Counter] and a [Worklist]. They gather updates into batches, and are written
// on package gex's public API alone.
//
// All members of a team make a container together, at any time after Join, and free it
// together. These calls and the others that say so are collectives of that team. The rest
// may be called by any member alone, from any goroutine.
//
// An update returns once it has been sent, and may also be made by a handler. It has taken
// effect everywhere after the container's Sync, or the runtime's Quiesce. A goroutine's
// reads see its own earlier updates without that, unless it is a plain handler, or reads
// the block of [Array.Local].
//
// Ranks are those of the job. Containers serve their peers on the default endpoint, so
// the functions given to them run one at a time with its plain handlers, and like those
// must not wait. [Map.Lookup], [Map.Local] and [Counter.Local] make calls, which the
// runtime's interceptors see, to handlers whose names start with "dist ".
package dist
