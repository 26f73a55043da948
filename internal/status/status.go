// Package status says what the ranks of a job are doing, and why they wait. The
// watchdog, an expired deadline, gexstat and gexrun all give its account.
package status

import "time"

// Phase is where a rank is in its life.
type Phase string

// The phases. A rank has Failed if its Join did, or if it left without quiescing.
const (
	Joining Phase = "joining"
	Running Phase = "running"
	Leaving Phase = "leaving"
	Closed  Phase = "closed"
	Failed  Phase = "failed"
)

// Rank is what one rank says of itself. Its JSON is what gexstat -json prints.
type Rank struct {
	Rank    int           `json:"rank"`
	PID     int           `json:"pid"`
	Host    string        `json:"host"`
	Program string        `json:"program"`
	Uptime  time.Duration `json:"uptime"`
	Phase   Phase         `json:"phase"`
	Failure string        `json:"failure,omitzero"`

	// Open says that the job is. Size is the job's as this rank knows it, View the number
	// of its view, and Incarnation its own. The last two are 0 until it has joined.
	Open        bool   `json:"open,omitzero"`
	Size        int    `json:"size"`
	View        uint64 `json:"view"`
	Incarnation uint64 `json:"incarnation"`
	// Left has the ranks whose members have left an open job in good order, and Vacant
	// those of which it knows no member. Neither are in Down.
	Left   []int `json:"left,omitempty"`
	Vacant []int `json:"vacant,omitempty"`

	// Idle is the time since it last sent, received, handled or completed
	// anything, and Calm that since its process last computed.
	Idle time.Duration `json:"idle"`
	Calm time.Duration `json:"calm"`

	Waits []Wait `json:"waits,omitempty"`
	Work  []Work `json:"work,omitempty"`
	// Held is its kept calls and open streams. Each text completes "the rank has".
	Held  []string `json:"held,omitempty"`
	Teams []Team   `json:"teams,omitempty"` // those that have run a collective
	// MoreTeams says that Teams was cut short.
	MoreTeams bool           `json:"moreTeams,omitzero"`
	Down      map[int]string `json:"down,omitempty"`   // why each rank that it has lost is gone
	Alarms    []string       `json:"alarms,omitempty"` // the watchdog's latest

	Sent     Traffic `json:"sent"`
	Received Traffic `json:"received"`
	Pending  int     `json:"pendingCompletions"`
	Inbox    int     `json:"inboxBytes"`
	Overflow int64   `json:"overflowBytes"`
}

// Traffic counts messages and their payloads.
type Traffic struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

// A Wait stands for all the goroutines of a rank that wait for the same thing.
type Wait struct {
	What string `json:"what"` // "for credit", "in barrier 12"
	// Link is the word between What and the awaited ranks, if they are to be named.
	Link string `json:"link,omitzero"`
	On   []int  `json:"on,omitempty"`
	// Joint says that On holds all who must come to the same wait.
	Joint bool `json:"joint,omitzero"`
	// Team is set instead of On in a collective: only its members know who is late.
	Team       uint64        `json:"team,omitzero,string"`
	Goroutines int           `json:"goroutines"`
	For        time.Duration `json:"for"`
}

// Work is code of the program that the runtime is running.
type Work struct {
	What string `json:"what"` // `handler "put"`, "a completion callback"
	// Goroutines is set for work that may wait. The rest must return promptly, and
	// has been seen not to For so long.
	Goroutines int           `json:"goroutines,omitzero"`
	For        time.Duration `json:"for,omitzero"`
}

// Team says how many collectives a rank has entered on a team.
type Team struct {
	ID      uint64 `json:"id,string"`
	Entered uint64 `json:"entered"`
	Members []int  `json:"members,omitempty"` // only while it is in one
}

// Computing says whether the rank's process has used the CPU lately.
func (r *Rank) Computing() bool { return r.Calm < 1500*time.Millisecond }

func (r *Rank) team(id uint64) Team {
	for _, t := range r.Teams {
		if t.ID == id {
			return t
		}
	}
	return Team{}
}
