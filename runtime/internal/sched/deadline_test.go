package sched_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

func TestAnEndedRequestNeverReachesALane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		r.serve(1)
		ctx, cancel := context.WithTimeout(t.Context(), runTime/2)
		defer cancel()
		running := r.sendOne(ctx, 0)
		synctest.Wait()
		queued, split, unwatched := r.sendOne(ctx, 1), r.send(r.request(ctx, 2, 3, 1)), r.sendOne(ctx, 5)
		deadline, _ := ctx.Deadline()
		for _, k := range []*ticket{running, queued, split} {
			if err := r.await(k); !errors.Is(err, context.DeadlineExceeded) || !k.at.Equal(deadline) {
				t.Errorf("%v, %v after the deadline", err, k.at.Sub(deadline))
			}
		}
		if requests, _ := r.Depth(); requests != 1 {
			t.Errorf("%d requests keep their room, want only the unwatched", requests)
		}
		r.mustAwait(r.sendOne(t.Context(), 6))
		if !errors.Is(unwatched.err, context.DeadlineExceeded) {
			t.Error(unwatched.err)
		}
		r.expectOrder(0, 6)
	})
}

// lateTimer is a context whose deadline has passed and whose timer has not yet fired.
type lateTimer struct{ context.Context }

func (lateTimer) Deadline() (time.Time, bool) { return time.Now().Add(-time.Nanosecond), true }

func TestAPassedDeadlineCountsBeforeItsTimerFires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		r.serve(1)
		for _, inline := range []bool{true, false} {
			synctest.Wait()
			k := r.request(lateTimer{t.Context()}, 0, 1, 1)
			if !inline || !r.RunInline(&k.Request) {
				r.send(k)
			}
			if err := r.await(k); !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
		}
		r.expectOrder()
	})
}

// overload offers three times the capacity for so long, and returns the share of the capacity that was answered in time.
func (r *rig) overload(perSecond int, length, deadline time.Duration, width func(id int) int) float64 {
	var callers sync.WaitGroup
	var inTime atomic.Int64
	capacity := perSecond * int(length/time.Millisecond) / 1000
	for id := range 3 * capacity {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			if r.await(r.send(r.request(ctx, id, 1, width(id)))) == nil {
				inTime.Add(1)
			}
		})
		time.Sleep(length / time.Duration(3*capacity))
	}
	share := float64(inTime.Load()) / float64(capacity)
	callers.Wait()
	return share
}

func one(int) int { return 1 }

func TestOverloadWithDeadlinesKeepsItsGoodput(t *testing.T) {
	for name, c := range map[string]struct {
		cost      func(int) time.Duration
		width     func(int) int
		perSecond int
	}{
		"rows are free":    {linear(runTime, 0), one, 1600},
		"rows are all":     {linear(0, runTime), one, 200},
		"no two are alike": {linear(runTime, 0), func(id int) int { return 1 + id }, 200},
	} {
		for _, deadline := range []time.Duration{2 * runTime, 3 * runTime, 20 * runTime} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, sched.Config{MaxRows: 8})
				r.cost = c.cost
				r.serve(2)
				if share := r.overload(c.perSecond, 2*time.Second, deadline, c.width); share < 0.9 {
					t.Errorf("%s, deadline %v: %.2f of the capacity was in time", name, deadline, share)
				}
			})
		}
	}
}

func TestOneStallDoesNotWidenTheMargin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 8})
		var runs atomic.Int64
		r.cost = func(int) time.Duration {
			if runs.Add(1) == 40 {
				return 50 * runTime
			}
			return runTime
		}
		r.limits.Time = 10 * runTime
		r.serve(2)
		r.overload(1600, time.Second, 2*runTime, one)
		if share := r.overload(1600, time.Second, 2*runTime, one); share < 0.95 {
			t.Errorf("after a stall %.2f of the capacity was in time", share)
		}
	})
}

