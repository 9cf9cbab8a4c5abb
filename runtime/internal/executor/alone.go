package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Fallback runs single requests on a model's fallback graph: see package guard.
type Fallback interface {
	// Needed reports whether inputs must not reach the lane, as any empty one must not under GuardsEmptyInputs.
	Needed(inputs tensor.List) bool
	GuardsEmptyInputs() bool
	// Ready reports whether Run would start at once, and Await waits for that.
	Ready() bool
	Await(ctx context.Context)
	Run(ctx context.Context, inputs tensor.List) (tensor.List, error)
	// OnLane calls use with a lane of the fallback graph.
	OnLane(ctx context.Context, use func(Lane) error) error
}

// RunAlone runs inputs on l, or on fallback if they need that.
func RunAlone(ctx context.Context, l Lane, fallback Fallback, inputs tensor.List) (tensor.List, error) {
	if !fallback.Needed(inputs) {
		outputs, err := l.RunOn(ctx, inputs, nil)
		if !errors.Is(err, guard.ErrTripped) {
			return outputs, err
		}
	}
	return fallback.Run(ctx, inputs)
}

// runOnFallback follows a lone request's run that has tripped.
func (e *Executor) runOnFallback(batch sched.Batch) error {
	if !e.awaitFallback(batch) {
		return nil
	}
	r := batch[0]
	if e.Layout.FixedRows > 0 && !r.Whole {
		return e.runFilled(batch, e.Layout.FixedRows, e.Fallback.Run)
	}
	if r.IsPart() {
		batch.Fail(0, sched.ErrRunWhole)
		return nil
	}
	return e.runFilled(batch, 0, e.Fallback.Run)
}

// awaitFallback reports whether a lone request's caller is still there once the fallback is ready.
func (e *Executor) awaitFallback(batch sched.Batch) bool {
	if e.Fallback.Ready() {
		return true
	}
	e.withoutCores(batch, e.Fallback.Await)
	return len(batch.Live()) > 0
}

// maxFillerElements bounds a made-up input, since a request without rows can claim any width for free.
const maxFillerElements = 1 << 24

// answerWithoutRows follows ORT's refusal of a request of zero rows, which many models cannot
// run. It runs a row of zeros in their place and cuts that out again, or returns the refusal.
func (e *Executor) answerWithoutRows(batch sched.Batch, refusal error) error {
	rows := max(e.Layout.FixedRows, 1)
	for i, input := range batch[0].Inputs {
		count, err := tensor.Count(e.Layout.Inputs[i].Resize(nil, input, rows, 0))
		if e.Layout.Inputs[i].Batch != layout.Shared && (err != nil || count > maxFillerElements) {
			return refusal
		}
	}
	err := e.runFilled(batch, rows, func(ctx context.Context, inputs tensor.List) (tensor.List, error) {
		return RunAlone(ctx, e.lane, e.Fallback, inputs)
	})
	if err != nil && isRunFailure(err) {
		return refusal
	}
	return err
}

// runFilled runs a lone request, filled up to so many rows unless that is 0, and holds it all the while.
func (e *Executor) runFilled(batch sched.Batch, rows int, run func(context.Context, tensor.List) (tensor.List, error)) (err error) {
	r := batch[0]
	inputs := slices.Clone(r.Inputs)
	for i := 0; rows > 0 && i < len(inputs); i++ {
		if inputs[i], err = layout.Join(inputs[i:i+1], e.Layout.Inputs[i], rows, 0); err != nil {
			return err
		}
	}
	start := sched.Now()
	outputs, err := run(r.Ctx, inputs)
	e.countRun(start, extent{used: r.Rows, rows: max(rows, r.Rows), length: r.Length, positions: r.Positions()}, err)
	for i := 0; err == nil && rows > 0 && i < len(outputs); i++ {
		outputs[i], err = layout.Cut(outputs[i], e.Layout.Outputs[i], 0, r.Rows, 0)
	}
	if err != nil {
		return err
	}
	batch.Finish([]sched.Result{{Outputs: outputs, Err: sched.CopyInto(r.Into, outputs)}})
	return nil
}
