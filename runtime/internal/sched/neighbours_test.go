package sched_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// textRig is a queue of padded requests, whose lanes note the lengths in each run.
type textRig struct {
	*rig
	runs [][]int
}

func newTextRig(t *testing.T, limits sched.Limits) *textRig {
	r := &textRig{rig: newRig(t, sched.Config{MaxRows: limits.Rows})}
	r.Layout.Padded, r.Layout.MinPadLength, r.Layout.Inputs[0] = true, 3, layout.Axes{Pad: 1 << 1}
	return r
}

func (r *textRig) serve(lanes int, limits sched.Limits) {
	cores := sched.NewCores(lanes)
	for range lanes {
		r.lanes.Go(func() {
			if err := r.Serve(context.Background(), r, cores, limits); err != nil {
				r.t.Error(err)
			}
		})
	}
}

func (r *textRig) Run(batch []*sched.Request) error {
	var lengths []int
	for _, request := range batch {
		lengths = append(lengths, request.Length)
	}
	r.mu.Lock()
	r.runs = append(r.runs, lengths)
	r.mu.Unlock()
	time.Sleep(runTime)
	for _, request := range batch {
		request.Succeed(tensor.List{request.Inputs[0]})
	}
	return nil
}

func (r *textRig) sendAll(lengths ...int) (tickets []*ticket) {
	for id, length := range lengths {
		tickets = append(tickets, r.send(r.request(context.Background(), id, 1, length)))
	}
	return tickets
}

func TestARunTakesInTheLengthsThatAreWorthTheirPadding(t *testing.T) {
	limits := sched.Limits{Rows: 5, Positions: 100, Padding: 8}
	for name, want := range map[string][][]int{
		"shorter and longer":        {{10, 8, 12}},
		"eight positions":           {{20, 12}},
		"nine positions":            {{20}, {11}},
		"the padding of all rows":   {{10, 10, 10}, {13}},
		"too many positions":        {{34, 34}, {32}},
		"too many rows":             {{10, 10, 10}, {8, 8, 8}},
		"too short to pad":          {{4}, {2}, {1}},
		"the oldest's before other": {{30}, {10, 12}},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newTextRig(t, limits)
			tickets := r.sendAll(slices.Concat(want...)...)
			r.serve(1, limits)
			if r.mustAwait(tickets...); !slices.EqualFunc(r.runs, want, slices.Equal) {
				t.Errorf("%s: ran %v, want %v", name, r.runs, want)
			}
		})
	}
}

func TestOtherLengthsTakeThePlaceOfFillerRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := sched.Limits{Rows: 8, Positions: 200}
		r := newTextRig(t, limits)
		r.Layout.FixedRows = limits.Rows
		tickets := r.sendAll(10, 10, 20, 20)
		r.serve(1, limits)
		if r.mustAwait(tickets...); len(r.runs) != 1 {
			t.Errorf("ran %v, each filled up to %d rows", r.runs, limits.Rows)
		}
	})
}

func TestOtherLengthsAreLeftToIdleLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := sched.Limits{Rows: 8, Positions: 100, Padding: 8}
		r := newTextRig(t, limits)
		r.serve(2, limits)
		r.mustAwait(r.sendAll(50, 70)...) // Each lane learns how long a run takes.
		synctest.Wait()
		if r.mustAwait(r.sendAll(10, 12)...); len(r.runs) != 4 {
			t.Errorf("ran %v, with a lane idle", r.runs)
		}
	})
}

func TestRunsOfMixedLengthsKeepTheirLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	for range 200 {
		synctest.Test(t, func(t *testing.T) {
			limits := sched.Limits{Rows: 1 + random.IntN(12), Positions: 1 + random.IntN(300), Padding: random.IntN(100)}
			r := newTextRig(t, limits)
			lengths := make([]int, 1+random.IntN(60))
			for i := range lengths {
				lengths[i] = 1 + random.IntN(60)
			}
			tickets := r.sendAll(lengths...)
			r.serve(1+random.IntN(3), limits)
			r.mustAwait(tickets...)
			for _, run := range r.runs {
				shortest, longest := slices.Min(run), slices.Max(run)
				if len(run) > limits.Rows || len(run) > 1 && len(run)*longest > limits.Positions || longest-shortest > 33 || shortest < 3 && longest != shortest {
					t.Errorf("ran %v under %+v", run, limits)
				}
			}
		})
	}
}
