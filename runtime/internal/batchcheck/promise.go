package batchcheck

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/proof"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// BatchOn is the user's word that rows are independent. It does not say where an output has
// them, and a declared shape may be wrong. So the graph is asked wherever there is doubt.

// errUnconfirmed marks an output that keeps a model unbatched even under BatchOn.
var errUnconfirmed = errors.New("the check cannot confirm from the graph")

// promisedOutputs locates the rows of the outputs, given the inputs' in plan.
func (q *Question) promisedOutputs(plan layout.Layout) ([]layout.Axes, error) {
	outputs := make([]layout.Axes, len(q.Outputs))
	for i, spec := range q.Outputs {
		var err error
		if outputs[i], err = q.promisedOutput(spec, plan); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

func (q *Question) promisedOutput(spec tensor.Spec, plan layout.Layout) (layout.Axes, error) {
	axis, named := q.BatchAxes[spec.Name]
	promised := layout.Axes{Batch: axis}
	if q.declaresRows(spec, axis, plan) {
		return promised, nil
	}
	alone := q.model()
	alone.Outputs = []tensor.Spec{spec}
	if proved, err := proof.Prove(alone, plan); err == nil && proved.Ties == nil {
		return proved.Outputs[0], q.checkNamedAxis(spec, proved.Outputs[0])
	}
	namesRows := func(name string) bool { return q.namesRows(name, plan) }
	switch {
	case axis == layout.Shared:
		// If that were wrong, each caller would get the rows of all.
		return promised, fmt.Errorf("%w that all rows share output %v; leave it out of Outputs", errUnconfirmed, spec)
	case spec.Optional || spec.Type != tensor.SequenceType && !layout.Divisible(spec.Type):
		return promised, fmt.Errorf("output %v cannot be cut into rows; leave it out of Outputs", spec)
	case named:
	case spec.Type == tensor.SequenceType:
		return promised, fmt.Errorf("%w that output %v has one item for each row; if it has, give it 0 in BatchAxes", errUnconfirmed, spec)
	case !spec.AnyRank && !canHoldRows(spec, axis, plan.FixedRows), slices.ContainsFunc(spec.Axes, namesRows):
		return promised, fmt.Errorf("output %v is not declared with rows on its first axis; "+
			"name in BatchAxes the axis that has one entry for each row, or leave it out of Outputs", spec)
	}
	return promised, nil
}

// declaresRows reports whether an output's declaration leaves no doubt that it has the rows on an axis.
func (q *Question) declaresRows(spec tensor.Spec, axis int, plan layout.Layout) bool {
	switch {
	case axis == layout.Shared || spec.Optional:
		return false
	case spec.Type == tensor.SequenceType:
		return spec.Elem != nil && spec.Elem.Type == tensor.MapType
	case spec.AnyRank || !layout.Divisible(spec.Type) || !canHoldRows(spec, axis, plan.FixedRows):
		return false
	}
	return q.namesRows(axisName(spec, axis), plan) || !slices.Contains(slices.Delete(slices.Clone(spec.Shape), axis, axis+1), -1)
}

// namesRows reports whether an input's batch axis has this name.
func (q *Question) namesRows(name string, plan layout.Layout) bool {
	for i, input := range q.Inputs {
		if name != "" && name == axisName(input, plan.Inputs[i].Batch) {
			return true
		}
	}
	return false
}

func axisName(spec tensor.Spec, axis int) string {
	if axis < 0 || axis >= len(spec.Axes) {
		return ""
	}
	return spec.Axes[axis]
}
