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
	"github.com/ortlane/ortlane/runtime/internal/kvcache"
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
	kvcache.Lane
}

// Config says how an executor runs its batches.
type Config struct {
	Layout   *layout.Layout
	Counters *sched.Counters
	Cores    *sched.Share
	Costs    *sched.Costs // tells the lane's device from the model's others
	Arena    *Arena
	Fallback Fallback
	// DirectBytes is the size from which a request that runs alone is not staged.
	DirectBytes int
	// RoundRows, if set, gives the rows that a batch is filled up to.
	RoundRows func(rows int) int
	// RoundLength, if set, gives the length that a batch is padded to, where its requests allow that.
	RoundLength func(length int) int
	// Rescue, if set, may take over a held request whose device is lost, for another device.
	Rescue func(*sched.Request) bool
}

// Executor is the [sched.Runner] of one lane. It has one user at a time.
type Executor struct {
	Config
	lane Lane

	shapes   [][]int
	dims     []int
	starts   []int // the first row of each request in the run
	results  []sched.Result
	bindings int64 // of the lane, as last counted
	attempts int   // at the batch
	outcome  sched.Outcome

	lengthened bool // the last attempt was longer than any of its requests
}

// New returns an executor that runs on l.
func New(l Lane, cfg Config) *Executor { return &Executor{Config: cfg, lane: l} }

// Run finishes every request of batch, even if the lane panics.
func (e *Executor) Run(batch sched.Batch) sched.Outcome {
	e.attempts, e.outcome.Typical, e.outcome.Preparing = 0, false, 0
	if recovered := catch.Panic(func() { e.solve(batch) }); recovered != nil {
		e.outcome.Fault = recovered.AsError()
		batch.FailAll(fmt.Errorf("%w: the lane panicked (%v) and is being replaced; try again", sched.ErrUnavailable, recovered.Value))
	}
	return e.outcome
}

// solve finishes held requests, retrying a failed batch in halves.
func (e *Executor) solve(batch sched.Batch) {
	if len(batch) == 0 {
		return
	}
	batch, err := e.attemptInTurn(batch)
	switch {
	case err == nil || len(batch) > 1 || batch[0] == nil:
	case errors.Is(err, lane.ErrOutOfMemory):
		err = e.retryAlone(batch, err)
	case e.lengthened && e.outcome.Fault == nil && isRunFailure(err):
		err = e.retryUnrounded(batch)
	case batch[0].NoRows && e.outcome.Fault == nil && isRunFailure(err):
		err = e.answerWithoutRows(batch, err)
	}
	if err == nil {
		return
	}
	if errors.Is(err, lane.ErrDeviceLost) {
		e.outcome.Fault = err
		for i, r := range batch {
			if r != nil && e.Rescue != nil && e.Rescue(r) {
				batch[i] = nil
			}
		}
	}
	switch live := batch.Live(); {
	case len(live) == 0:
	case len(batch) == 1, e.outcome.Fault != nil, errors.Is(err, lane.ErrClosed):
		live.FailAll(Blame(err))
	case len(live) == 1:
		e.solve(live)
	default:
		at := e.divide(live, err)
		first, second := live[:at], live[at:]
		second.LetGo()
		e.solve(first)
		second.Hold()
		e.solve(second.Live())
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
func (e *Executor) attempt(batch sched.Batch) error {
	if e.outcome.Fault != nil {
		return e.outcome.Fault
	}
	e.attempts++
	e.lengthened = false
	if batch[0].Step != nil {
		return e.attemptSteps(batch)
	}
	err := guard.ErrTripped
	if !e.Fallback.Needed(batch[0].Inputs) { // All of a batch have the same empty axes.
		err = e.runOnLane(batch)
	}
	// A lengthened run may have tripped on its padding, so it is first tried without.
	if err != nil && errors.Is(err, guard.ErrTripped) && len(batch) == 1 && batch[0] != nil && !e.lengthened {
		return e.runOnFallback(batch)
	}
	return err
}

func (e *Executor) runOnLane(batch sched.Batch) error {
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
	ctx, stop := batch.Context()
	defer stop()
	batch.LetGo()
	start := sched.Now()
	err := e.lane.Run(ctx)
	e.countRun(start, size, err)
	batch.Hold()
	if err != nil {
		return err
	}
	e.noteResults(e.lane.Outputs())
	return e.deliver(batch, size)
}

func (e *Executor) runsDirect(r *sched.Request) bool {
	if e.Layout.FixedRows > 0 && !r.Whole && r.Rows != e.Layout.FixedRows {
		return false
	}
	return r.Bytes+layout.Size(r.Into...) >= e.DirectBytes || r.Whole && slices.ContainsFunc(r.Inputs, func(t tensor.Tensor) bool {
		return t.Type() == tensor.SequenceType || t.Type() == tensor.MapType
	})
}

// runDirect runs a lone request on its own memory, and holds it all the while.
func (e *Executor) runDirect(batch sched.Batch) error {
	r := batch[0]
	start := sched.Now()
	outputs, err := e.lane.RunOn(r.Ctx, r.Inputs, r.Into)
	e.countRun(start, extent{used: r.Rows, rows: r.Rows, length: r.Length, positions: r.Positions()}, err)
	if err != nil {
		return err
	}
	e.noteResults(outputs)
	batch.Finish([]sched.Result{{Outputs: outputs}})
	return nil
}

// noteResults follows a run on the lane that succeeded.
func (e *Executor) noteResults(outputs tensor.List) {
	e.outcome.Typical, e.outcome.ResultBytes = e.attempts == 1, layout.Size(outputs...)
}
