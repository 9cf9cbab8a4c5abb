package sched

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const lullTestRuns = 10_000

var lightPace = pace{run: 400 * time.Microsecond, positions: 64}

// span is a first run and a number of runs.
type span struct{ start, length int }

func during(spans ...span) func(run int) bool {
	return func(run int) bool {
		return slices.ContainsFunc(spans, func(s span) bool { return s.start <= run && run < s.start+s.length })
	}
}

// lulls returns those of runs that take a millisecond each.
func lulls(t *testing.T, recent pace, displaced func(run int) bool) (spans []span) {
	synctest.Test(t, func(t *testing.T) {
		realEpoch := epoch
		defer func() { epoch = realEpoch }()
		epoch = time.Now().Add(-time.Hour)
		var l lull
		for run, inLull := 0, false; run < lullTestRuns; run++ {
			rows := l.steer(displaced(run), &recent)
			if rows > 0 && recent.predict(rows) > lullRun {
				t.Fatalf("a lull's run of %d rows would take %v", rows, recent.predict(rows))
			}
			if rows > 0 && !inLull {
				spans = append(spans, span{start: run})
			}
			if rows > 0 {
				spans[len(spans)-1].length++
			}
			inLull = rows > 0
			time.Sleep(time.Millisecond)
		}
	})
	return spans
}

func TestLulls(t *testing.T) {
	always := func(int) bool { return true }
	for name, c := range map[string]struct {
		recent    pace
		displaced func(run int) bool
		want      []span
	}{
		"one, if it helps":                {lightPace, during(span{0, 5}), []span{{1, 7}}},
		"longer, until one helps":         {lightPace, during(span{0, 15}), []span{{1, 7}, {10, 14}}},
		"longer, if its help is brief":    {lightPace, during(span{0, 5}, span{25, 5}), []span{{1, 7}, {26, 14}}},
		"none soon after one that helped": {lightPace, during(span{0, 5}, span{50, 5}), []span{{1, 7}}},
		"a little shorter the next time":  {lightPace, during(span{0, 15}, span{500, 5}), []span{{1, 7}, {10, 14}, {501, 13}}},
		"never below the shortest":        {lightPace, during(span{0, 5}, span{500, 5}, span{900, 5}), []span{{1, 7}, {501, 7}, {901, 7}}},
		"never above the longest":         {lightPace, during(span{0, 35}, span{500, 35}), []span{{1, 7}, {10, 14}, {26, 28}, {501, 25}, {528, 28}}},
		"ever rarer, if they do not help": {lightPace, always, []span{
			{1, 7}, {10, 14}, {26, 28}, {154, 28}, {382, 28}, {810, 28}, {1638, 28}, {3266, 28}, {5294, 28}, {7322, 28}, {9350, 28},
		}},
		"soon again, once one has helped": {lightPace, during(span{0, 160}, span{500, 5}, span{680, 5}), []span{
			{1, 7}, {10, 14}, {26, 28}, {154, 28}, {501, 25}, {681, 22},
		}},
		"none for a rare preemption":     {lightPace, func(run int) bool { return run%20 == 0 }, nil},
		"none if runs are short already": {pace{run: 10 * time.Microsecond, positions: 64}, always, nil},
		"none if no run can be short":    {pace{run: 900 * time.Microsecond, positions: 16}, always, nil},
	} {
		if got := lulls(t, c.recent, c.displaced); !slices.Equal(got, c.want) {
			t.Errorf("%s: lulls %v, want %v", name, got, c.want)
		}
	}
}

// Bursts that end by themselves look like lulls that have helped, so no pause grows.
func TestLullsTakeUnderAThirdOfTheTimeInBursts(t *testing.T) {
	for period := 60; period <= 300; period += 10 {
		for _, burst := range []int{5, 20, 30, 40, 55} {
			inLulls := 0
			for _, s := range lulls(t, lightPace, func(run int) bool { return run%period < burst }) {
				inLulls += s.length
			}
			if inLulls == 0 || 3*inLulls > lullTestRuns {
				t.Errorf("bursts of %d ms in every %d: %d of %d runs were in lulls", burst, period, inLulls, lullTestRuns)
			}
		}
	}
}
