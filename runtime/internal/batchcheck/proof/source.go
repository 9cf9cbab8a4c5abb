package proof

import (
	"math"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// sourceRules are for the operators that make a tensor out of attributes and sizes.
func sourceRules() family {
	return family{
		"Constant":        {apply: constantNode},
		"ConstantOfShape": {apply: constantOfShape},
		"Shape":           {apply: shape, varying: first},
		"Size":            {apply: elementCount, varying: first},
		"Range":           {apply: countUp},
	}
}

func constantNode(c *call) {
	name := c.node.Attributes[0].Name
	switch a := c.attribute(name); name {
	case "value":
		c.emit(c.constant(a.Tensor))
	case "value_int":
		c.emit(literal(tensor.New("", []int64{a.Int})))
	case "value_ints":
		c.emit(literal(tensor.New("", a.Ints, len(a.Ints))))
	case "value_float":
		c.emit(literal(tensor.New("", []float32{a.Float})))
	case "value_floats":
		c.emit(literal(tensor.New("", a.Floats, len(a.Floats))))
	case "value_string":
		c.emit(&value{typ: tensor.String})
	case "value_strings":
		c.emit(&value{typ: tensor.String, axes: axesOf(number(len(a.Strings)))})
	default:
		c.emit(&value{typ: a.SparseTensor.Values.Type, axes: fixedAxes(a.SparseTensor.Dims)})
	}
}

// axesFrom returns the axes that input i gives the sizes of.
func (c *call) axesFrom(i int) []axis {
	terms := c.sizes("", i)
	axes := make([]axis, len(terms))
	for k, t := range terms {
		axes[k] = axisOf(c.dimension(t))
	}
	c.assignSlots(axes)
	return axes
}

func constantOfShape(c *call) {
	fill := literal(tensor.New("", []float32{0}))
	if a := c.attribute("value"); a != nil {
		fill = c.constant(a.Tensor)
	}
	out := fill.moved(c.axesFrom(0))
	if _, small := smallShape(out.axes); small && fill.terms != nil {
		out.terms = broadcastTerms(fill.terms, nil, out.axes)
	} else if isIndexType(fill.typ) {
		out.ramp = offsetsOf(fill, nil)
	}
	c.emit(out)
}

// measures returns a tensor of sizes.
func measures(terms []size, axes ...axis) *value {
	return &value{typ: tensor.Int64, axes: axes, terms: terms, facts: known(uniform(span.Count))}
}

func shape(c *call) {
	x := c.in[0]
	c.follow(x)
	start := clampIndex(c.integer("start", 0), x.rank(), 0, x.rank())
	end := clampIndex(c.integer("end", math.MaxInt), x.rank(), start, x.rank())
	terms := []size{}
	for _, a := range x.axes[start:end] {
		terms = append(terms, a.size)
	}
	c.emit(measures(terms, axisOf(number(len(terms)))))
}

// clampIndex resolves an index into n elements that may count from the end or lie outside.
func clampIndex(i, n, lo, hi int) int {
	if i < 0 {
		i += n
	}
	return min(max(i, lo), hi)
}

func elementCount(c *call) {
	c.follow(c.in[0])
	count := volume(c.in[0].axes)
	if count == unknown {
		c.refuse("counts more elements than the check can", cureTrust)
	}
	c.emit(measures([]size{count}))
}

func countUp(c *call) {
	start, limit, step := c.sizes("", 0)[0], c.sizes("", 1)[0], c.sizes("", 2)[0]
	out := &value{typ: c.in[0].typ, facts: known(uniform(span.Input))}
	if count, exact := limit.over(step); start == (size{}) && exact && count.isRowCount() && !step.hasRows() {
		out.axes, out.ramp, out.facts = axesOf(count), &ramp{rowStep: step, among: count}, known(uniform(span.Count))
		c.emit(out)
		return
	}
	if start == cached && limit == length && step == one { // The position of a step's new token.
		c.emit(measures([]size{cached}, axisOf(one)))
		return
	}
	if start == (size{}) && step == one && limit.countable() && (!limit.varies() || limit == length) {
		out.axes, out.ramp, out.facts = axesOf(limit), offsetsBelow(limit), known(uniform(span.Count))
		if limit == length {
			out.ramp.moves = c.provesSteps()
		}
		if n, ok := limit.constant(); ok && n <= maxTerms {
			for i := range n {
				out.terms = append(out.terms, number(i))
			}
		}
		c.emit(out)
		return
	}
	for _, v := range c.in {
		if v.leaks() {
			c.refuseLeak(v)
		}
	}
	out.axes = []axis{c.freshAxis()}
	if n, ok := constants([]size{start, limit, step}); ok && n[2] != 0 {
		out.axes = axesOf(number(stepsBetween(n[0], n[1], n[2])))
	}
	c.emit(out)
}

// stepsBetween counts the steps from start that stay short of end.
func stepsBetween(start, end, step int) int {
	switch {
	case step > 0 && end > start:
		return (end-start-1)/step + 1
	case step < 0 && end < start:
		return (end-start+1)/step + 1
	}
	return 0
}
