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
)

// newTextRig returns a queue of padded requests, whose runs cost as much as 16 positions before they have done any.
func newTextRig(t *testing.T, rows, positions int) *rig {
	r := newRig(t, sched.Config{MaxRows: rows})
	r.Layout.Padded, r.Layout.MinPadLength, r.Layout.Inputs[0] = true, 3, layout.Axes{Pad: 1 << 1}
	r.cost, r.limits.Positions = linear(16*time.Millisecond, time.Millisecond), positions
	r.seed(1, 128)
	return r
}

func (r *rig) sendAll(lengths ...int) (tickets []*ticket) {
	for id, length := range lengths {
		tickets = append(tickets, r.send(r.request(context.Background(), id, 1, length)))
	}
	return tickets
}

func TestARunTakesInTheLengthsThatAreWorthTheirPadding(t *testing.T) {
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
			r := newTextRig(t, 5, 100)
			tickets := r.sendAll(slices.Concat(want...)...)
			r.serve(1)
			r.mustAwait(tickets...)
			if !slices.EqualFunc(r.lengths, want, slices.Equal) {
				t.Errorf("%s: ran %v, want %v", name, r.lengths, want)
			}
		})
	}
}

func TestOtherLengthsTakeThePlaceOfFillerRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTextRig(t, 8, 200)
		r.Layout.FixedRows = r.MaxRows
		tickets := r.sendAll(10, 10, 20, 20)
		r.serve(1)
		r.mustAwait(tickets...)
		if len(r.lengths) != 1 {
			t.Errorf("ran %v, each filled up to %d rows", r.lengths, r.MaxRows)
		}
	})
}

func TestOtherLengthsAreLeftToIdleLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTextRig(t, 8, 100)
		r.serve(2)
		synctest.Wait()
		r.mustAwait(r.sendAll(10, 12)...)
		if len(r.lengths) != 2 {
			t.Errorf("ran %v, with a lane idle", r.lengths)
		}
	})
}

func TestRunsOfMixedLengthsKeepTheirLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	for range 200 {
		synctest.Test(t, func(t *testing.T) {
			r := newTextRig(t, 1+random.IntN(12), 1+random.IntN(300))
			limits := r.limits
			lengths := make([]int, 1+random.IntN(60))
			for i := range lengths {
				lengths[i] = 1 + random.IntN(60)
			}
			tickets := r.sendAll(lengths...)
			r.serve(1 + random.IntN(3))
			r.mustAwait(tickets...)
			for _, run := range r.lengths {
				shortest, longest := slices.Min(run), slices.Max(run)
				if len(run) > 1 && len(run)*longest > limits.Positions || longest-shortest > 33 || shortest < 3 && longest != shortest {
					t.Errorf("ran %v under %+v", run, limits)
				}
			}
		})
	}
}
