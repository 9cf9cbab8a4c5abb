package proof

import (
	"reflect"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// tieCandidates lists the ways to take dynamic axes of the inputs for equal, as a model does that
// shapes one input by the length of another: not at all, by their names, and by their places.
// A request in which tied axes differ runs alone, so the way that asks least comes first.
func (m Model) tieCandidates(plan layout.Layout) [][]layout.Tie {
	byName := m.ties(plan, func(spec tensor.Spec, axis int) (string, bool) {
		if axis >= len(spec.Axes) {
			return "", false
		}
		return spec.Axes[axis], spec.Axes[axis] != ""
	})
	byPlace := m.ties(plan, func(_ tensor.Spec, axis int) (string, bool) { return string(rune(axis)), true })
	candidates := [][]layout.Tie{nil}
	for _, ties := range [][]layout.Tie{byName, byPlace} {
		if !slices.ContainsFunc(candidates, func(known []layout.Tie) bool { return reflect.DeepEqual(known, ties) }) {
			candidates = append(candidates, ties)
		}
	}
	return candidates
}

// ties binds each dynamic axis to the first that has the same key.
func (m Model) ties(plan layout.Layout, key func(spec tensor.Spec, axis int) (string, bool)) (ties []layout.Tie) {
	firsts := map[string]layout.InputAxis{}
	for i, spec := range m.Inputs {
		for axis, n := range spec.Shape {
			k, hasKey := key(spec, axis)
			if n >= 0 || axis == plan.Inputs[i].Batch || spec.Optional || !hasKey {
				continue
			}
			this := layout.InputAxis{Input: i, Axis: axis}
			if first, seen := firsts[k]; seen {
				ties = append(ties, layout.Tie{first, this})
			} else {
				firsts[k] = this
			}
		}
	}
	return ties
}

// inputSize returns the symbol of an input's dynamic axis.
func (p *prover) inputSize(at layout.InputAxis) size {
	for _, tie := range p.plan.Ties {
		if tie[1] == at {
			at = tie[0]
		}
	}
	return p.symbols.derive("input", number(at.Input), number(at.Axis))
}