func TestOverloadWithRequestsThatAreSplitKeepsItsGoodput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 100 // requests of four runs, on two lanes, in two seconds
		r := newRig(t, sched.Config{})
		r.serve(2)
		var callers sync.WaitGroup
		for id := range 3 * capacity {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 10*runTime)
				defer cancel()
				_ = r.await(r.send(r.request(ctx, id, 4, 1)))
			})
			time.Sleep(2 * time.Second / (3 * capacity))
		}
		if got := r.Counters.Succeeded.Load(); got < capacity*9/10 {
			t.Errorf("%d answers in time, of a capacity of %d", got, capacity)
		}
		callers.Wait()
	})
}

// A lost wake-up deadlocks the bubble, and a second Finish fails the ticket.
func TestEveryRequestEndsExactlyOnce(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			r := newRig(t, sched.Config{
				Size: 1 + rng.IntN(20), Bytes: 100 + rng.IntN(400), MaxRows: 1 + rng.IntN(6), MaxDelay: time.Duration(rng.IntN(2)) * runTime,
			})
			r.limits.Time, r.limits.Frugal = time.Duration(rng.IntN(3))*runTime, rng.IntN(2) == 0
			r.cost = linear(runTime/time.Duration(1+9*rng.IntN(2)), time.Duration(rng.IntN(2))*runTime/10)
			r.serveOn(sched.NewCores(1+rng.IntN(3)).NewAccount(), 1+rng.IntN(4))
			var callers sync.WaitGroup
			for caller := range 1 + rng.Uint64N(12) {
				callers.Go(func() { r.callAtRandom(rand.New(rand.NewPCG(seed, caller+1))) })
			}
			time.Sleep(time.Duration(rng.IntN(40)) * runTime)
			switch rng.IntN(4) {
			case 0:
				r.Close()
			case 1:
				r.Fail(sched.ErrClosed)
			}
			callers.Wait()
			if requests, bytes := r.Depth(); requests != 0 || bytes != 0 {
				t.Errorf("seed %d: %d requests and %d bytes were never given back", seed, requests, bytes)
			}
		})
	}
}

// callAtRandom keeps to multiples of runTime, so that cancellations race with the ends of runs.
func (r *rig) callAtRandom(rng *rand.Rand) {
	for range 20 {
		ctx, cancel := context.Background(), func() {}
		if rng.IntN(2) == 0 {
			ctx, cancel = context.WithTimeout(ctx, time.Duration(rng.IntN(4))*runTime)
		}
		k := r.request(ctx, rng.IntN(1<<20), 1+rng.IntN(8)*rng.IntN(2), 1+rng.IntN(3))
		k.Priority = sched.Priority(rng.IntN(3))
		if rng.IntN(2) == 0 || !r.RunInline(&k.Request) {
			r.send(k)
		}
		late := errors.Is(r.await(k), context.DeadlineExceeded) && ctx.Done() != nil
		if k.err != nil && !late && (!errors.Is(k.err, sched.ErrClosed) || !r.Closed() && r.Failure() == nil) {
			r.t.Error(k.err)
		}
		if requests, bytes := r.Depth(); requests > r.Size || bytes > r.Bytes {
			r.t.Errorf("the queue holds %d requests of %d bytes", requests, bytes)
		}
		cancel()
		time.Sleep(time.Duration(rng.IntN(2)) * runTime)
	}
}

func TestAnotherCallersLongDeadlineShedsNoFreshRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		r.seed(1)
		var tickets []*ticket
		for id, allowed := range []time.Duration{10 * runTime, 100 * runTime} {
			ctx, cancel := context.WithTimeout(t.Context(), allowed)
			defer cancel()
			tickets = append(tickets, r.sendOne(ctx, id))
		}
		for id := range 200 {
			backfill := r.request(t.Context(), id, 1, 1)
			backfill.Priority = sched.Low
			tickets = append(tickets, r.send(backfill))
		}
		r.serve(1)
		r.mustAwait(tickets...)
	})
}
