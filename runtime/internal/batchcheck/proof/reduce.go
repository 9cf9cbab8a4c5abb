package proof

import (
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// reduceRules are for the operators that combine or order the elements along some axes.
func reduceRules() family {
	mean := func(s span.Span) span.Span { return span.Sum(s, span.Min(s, span.Exactly(0))) }
	square := func(s span.Span) span.Span { return span.Pow(s, span.Exactly(2)) }
	same := func(s span.Span) span.Span { return s }
	return family{
		"ReduceSum":                  reduction(summing(same)),
		"ReduceL1":                   reduction(summing(span.Abs)),
		"ReduceSumSquare":            reduction(summing(square)),
		"ReduceL2":                   reduction(norm),
		"ReduceMax":                  reduction(extreme(same)),
		"ReduceMin":                  reduction(extreme(span.Neg)),
		"ReduceMean":                 reduction(within(mean)),
		"ReduceLogSumExp":            reduction(within(blend)),
		"ReduceProd ReduceLogSum":    reduction(within(func(span.Span) span.Span { return span.Anything })),
		"ArgMax ArgMin":              {apply: argExtreme, varying: first},
		"TopK":                       {apply: topK, varying: first},
		"CumSum":                     {apply: cumulativeSum, varying: first},
		"Softmax LogSoftmax Hardmax": {apply: softmax, varying: first},
		"Det":                        {apply: determinant, varying: first},
	}
}

// reducer gives the cells of a reduction of in along axes, or refuses.
type reducer func(c *call, in cells, axes []axis) cells

func reduction(reduce reducer) rule {
	return rule{varying: first, apply: func(c *call) {
		x, list := c.in[0], c.numbers("axes", 1)
		if len(list) == 0 && c.integer("noop_with_empty_axes", 0) == 0 {
			list = labelsFrom(0, x.rank())
		}
		kept, gone := c.reduceAxes(x, list)
		if tally := c.tally(kept, gone); tally != nil {
			c.emit(tally)
			return
		}
		out := &value{typ: x.typ, axes: kept, facts: known(reduce(c, c.cellsOf(x), gone))}
		if c.node.OpType == "ReduceSum" && len(gone) == 1 && gone[0].size == length && isIndexType(x.typ) && !c.provesSteps() && c.isMask(x, gone[0]) {
			out.ramp = &ramp{extent: length, loose: true, shift: 1} // One less is the last token of a text.
		}
		if c.node.OpType == "ReduceProd" && x.rank() == 1 && len(gone) == 1 && x.terms != nil && isIndexType(x.typ) {
			// Exporters multiply a part of a shape this way.
			out.terms = []size{volume(axesOf(c.contents(x)...))}
			if out.terms[0] == unknown && x.leaks() {
				c.refuseLeak(x)
			}
		}
		c.emit(out)
	}}
}

// isMask reports whether x has only 0 and 1 along its one padded axis, some 1 in each row, and none in the padding.
func (c *call) isMask(x *value, a axis) bool {
	in := c.cellsOf(x)
	if a.slot == 0 {
		in = in.transposed()
	}
	l := in[attended]
	return paddedAxes(x.axes) == 1 && l[attended].Is(1) && l[padding].Is(0) && span.Union(l[masked], span.Unit) == span.Unit
}

func (c *call) reduceAxes(x *value, list []int) (kept, gone []axis) {
	for i, reduced := range c.axisSet(list, x.rank()) {
		if !reduced {
			kept = append(kept, x.axes[i])
			continue
		}
		gone = append(gone, x.axes[i])
		if c.integer("keepdims", 1) != 0 {
			kept = append(kept, axisOf(one))
		}
	}
	return kept, gone
}

// within is for a reduction that padding would change.
func within(f func(span.Span) span.Span) reducer {
	return func(c *call, in cells, axes []axis) cells {
		c.across(axes...)
		return in.each(f)
	}
}

func summing(term func(span.Span) span.Span) reducer {
	return func(c *call, in cells, axes []axis) cells { return c.sum(in.each(term), axes) }
}

func norm(c *call, in cells, axes []axis) cells {
	squares := in.each(func(s span.Span) span.Span { return span.Pow(s, span.Exactly(2)) })
	return c.sum(squares, axes).each(func(s span.Span) span.Span { return span.Pow(s, span.Exactly(0.5)) })
}

// sum adds terms along axes. It refuses the rows, and padding that may not be zero.
func (c *call) sum(terms cells, axes []axis) cells {
	for _, a := range axes {
		if a.size.hasRows() {
			c.refuseAlong("sums over", a)
		}
		if !a.padded() {
			n, fixed := a.size.constant()
			terms = terms.each(func(s span.Span) span.Span {
				if fixed {
					return span.SumOf(float64(n), s)
				}
				return span.Sum(s, s)
			})
			if !fixed || n == 0 {
				terms = terms.with(cells{}, span.Union) // The axis may be empty.
			}
			continue
		}
		terms = terms.collapse(a.slot, func(l line, isReal bool) span.Span {
			if isReal && !l[padding].Is(0) {
				c.refuse("sums over padding that is not known to be zero", curePadding)
			}
			return span.Sum(whole(l, isReal), l[attended])
		})
	}
	return terms
}

// extreme is for the greatest element, after orient.
func extreme(orient func(span.Span) span.Span) reducer {
	return func(c *call, in cells, axes []axis) cells {
		for _, a := range axes {
			if a.size.hasRows() {
				c.across(a)
			}
			if !a.padded() {
				continue
			}
			in = in.collapse(a.slot, func(l line, isReal bool) span.Span {
				filler, kept := orient(l[padding]), orient(l[attended])
				if isReal && !filler.AtMost(kept) && !c.vanishes(filler, kept) {
					c.refuse("may find its extreme in the padding", curePadding)
				}
				// A row need not have masked positions, or padding.
				return orient(span.Union(kept, span.Union(span.Max(kept, orient(l[masked])), span.Max(kept, filler))))
			})
		}
		return in
	}
}

// positions describes indices into an axis that does not vary.
func positions(axes []axis, into axis) *value {
	return &value{typ: tensor.Int64, axes: axes, facts: known(uniform(span.Count)), ramp: offsetsBelow(into.size)}
}

func argExtreme(c *call) {
	kept, gone := c.reduceAxes(c.in[0], []int{c.integer("axis", 0)})
	c.across(gone...)
	c.emit(positions(kept, gone[0]))
}

func topK(c *call) {
	x, count := c.in[0], number(c.integer("k", 0))
	at := c.axisAttribute(x, -1)
	if x.axes[at].varies() {
		c.refuseAlong("sorts", x.axes[at])
	}
	if c.has(1) {
		count = c.sizes("", 1)[0]
		if count.varies() {
			c.refuseLeak(c.in[1])
		}
	}
	axes := replaced(x.axes, at, axisOf(c.dimension(count)))
	c.emit(x.moved(axes), positions(axes, x.axes[at]))
}

// cumulativeSum allows going forward along the padded axis, where padding comes last.
func cumulativeSum(c *call) {
	x := c.in[0]
	a, in := x.axes[c.index(c.numbers("", 1)[0], x.rank())], c.cellsOf(x)
	if a.size == length && c.integer("reverse", 0) == 0 {
		in = in.collapse(a.slot, whole)
	} else {
		c.across(a)
	}
	c.emit(&value{typ: x.typ, axes: x.axes, facts: known(in.each(blend))})
}

func determinant(c *call) {
	x := c.in[0]
	c.across(x.axes[x.rank()-2:]...)
	c.emit(&value{typ: x.typ, axes: x.axes[:x.rank()-2]})
}
