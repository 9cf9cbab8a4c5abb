package proof

import (
	"cmp"
	"slices"
)

// This file finds indices that stay within a row although they are computed from its size.
// The last index of an empty row is -1, but picking from no elements fails in any company.

// boundedOffsets returns the ramp of a node with two inputs that counts back from the end of a row, or clamps an index to it.
func (c *call) boundedOffsets() *ramp {
	a, b := c.in[0], c.in[1]
	switch c.node.OpType {
	case "Sub":
		if isNumber(b, 1) {
			return c.lastBefore(a)
		}
		if last := a.madeBy("Sub"); last != nil && isNumber(last.in[1], 1) && a.ramp.isOffset() && b.ramp.isOffset() &&
			slices.Equal(last.in[0].terms, []size{b.ramp.extent}) {
			return offsetsBelow(b.ramp.extent)
		}
	case "Min":
		for _, pair := range bothWays(c.in) {
			if r := fixedOffsets(pair[0]); r != nil && isIndexType(a.typ) && isNotNegative(pair[1]) {
				return r
			}
		}
	case "Max":
		for _, pair := range bothWays(c.in) {
			if least := pair[0].madeBy("Min"); least != nil && len(least.in) == 2 && isNumber(pair[1], 0) {
				return cmp.Or(fixedOffsets(least.in[1]), fixedOffsets(least.in[0]))
			}
		}
	}
	return nil
}

// lastBefore returns the ramp of end less 1, if end is the size of a row or where the next row starts.
func (c *call) lastBefore(end *value) *ramp {
	if r := nextStart(end); r != nil {
		c.follow(end)
		r.extent = r.rowStep
		return r
	}
	if len(end.terms) == 1 && end.terms[0].countable() && !end.terms[0].varies() && isIndexType(end.typ) {
		return offsetsBelow(end.terms[0])
	}
	return nil
}

// nextStart returns the ramp of where each row starts, if v holds where the next one does.
func nextStart(v *value) *ramp {
	maker := v.madeBy("Add", "Mul")
	if maker == nil || !isIndexType(v.typ) {
		return nil
	}
	for _, pair := range bothWays(maker.in) {
		x, by := pair[0], pair[1].terms
		if len(by) != 1 || by[0].factor <= 0 || by[0].varies() {
			continue
		}
		if maker.node.OpType == "Add" && x.ramp.isRow() && x.ramp.rowStep == by[0] {
			return &ramp{rowStep: by[0], among: x.ramp.among}
		}
		if maker.node.OpType == "Mul" && x.leaks() {
			if r := nextStart(x); r != nil {
				r.rowStep = r.rowStep.times(by[0])
				return r
			}
		}
	}
	return nil
}

// fixedOffsets returns a ramp for any numbers from 0 up to an element of v, if those are offsets below a size that does not vary.
func fixedOffsets(v *value) *ramp {
	if r := offsetsOf(&value{terms: v.terms}, nil); r != nil {
		return r
	}
	if !v.ramp.isOffset() || v.ramp.extent.varies() {
		return nil
	}
	return &ramp{extent: v.ramp.extent}
}

// isNotNegative reports whether v is known to have no element below 0.
func isNotNegative(v *value) bool {
	if maker := v.madeBy("Max"); maker != nil {
		return slices.ContainsFunc(maker.in, func(least *value) bool { return isNumber(least, 0) })
	}
	if maker := v.madeBy("Clip"); maker != nil && !maker.has(2) {
		return maker.has(1) && isNumber(maker.in[1], 0)
	}
	return v.madeBy("Relu") != nil
}

// isNumber reports whether v is the single integer n.
func isNumber(v *value, n int) bool {
	return isIndexType(v.typ) && slices.Equal(v.terms, []size{number(n)})
}

func bothWays(pair []*value) [2][2]*value {
	return [2][2]*value{{pair[0], pair[1]}, {pair[1], pair[0]}}
}
