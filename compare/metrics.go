package main

import (
	"fmt"
	"math"
)

// metric is one figure of a round. It is NaN where it was not measured.
type metric struct {
	name   string
	of     func(round) float64
	format func(float64) string // for a figure that is held against a fixed limit
}

var (
	rate           = metric{name: "rate", of: round.rate}
	timeTaken      = metric{name: "time", of: func(r round) float64 { return 1 / r.Rate }}
	p50            = metric{name: "p50", of: round.p50}
	p99            = metric{name: "p99", of: round.p99}
	processorUse   = metric{name: "processor time", of: func(r round) float64 { return known(r.CPU) }}
	rateAfterStall = metric{name: "rate after the stall", of: func(r round) float64 { return r.AfterStall }}

	peakMemory  = metric{"peak memory", func(r round) float64 { return known(r.Peak) }, size}
	threads     = metric{"threads", func(r round) float64 { return known(r.Threads) }, figure}
	allocations = metric{"allocations per call", func(r round) float64 { return r.Allocations }, figure}
	// A turn of behindLarge is one large request, so its rate is 1 over that one's time.
	waitShare = metric{"slowest small request", func(r round) float64 { return r.P99 * r.Rate },
		func(share float64) string { return fmt.Sprintf("%.1f%% of the large one's time", 100*share) }}
	pinnedShare = metric{"pinned", func(r round) float64 { return r.Pinned / max(4*r.Kept, 1<<10) },
		func(share float64) string { return times(share) + " the allowance" }}
)

func known(v float64) float64 {
	if v == 0 {
		return math.NaN()
	}
	return v
}

// cost returns the figure that the case's leads are about.
func (c *caseResult) cost() metric {
	for _, m := range []metric{timeTaken, p50, p99, processorUse} {
		if m.name == c.Cost {
			return m
		}
	}
	if c.Offered > 0 { // Older files name none.
		return p99
	}
	return timeTaken
}

// ratios returns, for each round, ortlane's figure divided by another contender's. It is nil if either is missing.
func (c *caseResult) ratios(ours metric, contender string, theirs metric) (ratios []float64) {
	own, other := c.entry(ortlane), c.entry(contender)
	if own == nil || other == nil {
		return nil
	}
	for r := range own.Rounds {
		ratios = append(ratios, ours.of(own.Rounds[r])/theirs.of(other.Rounds[r]))
	}
	return ratios
}

// lead returns how many times lower than ortlane's a contender's cost is, in the median round.
func (c *caseResult) lead(contender string) float64 {
	return median(c.ratios(c.cost(), contender, c.cost()))
}

// noise is the factor by which two turns of ortlane differ in the median round: 1 on a perfect machine, or with no control.
func (c *caseResult) noise(m metric) float64 {
	ratios := c.ratios(m, control, m)
	if ratios == nil {
		return 1
	}
	for i, ratio := range ratios {
		ratios[i] = max(ratio, 1/ratio)
	}
	return median(ratios)
}
