package batchcheck

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// validate reports settings that do not fit the model.
func (q *Question) validate() error {
	if q.Mode < Auto || q.Mode > Off {
		return fmt.Errorf("unknown Batching value %d; use BatchAuto, BatchOn or BatchOff", q.Mode)
	}
	for _, name := range slices.Sorted(maps.Keys(q.BatchAxes)) {
		spec, found := q.spec(name)
		if !found {
			return fmt.Errorf("BatchAxes names %q, which is no input or output; the model has %v and %v", name, q.Inputs, q.Outputs)
		}
		rank := len(spec.Shape)
		if spec.Type == tensor.SequenceType {
			rank = 1
		}
		if axis := q.BatchAxes[name]; axis < layout.Shared || axis >= rank && !spec.AnyRank {
			return fmt.Errorf("BatchAxes gives axis %d for %v; give one of its axes, or -1 if all rows share it", axis, spec)
		}
	}
	hasPadAxis := func(s tensor.Spec) bool { return slices.Contains(s.Axes, q.PadAxis) }
	if q.PadAxis != "" && !slices.ContainsFunc(q.Inputs, hasPadAxis) {
		return fmt.Errorf("PadAxis is %q, but no input has an axis of that name; the inputs are %v", q.PadAxis, q.Inputs)
	}
	if q.PadAxis != "" && q.NoPadding {
		return errors.New("PadAxis and NoPadding are both set; remove one")
	}
	return nil
}

// spec finds an input or an output, wanted or not.
func (q *Question) spec(name string) (tensor.Spec, bool) {
	specs := slices.Concat(q.Inputs, q.Outputs, q.File.Graph.Outputs)
	if i := slices.IndexFunc(specs, func(s tensor.Spec) bool { return s.Name == name }); i >= 0 {
		return specs[i], true
	}
	return tensor.Spec{}, false
}

// inputLayout finds the inputs' batch axes, or says why there are none to use.
func (q *Question) inputLayout() (layout.Layout, error) {
	plan := layout.Layout{Batched: true, Inputs: allShared(len(q.Inputs)), FixedRows: q.fixedRows()}
	for i, spec := range q.Inputs {
		if spec.Optional {
			continue
		}
		if isContainer(spec) {
			return plan, fmt.Errorf("input %v is not a tensor, so requests cannot be joined", spec)
		}
		axis, named := q.BatchAxes[spec.Name]
		if !named && !spec.AnyRank && !canHoldRows(spec, 0, plan.FixedRows) || axis == layout.Shared {
			continue
		}
		if !spec.AnyRank && !canHoldRows(spec, axis, plan.FixedRows) {
			return plan, fmt.Errorf("axis %d of input %v is fixed at %d; export the model with a dynamic batch axis", axis, spec, spec.Shape[axis])
		}
		if !layout.Divisible(spec.Type) {
			return plan, fmt.Errorf("input %v has elements narrower than a byte, which cannot be joined", spec)
		}
		plan.Inputs[i].Batch = axis
	}
	if !slices.ContainsFunc(plan.Inputs, func(a layout.Axes) bool { return a.Batch != layout.Shared }) {
		return plan, errors.New("no input has a dynamic batch axis; export the model with one, " +
			"or name in BatchAxes an axis other than the first, or one fixed above 1")
	}
	return plan, nil
}

// fixedRows returns the size of a fixed batch axis that the user asks to have filled, or 0.
func (q *Question) fixedRows() int {
	for _, spec := range q.Inputs {
		if axis, named := q.BatchAxes[spec.Name]; named && axis >= 0 && !spec.Optional && axis < len(spec.Shape) && spec.Shape[axis] > 1 {
			return spec.Shape[axis]
		}
	}
	if q.Mode != On {
		return 0
	}
	rows := 0
	for _, spec := range q.Inputs {
		axis, named := q.BatchAxes[spec.Name]
		switch {
		case spec.Optional || axis == layout.Shared:
		case named || spec.AnyRank || canHoldRows(spec, 0, 0):
			return 0 // There is a dynamic batch axis.
		case rows == 0 && len(spec.Shape) > 0 && spec.Shape[0] > 1:
			rows = spec.Shape[0]
		}
	}
	return rows
}

func canHoldRows(spec tensor.Spec, axis, fixedRows int) bool {
	return axis < len(spec.Shape) && (spec.Shape[axis] < 0 || fixedRows > 0 && spec.Shape[axis] == fixedRows)
}

func isContainer(spec tensor.Spec) bool {
	return spec.Type == tensor.SequenceType || spec.Type == tensor.MapType
}

func allShared(n int) []layout.Axes {
	return slices.Repeat([]layout.Axes{{Batch: layout.Shared}}, n)
}
