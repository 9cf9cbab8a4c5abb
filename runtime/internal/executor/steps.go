package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/kvcache"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// attemptSteps is attempt for the steps of a decoder.
func (e *Executor) attemptSteps(batch sched.Batch) error {
	err := guard.ErrTripped
	if !needsFallback(batch[0].Step.(*kvcache.Step), e.Fallback) {
		err = e.runSteps(e.lane, batch)
	}
	if !errors.Is(err, guard.ErrTripped) || len(batch) > 1 || batch[0] == nil {
		return err
	}
	if !e.awaitFallback(batch) {
		return nil
	}
	return e.Fallback.OnLane(batch[0].Ctx, func(l Lane) error { return e.runSteps(l, batch) })
}

func (e *Executor) runSteps(l Lane, batch sched.Batch) error {
	steps := make([]*kvcache.Step, len(batch))
	for i, r := range batch {
		steps[i] = r.Step.(*kvcache.Step)
	}
	rows, tokens := len(batch), batch[0].Length
	size := extent{used: rows, rows: rows, length: tokens, positions: rows * tokens}
	ctx, stop := batch.Context()
	defer stop()
	start, started := sched.Now(), false
	logits, moving, err := kvcache.Run(ctx, l, e.Costs, steps, func() { started = true; batch.LetGo() })
	e.countRun(start+moving, size, err)
	if started {
		batch.Hold()
	}
	if errors.Is(err, kvcache.ErrElsewhere) {
		return fmt.Errorf("%w: %w; try again, or open a new sequence", sched.ErrUnavailable, err)
	}
	if err != nil {
		return err
	}
	e.outcome.Typical, e.outcome.Preparing, e.outcome.ResultBytes = e.attempts == 1, moving, 0
	results := make([]sched.Result, len(batch))
	for i := range results {
		results[i].Outputs = logits[i : i+1 : i+1]
	}
	batch.Finish(results)
	return nil
}

// needsFallback is [Fallback.Needed] for a step.
func needsFallback(step *kvcache.Step, fallback Fallback) bool {
	return step.HasEmptyPast() && fallback.GuardsEmptyInputs()
}

// RunStepsAlone runs steps outside a queue: on l, or on fallback if they need that.
func RunStepsAlone(ctx context.Context, l Lane, fallback Fallback, device *sched.Costs, steps []*kvcache.Step) (logits tensor.List, err error) {
	run := func(l Lane) (err error) {
		logits, _, err = kvcache.Run(ctx, l, device, steps, func() {})
		return err
	}
	err = guard.ErrTripped
	if !needsFallback(steps[0], fallback) {
		err = run(l)
	}
	if errors.Is(err, guard.ErrTripped) {
		err = fallback.OnLane(ctx, run)
	}
	return logits, err
}
