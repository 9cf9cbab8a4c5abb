package sched_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// flood keeps callers busy on r with requests of id 0 until stop is called.
func (r *rig) flood(callers int, priority sched.Priority) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var flooding sync.WaitGroup
	for range callers {
		flooding.Go(func() {
			for ctx.Err() == nil {
				k := r.request(context.Background(), 0, 1, 1)
				k.Priority = priority
				r.mustAwait(r.send(k))
			}
		})
	}
	synctest.Wait()
	return func() { cancel(); flooding.Wait() }
}

func TestHigherPrioritiesRunFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		var tickets []*ticket
		for id, priority := range []sched.Priority{sched.Low, sched.Normal, sched.High, sched.Low, sched.High, sched.Normal} {
			k := r.request(t.Context(), id, 1, 1)
			k.Priority = priority
			tickets = append(tickets, r.send(k))
		}
		r.serve(1)
		r.mustAwait(tickets...)
		r.expectOrder(2, 4, 1, 5, 0, 3)
	})
}

func TestLowerPrioritiesAdvanceUnderAFlood(t *testing.T) {
	for priority, patience := range map[sched.Priority]int{sched.Normal: 4, sched.Low: 16} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{})
			r.serve(1)
			defer r.flood(50, sched.High)()
			for id := 1; id <= 3; id++ {
				synctest.Wait()
				before, k := len(r.order()), r.request(t.Context(), id, 1, 1)
				k.Priority = priority
				r.mustAwait(r.send(k))
				if overtaken := slices.Index(r.order(), int32(id)) - before; overtaken < 1 || overtaken > patience {
					t.Errorf("priority %d was overtaken by %d batches, want 1 to %d", priority, overtaken, patience)
				}
			}
		})
	}
}

func TestARareShapeIsNotStarved(t *testing.T) {
	for _, delay := range []time.Duration{0, 3 * runTime} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{MaxRows: 8, MaxDelay: delay})
			r.serve(1)
			defer r.flood(32, sched.Normal)()
			start := time.Now()
			r.mustAwait(r.send(r.request(t.Context(), 1, 1, 7)))
			if took := time.Since(start); took > 10*runTime {
				t.Errorf("it took %v behind four batches of %v", took, runTime)
			}
		})
	}
}

func TestAFloodOnOneModelDoesNotStopAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cores = 2
		device, flooded, quiet := sched.NewCores(cores), newRig(t, sched.Config{}), newRig(t, sched.Config{})
		flooded.serveOn(device.NewAccount(), cores)
		quiet.serveOn(device.NewAccount(), cores)
		start := time.Now()
		defer flooded.flood(1000, sched.High)()
		for id := range 20 {
			sent := time.Now()
			quiet.mustAwait(quiet.sendOne(t.Context(), id))
			if time.Since(sent) > 3*runTime {
				t.Errorf("a run of %v took %v", runTime, time.Since(sent))
			}
		}
		if runs, most := len(flooded.order())+len(quiet.order()), cores*int(time.Since(start)/runTime+1); runs > most {
			t.Errorf("%d runs began, and the cores allow %d", runs, most)
		}
	})
}

func TestMaxDelayBoundsTheWaitForCompany(t *testing.T) {
	for name, c := range map[string]struct {
		size, requests int
		wait           time.Duration
	}{"short batch": {100, 3, time.Second}, "full batch": {100, 4, 0}, "full queue": {3, 3, 0}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{Size: c.size, MaxRows: 4, MaxDelay: time.Second})
			r.serve(2)
			start := time.Now()
			var tickets []*ticket
			for id := range c.requests {
				tickets = append(tickets, r.sendOne(t.Context(), id))
				synctest.Wait()
			}
			r.mustAwait(tickets...)
			if time.Since(start) != c.wait+runTime || len(r.batches) != 1 {
				t.Errorf("%s: %v took %v, want one run after %v", name, r.batches, time.Since(start), c.wait)
			}
		})
	}
}

func TestALargeRequestIsSplitAcrossLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 4})
		r.serve(3)
		start := time.Now()
		r.mustAwait(r.send(r.request(t.Context(), 0, 11, 2)))
		if time.Since(start) != runTime {
			t.Errorf("three parts on three lanes took %v", time.Since(start))
		}
	})
}

func TestRequestsOfOnePriorityRunInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 8})
		var tickets []*ticket
		for id := range 5000 {
			tickets = append(tickets, r.sendOne(t.Context(), id))
		}
		r.serve(1)
		r.mustAwait(tickets...)
		if !slices.IsSorted(r.order()) {
			t.Error("a request was overtaken")
		}
	})
}

func TestALargeRequestTakesTurnsWithSmallerOnes(t *testing.T) {
	for _, rows := range []int{1, 12} { // The second is split too.
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{MaxRows: 4})
			r.serve(1)
			start, large := time.Now(), r.send(r.request(t.Context(), 0, 400, 1))
			time.Sleep(runTime * 5 / 2)
			sent, runs := time.Now(), time.Duration(rows+3)/4
			r.mustAwait(r.send(r.request(t.Context(), 0, rows, 1)))
			if took := time.Since(sent); took > (2*runs+1)*runTime {
				t.Errorf("%d rows took %v", rows, took)
			}
			r.mustAwait(large)
			if took := time.Since(start); took != (100+runs)*runTime {
				t.Errorf("beside %d rows, 100 runs took %v", rows, took)
			}
		})
	}
}

func TestLargeRequestsOfOneSizeEndInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 4})
		first, second := r.send(r.request(t.Context(), 0, 12, 1)), r.send(r.request(t.Context(), 100, 12, 1))
		r.serve(1)
		r.mustAwait(first, second)
		r.expectOrder(0, 4, 8, 100, 104, 108)
	})
}
