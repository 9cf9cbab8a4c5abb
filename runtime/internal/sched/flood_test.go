package sched_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

func TestALaneCatchesUpAfterAFlood(t *testing.T) {
	const batch, waited = 8, 10 * briskRun
	for arrivals, want := range map[int]int{2000: 1, 4000: int(2 * waited / briskRun)} {
		var duringYield func()
		restore := sched.ReplaceYield(func() { duringYield() })
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sched.Config{MaxRows: batch, Size: 4096})
			r.ForbidLulls()
			r.runTime = briskRun
			send := func(count int) {
				for id := range count {
					r.sendOne(t.Context(), id)
				}
			}
			var served []int // at each yield
			duringYield = func() {
				if served = append(served, len(r.order())); len(served) == 1 {
					send(arrivals)
					time.Sleep(waited)
				}
			}
			send(2 * batch)
			r.serve(1)
			time.Sleep(time.Second)
			r.Close()
			r.lanes.Wait()
			if runs := (served[1] - served[0]) / batch; runs != want {
				t.Errorf("%d runs followed a yield with %d arrivals, want %d", runs, arrivals, want)
			}
		})
		restore()
	}
}
