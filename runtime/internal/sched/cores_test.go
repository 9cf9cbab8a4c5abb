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

func TestModelsShareCoresByProcessorTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device, heavy, light := sched.NewCores(2), newRig(t, sched.Config{}), newRig(t, sched.Config{})
		light.cost = linear(runTime/8, 0)
		heavy.serveOn(device.NewAccount(), 4)
		light.serveOn(device.NewAccount(), 4)
		defer heavy.flood(20, sched.Normal)()
		time.Sleep(time.Second) // Its head start costs it nothing.
		defer light.flood(20, sched.Normal)()
		before := heavy.Counters.BusyNanos.Load()
		time.Sleep(time.Second)
		if ratio := float64(light.Counters.BusyNanos.Load()) / float64(heavy.Counters.BusyNanos.Load()-before); ratio < 0.9 || ratio > 1.1 {
			t.Errorf("the light model had %.2f of the heavy one's time", ratio)
		}
	})
}

func TestAShortRunDoesNotWaitBehindLongOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = runTime / 100
		device, heavy, light := sched.NewCores(2), newRig(t, sched.Config{}), newRig(t, sched.Config{})
		light.cost = linear(short, 0)
		heavy.seed(1)
		light.seed(1)
		heavy.serveOn(device.NewAccount(), 2)
		light.serveOn(device.NewAccount(), 2)
		defer heavy.flood(20, sched.Normal)()
		for id := range 50 {
			time.Sleep(runTime / 7)
			sent := time.Now()
			light.mustAwait(light.sendOne(t.Context(), id), light.sendOne(t.Context(), id))
			if took := time.Since(sent); took > 2*short {
				t.Fatalf("two runs of %v took %v", short, took)
			}
		}
	})
}

func TestCoresAreExceededByAtMostOneAndAllComeBack(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			const total = 3
			cores := sched.NewCores(total)
			var lanes sync.WaitGroup
			var inUse atomic.Int64
			for lane := range uint64(8) {
				rng := rand.New(rand.NewPCG(seed, lane))
				threads, length := 1+rng.IntN(2), time.Millisecond<<rng.IntN(8)
				share := cores.NewAccount().NewShare(threads)
				lanes.Go(func() {
					for range 20 {
						ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond<<rng.IntN(10))
						if err := share.Acquire(ctx, length); err == nil {
							if used := inUse.Add(int64(threads)); used > total+1 {
								t.Errorf("seed %d: %d cores are in use", seed, used)
							}
							time.Sleep(length)
							inUse.Add(-int64(threads))
							share.Release()
						} else if !errors.Is(err, context.DeadlineExceeded) {
							t.Error(err)
						}
						cancel()
					}
				})
			}
			lanes.Wait()
			if !cores.NewAccount().NewShare(total).TryAcquire(0) {
				t.Errorf("seed %d: a core was lost", seed)
			}
		})
	}
}

func TestRunsBeyondTheBudgetLeaveNoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = runTime / 50
		device := sched.NewCores(1)
		model := func(run time.Duration) *rig {
			r := newRig(t, sched.Config{})
			r.cost = linear(run, 0)
			r.seed(1)
			r.serveOn(device.NewAccount(), 1)
			return r
		}
		light := model(short)
		heavy := []func(){model(runTime).flood(2, sched.Normal), model(runTime).flood(2, sched.Normal), model(runTime).flood(2, sched.Normal)}
		defer light.flood(2, sched.Normal)()
		time.Sleep(2 * time.Second)
		for range 2 {
			defer model(short).flood(2, sched.Normal)()
		}
		for _, stop := range heavy {
			stop()
		}
		before := light.Counters.BusyNanos.Load()
		time.Sleep(300 * time.Millisecond)
		if had := time.Duration(light.Counters.BusyNanos.Load() - before); had < 90*time.Millisecond {
			t.Errorf("one of three equal models had %v of 300ms", had)
		}
	})
}
