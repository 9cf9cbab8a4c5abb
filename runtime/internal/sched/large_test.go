package sched_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// rowRunner takes the same time for each request of a run.
type rowRunner struct {
	*rig
	each time.Duration
}

func (r rowRunner) Run(batch []*sched.Request) error {
	return r.echo(batch, time.Duration(len(batch))*r.each)
}

const largeWidth = 64 << 10 // elements of four bytes

// serveLarge queues twelve large requests, which change may alter, and serves them on one lane of so many cores.
func serveLarge(t *testing.T, each time.Duration, cores int, change func(id int, k *ticket)) (runs []int) {
	r := newRig(t, sched.Config{MaxRows: 64})
	var tickets []*ticket
	for id := range 12 {
		k := r.request(t.Context(), id, 1, largeWidth)
		change(id, k)
		k.Classify(r.Layout)
		tickets = append(tickets, r.send(k))
	}
	r.lanes.Go(func() {
		limits := sched.Limits{Rows: 64, Positions: 1 << 30, AloneBytes: 4 * largeWidth, LargeRun: 100 * time.Millisecond}
		if err := r.Serve(context.Background(), rowRunner{r, each}, sched.NewCores(cores), limits); err != nil {
			t.Error(err)
		}
	})
	r.mustAwait(tickets...)
	for _, batch := range r.batches {
		runs = append(runs, len(batch))
	}
	return runs
}

func TestLargeRequestsShareARunOnlyWhereThatPays(t *testing.T) {
	const heavy = 25 * time.Millisecond
	unchanged := func(int, *ticket) {}
	// The last two have 10 ms to spare, if each is judged by a run of its own.
	lastIsDue := func(id int, k *ticket) {
		if id >= 10 {
			var cancel context.CancelFunc
			k.Ctx, cancel = context.WithTimeout(k.Ctx, time.Duration(id+1)*heavy+10*time.Millisecond)
			k.t.Cleanup(cancel)
		}
	}
	// From the fifth on they have another shape, whose cost the lane has yet to learn.
	twoShapes := func(id int, k *ticket) {
		if id >= 4 {
			k.Inputs = tensor.List{tensor.Zeros("x", tensor.Int32, 1, largeWidth+1)}
		}
	}
	singles := slices.Repeat([]int{1}, 12)
	for name, c := range map[string]struct {
		each   time.Duration
		cores  int
		change func(int, *ticket)
		want   []int
	}{
		"a heavy model":       {heavy, 1, unchanged, []int{1, 4, 4, 3}},
		"two shapes":          {heavy, 1, twoShapes, []int{1, 3, 1, 4, 3}},
		"growth":              {5 * time.Millisecond, 1, unchanged, []int{1, 4, 7}},
		"other cores' parts":  {heavy, 3, unchanged, []int{1, 3, 2, 2, 1, 1, 1, 1}},
		"a light model":       {2 * time.Millisecond, 1, unchanged, singles},
		"runs that last long": {60 * time.Millisecond, 1, unchanged, singles},
		"another priority":    {heavy, 1, func(_ int, k *ticket) { k.Priority = sched.Low }, singles},
		"deadlines":           {heavy, 1, lastIsDue, []int{1, 4, 4, 1, 1, 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			if got := serveLarge(t, c.each, c.cores, c.change); !slices.Equal(got, c.want) {
				t.Errorf("%s: the runs held %v requests, want %v", name, got, c.want)
			}
		})
	}
}
