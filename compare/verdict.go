package main

import (
	"fmt"
	"math"
	"strings"
)

// bound is one condition on ortlane in one case.
type bound struct {
	name         string // of the case
	ours, theirs metric
	// The limit is a multiple of the figure of each of the others. With no others it is the figure itself.
	limit   float64
	others  []string
	minimum bool
}

func atMost(name string, m metric, limit float64, others ...string) bound {
	return bound{name: name, ours: m, theirs: m, limit: limit, others: others}
}

func atLeast(name string, m metric, limit float64, others ...string) bound {
	b := atMost(name, m, limit, others...)
	b.minimum = true
	return b
}

// versus compares with another figure of the others than ortlane's own.
func (b bound) versus(theirs metric) bound {
	b.theirs = theirs
	return b
}

type verdict int

const (
	met verdict = iota
	unmeasured
	missed
)

func (v verdict) String() string { return [...]string{"met", "not measured", "**missed**"}[v] }

// slack is 1 or more where a value keeps the bound.
func (b bound) slack(value float64) float64 {
	if b.minimum {
		return value / b.limit
	}
	return b.limit / value
}

func (b bound) judge(c *caseResult) (measured string, v verdict) {
	own := c.entry(ortlane)
	if own == nil {
		return "", unmeasured
	}
	value := own.median(b.ours.of)
	if b.others != nil {
		measured, value, v = b.compare(c)
	} else {
		measured = b.ours.name + ": " + b.ours.format(value)
	}
	if math.IsNaN(value) {
		return "", unmeasured
	}
	if own.behind() {
		return measured + ", but falls behind", missed
	}
	slack := b.slack(value)
	if slack < 1 {
		v = missed
	}
	if noise := c.noise(b.ours); b.others != nil && max(slack, 1/slack) < noise {
		measured += " (within the noise of " + percent(noise) + ")"
	}
	return measured, v
}

// compare returns the ratio to the strongest of the others that were measured. Without
// the rest, a bound can be missed but not met.
func (b bound) compare(c *caseResult) (measured string, worst float64, v verdict) {
	worst = math.NaN()
	for _, other := range b.others {
		ratio := median(c.ratios(b.ours, other, b.theirs))
		if math.IsNaN(ratio) {
			v = unmeasured
		} else if math.IsNaN(worst) || b.slack(ratio) < b.slack(worst) {
			worst, measured = ratio, fmt.Sprintf("%s the %s of %s", times(ratio), b.theirs.name, other)
		}
	}
	if b.ours.name != b.theirs.name {
		measured = b.ours.name + ": " + measured
	}
	return measured, worst, v
}

func (t target) judge(all *results) (measured string, worst verdict) {
	var lines []string
	for _, b := range t.bounds {
		line, v := b.judge(all.Cases[b.name])
		worst = max(worst, v)
		if line == "" {
			continue
		}
		if t.bounds[0].name != t.bounds[len(t.bounds)-1].name {
			line = b.name + ": " + line
		}
		if v == missed {
			line = "**" + line + "**"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "<br>"), worst
}
