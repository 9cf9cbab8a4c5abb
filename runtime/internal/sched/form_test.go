package sched_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// runBacklog returns the rows of each run, after so many requests have waited for one lane.
func (r *rig) runBacklog(requests, rows, width int) (runs []int) {
	var tickets []*ticket
	r.serve(1)
	for id := range requests {
		tickets = append(tickets, r.send(r.request(r.t.Context(), id, rows, width)))
	}
	r.mustAwait(tickets...)
	for _, size := range r.sizes {
		runs = append(runs, size/width)
	}
	return runs
}

func TestABatchGrowsWhileItGainsAndFitsItsBudget(t *testing.T) {
	const micro = time.Microsecond
	for name, c := range map[string]struct {
		perRun, perElement time.Duration
		width, want        int
	}{
		"a light model":            {20 * micro, 3 * micro, 1, 64},
		"the time budget":          {10_000 * micro, 10_000 * micro, 1, 9},
		"one request fills it":     {3000 * micro, 200 * micro, 512, 1},
		"large and light":          {20 * micro, 2, 64 << 10, 1},
		"large and heavy":          {10_000 * micro, 300, 64 << 10, 4},
		"the bytes of the buffers": {40_000 * micro, 0, 256 << 10, 8},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{MaxRows: 64})
			r.cost, r.limits = linear(c.perRun, c.perElement), sched.Limits{Time: 100 * time.Millisecond, Frugal: true}
			requests := min(400, 20*c.want+20)
			if c.width > 1<<16 {
				requests = 60
			}
			if runs := r.runBacklog(requests, 1, c.width); slices.Max(runs) != c.want {
				t.Errorf("%s: runs of %v rows, want at most and at best %d", name, runs, c.want)
			}
		})
	}
}

func TestTheBoundOfABatchIsRoundedDownToABucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 64})
		r.cost, r.limits = linear(0, 7*time.Millisecond), sched.Limits{Time: 100 * time.Millisecond, RowBuckets: []int{1, 2, 4, 8, 16, 64}}
		if runs := r.runBacklog(200, 1, 1); slices.Max(runs) != 8 {
			t.Errorf("runs of %v rows, want 8 of the 14 that fit", runs)
		}
	})
}

func TestABatchStopsGrowingWhereItsRowsGetDearer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 64})
		r.limits.Frugal, r.cost = true, func(rows int) time.Duration {
			if rows < 8 {
				return time.Duration(1+rows) * time.Millisecond
			}
			return time.Duration(2*rows) * time.Millisecond // as when the caches overflow
		}
		runs := r.runBacklog(2000, 1, 1)
		if best := len(slices.DeleteFunc(slices.Clone(runs), func(rows int) bool { return rows != 7 })); best < len(runs)*8/10 {
			t.Errorf("runs of %v rows, want mostly 7", runs)
		}
	})
}

func TestARequestOfFewHeavyRowsIsSplitByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 64})
		r.cost, r.limits.Time = linear(0, time.Millisecond), 100*time.Millisecond
		r.seed(4)
		if runs := r.runBacklog(1, 10, 40); !slices.Equal(runs, []int{2, 2, 2, 2, 2}) {
			t.Errorf("runs of %v rows", runs)
		}
	})
}

func TestABatchRecoversFromASlowFirstRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, cold := newRig(t, sched.Config{MaxRows: 64}), map[int]bool{}
		r.limits.Time, r.cost = 100*time.Millisecond, func(size int) time.Duration {
			if !cold[size] && len(cold) < 4 {
				cold[size] = true
				return time.Second
			}
			return time.Millisecond
		}
		if runs := r.runBacklog(2000, 1, 1); len(runs) > 2000/64+20 {
			t.Errorf("runs of %v rows", runs)
		}
	})
}

func TestOnlyRequestsThatCannotShareARunCountAsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 8})
		r.cost, r.limits.Frugal = linear(time.Microsecond, 1), true
		r.seed(1, 64<<10)
		r.serve(1)
		whole := r.request(t.Context(), 0, 3, 1)
		whole.Classify(r.Layout, true)
		r.mustAwait(r.sendOne(t.Context(), 0), r.send(r.request(t.Context(), 0, 1, 64<<10)))
		r.mustAwait(r.send(whole))
		if alone := r.Counters.Alone.Load(); alone != 2 || whole.Rows != 3 {
			t.Errorf("%d requests ran alone, one of them with %d rows; want 2 and 3", alone, whole.Rows)
		}
	})
}

func TestRequestsWithoutRowsNeverShareARun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, share := newRig(t, sched.Config{MaxRows: 8}), sched.NewCores(1).NewAccount().NewShare(1)
		r.seed(1)
		for range 3 {
			r.send(r.request(t.Context(), 0, 0, 1))
		}
		r.Close()
		var sizes batchSizes
		if err := r.NewWorker(sched.Lane{Runner: &sizes, Cores: share, Costs: &r.costs}).Serve(t.Context()); err != nil || len(sizes) != 3 {
			t.Errorf("batches of %v requests, and error %v", sizes, err)
		}
	})
}

type batchSizes []int

func (s *batchSizes) Run(batch sched.Batch) sched.Outcome {
	*s = append(*s, len(batch))
	batch.FailAll(sched.ErrRunFailed)
	return sched.Outcome{}
}

func TestBatchesGrowAgainAfterASlowSpell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, runs := newRig(t, sched.Config{MaxRows: 16}), 0
		r.limits = sched.Limits{Time: 100 * time.Millisecond, Frugal: true}
		r.cost = func(size int) time.Duration {
			runs++
			if runs > 10 && runs < 30 {
				return time.Second
			}
			return time.Duration(40+size/64) * time.Millisecond
		}
		if runs := r.runBacklog(2000, 1, 64); len(runs) > 2000/16+100 {
			t.Errorf("runs of %v rows", runs)
		}
	})
}

func TestBatchesGrowAgainAfterOneHugeResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 16})
		r.limits.Frugal = true
		r.seed(1)
		r.costs.Seed(&r.request(t.Context(), 0, 2, 1).Request, runTime, 64<<20) // as long strings may give
		if runs := r.runBacklog(2000, 1, 1); len(runs) > 2000/16+100 {
			t.Errorf("%d runs, of at most %d rows", len(runs), slices.Max(runs))
		}
	})
}

func TestAModelWhoseShortestRunExceedsTheBudgetStillSharesRuns(t *testing.T) {
	for _, rows := range []int{1, 64} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{MaxRows: 64})
			r.cost, r.limits = linear(150*time.Millisecond, time.Microsecond), sched.Limits{Time: 100 * time.Millisecond, Frugal: true}
			r.seed(64, 128) // as the batching check does, with one row and two
			if runs := r.runBacklog(64/rows, rows, 64); len(runs) > 10 {
				t.Errorf("64 rows that cost little more than one took runs of %v", runs)
			}
		})
	}
}

func TestASlowRunAtLoadDoesNotCutABatchThatWaitsToBeFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 64, MaxDelay: time.Hour})
		r.limits.Time = 10 * runTime
		r.seed(1)
		if runs := r.runBacklog(64, 1, 1); len(runs) != 1 {
			t.Errorf("runs of %v rows", runs)
		}
	})
}
