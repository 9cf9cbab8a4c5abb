package sched

import (
	"testing"
	"time"
)

func TestARationBoundsLastingWasteAndForgivesAStall(t *testing.T) {
	const waste, length = 5 * time.Millisecond, 10 * time.Second
	r, start := newRation(), Now()
	r.spend(start, time.Minute)
	if !r.allows(start) {
		t.Error("one stall used up the ration")
	}
	var wasted time.Duration
	for now := start; now < start+length; now += time.Millisecond {
		if r.allows(now) {
			r.spend(now, waste)
			wasted, now = wasted+waste, now+waste
		}
	}
	if share := float64(wasted) / float64(length); share < 0.08 || share > 0.09 {
		t.Errorf("%.3f of the time was wasted, want a twelfth", share)
	}
}

func TestShortRunsEndAndTakeOnlyTheirRation(t *testing.T) {
	s, now := shortRuns{until: Now(), ration: newRation()}, Now()
	var short time.Duration
	for end := now + 10*time.Second; now < end; now += time.Millisecond {
		s.begin(now, 7) // Every run loses its processor.
		if s.maxSize(now) == 7 {
			short += time.Millisecond
		}
	}
	if short < 800*time.Millisecond || short > 900*time.Millisecond {
		t.Errorf("runs were short for %v of 10 s, want a twelfth", short)
	}
}
