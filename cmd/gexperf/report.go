package main

import (
	"encoding/json"
	"fmt"
	"io"
)

// A result is a line of -json.
type result struct {
	Test      string  `json:"test"`
	Transport string  `json:"transport"`
	Ranks     int     `json:"ranks"`
	Size      int     `json:"size"`
	Value     float64 `json:"value"`
	Unit      string  `json:"unit"`
}

// A reporter prints each result as it comes.
type reporter struct {
	out    io.Writer
	opts   options
	headed bool
}

func (p *reporter) print(t test, r result) error {
	if p.opts.json {
		return json.NewEncoder(p.out).Encode(r)
	}
	if !p.headed {
		p.headed = true
		fmt.Fprintf(p.out, "ranks: %d, transport: %s, percentile: %v\n%-13s %10s %11s %s\n",
			r.Ranks, r.Transport, p.opts.percentile, "test", "bytes", "value", "unit")
	}
	_, err := fmt.Fprintf(p.out, "%-13s %10d %11.3f %-8s %s\n", r.Test, r.Size, r.Value, r.Unit, t.about)
	return err
}
