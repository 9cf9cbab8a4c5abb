package sched

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestCostsFollowALineThroughNoiseAndStalls(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		perRun, perElement := 1000+1e6*rng.Float64(), 1+1e3*rng.Float64()
		truth := func(size int) float64 { return perRun + perElement*float64(size) }
		var c Costs
		for run := range 2000 {
			size := 1 + int(math.Exp2(12*rng.Float64()))
			took := truth(size) * (0.95 + rng.Float64()/10)
			if run%500 == 250 {
				took *= 1000
			}
			c.record(size, time.Duration(took), 8*size)
		}
		for size := 4; size < 3000; size = size*3/2 + 1 {
			if ratio := float64(c.predict(size)) / truth(size); ratio < 0.85 || ratio > 1.15 {
				t.Errorf("seed %d: size %d is predicted at %.2f of its time", seed, size, ratio)
			}
			if got := c.sizeHolding(8 * size); got != size {
				t.Errorf("seed %d: %d bytes hold size %d, want %d", seed, 8*size, got, size)
			}
			if ratio := truth(c.sizeWithin(time.Duration(1.2*truth(size)))) / truth(size); ratio < 1 || ratio > 1.4 {
				t.Errorf("seed %d: the size for 1.2 times the run of %d takes %.2f times", seed, size, ratio)
			}
		}
	}
}

func TestCostsFollowALastingChangeWithinAFewRuns(t *testing.T) {
	var c Costs
	for _, took := range []time.Duration{time.Millisecond, time.Second, time.Microsecond} {
		for range 12 {
			c.record(10, took, 0)
		}
		if got := c.predict(10); got < took*3/4 || got > took*5/4 {
			t.Errorf("runs of %v are predicted at %v", took, got)
		}
	}
}
