package sched_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

type panicking struct{}

func (panicking) Run(sched.Batch) sched.Outcome { panic("boom") }

func TestAPanicThatReachesTheWorkerLeavesNoCallerWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		taken, waiting := r.sendOne(t.Context(), 0), r.sendOne(t.Context(), 1)
		fault := r.NewWorker(sched.Lane{Runner: panicking{}, Cores: sched.NewCores(1).NewAccount().NewShare(1), Costs: &r.costs}).Serve(t.Context())
		if fault == nil || !strings.Contains(fault.Error(), "panicking.Run") {
			t.Errorf("the lane ended with %v, want the panic's stack", fault)
		}
		for _, k := range []*ticket{taken, waiting} {
			if err := r.await(k); !errors.Is(err, sched.ErrUnavailable) || !strings.Contains(err.Error(), "boom") {
				t.Errorf("got %v, want ErrUnavailable with the cause", err)
			}
		}
	})
}

func TestAPanicWhileABatchIsFormedLeaksNoCore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, share := newRig(t, sched.Config{}), sched.NewCores(1).NewAccount().NewShare(1)
		k := r.request(t.Context(), 0, 1, 1)
		r.send(k)
		r.seed(1)
		fault := r.NewWorker(sched.Lane{Runner: r, Cores: share, Costs: &r.costs, Wide: &sched.Wide{}}).Serve(t.Context()) // That Wide has no queue.
		if fault == nil || !share.TryAcquire(0) {
			t.Errorf("the lane ended with %v, or kept its core", fault)
		}
		if err := r.await(k); !errors.Is(err, sched.ErrUnavailable) {
			t.Errorf("got %v, want ErrUnavailable", err)
		}
	})
}
