package sched_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// widened returns a queue with two lanes, whose wide lane comes as soon as it is ordered.
func widened(t *testing.T, wideCost func(int) time.Duration) *rig {
	r, account := newRig(t, sched.Config{}), sched.NewCores(2).NewAccount()
	r.wide = r.NewWide(account.NewShare(2), func() {
		r.lanes.Go(func() { r.wide.Provide(wideLane{r, wideCost}, func(err error) { t.Error(err) }) })
	})
	r.serveOn(account, 2)
	return r
}

type wideLane struct {
	*rig
	cost func(int) time.Duration
}

func (w wideLane) Run(batch sched.Batch) sched.Outcome { return w.echo(batch, w.cost) }

// closedLoop returns how many of so many requests from each caller ran wide.
func (r *rig) closedLoop(callers, requests int) int64 {
	before := r.Counters.WideRuns.Load()
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			time.Sleep(time.Duration(caller) * time.Millisecond)
			for id := range requests {
				r.mustAwait(r.sendOne(context.Background(), id))
				time.Sleep(time.Microsecond)
			}
		})
	}
	wg.Wait()
	return r.Counters.WideRuns.Load() - before
}

func TestTheWideLaneServesOnlyALoneCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := widened(t, linear(runTime*6/10, 0))
		for _, phase := range []struct{ callers, least, most int64 }{{2, 0, 0}, {1, 75, 100}, {2, 0, 2}, {1, 85, 100}} {
			if wide := r.closedLoop(int(phase.callers), 100); wide < phase.least || wide > phase.most {
				t.Errorf("with %d callers %d runs were wide, want %d to %d", phase.callers, wide, phase.least, phase.most)
			}
		}
	})
}

func TestTheSlowerWayGetsOnlyRareTrials(t *testing.T) {
	for wideTime, want := range map[time.Duration]int64{runTime: 8, runTime / 2: 992} {
		synctest.Test(t, func(t *testing.T) {
			r := widened(t, linear(wideTime, 0))
			r.closedLoop(1, 400)
			if wide := r.closedLoop(1, 1000); wide != want {
				t.Errorf("at %v, %d of 1,000 runs were wide, want %d", wideTime, wide, want)
			}
		})
	}
}

func TestAWideLaneThatBecomesFasterIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wideTime := 2 * runTime
		r := widened(t, func(int) time.Duration { return wideTime })
		r.closedLoop(1, 100)
		wideTime = runTime / 2
		r.closedLoop(1, 200)
		if wide := r.closedLoop(1, 100); wide < 90 {
			t.Errorf("%d of 100 runs were wide, want nearly all", wide)
		}
	})
}

func TestShortRunsFarApartLeaveThreadsAsleep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = 100 * time.Microsecond
		r := widened(t, linear(short/2, 0))
		r.cost = linear(short, 0)
		if wide := r.closedLoop(1, 2000); wide < 1000 {
			t.Fatalf("%d of 2,000 runs in a row were wide", wide)
		}
		before := r.Counters.WideRuns.Load()
		for id := range 100 {
			time.Sleep(5 * short)
			r.mustAwait(r.sendOne(t.Context(), id))
		}
		if wide := r.Counters.WideRuns.Load() - before; wide > 0 {
			t.Errorf("%d sparse runs were wide", wide)
		}
	})
}

func TestOnlyAnIdleWideLaneIsWithdrawnAndItIsOrderedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := widened(t, linear(runTime/2, 0))
		r.closedLoop(1, 50)
		if r.wide.Withdraw(time.Second) {
			t.Error("a lane in use was withdrawn")
		}
		time.Sleep(time.Second)
		if !r.wide.Withdraw(time.Second) || r.closedLoop(1, 3) != 0 || r.closedLoop(1, 20) == 0 {
			t.Error("an idle lane stayed, or never came back")
		}
	})
}
