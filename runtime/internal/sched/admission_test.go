package sched_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestCallersGetRoomInArrivalOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{Bytes: 40})
		var tickets []*ticket
		// The small ones would fit beside the first, but must not pass the large one.
		for id, width := range []int{6, 10, 5, 6, 4} {
			k := r.request(t.Context(), id, 1, width)
			tickets = append(tickets, k)
			go r.send(k)
			synctest.Wait()
		}
		if requests, bytes := r.Depth(); requests != 1 || bytes != 24 {
			t.Errorf("%d requests of %d bytes were admitted, want the first alone", requests, bytes)
		}
		r.serve(1)
		r.mustAwait(tickets...)
		// The last two fit together, so either may be pushed first.
		if order := r.order(); order[0] != 0 || order[1] != 1 || order[2] != 2 {
			t.Errorf("the lanes ran %v", order)
		}
	})
}

func TestAFullQueueRefusesAtOnce(t *testing.T) {
	for name, cfg := range map[string]sched.Config{"requests": {Size: 2}, "bytes": {Bytes: 11}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, cfg)
			first, second := r.sendOne(t.Context(), 0), r.sendOne(t.Context(), 1)
			if err := r.Admit(&r.request(t.Context(), 2, 1, 1).Request, false); !errors.Is(err, sched.ErrQueueFull) {
				t.Errorf("full of %s: %v", name, err)
			}
			r.serve(1)
			r.mustAwait(first, second)
		})
	}
}

func TestWhatCanNeverFitIsTooLarge(t *testing.T) {
	r := newRig(t, sched.Config{Bytes: 40, MaxRows: 64})
	if err := r.CheckSize(&r.request(t.Context(), 0, 1, 10).Request); err != nil {
		t.Error(err)
	}
	for _, input := range []tensor.Tensor{tensor.Zeros("x", tensor.Int32, 1, 11), tensor.New("x", []int32{}, 1<<30, 0)} {
		request := sched.Request{Inputs: tensor.List{input}}
		request.Classify(r.Layout, false)
		if err := r.CheckSize(&request); !errors.Is(err, sched.ErrTooLarge) {
			t.Errorf("%v: %v", input, err)
		}
	}
}

func TestAWaiterThatLeavesUnblocksThoseBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{Bytes: 40})
		first := r.sendOne(t.Context(), 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		large := r.request(ctx, 1, 1, 10)
		go r.send(large)
		synctest.Wait()
		last := r.sendOne(t.Context(), 2)
		<-large.done
		if !errors.Is(large.err, context.DeadlineExceeded) {
			t.Error(large.err)
		}
		r.serve(1)
		r.mustAwait(first, last)
		r.expectOrder(0, 2)
	})
}

func TestCloseServesTheAdmittedAndRefusesTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{Size: 2, MaxRows: 8, MaxDelay: time.Hour})
		start := time.Now()
		queued, late, waiter := r.sendOne(t.Context(), 0), r.request(t.Context(), 1, 1, 1), r.request(t.Context(), 2, 1, 1)
		if err := r.Admit(&late.Request, true); err != nil {
			t.Fatal(err)
		}
		go r.send(waiter)
		synctest.Wait()
		r.Close()
		r.serve(3)
		time.Sleep(time.Second)
		r.Push(&late.Request)
		r.lanes.Wait()
		r.mustAwait(queued, late)
		for _, k := range []*ticket{waiter, r.sendOne(t.Context(), 3)} {
			if err := r.await(k); !errors.Is(err, sched.ErrClosed) {
				t.Error(err)
			}
		}
		if took := time.Since(start); took >= time.Hour {
			t.Errorf("a closed queue waited %v for company", took)
		}
	})
}

func TestFailEndsAllThatNoLaneHasTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{})
		r.serve(1)
		running := r.sendOne(t.Context(), 0)
		synctest.Wait()
		late := r.request(t.Context(), 1, 1, 1)
		failed := []*ticket{late, r.sendOne(t.Context(), 2), r.send(r.request(t.Context(), 3, 5, 1))}
		if err := r.Admit(&late.Request, true); err != nil {
			t.Fatal(err)
		}
		cause, start := errors.New("no lane is left"), time.Now()
		r.Fail(cause)
		r.Push(&late.Request)
		for _, k := range failed {
			if err := r.await(k); !errors.Is(err, cause) || !k.at.Equal(start) {
				t.Errorf("%v after %v", err, k.at.Sub(start))
			}
		}
		r.mustAwait(running)
		r.expectOrder(0)
	})
}
