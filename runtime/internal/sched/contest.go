package sched

import (
	"slices"
	"time"
)

const (
	// Runs shorter than this count together, as one. A trial must outlast the waking of ORT's threads.
	shortestRun = 400 * time.Microsecond
	// trialRuns is how many runs the challenger gets. They come in a row, so that its caches are warm.
	trialRuns = 5
	// A way that has just won reigns for firstReign runs, and twice as long with each further win.
	firstReign, longestReign = 32, 8192
	// wideMargin is the share of a narrow run's time that a wide one must beat, to be worth its cores.
	wideMargin = 0.95
	// A narrow trial, which has no threads to wake, ends after two runs that cost so many times a wide one.
	hopeless = 1.3
)

// contest chooses between narrow and wide runs by their measured cost, which depends on
// the model, the machine and how closely requests follow each other. Wide reigns first.
type contest struct {
	narrowReigns bool
	wins         int           // in a row
	runs         int           // in this reign and the trial after it
	took         time.Duration // of the short runs that do not count yet
	positions    int
	// The costs of the last runs of the reign, and of the trial.
	reigning, challenging [trialRuns]float64
}

func (c *contest) reign() int     { return min(firstReign<<c.wins, longestReign) }
func (c *contest) wideNext() bool { return c.narrowReigns == (c.runs >= c.reign()) }

func (c *contest) record(wide bool, positions int, took time.Duration) {
	if wide != c.wideNext() {
		return
	}
	if c.took, c.positions = c.took+took, c.positions+positions; c.took < shortestRun {
		return
	}
	cost := float64(c.took) / float64(c.positions)
	c.took, c.positions = 0, 0
	tried := c.runs - c.reign()
	if c.runs++; tried < 0 {
		c.reigning[c.runs%trialRuns] = cost
		return
	}
	c.challenging[tried] = cost
	reigning := median(c.reigning)
	switch {
	case !c.narrowReigns && tried == 1 && min(c.challenging[0], cost) > hopeless*reigning:
		c.decide(false)
	case tried < trialRuns-1:
	case c.narrowReigns:
		c.decide(median(c.challenging) > wideMargin*reigning)
	default:
		c.decide(reigning > wideMargin*median(c.challenging))
	}
}

func (c *contest) decide(narrowWins bool) {
	switch {
	case narrowWins != c.narrowReigns:
		c.narrowReigns, c.wins = narrowWins, 0
	case c.reign() < longestReign:
		c.wins++
	}
	c.runs = 0
}

func median(costs [trialRuns]float64) float64 {
	slices.Sort(costs[:])
	return costs[trialRuns/2]
}
