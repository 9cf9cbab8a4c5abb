package sched_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// step is that of a sequence with a cohort of its own.
type step struct {
	home   *sched.Costs
	cohort *sched.Cohort
	member sched.Member
}

func (s *step) Schedule() (*sched.Cohort, *sched.Member, int) { return s.cohort, &s.member, 1 }

func (r *rig) sendStep(ctx context.Context, home *sched.Costs, alone bool) *ticket {
	k := r.request(ctx, 0, 1, 1)
	k.ClassifyStep(&step{home: home, cohort: sched.NewCohort(home)}, alone)
	return r.send(k)
}

// homeLane fails the test on another device's step.
type homeLane struct {
	*rig
	home *sched.Costs
}

func (l homeLane) Run(batch sched.Batch) sched.Outcome {
	if batch[0].Step.(*step).home != l.home {
		l.t.Error("a step ran away from its cache")
	}
	return l.rig.Run(batch)
}

// serveDevices starts one lane for each table.
func (r *rig) serveDevices(homes []sched.Costs) {
	var workers []*sched.Worker
	for i := range homes {
		workers = append(workers, r.NewWorker(sched.Lane{Runner: homeLane{r, &homes[i]}, Cores: sched.NewCores(1).NewAccount().NewShare(1), Costs: &homes[i]}))
	}
	for _, w := range workers {
		r.lanes.Go(func() { _ = w.Serve(context.Background()) }) // These lanes have no faults.
	}
}

func TestThePromptBehindACancelledOneStaysOnItsDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, homes := newRig(t, sched.Config{}), make([]sched.Costs, 2)
		ended, end := context.WithCancel(t.Context())
		r.sendStep(ended, &homes[0], true)
		next := r.sendStep(t.Context(), &homes[1], true)
		end()
		r.serveDevices(homes)
		r.mustAwait(next)
	})
}

// The clock stands still while any lane is awake, so lanes that kept waking each other would never end this test.
func TestLanesSleepWhileStepsOnTwoDevicesWaitForCompany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, homes := newRig(t, sched.Config{MaxRows: 4, MaxDelay: time.Second}), make([]sched.Costs, 2)
		for i := range homes {
			homes[i].Seed(&r.request(t.Context(), 0, 1, 1).Request, runTime, 0)
		}
		r.serveDevices(homes)
		r.mustAwait(r.sendStep(t.Context(), &homes[0], false), r.sendStep(t.Context(), &homes[1], false))
	})
}
