package proof

import (
	"errors"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// An If may ask whether any row is selected, and take a shortcut if none is. A request's company
// then decides the branch. That is harmless if the general branch would have given the same, and
// also if that can only end in a failure, since a batch that fails is run again in parts.

// emptiness says that a selection has no rows if a value's truth is as given. Such a value
// depends on all rows, and is good only for an If that takes a shortcut.
type emptiness struct {
	of   size
	when bool
}

// emptinessOf returns what a single number tells of a selection, or nil.
func (c *call) emptinessOf(v *value) *emptiness {
	if len(v.terms) == 1 {
		if _, isSelection := c.selectionOf(v.terms[0]); isSelection {
			return &emptiness{of: v.terms[0]}
		}
	}
	return v.emptiness
}

// tally describes the sum or the maximum of a mask over its rows, if that is what the node computes.
func (c *call) tally(kept, gone []axis) *value {
	x, op := c.in[0], c.node.OpType
	if op != "ReduceMax" && op != "ReduceSum" || len(gone) != 1 || truthOf(x).typ != tensor.Bool || !c.selectable(x) {
		return nil
	}
	return &value{typ: x.typ, axes: kept, emptiness: &emptiness{of: c.selected(x)}}
}

// testEmptiness describes the node's output if it only asks whether a number that tells of a selection is 0.
func (c *call) testEmptiness() *value {
	x := c.in[0]
	e := c.emptinessOf(x)
	if e == nil {
		return nil
	}
	withZero := len(c.in) == 2 && slices.Equal(c.in[1].terms, []size{{}}) && c.in[1].rank() <= x.rank()
	switch op := c.node.OpType; {
	case op == "Not", op == "Equal" && withZero:
		e = &emptiness{e.of, !e.when}
	case op == "Greater" && withZero, op == "Cast" && tensor.Type(c.integer("to", 0)) == tensor.Bool:
	default:
		return nil
	}
	c.follow(x)
	return &value{typ: tensor.Bool, axes: x.axes, emptiness: e}
}

// shortcut describes such an If.
func shortcut(c *call, e *emptiness) {
	var general, short []*value
	err := catch(c, func() { general, short = c.generalBranch(e), c.subgraph(branchNames[e.when]) })
	if errors.Is(err, errImpossible) {
		c.refuseLeak(c.in[0]) // The other branch may still run.
	}
	refuseIf(err)
	c.follow(c.in[0])
	if slices.EqualFunc(general, short, func(a, b *value) bool { return c.unchanged(a, e.of).is(b) }) {
		c.emit(general...)
		return
	}
	if c.doubts == nil {
		c.refuseLeak(c.in[0])
	}
	c.doubts.refusals = append(c.doubts.refusals, catch(c, func() { c.refuseLeak(c.in[0]) }))
	if len(c.doubts.refusals) == c.doubts.detour {
		short = general
	}
	c.emit(short...)
}

// generalBranch describes the branch that runs only if the selection has rows.
func (c *call) generalBranch(e *emptiness) []*value {
	c.filled = append(c.filled, e.of)
	defer func() { c.filled = c.filled[:len(c.filled)-1] }()
	return c.subgraph(branchNames[!e.when])
}

// doubts are the shortcuts in one walk of a subgraph whose general branch has yet to be ruled out.
type doubts struct {
	refusals []error
	detour   int // counting from 1, the one whose general branch this walk takes
}

// withoutDoubt returns what walk gives by the shortcuts, if every other way ends in a failure.
func (c *call) withoutDoubt(walk func(*doubts) []*value) []*value {
	var found doubts
	outputs := walk(&found)
	for i, doubt := range found.refusals {
		if !errors.Is(catch(c, func() { walk(&doubts{detour: i + 1}) }), errImpossible) {
			refuseIf(c.inside(doubt))
		}
	}
	return outputs
}

// unchanged returns the value of which v is a mere copy while a selection is empty, or else v.
func (p *prover) unchanged(v *value, empty size) *value {
	if c := v.madeBy("ScatterND"); c != nil && p.within(rowsOf(c.in[1]), empty) {
		return p.unchanged(c.in[0], empty)
	}
	if c := v.madeBy("ScatterElements"); c != nil && c.writesBack(empty) {
		return p.unchanged(c.in[0], empty)
	}
	return v
}

// writesBack reports whether a ScatterElements then puts a slice back where it was taken from.
func (c *call) writesBack(empty size) bool {
	data, at := c.in[0], c.axisAttribute(c.in[0], 0)
	unsqueeze := c.in[2].madeBy("Unsqueeze")
	if unsqueeze == nil || c.accumulates() {
		return false
	}
	gather := c.unchanged(unsqueeze.in[0], empty).madeBy("Gather")
	if gather == nil || gather.in[1].rank() != 0 || !gather.in[0].is(data) || gather.axisAttribute(data, 0) != at {
		return false
	}
	index := c.in[1]
	if expand := index.madeBy("Expand"); expand != nil {
		index = expand.in[0]
	}
	numbers, constant := constants(index.terms)
	return constant && len(numbers) == 1 && slices.Equal(index.terms, gather.in[1].terms) &&
		unsqueeze.axisSet(unsqueeze.numbers("axes", 1), data.rank())[at]
}
