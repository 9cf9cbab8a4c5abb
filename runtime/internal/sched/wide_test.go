package sched_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// widened returns a queue with two lanes, whose wide lane comes as soon as it is ordered
// and takes wideTime for a run.
func widened(t *testing.T, wideTime time.Duration) *rig {
	r := newRig(t, sched.Config{})
	cores := sched.NewCores(2)
	r.wide = sched.NewWide(cores, func() {
		r.lanes.Go(func() { r.wide.Provide(timed{r, wideTime}, func(err error) { t.Error(err) }) })
	})
	r.serveOn(cores, 2)
	return r
}

type timed struct {
	*rig
	took time.Duration
}

func (t timed) Run(batch []*sched.Request) error { return t.echo(batch, t.took) }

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
		r := widened(t, runTime*6/10)
		for _, phase := range []struct{ callers, least, most int64 }{{2, 0, 0}, {1, 85, 100}, {2, 0, 2}, {1, 85, 100}} {
			if wide := r.closedLoop(int(phase.callers), 100); wide < phase.least || wide > phase.most {
				t.Errorf("with %d callers %d runs were wide, want %d to %d", phase.callers, wide, phase.least, phase.most)
			}
		}
	})
}

func TestARareOverlapRunsNarrowAndKeepsTheWideLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := widened(t, runTime*6/10)
		r.closedLoop(1, 20)
		r.cores.TryAcquire() // as another model's run would
		if wide := r.closedLoop(1, 1); wide != 0 {
			t.Error("a run was wide although a core was taken")
		}
		r.cores.Release()
		if wide := r.closedLoop(1, 3); wide != 3 {
			t.Errorf("%d of the next 3 runs were wide, want all", wide)
		}
	})
}

func TestAWideLaneThatIsNoFasterRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := widened(t, runTime)
		r.closedLoop(1, 50)
		// Reigns of 32, 64, 128, 256 and 512 narrow runs, and a trial of five wide ones after each.
		if wide := r.closedLoop(1, 1100); wide != 25 {
			t.Errorf("%d of 1,100 runs were wide, want 25", wide)
		}
	})
}

func TestATrialOfAFarSlowerNarrowLaneEndsEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := widened(t, runTime/2)
		r.closedLoop(1, 50)
		// Reigns of 64, 128 and 256 wide runs end within these.
		if narrow := 600 - r.closedLoop(1, 600); narrow != 3*2 {
			t.Errorf("%d of 600 runs were narrow, want 6", narrow)
		}
	})
}

// slowToWake is a wide lane whose first runs after a pause are slow.
type slowToWake struct {
	*rig
	last  time.Time
	inRow int
}

func (w *slowToWake) Run(batch []*sched.Request) error {
	defer func() { w.last = time.Now() }()
	if w.inRow++; time.Since(w.last) > w.runTime {
		w.inRow = 0
	}
	if w.inRow < 10 {
		return w.echo(batch, 2*w.runTime)
	}
	return w.echo(batch, w.runTime/2)
}

func TestATrialOfShortRunsOutlastsTheWakingOfThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		r.runTime = 20 * time.Microsecond
		cores, lane := sched.NewCores(2), &slowToWake{rig: r}
		r.wide = sched.NewWide(cores, func() {})
		r.wide.Provide(lane, nil)
		r.wide.LetNarrowReign()
		r.serveOn(cores, 2)
		r.closedLoop(1, 1000)
		if wide := r.closedLoop(1, 1000); wide < 900 {
			t.Errorf("%d of 1,000 runs were wide, want nearly all", wide)
		}
	})
}
