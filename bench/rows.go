package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A unit knows which way is better.
type unit struct {
	name string
	rate bool // more is better
}

var (
	micros    = unit{"µs", false}
	percent   = unit{"%", false}
	seconds   = unit{"s", false}
	mebibytes = unit{"MiB", false}
	share     = unit{"%", true}
	thousands = unit{"k/s", true}
	millions  = unit{"M/s", true}
	gigabytes = unit{"GB/s", true}
)

func (u unit) atLeastAsGood(a, b float64) bool { return u.rate && a >= b || !u.rate && a <= b }

func (u unit) text(v float64) string { return figure(v) + " " + u.name }

// judge words a target for ratios, and says whether their median meets it.
func (u unit) judge(ratios []float64, target float64) (goal, holds string) {
	goal = fmt.Sprint("≤ ", target)
	if u.rate {
		goal = fmt.Sprint("≥ ", target)
	}
	return goal, verdict(ratios, u.atLeastAsGood(median(ratios), target))
}

// comparison is a row whose target is the ratio of two figures.
func comparison(label string, u unit, target float64, ours, base probe) row {
	return row{label, []probe{ours, base}, func(res results) []string {
		ratios := res.ratios(ours, base)
		goal, holds := u.judge(ratios, target)
		return []string{u.text(res.median(ours)), u.text(res.median(base)), withRange(ratios), goal, holds}
	}}
}

const noTarget = 0

// contest is a row whose target is a ratio to the peer with the best median.
// The references are shown, and do not compete.
func contest(label string, u unit, target float64, ours probe, peers []probe, references ...probe) row {
	return row{label, slices.Concat([]probe{ours}, peers, references), func(res results) []string {
		best := 0
		for i, p := range peers {
			if lead := res.median(peers[best]); math.IsNaN(lead) || u.atLeastAsGood(res.median(p), lead) {
				best = i
			}
		}
		ratios := res.ratios(ours, peers[best])
		goal, holds := "", ""
		if target != noTarget {
			goal, holds = u.judge(ratios, target)
			if holds == "yes" && slices.ContainsFunc(peers, func(p probe) bool { return res.series(p) == nil }) {
				holds = "yes, with a peer missing"
			}
		}
		return []string{
			u.text(res.median(ours)), named(res, peers[best]), withRange(ratios), goal, holds,
			named(res, slices.Concat(peers[:best], peers[best+1:], references)...),
		}
	}}
}

// bound is a row whose target is a limit on the figure itself.
func bound(label string, u unit, limit float64, ours probe, references ...probe) row {
	return row{label, append([]probe{ours}, references...), func(res results) []string {
		values := res.series(ours)
		sign, holds := "< ", median(values) < limit
		if u.rate {
			sign, holds = "≥ ", median(values) >= limit
		}
		return []string{
			withRange(values) + " " + u.name, "", "", fmt.Sprint(sign, limit, " ", u.name),
			verdict(values, holds), named(res, references...),
		}
	}}
}

func verdict(values []float64, holds bool) string {
	switch {
	case len(values) == 0:
		return "not measured"
	case holds:
		return "yes"
	}
	return "**no**"
}

func named(res results, probes ...probe) string {
	var parts []string
	for _, p := range probes {
		parts = append(parts, p.who+" "+figure(res.median(p)))
	}
	return strings.Join(parts, ", ")
}
