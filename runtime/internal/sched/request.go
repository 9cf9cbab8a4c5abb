// Package sched admits requests, keeps them by shape and hands them to lanes in
// batches. It is pure Go and never looks inside a run.
package sched

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/internal/form"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Priority orders requests. Lower values run first.
type Priority uint8

// The priorities.
const (
	High Priority = iota
	Normal
	Low
	priorities
)

// Owner learns how a request ended. Finish is called exactly once and must not
// block. No lane touches the request's tensors afterwards.
type Owner interface {
	Finish(outputs tensor.List, err error)
}

// Watcher stands in for a caller who is not waiting, and so would not notice that its
// request's context has ended. Watch arranges for [Queue.Cancel] to be called then, at
// once if it has. It may be called at any time, also after the request has finished.
type Watcher interface {
	Watch()
}

// Request is one caller's work. It may be used again after it has finished,
// unless [Queue.Cancel] was called on it: a lane may then still hold its address.
type Request struct {
	Ctx      context.Context
	Owner    Owner
	Watcher  Watcher     // nil if the caller watches Ctx itself
	Inputs   tensor.List // in the model's order; None where an optional one is left out
	Into     tensor.List // empty, or the caller's outputs in the model's order; None where unwanted
	Priority Priority
	NoRows   bool // it is Whole because its batch axis is empty
	Relays   bool // a goroutine waits for the Owner to wake it, and then calls PassOn

	// What follows is set by Classify.
	Rows   int  // 1 for a request that is Whole
	Length int  // along the pad axis; 0 without one
	Bytes  int  // of Inputs
	Whole  bool // it cannot be joined, cut or padded, and runs as it came
	key    []byte
	bucket int // of Length; 0 if it may not be padded

	part    bool    // it is not one caller's request, and its Owner does the counting
	split   *split  // if it was split
	bundle  *Bundle // if it is one
	charge  charge  // what leaving the queue gives back
	crowded bool    // it did not find room at once
	wait    timedWaits
	done    <-chan struct{} // of Ctx; nil if that cannot end
	state   atomic.Uint32

	relay  *relay              // through which the lane that holds it will answer, or nil
	baton  *relay              // which its caller must pass on
	lostOn *semaphore.Weighted // the cores of a device that was lost under it

	// Guarded by the queue's lock.
	group      *group
	prev, next *Request
	turn       uint64
	arrived    time.Time // set only under a MaxDelay
}

// A request's states. Only a cancellable request keeps them, since only its
// caller can race with the lane.
const (
	queued   uint32 = iota
	held            // a lane is using the caller's memory
	doomed          // held, and cancelled meanwhile: the lane finishes it when it lets go
	running         // copied into a lane; the caller may leave
	finished        // whoever set this calls the Owner
)

// Cancellable reports whether the request's context can end.
func (r *Request) Cancellable() bool { return r.done != nil }

// Done is that of Ctx, for a request that has been admitted.
func (r *Request) Done() <-chan struct{} { return r.done }

// IsPart reports whether r is less or more than one caller's request, and so is not counted itself.
func (r *Request) IsPart() bool { return r.part }

// IsSplit reports whether r is some of the rows of a caller's request.
func (r *Request) IsSplit() bool {
	_, ok := r.Owner.(*part)
	return ok && !r.Whole
}

// Positions is the request's share of an element budget.
func (r *Request) Positions() int { return r.Rows * max(r.Length, 1) }

func (r *Request) move(from, to uint32) bool {
	return r.done == nil || r.state.CompareAndSwap(from, to)
}

// LetGo tells a held request that the lane no longer uses its memory. It returns
// false if the request was cancelled; it is then still held, for the lane to finish.
func (r *Request) LetGo() bool { return r.move(held, running) }

// Hold takes a request back after LetGo. It returns false if the caller has left.
func (r *Request) Hold() bool { return r.move(running, held) }

// Finish ends a request that the lane holds.
func (r *Request) Finish(outputs tensor.List, err error) {
	if r.done != nil {
		r.state.Store(finished)
	}
	r.Owner.Finish(outputs, err)
}

// Seize holds a lane's request whether or not the lane had let go of it. It
// returns false if the caller has left.
func (r *Request) Seize() bool { return r.Hold() || r.state.Load() != finished }

// Forget drops a finished request's references to its caller's memory. It may keep the
// forms of its inputs, with which what Classify has found stays true.
func (r *Request) Forget(keepForms bool) {
	if keepForms {
		for i := range r.Inputs {
			form.Detach(&r.Inputs[i])
		}
	} else {
		clear(r.Inputs)
	}
	clear(r.Into)
	r.Ctx, r.Watcher, r.split = nil, nil, nil
}

// arrive comes before anything is taken for r, so that a context that panics leaves nothing behind.
func (r *Request) arrive() {
	r.done = r.Ctx.Done()
	r.sampleWait()
}

func (r *Request) begin(state uint32) {
	r.split, r.lostOn, r.relay = nil, nil, nil
	if r.done != nil {
		r.state.Store(state)
	}
}
