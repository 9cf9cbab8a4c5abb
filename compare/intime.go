package main

import (
	"context"
	"math"
)

const (
	// attempts is the number of rates that a turn offers, unless it has yet to see one met and one missed.
	attempts, mostAttempts = 4, 12
	// The rate changes by these factors: at first in a contender's first turn, at first in the others, and at least.
	firstStep, laterStep, leastStep = 1.3, 1.12, 1.03
)

// rateSearch finds the highest rate at which 99% of the requests are in time. It goes up after a rate that
// is met and down after one that is missed. A bisection would never recover from one stall of the machine.
type rateSearch struct {
	best float64 // of the last turn, where the next one starts
}

func (r *rateSearch) highestRate(ctx context.Context, m *model, c caller, t turn) (sample, error) {
	start, step := r.best, laterStep
	if start == 0 {
		closed, err := m.timedLoop(c, turn{load: load{callers: saturating, duration: t.duration / 4}})
		if err != nil {
			return sample{}, err
		}
		start, step = closed.work/closed.elapsed.Seconds()/firstStep, firstStep
	}
	var kept []answer
	best, rate, err := climb(start, step, func(rate float64) (sample, error) {
		t.rate = rate
		s, err := m.steadyArrivals(ctx, c, t)
		kept = append(kept, s.kept...)
		return s, err
	})
	r.best, best.kept = rate, kept
	return best, err
}

// climb returns the highest rate that was met, and its sample. If none was, the rate is 0.
func climb(rate, step float64, offer func(rate float64) (sample, error)) (best sample, highest float64, _ error) {
	var lastMet, reversed bool
	for n := 0; n < attempts || !reversed && n < mostAttempts; n++ {
		s, err := offer(rate)
		if err != nil {
			return s, 0, err
		}
		met := !s.behind
		if met && rate > highest {
			best, highest = s, rate
		} else if highest == 0 {
			best = sample{elapsed: s.elapsed, behind: true}
		}
		if n > 0 && met != lastMet {
			step, reversed = max(math.Sqrt(step), leastStep), true
		} else if n > 1 && !reversed {
			step = min(step*step, 2)
		}
		lastMet = met
		if met {
			rate *= step
		} else {
			rate /= step
		}
	}
	return best, highest, nil
}
