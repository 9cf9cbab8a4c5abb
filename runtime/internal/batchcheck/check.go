package batchcheck

import (
	"context"
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/proof"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Mode says who vouches for a model's rows being independent.
type Mode int

// The modes.
const (
	Auto Mode = iota // the check
	On               // the user; padding is still checked
	Off              // nobody: the model is not batched
)

// Question describes a model and its settings.
type Question struct {
	File *onnxfile.Model
	// Constant returns an initializer's value, also an external one's. If nil, only
	// those within File are read.
	Constant func(*onnxfile.Tensor) (tensor.Tensor, error)
	// Inputs and Outputs are as ONNX Runtime reports them. Outputs holds only those
	// wanted. Optional inputs and overridable initializers have Optional set.
	Inputs, Outputs []tensor.Spec

	Mode      Mode
	BatchAxes map[string]int
	PadAxis   string
	NoPadding bool
	Example   tensor.List
}

// Runner runs the real session. It is called for one run at a time.
type Runner func(ctx context.Context, inputs tensor.List) (tensor.List, error)

// Verdict is the answer to a [Question]. Its Inputs and Outputs always have one
// entry for each spec, which means nothing unless Batched is set. It does not refer
// to the model's file.
type Verdict struct {
	layout.Layout
	// Reason says why the model is not batched, or not padded although PadAxis is set.
	Reason string
	// NotPadded says why a batched model is not padded, if that was tried.
	NotPadded string
	// Sample is a small request for warm-up, or nil. Unless it was run it may be a
	// wrong guess, so its failure says nothing about the model.
	Sample tensor.List
}

// Check answers q. It fails only when ctx ends or a setting is mistaken.
func Check(ctx context.Context, q Question, run Runner) (Verdict, error) {
	if err := q.validate(); err != nil {
		return Verdict{}, err
	}
	v, err := q.decide()
	if err != nil {
		return Verdict{}, err
	}
	if v.Batched {
		v = q.probe(ctx, v, run)
	} else {
		v.Sample = q.Example
	}
	if err := ctx.Err(); err != nil {
		return Verdict{}, err
	}
	return v, nil
}

// decide gives the verdict of the signature and the graph, without a run.
func (q *Question) decide() (Verdict, error) {
	if q.Mode == Off {
		return q.unbatched(errors.New("batching is turned off")), nil
	}
	plan, err := q.inputLayout()
	if err == nil && q.Mode == On {
		plan.Outputs, err = q.promisedOutputs(plan)
	}
	if err != nil && q.Mode == On && !errors.Is(err, errUnconfirmed) {
		return Verdict{}, fmt.Errorf("BatchOn is set, but %w", err)
	}
	if err != nil {
		return q.unbatched(err), nil
	}

	v := Verdict{Layout: plan}
	if q.Mode == On && (q.PadAxis == "" || q.NoPadding) {
		return v, nil
	}
	switch proved, err := q.prove(plan); {
	case err == nil:
		v = q.pad(proved)
	case q.Mode == On:
		v.refusePadding(q, err)
	default:
		v = q.unbatched(err)
	}
	return v, nil
}

// prove completes plan, which gives the inputs' axes, from the graph.
func (q *Question) prove(plan layout.Layout) (layout.Layout, error) {
	if len(q.File.Graph.Outputs) == 0 {
		return plan, errors.New("the model's graph could not be read; load it in the ONNX format")
	}
	plan, err := proof.Prove(q.model(), plan)
	if err != nil {
		return plan, err
	}
	for i, spec := range q.Outputs {
		if err := q.checkNamedAxis(spec, plan.Outputs[i]); err != nil {
			return plan, err
		}
	}
	return plan, nil
}

// checkNamedAxis refuses an entry of BatchAxes that contradicts the graph.
func (q *Question) checkNamedAxis(output tensor.Spec, proved layout.Axes) error {
	if axis, named := q.BatchAxes[output.Name]; named && axis != proved.Batch {
		return fmt.Errorf("BatchAxes gives output %q the axis %d, but the graph gives it %d; remove the entry", output.Name, axis, proved.Batch)
	}
	return nil
}

func (q *Question) model() proof.Model {
	return proof.Model{File: q.File, Constant: q.Constant, Inputs: q.Inputs, Outputs: q.Outputs, ModestScores: q.PadAxis != ""}
}

func (q *Question) unbatched(why error) Verdict {
	return Verdict{
		Layout: layout.Layout{Inputs: allShared(len(q.Inputs)), Outputs: allShared(len(q.Outputs))},
		Reason: "not batched: " + why.Error(),
	}
}
