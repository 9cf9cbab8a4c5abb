// Package rounds compares contenders within one run. Identical loops vary by 10% and
// more on shared machines, so contenders take turns in short rounds, and a ratio is the
// median of the ratios within each round.
package rounds

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
)

// Contender is one way to do some work.
type Contender struct {
	Name string // without spaces, since it becomes a benchmark's unit
	// Run does about n units of work, such as rows, and returns how many it did.
	Run func(n int) (int, error)
}

// Each returns a contender that calls step once for each unit.
func Each(name string, step func() error) Contender {
	return Contender{name, func(n int) (int, error) {
		for i := range n {
			if err := step(); err != nil {
				return i, err
			}
		}
		return n, nil
	}}
}

// Plan says how long to measure.
type Plan struct {
	Rounds int
	Turn   time.Duration // about how long a contender runs in each round
}

// Results holds, by contender, the nanoseconds per unit in each round.
type Results map[string][]float64

// Measure warms each contender, finds how many units fill its turn, and runs the rounds.
func Measure(plan Plan, contenders ...Contender) (Results, error) {
	units := make([]int, len(contenders))
	for i, c := range contenders {
		var err error
		if units[i], err = calibrate(c, plan.Turn); err != nil {
			return nil, err
		}
	}
	results := Results{}
	for round := range plan.Rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders) // Nobody always goes first.
			done, took, err := timed(contenders[i], units[i])
			if err != nil {
				return nil, err
			}
			results[contenders[i].Name] = append(results[contenders[i].Name], float64(took)/float64(done))
		}
	}
	return results, nil
}

func calibrate(c Contender, turn time.Duration) (int, error) {
	for n := 1; ; {
		done, took, err := timed(c, n)
		if err != nil {
			return 0, err
		}
		fill := max(1, int(float64(done)*float64(turn)/float64(max(took, 1))))
		if took >= turn/2 {
			return fill, nil
		}
		n = max(done+1, min(fill, 10*done))
	}
}

func timed(c Contender, n int) (done int, took time.Duration, err error) {
	start := time.Now()
	done, err = c.Run(n)
	took = time.Since(start)
	switch {
	case err != nil:
		return 0, 0, fmt.Errorf("%s: %w", c.Name, err)
	case done <= 0:
		return 0, 0, fmt.Errorf("%s did no work", c.Name)
	}
	return done, took, nil
}

// Nanos returns a contender's median time per unit.
func (r Results) Nanos(name string) float64 { return median(r[name]) }

// Ratio returns the median, over the rounds, of a's time divided by b's.
func (r Results) Ratio(a, b string) float64 {
	ratios := make([]float64, len(r[a]))
	for round := range ratios {
		ratios[round] = r[a][round] / r[b][round]
	}
	return median(ratios)
}

// Fastest returns the one of names with the least time per unit.
func (r Results) Fastest(names ...string) string {
	fastest := names[0]
	for _, name := range names {
		if r.Nanos(name) < r.Nanos(fastest) {
			fastest = name
		}
	}
	return fastest
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Control is the name under which [Bench] runs the baseline a second time. Its ratio
// would be 1 without noise.
const Control = "control"

const benchRounds = 11

// Bench measures contenders and a control against baseline, each for about -benchtime in
// all. It reports the baseline's time per unit as ns/op, and each other's time as a multiple
// of that, in a unit such as "Infer/floor". Call it once, with no b.Loop.
func Bench(b *testing.B, baseline Contender, contenders ...Contender) Results {
	b.Helper()
	total := time.Second
	if given, err := time.ParseDuration(flag.Lookup("test.benchtime").Value.String()); err == nil {
		total = given
	}
	contenders = append(slices.Clip(contenders), Contender{Control, baseline.Run})
	results, err := Measure(Plan{benchRounds, total / benchRounds}, append(contenders, baseline)...)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(results.Nanos(baseline.Name), "ns/op")
	for _, c := range contenders {
		b.ReportMetric(results.Ratio(c.Name, baseline.Name), c.Name+"/"+baseline.Name)
	}
	return results
}
