package sched_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

func TestALaneLingersInProportionToItsWork(t *testing.T) {
	const yieldTime = 10 * time.Microsecond
	var lastYield atomic.Int64
	t.Cleanup(sched.ReplaceYield(func() {
		time.Sleep(yieldTime)
		lastYield.Store(time.Now().UnixNano())
	}))
	for name, c := range map[string]struct {
		lingers   bool
		runs      int
		run, want time.Duration
	}{
		"a little work": {true, 3, briskRun, 6 * briskRun},
		"much work":     {true, 100, briskRun, 2 * time.Millisecond},
		"a heavy model": {true, 3, runTime, 0},
		"no spinning":   {false, 3, briskRun, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{})
			r.runTime, r.lingers = c.run, c.lingers
			var last *ticket
			for id := range c.runs {
				last = r.sendOne(t.Context(), id)
			}
			r.serve(1)
			r.mustAwait(last)
			time.Sleep(time.Hour)
			if lingered := max(time.Duration(lastYield.Swap(0)-last.at.UnixNano()), 0); lingered != c.want {
				t.Errorf("%s: the lane lingered for %v, want %v", name, lingered, c.want)
			}
		})
	}
}
