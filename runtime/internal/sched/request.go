// Package sched decides which requests run next, together, and on which lane. It is pure Go
// and never looks inside a run.
//
// A caller sends a [Request] to its model's [Queue]. A worker, one for each lane, waits for
// [Cores], forms a [Batch] and hands it to its [Runner]. Every choice on the way reads one
// table, [Costs], which every run corrects.
package sched

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/internal/clock"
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
	// Patience is how long it may wait for company, where that is more than the queue's MaxDelay.
	Patience time.Duration

	// Set by Classify.
	Whole   bool // it cannot be joined, cut or padded, and runs as it came
	NoRows  bool // it is Whole because its batch axis is empty
	Rows    int  // 1 on a model that is not batched
	Length  int  // along the pad axis; 0 without one
	Bytes   int  // of Inputs
	size    int  // in the unit of [Costs]
	rowSize int
	key     []byte // equal for the requests of a group
	bucket  int    // of Length; 0 if it may not be padded

	lengths []int // of the rows, if Trim has found them worth cutting

	// Set by ClassifyStep, for a request that has no Inputs.
	Step   Step
	cohort *Cohort
	member *Member

	// Set on arrival.
	counters *Counters       // nil for a part, whose request is counted instead
	done     <-chan struct{} // of Ctx; nil if that cannot end
	deadline time.Time       // of Ctx, or zero
	arrived  time.Duration   // set if it is timed or has a deadline, or may wait for company
	timed    bool            // its wait counts in the statistics
	charge   charge          // what leaving the queue gives back
	waited   bool            // for room
	split    *split          // if it runs in parts
	state    atomic.Uint32

	// Guarded by the queue's lock.
	group      *group
	prev, next *Request
	turn       uint64
	lostOn     *Cores // of a device that was lost under it
}

// A request's states. Only a cancellable request keeps them, since only its
// caller can race with the lane.
const (
	queued    uint32 = iota
	held             // a lane is using the caller's memory
	cancelled        // while held: the lane finishes it when it lets go
	running          // copied into a lane; the caller may leave
	finished         // whoever set this calls the Owner
)

// waitSampling is the number of requests of which one, chosen at random, has its wait
// timed. Reading the clock for all would add a tenth to a light request's cost.
const waitSampling = 16

// arrive comes before anything is taken for r, so that a context that panics leaves nothing behind.
func (r *Request) arrive(q *Queue) {
	r.done, r.deadline = r.Ctx.Done(), time.Time{}
	if r.done != nil {
		r.deadline, _ = r.Ctx.Deadline()
	}
	r.counters, r.split, r.lostOn = q.Counters, nil, nil
	r.timed = rand.Uint32()%waitSampling == 0
	if r.timed || q.MaxDelay > 0 || r.Patience > 0 || !r.deadline.IsZero() {
		r.arrived = Now()
	}
}

// Done is that of Ctx, for a request that has been admitted.
func (r *Request) Done() <-chan struct{} { return r.done }

// Positions is the request's rows × length.
func (r *Request) Positions() int { return r.Rows * max(r.Length, 1) }

// Forget drops a finished request's references to its caller's memory.
func (r *Request) Forget() {
	clear(r.Inputs)
	clear(r.Into)
	r.Patience, r.Step, r.cohort, r.member = 0, nil, nil, nil
	r.Ctx, r.Watcher, r.split, r.lengths = nil, nil, nil, nil
}

func (r *Request) setState(state uint32) {
	if r.done != nil {
		r.state.Store(state)
	}
}

func (r *Request) move(from, to uint32) bool {
	return r.done == nil || r.state.CompareAndSwap(from, to)
}

// fail counts and ends a request that nobody else can end.
func (r *Request) fail(err error) {
	if r.counters != nil {
		r.counters.ended(err)
	}
	r.finish(nil, err)
}

func (r *Request) finish(outputs tensor.List, err error) {
	r.setState(finished)
	r.Owner.Finish(outputs, err)
}

// contextError returns the error of r's context. That is the caller's code, and may panic.
func (r *Request) contextError() error {
	select {
	case <-r.done:
		return contain(r.Ctx.Err)
	default:
		return nil
	}
}

// Now reads the clock by which runs and waits are timed.
func Now() time.Duration { return clock.Now() }
