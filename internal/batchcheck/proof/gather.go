package proof

import (
	"slices"

	"github.com/ortlane/ortlane/internal/batchcheck/span"
)

// gatherRules are for the operators that read or write by index.
func gatherRules() family {
	return family{
		"Gather":                  {apply: gather, varying: all},
		"GatherElements":          {apply: gatherElements, varying: all},
		"GatherND":                {apply: gatherND, varying: all},
		"ScatterElements Scatter": {apply: scatterElements, varying: all},
		"ScatterND":               {apply: scatterND, varying: first | third},
		"OneHot":                  {apply: oneHot, varying: first},
	}
}

func gather(c *call) {
	data, indices := c.in[0], c.in[1]
	at := c.axisAttribute(data, 0)
	from := data.axes[at]
	out := weighed(data).moved(replaced(data.axes, at, indices.axes...))
	positions, constant := constants(indices.terms)
	constant = constant && len(positions) > 0
	switch r := indices.ramp; {
	case from.size.hasRows():
		// Each row reads its own stretch of the axis, and only that.
		own := r.isRow(one) && from.size == rows || r.simple() && r.rowStep == r.extent && from.size == rows.times(r.extent) && r.extent.has(length) == from.padded()
		if !own || from.beforeRows != one || from.padded() && (r.extent != length || paddedAxes(data.axes) > 1) {
			c.refuseAlong("picks from", from)
		}
		c.follow(indices)
		out.facts = c.pickedCells(data, from, r)
	case from.varies():
		if !constant || slices.Min(positions) < 0 {
			c.refuseAlong("picks from", from)
		}
		out.facts = c.prefix(data, from, min(slices.Max(positions), maxNeededLength)+1)
	case r.isPosition() && indices.rank() == 1 && indices.axes[0].padded():
		// ONNX Runtime's optimiser makes a Slice of this, which stops at the table's end and does not fail.
		out.axes[at].clipped = true
	case constant && data.terms != nil:
		for k, p := range positions {
			positions[k] = c.index(p, int(from.size.factor))
		}
		out.terms = c.picked(data, at, positions).terms
		if out.terms == nil && data.leaks() {
			c.refuseLeak(data)
		}
	}
	c.emit(out)
}

func paddedAxes(axes []axis) (n int) {
	for _, a := range axes {
		if a.padded() {
			n++
		}
	}
	return n
}

// overall returns facts that hold for any element of v, wherever it is put.
func (c *call) overall(v *value) *facts {
	return known(c.cellsOf(weighed(v)).collapse(0, whole).collapse(1, whole))
}

// indexedAlong checks indices that address data along one axis, and by their own position along the others.
func (c *call) indexedAlong(data, indices *value, at int) {
	if data.axes[at].varies() {
		c.refuseAlong("indexes", data.axes[at])
	}
	c.inStep(replaced(data.axes, at), replaced(indices.axes, at))
}

func gatherElements(c *call) {
	data, indices := c.in[0], c.in[1]
	c.indexedAlong(data, indices, c.axisAttribute(data, 0))
	c.emit(&value{typ: data.typ, axes: indices.axes, facts: c.overall(data)})
}

func scatterElements(c *call) {
	data, indices, updates := c.in[0], c.in[1], c.in[2]
	at := c.axisAttribute(data, 0)
	c.indexedAlong(data, indices, at)
	c.across(indices.axes[at])
	c.inStep(indices.axes, updates.axes)
	c.emit(&value{typ: data.typ, axes: data.axes})
}

// tupleLength returns how many axes each tuple of indices addresses.
func (c *call) tupleLength(indices *value) int {
	n, fixed := indices.axes[indices.rank()-1].size.constant()
	if !fixed {
		c.refuse("takes index tuples of unknown length", cureTrust)
	}
	return int(n)
}

func gatherND(c *call) {
	data, indices := c.in[0], c.in[1]
	batch := c.integer("batch_dims", 0)
	end := batch + c.tupleLength(indices)
	c.inStep(data.axes[:batch], indices.axes[:batch])
	out := &value{typ: data.typ, axes: slices.Concat(indices.axes[:indices.rank()-1], data.axes[end:]), facts: c.overall(data)}
	tuples := indices.ramp
	for k, a := range data.axes[batch:end] {
		column := &value{}
		if tuples != nil && tuples.columns != nil {
			c.follow(indices)
			column = tuples.columns[k]
		}
		switch r := column.ramp; {
		case a.size == rows && r.isRow(one):
		case a.size == length && r.isPosition() && r.extent == length && paddedAxes(data.axes) == 1:
			out.facts = c.pickedCells(data, a, r)
		case a.varies():
			c.refuseAlong("picks from", a)
		case column.leaks():
			c.refuseLeak(indices)
		}
	}
	c.emit(out)
}

func scatterND(c *call) {
	data, indices, updates := c.in[0], c.in[1], c.in[2]
	end, lead := c.tupleLength(indices), indices.rank()-1
	c.across(data.axes[:end]...)
	c.across(updates.axes[:lead]...)
	c.inStep(data.axes[end:], updates.axes[lead:])
	c.emit(&value{typ: data.typ, axes: data.axes})
}

func oneHot(c *call) {
	indices, values := c.in[0], c.in[2]
	depth := c.sizes("", 1)[0]
	if depth.varies() {
		c.refuseLeak(c.in[1])
	}
	at := c.index(c.integer("axis", -1), indices.rank()+1)
	axes := slices.Insert(slices.Clone(indices.axes), at, axisOf(c.dimension(depth)))
	c.emit(&value{typ: values.typ, axes: axes, facts: known(c.cellsOf(values).with(cells{}, span.Union))})
}
