package sched

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// lullStarts returns when lulls begin in a second of runs, relative to the first.
func lullStarts(t *testing.T, recent pace, displaced func(run int) bool) (starts []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		realEpoch := epoch
		defer func() { epoch = realEpoch }()
		epoch = time.Now().Add(-time.Hour)
		var l lull
		var first time.Time
		for run, inLull := 0, false; run < 1000; run++ {
			rows := l.steer(displaced(run), &recent)
			if rows > 0 && recent.predict(rows) > lullRun {
				t.Fatalf("a lull's run of %d rows would take %v", rows, recent.predict(rows))
			}
			if rows > 0 && !inLull {
				if starts == nil {
					first = time.Now()
				}
				starts = append(starts, time.Since(first)/time.Millisecond)
			}
			inLull = rows > 0
			time.Sleep(time.Millisecond)
		}
	})
	return starts
}

func TestLulls(t *testing.T) {
	light := pace{run: 400 * time.Microsecond, positions: 64}
	always := func(int) bool { return true }
	for name, c := range map[string]struct {
		recent    pace
		displaced func(run int) bool
		want      []time.Duration // in milliseconds
	}{
		"one, if it helps":               {light, func(run int) bool { return run < 5 }, []time.Duration{0}},
		"ever rarer, if they do not":     {light, always, []time.Duration{0, 107, 314, 721}},
		"none for a rare preemption":     {light, func(run int) bool { return run%20 == 0 }, nil},
		"none if runs are short already": {pace{run: 10 * time.Microsecond, positions: 64}, always, nil},
		"none if no run can be short":    {pace{run: 900 * time.Microsecond, positions: 16}, always, nil},
	} {
		if got := lullStarts(t, c.recent, c.displaced); !slices.Equal(got, c.want) {
			t.Errorf("%s: lulls began at %d ms, want %d", name, got, c.want)
		}
	}
}
