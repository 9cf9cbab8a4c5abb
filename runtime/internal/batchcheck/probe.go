package batchcheck

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/proof"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The probe is left out where it would take longer than loading the model did. A row
// may cost freeWork multiplications, and workPerByte more for each byte of weights.
const (
	freeWork    = 2e6
	workPerByte = 5
)

// probeRows is how many different rows are run alone and together.
const probeRows = 2

// probe tests a verdict on the real session, and returns it or a weaker one. It
// guards against what the graph does not tell: kernels and optimisers with faults.
func (q *Question) probe(ctx context.Context, v Verdict, run Runner) Verdict {
	if q.Mode == On && !v.Padded || !q.affordable(v.Layout) && !q.misdeclares(v.Layout) {
		v.Sample = q.Example
		return v
	}
	p := prober{Question: q, run: run, plan: v.Layout}
	requests, err := q.requests(v.Layout)
	if err == nil {
		v.Sample, err = p.join(requests[:1])
	}
	if err == nil {
		err = p.compare(ctx, requests)
	}
	switch {
	case err == nil:
		return v
	case !v.Padded:
		return q.unbatched(err)
	}
	unpadded := *q
	unpadded.NoPadding = true
	v, _ = unpadded.decide() // It did not fail with padding.
	if v.Batched {
		v = unpadded.probe(ctx, v, run)
	}
	if v.Batched {
		v.refusePadding(q, err)
	}
	return v
}

// misdeclares reports whether an output has its rows on an axis that ONNX Runtime takes for
// fixed. That is worth a probe at any cost, since the optimiser may have built on it.
func (q *Question) misdeclares(plan layout.Layout) bool {
	for i, spec := range q.Outputs {
		if axis := plan.Outputs[i].Batch; axis >= 0 && axis < len(spec.Shape) && !canHoldRows(spec, axis, plan.FixedRows) {
			return true
		}
	}
	return false
}

func (q *Question) affordable(plan layout.Layout) bool {
	shapes := make([][]int, len(q.Inputs))
	for i, spec := range q.Inputs {
		if example, err := q.exampleOf(spec); err == nil {
			shapes[i] = example.Shape()
		} else {
			shapes[i] = q.guessShape(i, plan)
		}
	}
	budget := freeWork
	for t := range q.File.Tensors() {
		if n, err := t.ByteSize(); err == nil {
			budget += workPerByte * float64(n)
		}
	}
	return proof.Work(q.model(), plan, shapes)*float64(max(plan.FixedRows, 1)) <= budget
}

// prober runs requests of one row as the scheduler would. A request holds a tensor
// for each input that is not optional, in order.
type prober struct {
	*Question
	run  Runner
	plan layout.Layout
}

// compare runs requests alone and together, and returns an error unless the answers agree.
func (p prober) compare(ctx context.Context, requests []tensor.List) error {
	alone := make([]tensor.List, len(requests))
	for i := range requests {
		var err error
		if alone[i], err = p.runJoined(ctx, requests[i:i+1]); err != nil {
			return p.cannotProbe(err)
		}
	}
	together, err := p.runJoined(ctx, requests)
	if err != nil {
		return fmt.Errorf("the probe's rows ran alone but not together; export the model with dynamic axes throughout: %w", err)
	}
	for i, request := range requests {
		for k, spec := range p.Outputs {
			if err := p.agree(together.Get(spec.Name), alone[i].Get(spec.Name), p.plan.Outputs[k], i, p.length(request)); err != nil {
				return fmt.Errorf("the probe found that output %q is not the same alone and in a batch: %w", spec.Name, err)
			}
		}
	}
	return nil
}

// cannotProbe is for a run that failed alone, which says nothing about batching.
func (q *Question) cannotProbe(err error) error {
	if len(q.Example) > 0 {
		return fmt.Errorf("the probe could not run on rows made from Example; set Example to a request that is valid: %w", err)
	}
	return fmt.Errorf("the probe could not run on guessed inputs; set Example to a valid request: %w", err)
}

func (p prober) agree(together, alone tensor.Tensor, axes layout.Axes, row, length int) error {
	if !axes.Holds(alone, max(p.plan.FixedRows, 1), length) {
		return fmt.Errorf("one row gave %v", alone)
	}
	got, err := layout.Cut(together, axes, row, 1, length)
	if err != nil {
		return err
	}
	want, err := layout.Cut(alone, axes, 0, 1, length)
	if err != nil {
		return err
	}
	// A batch may take another kernel, which rounds differently.
	tolerance := 1e-3
	if typ := want.Type(); typ == tensor.Float16 || typ == tensor.BFloat16 {
		tolerance = 2e-2
	}
	return compare.Tensors(got, want, tolerance*max(1, largest(want)), tolerance)
}

// largest returns the greatest finite magnitude in a float32 tensor, or 0.
func largest(t tensor.Tensor) float64 {
	data, _ := tensor.Data[float32](t) // Other types have no data.
	var top float32
	for _, f := range data {
		if f-f == 0 {
			top = max(top, f, -f)
		}
	}
	return float64(top)
}

func (p prober) runJoined(ctx context.Context, requests []tensor.List) (tensor.List, error) {
	inputs, err := p.join(requests)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	outputs, err := p.run(ctx, inputs)
	return outputs.Clone(), err
}

func (p prober) join(requests []tensor.List) (tensor.List, error) {
	length := 0
	for _, request := range requests {
		length = max(length, p.length(request))
	}
	var joined tensor.List
	for i, spec := range p.Inputs {
		if spec.Optional {
			continue
		}
		parts := make(tensor.List, len(requests))
		for k, request := range requests {
			parts[k] = request.Get(spec.Name)
		}
		t, err := layout.Join(parts, p.plan.Inputs[i], max(p.plan.FixedRows, len(requests)), length)
		if err != nil {
			return nil, p.cannotProbe(err)
		}
		joined = append(joined, t)
	}
	return joined, nil
}

// length returns a request's length on the padded axis, or 0 if there is none.
func (p prober) length(request tensor.List) int {
	i := slices.IndexFunc(p.plan.Inputs, func(a layout.Axes) bool { return a.Pad != 0 })
	if i < 0 {
		return 0
	}
	return paddedLength(request.Get(p.Inputs[i].Name), p.plan.Inputs[i])
}

func paddedLength(t tensor.Tensor, axes layout.Axes) int {
	return t.Dim(bits.TrailingZeros64(axes.Pad))
}
