package batchcheck

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/proof"
)

const (
	maxPadRank    = 64 // the number of axes that [layout.Axes.Pad] can describe
	maxPadGuesses = 4  // bounds the time of a Load
)

// pad returns the verdict on a plan whose rows are proved to stay apart: padded along
// PadAxis or, without that, along the first named axis for which the proof succeeds.
func (q *Question) pad(plan layout.Layout) Verdict {
	v := Verdict{Layout: plan}
	for _, name := range q.padCandidates(plan) {
		padded, err := q.withPadAxis(plan, name)
		if err == nil {
			padded, err = proof.ProvePadding(q.model(), padded)
		}
		if err == nil {
			padded.Trims = q.mayTrim(padded)
			return Verdict{Layout: padded}
		}
		v.refusePadding(q, err)
	}
	return v
}

// mayTrim reports whether a plan that is proved for the runtime's padding, which is zeros, also
// holds for a caller's, which has a tokenizer's pad id or anything else.
func (q *Question) mayTrim(padded layout.Layout) bool {
	if len(padded.Masks) == 0 || padded.FixedRows > 0 || slices.ContainsFunc(padded.Outputs, func(a layout.Axes) bool { return a.Pad != 0 }) {
		return false
	}
	model, start := q.model(), padded
	model.AnyPadding, start.Masks = true, nil
	proved, err := proof.ProvePadding(model, start)
	return err == nil && reflect.DeepEqual(proved, padded)
}

// refusePadding notes why a batched model is not padded. That is a Reason only if the user asked.
func (v *Verdict) refusePadding(q *Question, why error) {
	if v.NotPadded == "" {
		v.NotPadded = "not padded, so only equal lengths share a run: " + why.Error()
	}
	if q.PadAxis != "" {
		v.Reason = v.NotPadded
	}
}

func (q *Question) padCandidates(plan layout.Layout) (names []string) {
	switch {
	case q.NoPadding:
		return nil
	case q.PadAxis != "":
		return []string{q.PadAxis}
	}
	for i, spec := range q.Inputs {
		for axis, name := range spec.Axes {
			if rowsAt := plan.Inputs[i].Batch; name != "" && rowsAt != layout.Shared && rowsAt != axis && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names[:min(len(names), maxPadGuesses)]
}

// withPadAxis returns plan with the inputs' axes of a name marked as padded.
func (q *Question) withPadAxis(plan layout.Layout, padAxis string) (layout.Layout, error) {
	plan.Padded, plan.Inputs = true, slices.Clone(plan.Inputs)
	padsAny := false
	for i, spec := range q.Inputs {
		for axis, name := range spec.Axes {
			switch {
			case name != padAxis || spec.Optional:
			case plan.Inputs[i].Batch == layout.Shared:
				return plan, fmt.Errorf("input %v has the axis %q, but is shared by all rows of a run", spec, name)
			case plan.Inputs[i].Batch == axis:
				return plan, fmt.Errorf("%q is the batch axis of input %v; name another axis in PadAxis", name, spec)
			case axis >= maxPadRank:
				return plan, fmt.Errorf("input %q has more than %d axes", spec.Name, maxPadRank)
			default:
				plan.Inputs[i].Pad |= 1 << axis
				padsAny = true
			}
		}
	}
	if !padsAny {
		return plan, errors.New("only optional inputs have PadAxis")
	}
	return plan, nil
}
