// Package executor runs batches of requests on one lane: it gathers their inputs,
// hands each caller its rows, and finds the guilty request when a run fails.
package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Lane is the stage, run and collect steps of a [lane.Lane], which documents them.
type Lane interface {
	Stage(shapes ...[]int) (tensor.List, error)
	Run(ctx context.Context) error
	Outputs() tensor.List
	TakeOutputs() tensor.List
	RunOn(ctx context.Context, inputs, outputs tensor.List) (tensor.List, error)
	Stats() lane.Stats
}

// Config is what the executors of one model on one device have in common.
type Config struct {
	Layout   *layout.Layout
	Counters *sched.Counters
	Cores    sched.Cores
	Arena    *Arena
	Fallback Fallback
	// DirectBytes is the size from which a request that runs alone is not staged.
	DirectBytes int
	// RoundRows, if set, gives the rows that a batch is filled up to.
	RoundRows func(rows int) int
	// Rescue, if set, may take over a held request whose device is lost, for another device.
	Rescue func(*sched.Request) bool
}

// Executor is the [sched.Runner] of one lane. It has one user at a time.
type Executor struct {
	Config
	lane Lane

	shapes    [][]int
	dims      []int
	results   []result
	unpacked  []*sched.Request // stands in for a batch with bundles, once that has failed
	bindings  int64            // of the lane, as last counted
	succeeded bool
	fault     error
}

// New returns an executor that runs on l.
func New(l Lane, cfg Config) *Executor { return &Executor{Config: cfg, lane: l} }

// Succeeded reports whether any run on this lane has succeeded.
func (e *Executor) Succeeded() bool { return e.succeeded }

// Run finishes every request of batch, even if the lane panics.
func (e *Executor) Run(batch []*sched.Request) error {
	if recovered := catch.Panic(func() { e.solve(batch) }); recovered != nil {
		e.fault = recovered.AsError()
		err := fmt.Errorf("%w: the lane panicked (%v) and is being replaced; try again", sched.ErrUnavailable, recovered.Value)
		e.abandon(batch, err)
		e.abandon(e.unpacked, err)
	}
	e.unpacked = nil
	return e.fault
}

// solve finishes held requests, retrying a failed batch in halves. Throughout, a
// request's entry is set to nil when the request is no longer the lane's.
func (e *Executor) solve(batch []*sched.Request) {
	if len(batch) == 0 {
		return
	}
	batch, err := e.attemptInTurn(batch)
	if err != nil {
		batch = e.unpack(batch)
	}
	switch {
	case err == nil || len(batch) > 1 || batch[0] == nil:
	case errors.Is(err, lane.ErrOutOfMemory):
		err = e.retryAlone(batch, err)
	case batch[0].NoRows && e.fault == nil && isRunFailure(err):
		err = e.answerWithoutRows(batch, err)
	}
	if err == nil {
		return
	}
	if errors.Is(err, lane.ErrDeviceLost) {
		e.fault = err
		for i, r := range batch {
			if r != nil && e.Rescue != nil && e.Rescue(r) {
				batch[i] = nil
			}
		}
	}
	switch live := e.dropCancelled(batch); {
	case len(live) == 0:
	case len(batch) == 1, e.fault != nil, errors.Is(err, lane.ErrClosed):
		e.abandon(live, Blame(err))
	case len(live) == 1:
		e.solve(live)
	default:
		for _, r := range live {
			r.SkipRelay()
		}
		at := e.divide(live, err)
		first, second := live[:at], live[at:]
		e.letGo(second)
		e.solve(first)
		hold(second)
		e.solve(e.dropCancelled(second))
	}
}

// unpack returns batch with a request for each caller, so that each can have a fate of its own.
func (e *Executor) unpack(batch []*sched.Request) []*sched.Request {
	if !slices.ContainsFunc(batch, func(r *sched.Request) bool { return r != nil && r.IsBundle() }) {
		return batch
	}
	for i, r := range batch {
		if batch[i] = nil; r != nil && r.IsBundle() {
			e.unpacked = r.Unpack(e.unpacked)
		} else {
			e.unpacked = append(e.unpacked, r)
		}
	}
	return e.unpacked
}

// letGo lets the callers of batch leave while the lane does not use their memory.
func (e *Executor) letGo(batch []*sched.Request) {
	for i, r := range batch {
		if r != nil && !r.LetGo() {
			e.fail(batch, i, r.Ctx.Err())
		}
	}
}

