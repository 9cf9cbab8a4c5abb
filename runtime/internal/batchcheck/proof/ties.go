package proof

import (
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/internal/layout"
)

// A model may shape one input by the length of another, which is right only if the two are equal.
// A request in which tied axes differ runs alone, so the proof ties as few as it can.

// maxLooseAxes bounds the walks that look for axes which need no tie.
const maxLooseAxes = 8

// tieKey puts the axes that are to be equal under one key. An axis with the key "" is left alone.
type tieKey func(layout.InputAxis) string

// Prove shows that requests may share a run as the inputs of plan say. It returns plan with
// its outputs and ties, or an error that names the node responsible and the cure.
//
// It tries no ties, then the axes tied by their names, by their places, and all together.
func Prove(m Model, plan layout.Layout) (layout.Layout, error) {
	var best attempts
	var tried [][]layout.Tie
	axes := m.dynamicAxes(plan)
	proves := func(axes []layout.InputAxis, key tieKey) bool {
		plan.Ties = tiesOf(axes, key)
		if slices.ContainsFunc(tried, func(ties []layout.Tie) bool { return slices.Equal(ties, plan.Ties) }) {
			return false
		}
		tried = append(tried, plan.Ties)
		var this attempts
		this.try(prover{Model: m, plan: plan, mask: noMask})
		if this.err == nil || len(tried) == 1 || best.err != nil && this.steps > best.steps {
			best = this
		}
		return this.err == nil
	}
	if proves(nil, nil) || proves(axes, m.axisName) {
		return best.plan, nil
	}
	byPlace := func(at layout.InputAxis) string { return strconv.Itoa(at.Axis) }
	for _, key := range []tieKey{byPlace, func(layout.InputAxis) string { return "all" }} {
		if !proves(axes, key) {
			continue
		}
		// Unlike names, these keys are a guess, which may bind axes that have nothing to do with each other.
		for _, loose := range axes[:min(len(axes), maxLooseAxes)] {
			if fewer := slices.DeleteFunc(slices.Clone(axes), func(at layout.InputAxis) bool { return at == loose }); proves(fewer, key) {
				axes = fewer
			}
		}
		break
	}
	return best.plan, best.err
}

func (m Model) axisName(at layout.InputAxis) string {
	if names := m.Inputs[at.Input].Axes; at.Axis < len(names) {
		return names[at.Axis]
	}
	return ""
}

// dynamicAxes lists the inputs' axes that a request may size, apart from the rows.
func (m Model) dynamicAxes(plan layout.Layout) (axes []layout.InputAxis) {
	for i, spec := range m.Inputs {
		for axis, n := range spec.Shape {
			if n < 0 && axis != plan.Inputs[i].Batch && !spec.Optional {
				axes = append(axes, layout.InputAxis{Input: i, Axis: axis})
			}
		}
	}
	return axes
}

// tiesOf binds each of axes to the first that has the same key.
func tiesOf(axes []layout.InputAxis, key tieKey) (ties []layout.Tie) {
	firsts := map[string]layout.InputAxis{}
	for _, at := range axes {
		k := key(at)
		if first, seen := firsts[k]; seen {
			ties = append(ties, layout.Tie{first, at})
		} else if k != "" {
			firsts[k] = at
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
