package proof

import "slices"

// ramp describes indices made from Range, as exporters write x[arange(rows), j].
// Each element is rowStep times its row's position in the batch, plus, if extent is
// not 0, its position along an axis of that size.
type ramp struct {
	rowStep, extent size
	slot            int // of that axis, if extent is the length

	// columns, if set, are the tensors that were joined on the last axis, and all else is unset.
	columns []*value
	// garbled is set if the elements were computed from row positions in another way.
	garbled bool
}

func (r *ramp) countsRows() bool {
	return r != nil && (r.rowStep != size{} || r.garbled || slices.ContainsFunc(r.columns, (*value).leaks))
}

func (r *ramp) simple() bool { return r != nil && r.columns == nil && !r.garbled }

// isRow reports whether each element is step times its row's position, and no more.
func (r *ramp) isRow(step size) bool { return r.simple() && r.rowStep == step && r.extent == size{} }

// isPosition reports whether each element is its position along an axis, and no more.
func (r *ramp) isPosition() bool { return r.simple() && r.rowStep == size{} }

// broadcastRamp returns v's ramp once v is broadcast to axes.
func broadcastRamp(v *value, axes []axis) *ramp {
	if !v.ramp.simple() {
		return nil
	}
	r := *v.ramp
	for i, a := range v.axes {
		if a.padded() && a.slot == v.ramp.slot {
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
	a, b := c.in[0], c.in[1]
	if !a.ramp.countsRows() {
		a, b = b, a
	}
	var r *ramp
	switch op := c.node.OpType; {
	case !a.ramp.countsRows():
		return nil
	case op == "Mul" && a.ramp.isRow(one) && len(b.terms) == 1 && b.terms[0].factor > 0:
		r = &ramp{rowStep: b.terms[0]}
	case op == "Add" && a.ramp.isRow(a.ramp.rowStep) && b.ramp.isPosition():
		r = broadcastRamp(b, axes)
		r.rowStep = a.ramp.rowStep
	case op == "Max": // Exporters take the shape of this to broadcast indices.
		r = &ramp{garbled: true}
	default:
		return nil
	}
	c.follow(a)
	c.follow(b)
	return r
}

// pickedCells returns the cells of data, which has one padded axis at most, once a
// ramp has put each of its positions at the same place of another padded axis.
func (c *call) pickedCells(data *value, from axis, r *ramp) *facts {
	if from.padded() && from.slot != r.slot {
		return known(c.cellsOf(data).transposed())
	}
	return data.facts
}
