package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// ramp describes indices, as exporters write x[arange(rows), j]. Each element is rowStep times
// the position of its own row, plus, if extent is not 0, an offset below that, plus shift.
// If extent is the padded length, the offset is the element's own position, unless loose is set.
type ramp struct {
	rowStep size
	among   size // the rows, or the selection of them, in which that position is counted
	only    size // if set, the selection of rows outside which the elements mean nothing

	extent size
	slot   int  // of the padded axis, for an element's own position
	loose  bool // the offset is any real position of the row
	shift  int64
	moves  bool // that position is not the one that the element has alone: see steps.go

	// columns, if set, are the tensors that were joined on the last axis, and all else is unset.
	columns []*value
	// garbled is set if the elements were computed from row positions in another way.
	garbled bool
}

func (r *ramp) countsRows() bool {
	return r != nil && (r.rowStep != size{} || r.garbled || slices.ContainsFunc(r.columns, (*value).leaks))
}

// leaks reports whether the elements differ between a request alone and in company.
func (r *ramp) leaks() bool { return r.countsRows() || r != nil && r.moves }

// simple reports whether r stays true when its elements are moved or repeated.
func (r *ramp) simple() bool { return r != nil && r.columns == nil && !r.garbled }

// isRow reports whether each element is a multiple of its row's position, and no more.
func (r *ramp) isRow() bool {
	return r.simple() && r.rowStep != size{} && r.extent == size{} && r.only == size{} && r.shift == 0
}

// picksOwnRow reports whether each element is the position of its own row on an axis.
func (r *ramp) picksOwnRow(a axis) bool { return r.isRow() && r.rowStep == one && r.among == a.size }

// picksWithinOwnRow reports whether each element lies in its own row's stretch of an axis.
func (r *ramp) picksWithinOwnRow(a axis) bool {
	if !r.simple() || r.among != rows || r.only != (size{}) || r.shift != 0 || a.size != rows.times(r.rowStep) || a.beforeRows != one {
		return false
	}
	if a.padded() {
		return r.rowStep == length && r.extent == length && !r.loose
	}
	extent, extentFixed := r.extent.constant()
	step, stepFixed := r.rowStep.constant()
	return r.extent == r.rowStep || extentFixed && (extent == 0 || stepFixed && extent <= step)
}

// isOffset reports whether each element is at least 0 and below the extent.
func (r *ramp) isOffset() bool { return r.simple() && r.rowStep == size{} && r.shift == 0 }

// followsPadded reports whether each element is its own position on a padded axis, plus the shift.
func (r *ramp) followsPadded() bool {
	return r.simple() && r.rowStep == size{} && r.extent == length && !r.loose
}

// offsetsBelow returns the ramp of indices into an axis of the given size.
func offsetsBelow(extent size) *ramp {
	if extent == (size{}) {
		return nil
	}
	return &ramp{extent: extent}
}

// broadcastRamp returns v's ramp once v is broadcast to axes.
func broadcastRamp(v *value, axes []axis) *ramp {
	if !v.ramp.simple() {
		return nil
	}
	r := *v.ramp
	for i, a := range v.axes {
		if r.extent == length && a.padded() && a.slot == v.ramp.slot {
			r.slot = axes[len(axes)-v.rank()+i].slot
		}
	}
	return &r
}

// combineRamps returns the ramp of an elementwise node's output, if it has one.
func (c *call) combineRamps(axes []axis) *ramp {
	if len(c.in) != 2 {
		return nil
	}
	if r := c.boundedOffsets(); r != nil {
		return r
	}
	op, a, b := c.node.OpType, c.in[0], c.in[1]
	if op != "Sub" && op != "Mod" && !a.ramp.countsRows() && (b.ramp.countsRows() || a.terms != nil) {
		a, b = b, a
	}
	if !a.ramp.countsRows() {
		return c.combineOffsets(a, b, axes)
	}
	r := &ramp{garbled: true} // Exporters take the shape of a sum or a maximum to broadcast indices.
	switch offsets := offsetsOf(b, axes); {
	case op == "Mul" && a.ramp.isRow() && len(b.terms) == 1 && b.terms[0].factor > 0 && !b.terms[0].hasRows():
		r = &ramp{rowStep: a.ramp.rowStep.times(b.terms[0]), among: a.ramp.among}
	case op == "Add" && a.ramp.isRow() && offsets != nil:
		r = offsets
		r.rowStep, r.among = a.ramp.rowStep, a.ramp.among
	case op != "Add" && op != "Max" && (op != "Mul" || nextStart(a) == nil):
		return nil
	}
	c.follow(a)
	c.follow(b)
	return r
}

// offsetsOf returns a new ramp for v, broadcast to axes, if its elements are offsets.
func offsetsOf(v *value, axes []axis) *ramp {
	numbers, constant := constants(v.terms)
	switch {
	case v.ramp.isOffset():
		return broadcastRamp(v, axes)
	case !constant || len(numbers) == 0 || slices.Min(numbers) < 0 || slices.Max(numbers) > maxWholeFloat:
		return nil
	case slices.Max(numbers) == 0:
		return &ramp{}
	}
	return offsetsBelow(number(slices.Max(numbers) + 1))
}

// combineOffsets is combineRamps for an a that does not count rows.
func (c *call) combineOffsets(a, b *value, axes []axis) *ramp {
	if len(b.terms) != 1 || b.terms[0].varies() || !isIndexType(b.typ) {
		return nil
	}
	op := c.node.OpType
	if op == "Mod" && b.terms[0].countable() && c.integer("fmod", 0) == 0 {
		return offsetsBelow(b.terms[0])
	}
	n, constant := b.terms[0].constant()
	r := broadcastRamp(a, axes)
	if op == "Sub" {
		n = -n
	}
	if r == nil || !constant || op != "Add" && op != "Sub" || max(n, -n, r.shift, -r.shift) > maxWholeFloat {
		return nil
	}
	r.shift += n
	return r
}

// distance returns the difference of the node's two inputs, if they are the positions on two padded axes.
func (c *call) distance(axes []axis) (cells, bool) {
	if len(c.in) != 2 || !c.in[0].ramp.followsPadded() || !c.in[1].ramp.followsPadded() {
		return cells{}, false
	}
	a, b := broadcastRamp(c.in[0], axes), broadcastRamp(c.in[1], axes)
	return c.ahead(a.slot).with(uniform(span.Exactly(float64(a.shift-b.shift))), span.Add), a.slot != b.slot
}

// pickedCells returns the cells of data, which has one padded axis at most, once r has picked from that axis.
func (c *call) pickedCells(data *value, from axis, r *ramp) *facts {
	switch {
	case from.padded() && r.loose:
		return known(c.cellsOf(data).collapse(from.slot, realPart))
	case from.padded() && from.slot != r.slot:
		return known(c.cellsOf(data).transposed())
	}
	return data.facts
}
