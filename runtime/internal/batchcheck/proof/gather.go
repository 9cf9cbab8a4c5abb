package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// gatherRules are for the operators that read or write by index.
func gatherRules() family {
	return family{
		"Gather":                  {apply: gather, varying: all},
		"GatherElements":          {apply: gatherElements, varying: all},
		"GatherND":                {apply: gatherND, varying: all},
		"ScatterElements Scatter": {apply: scatterElements, varying: all},
		"ScatterND":               {apply: scatterND, varying: all},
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
		if !r.picksOwnRow(from) && !r.picksWithinOwnRow(from) || from.padded() && paddedAxes(data.axes) > 1 {
			c.refuseAlong("picks from", from)
		}
		c.follow(indices)
		out.facts = c.pickedCells(data, from, r)
		if table := data.ramp; table.simple() && table.extent == (size{}) && (table.only == size{} || c.within(rowsOf(indices), table.only)) {
			c.follow(data)
			out.ramp = &ramp{rowStep: table.rowStep, among: table.among, shift: table.shift}
		}
	case from.varies():
		if !constant || slices.Min(positions) < 0 {
			c.refuseAlong("picks from", from)
		}
		out.facts = c.prefix(data, from, min(slices.Max(positions), maxNeededLength)+1)
	case r.followsPadded() && indices.rank() == 1:
		// ONNX Runtime's optimiser makes a Slice of this, which stops at the table's end and does not fail.
		c.endsWithTable(from)
	case r.followsPadded():
		// A longer request fails, and trimming it would hide that.
		if n, fixed := from.size.constant(); fixed && n > r.shift {
			c.plan.MaxPadLength = lesserLimit(c.plan.MaxPadLength, int(n-r.shift))
		}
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
	at := c.axisAttribute(data, 0)
	if data.rank() == 1 && indices.rank() == 1 && data.axes[0].size.hasRows() {
		gather(c) // On one axis the two are the same.
		return
	}
	if r := indices.ramp; data.axes[at].size == length && r.isOffset() && r.loose {
		data = data.moved(replaced(data.axes, at, c.freshAxis()))
	}
	c.indexedAlong(data, indices, at)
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
	for k, a := range data.axes[batch:end] {
		switch r := c.column(indices, k); {
		case r.picksOwnRow(a), !a.padded() && r.picksWithinOwnRow(a):
		case a.size == length && r.isOffset() && r.extent == length && paddedAxes(data.axes) == 1:
			out.facts = c.pickedCells(data, a, r)
		case a.varies():
			c.refuseAlong("picks from", a)
		case r.leaks():
			c.refuseLeak(indices)
		}
	}
	c.emit(out)
}

// column returns the ramp of one place in tuples of indices, or nil. The caller answers for it.
func (c *call) column(indices *value, k int) *ramp {
	switch r := indices.ramp; {
	case r.simple() && indices.terms == nil:
		c.follow(indices)
		return r
	case r != nil && r.columns != nil:
		c.follow(indices)
		return r.columns[k].ramp
	}
	return nil
}

// accumulates reports whether a scatter combines its updates with what was there.
func (c *call) accumulates() bool {
	reduction := c.given("reduction").String
	return reduction != "" && reduction != "none"
}

// scatterND allows each row to write to itself, and each position of a padded axis too.
func scatterND(c *call) {
	data, indices, updates := c.in[0], c.in[1], c.in[2]
	end, lead := c.tupleLength(indices), indices.axes[:indices.rank()-1]
	c.needsRank(updates.rank() == len(lead)+data.rank()-end)
	c.inStep(lead, updates.axes[:len(lead)])
	c.inStep(data.axes[end:], updates.axes[len(lead):])
	var writesRows bool
	var slots []int // of the indices' padded axes, in the order in which they address those of data
	for k, a := range data.axes[:end] {
		switch r := c.column(indices, k); {
		case r.picksOwnRow(a):
			writesRows = true
		case a.size == length && r.followsPadded() && r.shift == 0 && r.slot == a.slot:
			slots = append(slots, r.slot)
		case a.varies():
			c.across(a)
		case r.leaks():
			c.refuseLeak(indices)
		}
	}
	out := &value{typ: data.typ, axes: data.axes}
	aligned := !c.accumulates()
	for i, a := range lead {
		if a.size.hasRows() && !writesRows || a.padded() && !slices.Contains(slots, a.slot) {
			c.across(a)
		}
		aligned = aligned && a.slot == updates.axes[i].slot
	}
	if aligned && paddedAxes(data.axes[end:]) == 0 {
		out.facts = known(c.cellsOf(data).with(c.cellsOf(updates), span.Union))
	}
	if r := updates.ramp; writesRows && aligned && data.rank() == 1 && r.isRow() && volume(lead).isRowCount() {
		// A table that tells each selected row its place in a selection.
		c.follow(updates)
		out.ramp = &ramp{rowStep: r.rowStep, among: r.among, only: rowsOf(indices)}
	}
	c.emit(out)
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
