package sched_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

func TestSlowYieldsBecomeRareAndNoCallerIsLost(t *testing.T) {
	var yields, delay atomic.Int64
	t.Cleanup(sched.ReplaceYield(func() {
		yields.Add(1)
		time.Sleep(time.Duration(delay.Load()))
	}))
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 32})
		r.runTime = briskRun
		r.serve(2)
		// yieldsPerRun has callers of which some leave, also while they wait for the relay.
		yieldsPerRun := func(yieldTakes time.Duration) float64 {
			delay.Store(int64(yieldTakes))
			yields.Store(0)
			r.batches = nil
			var wg sync.WaitGroup
			for caller := range 100 {
				wg.Go(func() {
					for id := range 300 {
						ctx, cancel := context.WithCancel(t.Context())
						if (caller+id)%50 == 0 {
							time.AfterFunc(time.Duration(id%4)*briskRun, cancel)
						}
						k := r.request(ctx, id, 1, 1)
						k.Relays = caller%10 != 0
						r.offer(k)
						err := r.await(k)
						if k.PassOn(); err != nil && !errors.Is(err, ctx.Err()) {
							t.Error(err)
						}
						cancel()
					}
				})
			}
			wg.Wait()
			synctest.Wait()
			return float64(yields.Load()) / float64(len(r.batches))
		}
		if slow := yieldsPerRun(10 * time.Millisecond); slow > 0.05 {
			t.Errorf("the lanes made %.2f slow yields a run, want one in a time slice", slow)
		}
		if quick := yieldsPerRun(time.Microsecond); quick < 0.3 {
			t.Errorf("the lanes made %.2f quick yields a run, want most runs to follow one", quick)
		}
	})
}

func TestAFloodOfCallersIsNotTakenForBusyNeighbours(t *testing.T) {
	for arrivals, wantJostled := range map[int]bool{0: true, 256: true, 1000: false} {
		var duringYield func()
		restore := sched.ReplaceYield(func() { duringYield() })
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{})
			duringYield = func() {
				for id := range arrivals {
					r.sendOne(t.Context(), id)
				}
				time.Sleep(10 * time.Millisecond)
			}
			if got := r.JostledAfterYields(3); got != wantJostled {
				t.Errorf("after slow yields with %d arrivals each, jostled is %t", arrivals, got)
			}
		})
		restore()
	}
}