// hold undoes letGo, for those whose callers have stayed.
func hold(batch []*sched.Request) {
	for i, r := range batch {
		if r != nil && !r.Hold() {
			batch[i] = nil
		}
	}
}

// Blame gives a lane's error the sentinel that says whether the request is at fault.
func Blame(err error) error {
	kind := sched.ErrRunFailed
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded), errors.Is(err, sched.ErrUnavailable):
		return err
	case errors.Is(err, lane.ErrClosed):
		return fmt.Errorf("%w: the model was shut down before the run ended", sched.ErrClosed)
	case errors.Is(err, lane.ErrMismatch):
		kind = sched.ErrInvalidInput
	case errors.Is(err, lane.ErrOutOfMemory):
		kind = sched.ErrTooLarge
	case errors.Is(err, lane.ErrDeviceLost):
		kind = sched.ErrUnavailable
	}
	return fmt.Errorf("%w: %w", kind, err)
}

// isRunFailure reports whether the model failed on its inputs, rather than being stopped or short of memory.
func isRunFailure(err error) bool {
	blamed := Blame(err)
	return !errors.Is(err, lane.ErrTimeLimit) && (errors.Is(blamed, sched.ErrRunFailed) || errors.Is(blamed, sched.ErrInvalidInput))
}

// attempt runs batch once. After an error, the requests that remain are held.
func (e *Executor) attempt(batch []*sched.Request) error {
	if e.fault != nil {
		return e.fault
	}
	err := guard.ErrTripped
	if !e.Fallback.Needed(batch[0].Inputs) { // All of a batch have the same empty axes.
		err = e.runOnLane(batch)
	}
	if err != nil && errors.Is(err, guard.ErrTripped) && len(batch) == 1 && batch[0] != nil && !batch[0].IsBundle() {
		return e.runOnFallback(batch)
	}
	return err
}

func (e *Executor) runOnLane(batch []*sched.Request) error {
	if len(batch) == 1 && e.runsDirect(batch[0]) {
		return e.runDirect(batch)
	}
	size := e.measure(batch)
	if size.padded && e.keptLength(batch) > 0 {
		return errKeepsLength
	}
	if err := e.stage(batch, size); err != nil {
		return err
	}
	ctx, stop := whileWanted(batch)
	defer stop()
	e.letGo(batch)
	start := sched.Now()
	err := e.lane.Run(ctx)
	e.countRun(start, size, err)
	if hold(batch); err != nil {
		return err
	}
	return e.deliver(batch, size)
}

func (e *Executor) runsDirect(r *sched.Request) bool {
	if e.Layout.FixedRows > 0 && !r.Whole && r.Rows != e.Layout.FixedRows {
		return false
	}
	bytes := r.Bytes
	for i := range r.Into {
		bytes += len(r.Into[i].Bytes())
	}
	return bytes >= e.DirectBytes || r.Whole && slices.ContainsFunc(r.Inputs, func(t tensor.Tensor) bool {
		return t.Type() == tensor.SequenceType || t.Type() == tensor.MapType
	})
}

// runDirect runs a lone request on its own memory, and holds it all the while.
func (e *Executor) runDirect(batch []*sched.Request) error {
	r := batch[0]
	start := sched.Now()
	outputs, err := e.lane.RunOn(r.Ctx, r.Inputs, r.Into)
	e.countRun(start, extent{used: rowsOf(r), rows: r.Rows, length: r.Length, positions: r.Positions()}, err)
	if err != nil {
		return err
	}
	e.results = append(e.results[:0], result{outputs: outputs})
	e.finish(batch)
	return nil
}

func (e *Executor) fail(batch []*sched.Request, i int, err error) {
	r := batch[i]
	batch[i] = nil
	e.Counters.Fail(r, err)
}

func (e *Executor) abandon(batch []*sched.Request, err error) {
	for i, r := range batch {
		if r != nil && r.Seize() {
			e.fail(batch, i, err)
		}
		batch[i] = nil
	}
}

// dropCancelled finishes the requests that nobody waits for, and moves the others to the front.
func (e *Executor) dropCancelled(batch []*sched.Request) []*sched.Request {
	for i, r := range batch {
		if r != nil && r.Ctx.Err() != nil {
			e.fail(batch, i, r.Ctx.Err())
		}
	}
	return slices.DeleteFunc(batch, func(r *sched.Request) bool { return r == nil })
}
