package sched_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

type panicking struct{}

func (panicking) Run([]*sched.Request) error { panic("boom") }

func TestAPanicThatReachesTheSeatLeavesNoCallerWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		taken, waiting := r.sendOne(t.Context(), 0), r.sendOne(t.Context(), 1)
		fault := r.Serve(t.Context(), panicking{}, sched.NewCores(1), sched.Limits{Rows: 1, Positions: 1})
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
		r, cores := newRig(t, sched.Config{MaxRows: 64, Bundles: true}), sched.NewCores(1)
		tickets := make([]*ticket, 16)
		for id := range tickets {
			tickets[id] = r.request(t.Context(), id, 1, 1)
			tickets[id].Rows = 0 // The queue divides by this as it chooses a mould.
			r.send(tickets[id])
		}
		if fault := r.Serve(t.Context(), r, cores, sched.Limits{Rows: 64, Positions: 64}); fault == nil || !cores.Idle() {
			t.Errorf("the lane ended with %v, and its core is free: %v", fault, cores.Idle())
		}
		for _, k := range tickets {
			if err := r.await(k); !errors.Is(err, sched.ErrUnavailable) {
				t.Errorf("got %v, want ErrUnavailable", err)
			}
		}
	})
}
