package proof

import (
	"math"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// sliceRules are for the operators that cut parts off a tensor, or fill parts of it.
func sliceRules() family {
	return family{
		"Slice":          {apply: slice, varying: first},
		"Split":          {apply: split, varying: first},
		"Pad":            {apply: pad, varying: first},
		"Trilu ms:Trilu": {apply: triangle, varying: first},
	}
}

// maxNeededLength is the longest prefix of the padded axis that a model may read by
// position. Shorter requests are not padded.
const maxNeededLength = 32

// prefix describes v once only positions below n of its padded axis a are left.
func (c *call) prefix(v *value, a axis, n int) *facts {
	if a.size != length || n > maxNeededLength || c.provesSteps() {
		c.refuseAlong("picks from", a)
	}
	c.plan.MinPadLength = max(c.plan.MinPadLength, n)
	return known(c.cellsOf(v).collapse(a.slot, realPart))
}

// endsWithTable keeps padded runs within a table that the node cuts to the padded length. Beyond
// that the cut would be shorter than the length, which need not fail the run.
func (c *call) endsWithTable(table axis) {
	if c.provesSteps() {
		c.refuseOrder()
	}
	n, fixed := table.size.constant()
	if !fixed || n == 0 {
		c.refuse("cuts a table that may be shorter than the padded length", "export the model with a table of fixed size")
	}
	c.plan.MaxPadLength = lesserLimit(c.plan.MaxPadLength, int(n))
}

// lesserLimit returns the lesser of two limits, for which 0 stands for none.
func lesserLimit(a, b int) int {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

func slice(c *call) {
	x := c.in[0]
	starts, ends, list, steps := c.sizes("starts", 1), c.sizes("ends", 2), c.numbers("axes", 3), c.sizes("", 4)
	if list == nil {
		list = labelsFrom(0, len(starts))
	}
	if steps == nil {
		steps = slices.Repeat([]size{one}, len(starts))
	}
	out := x
	for k, i := range list {
		out = c.sliceAxis(out, c.index(i, x.rank()), starts[k], ends[k], steps[k])
	}
	if out != x && x.terms == nil && x.leaks() {
		c.refuseLeak(x)
	}
	c.follow(x)
	c.emit(out)
}

func (c *call) sliceAxis(v *value, i int, start, end, step size) *value {
	a := v.axes[i]
	n, fixed := a.size.constant()
	bounds, constant := constants([]size{start, end, step})
	fromStart := start == size{} && step == one
	switch {
	case fromStart && (c.fixRows(end) == c.fixRows(a.size) || constant && bounds[1] >= math.MaxInt32):
		return v
	case a.varies():
		if a.size != length || !constant || bounds[0] < 0 || bounds[1] <= bounds[0] || bounds[2] < 1 {
			c.refuseAlong("cuts", a)
		}
		count := axisOf(number(stepsBetween(bounds[0], bounds[1], bounds[2])))
		return &value{typ: v.typ, axes: replaced(v.axes, i, count), facts: c.prefix(v, a, bounds[1])}
	case v.leaks() && (!fixed || !constant):
		c.refuseLeak(c.in[0])
	case fromStart && end == length && fixed && n > 1 && !v.leaks():
		c.endsWithTable(a)
		cut := axisOf(length)
		cut.slot = freeSlot(v.axes)
		return c.corner(v, replaced(v.axes, i, cut))
	case start.varies() || end.varies() || step.varies():
		c.refuseLeak(c.in[slices.IndexFunc(c.in[1:], func(v *value) bool { return v != nil && v.leaks() })+1])
	case fixed && constant && bounds[2] != 0:
		return c.sliceFixed(v, i, bounds[0], bounds[1], bounds[2])
	case fromStart && end.countable() && fixed && n > 1:
		// The same table without padding: its cut is as long as asked, or broadcasts with that only to fail.
		cut := c.symbols.derive("Min", end, a.size)
		c.symbols.cover(end, cut)
		return v.moved(replaced(v.axes, i, axisOf(cut)))
	}
	return v.moved(replaced(v.axes, i, c.freshAxis()))
}

func (c *call) sliceFixed(v *value, i, start, end, step int) *value {
	n := int(v.axes[i].size.factor)
	if step > 0 {
		start, end = clampIndex(start, n, 0, n), clampIndex(end, n, 0, n)
	} else {
		if end == math.MaxInt32 || end == math.MaxInt64 { // ONNX Runtime reads these as "to the far end".
			end = math.MinInt32
		}
		start, end = clampIndex(start, n, 0, n-1), clampIndex(end, n, -1, n-1)
	}
	count := stepsBetween(start, end, step)
	if v.terms == nil {
		return v.moved(replaced(v.axes, i, axisOf(number(count))))
	}
	positions := make([]int, count)
	for k := range positions {
		positions[k] = start + k*step
	}
	return c.picked(v, i, positions)
}

func split(c *call) {
	x := c.in[0]
	at := c.axisAttribute(x, 0)
	if x.axes[at].varies() {
		c.refuseAlong("splits", x.axes[at])
	}
	parts := c.sizes("split", 1)
	if len(parts) == 0 {
		parts = slices.Repeat([]size{unknown}, len(c.node.Outputs))
		if n, fixed := x.axes[at].size.constant(); fixed {
			parts = chunks(int(n), (int(n)+len(parts)-1)/len(parts))
		}
	}
	c.emit(c.splitInto(x, at, parts)...)
}

// chunks cuts n into parts of a size, the last of which may be smaller.
func chunks(n, each int) []size {
	var parts []size
	for ; n > 0 && each > 0 && len(parts) < maxItems; n -= each {
		parts = append(parts, number(min(n, each)))
	}
	return parts
}

func (c *call) splitInto(x *value, at int, parts []size) []*value {
	counts, constant := constants(parts)
	var out []*value
	start := 0
	for k, part := range parts {
		switch {
		case part.varies():
			c.refuseLeak(c.in[1])
		case constant && x.terms != nil:
			out = append(out, c.picked(x, at, labelsFrom(start, start+counts[k])))
			start += counts[k]
		default:
			out = append(out, x.moved(replaced(x.axes, at, axisOf(c.dimension(part)))))
		}
	}
	return out
}

func pad(c *call) {
	x, amounts, list := c.in[0], c.sizes("pads", 1), c.numbers("", 3)
	if list == nil {
		list = labelsFrom(0, x.rank())
	}
	axes := slices.Clone(x.axes)
	for k, i := range list {
		a, before, after := &axes[c.index(i, x.rank())], amounts[k], amounts[k+len(list)]
		switch {
		case before == size{} && after == size{}:
		case a.varies():
			c.refuseAlong("pads", *a)
		case before.varies() || after.varies():
			c.refuseLeak(c.in[1])
		default:
			*a = axisOf(c.dimension(c.binaryTerm("Add", a.size, c.binaryTerm("Add", before, after))))
		}
	}
	fill := uniform(span.Exactly(float64(c.given("value").Float)))
	if c.has(2) {
		fill = c.cellsOf(c.in[2])
	}
	c.emit(&value{typ: x.typ, axes: axes, facts: known(c.cellsOf(x).with(fill, span.Union))})
}

// triangle allows padded axes, since it treats a position alike at any length.
func triangle(c *call) {
	x := c.in[0]
	for _, a := range x.axes[x.rank()-2:] {
		if a.varies() && a.size != length {
			c.refuseAlong("depends on the position along", a)
		}
	}
	out := c.cellsOf(x).with(cells{}, span.Union)
	if last := x.axes[x.rank()-1]; paddedAxes(x.axes[x.rank()-2:]) == 2 {
		k, keeps := cells{}, span.GreaterOrEqual
		if c.has(1) {
			k = c.cellsOf(c.in[1])
		}
		if c.integer("upper", 1) == 0 {
			keeps = span.LessOrEqual
		}
		out = c.ahead(last.slot).with(k, keeps).with(c.cellsOf(x), func(kept, s span.Span) span.Span { return span.Where(kept, s, span.Exactly(0)) })
	}
	c.emit(&value{typ: x.typ, axes: x.axes, facts: known(out)})
}

// corner describes a value once it is cut from its start to the padded length. If it is a constant
// matrix, such as GPT-2's causal mask, and both its axes are cut, its triangles are told apart.
func (c *call) corner(v *value, axes []axis) *value {
	out := v.moved(axes)
	out.cornerOf = v.cornerOf
	if t, n := v.cornerOf, len(axes); t != nil && paddedAxes(axes[max(n-2, 0):]) == 2 {
		out.facts = known(c.triangles(t, axes[n-1].slot))
	}
	return out
}
