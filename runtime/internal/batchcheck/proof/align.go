package proof

import "fmt"

// operand is a value whose axes are labelled. Axes of one label are broadcast together.
type operand struct {
	*value
	labels []int
}

// align broadcasts operands. It returns the axis of each label below count, and each
// operand's cells in the slots of those axes.
func (c *call) align(count int, operands ...operand) ([]axis, []cells) {
	axes := make([]axis, count)
	for label := range axes {
		axes[label] = axisOf(one)
	}
	for _, o := range operands {
		for i, label := range o.labels {
			axes[label] = c.unify(axes[label], o.axes[i])
		}
	}
	c.assignSlots(axes)
	aligned := make([]cells, len(operands))
	for k, o := range operands {
		aligned[k] = c.cellsOf(o.value)
		for i, label := range o.labels {
			if o.axes[i].padded() && o.axes[i].slot != axes[label].slot {
				aligned[k] = aligned[k].transposed()
				break
			}
		}
	}
	return axes, aligned
}

func (c *call) assignSlots(axes []axis) {
	slot := 0
	for i := range axes {
		if !axes[i].padded() {
			continue
		}
		if slot == maxSlots {
			c.refuse(fmt.Sprintf("has more than %d padded axes", maxSlots), curePadding)
		}
		axes[i].slot = slot
		slot++
	}
}

// broadcast aligns values by their last axes, as NumPy does.
func (c *call) broadcast(values ...*value) ([]axis, []cells) {
	rank := 0
	for _, v := range values {
		rank = max(rank, v.rank())
	}
	operands := make([]operand, len(values))
	for i, v := range values {
		operands[i] = operand{v, labelsFrom(rank-v.rank(), rank)}
	}
	return c.align(rank, operands...)
}

func labelsFrom(start, end int) []int {
	labels := make([]int, end-start)
	for i := range labels {
		labels[i] = start + i
	}
	return labels
}

// unify returns the axis that two broadcast to. A size that may be above 1 cannot
// meet one that varies: whether that runs, and what it gives, would depend on the company.
func (c *call) unify(a, b axis) axis {
	_, aFixed := a.size.constant()
	_, bFixed := b.size.constant()
	switch {
	case a.size == one:
		return b
	case b.size == one:
		return a
	case a.varies() || b.varies():
		c.together(a, b)
		return a
	case aFixed || a.size == b.size:
		return a
	case bFixed:
		return b
	}
	return axisOf(c.symbols.broadcast(a.size, b.size))
}

// together refuses two axes that are read in step, unless they vary alike.
func (c *call) together(a, b axis) {
	switch {
	case a.matches(b) || !a.varies() && !b.varies():
	case a.size.hasRows() || b.size.hasRows():
		c.refuse("lines the rows up with an axis of another kind",
			"if an input has its rows on another axis than the first, name it in BatchAxes; else export the model so that each row is computed alone")
	default:
		c.refuse("lines the padded axis up with an axis of another kind", "export the model with one name for every input's axis of that length")
	}
}

// inStep is together for each pair of axes.
func (c *call) inStep(a, b []axis) {
	if len(a) != len(b) {
		c.refuse("takes inputs of unequal rank", cureTrust)
	}
	for i := range a {
		c.together(a[i], b[i])
	}
}
