package proof

import (
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// The classes of the positions along a padded axis. Every row has an attended one.
const (
	attended = iota // real, and 1 in the mask; under [layout.FirstOne] only the first position
	masked          // any other real one
	padding
	classes
)

// diagonal is the line of cells for the elements that have the same position on both padded axes.
const diagonal = classes

// maxSlots is the most padded axes of one value: attention's queries and keys.
const maxSlots = 2

// cells bounds a value's elements by the classes of their positions on its padded
// axes. It is constant along a slot that no axis has.
type cells [classes + 1]line

// facts holds a value's cells, which for a constant are only read when needed.
type facts struct {
	cells  cells
	unread *onnxfile.Tensor
}

func known(c cells) *facts { return &facts{cells: c} }

func uniform(s span.Span) cells {
	l := line{s, s, s}
	return cells{l, l, l, l}
}

func (c cells) each(f func(span.Span) span.Span) cells {
	for i := range c {
		for j := range classes {
			c[i][j] = f(c[i][j])
		}
	}
	return c
}

func (c cells) with(d cells, f func(a, b span.Span) span.Span) cells {
	for i := range c {
		for j := range classes {
			c[i][j] = f(c[i][j], d[i][j])
		}
	}
	return c
}

func (c cells) transposed() (t cells) {
	for i := range classes {
		for j := range classes {
			t[i][j] = c[j][i]
		}
	}
	t[diagonal] = c[diagonal]
	return t
}

// line is the cells along one padded axis.
type line = [classes]span.Span

// along replaces each line along a slot. other is the line's class on the other slot.
func (c cells) along(slot int, f func(l line, other int) line) cells {
	if slot == 0 {
		return c.transposed().along(1, f).transposed()
	}
	for i := range classes {
		c[i] = f(c[i], i)
		c[diagonal][i] = c[i][i]
	}
	return c
}

// ordered returns the cells of a value that is before, same or after, as its position on a slot is to that on the other.
func (p *prover) ordered(slot int, before, same, after span.Span) cells {
	c := uniform(span.Union(span.Union(before, after), same))
	c[diagonal] = line{same, same, same}
	for class := range padding {
		c[padding][class], c[class][padding] = before, after
	}
	if p.plan.Mask == layout.FirstOne {
		c[attended][attended], c[masked][attended], c[attended][masked] = same, before, after
	}
	if slot == 0 {
		return c.transposed()
	}
	return c
}

// ahead returns the cells of the position on a slot less that on the other.
func (p *prover) ahead(slot int) cells {
	some := span.Add(span.Count, span.Exactly(1))
	return p.ordered(slot, span.Neg(some), span.Exactly(0), some)
}

// collapse replaces each line along a slot by one span. isReal is set for the lines at real positions of the other slot.
func (c cells) collapse(slot int, f func(l line, isReal bool) span.Span) cells {
	return c.along(slot, func(l line, other int) line {
		s := f(l, other != padding)
		return line{s, s, s}
	})
}

func realPart(l line, _ bool) span.Span { return span.Union(l[attended], l[masked]) }

func whole(l line, _ bool) span.Span { return span.Union(realPart(l, true), l[padding]) }

func blend(s span.Span) span.Span { return span.Blend(s) }

func blendTwo(a, b span.Span) span.Span { return span.Blend(a, b) }

// cellsOf returns what is known of v's elements, which only padding needs.
func (p *prover) cellsOf(v *value) cells {
	if v.facts == nil || !p.plan.Padded {
		return uniform(span.Anything)
	}
	if numbers, ok := constants(v.terms); ok && len(numbers) > 0 {
		return uniform(span.Between(float64(slices.Min(numbers)), float64(slices.Max(numbers))))
	}
	if t := v.facts.unread; t != nil {
		*v.facts = facts{cells: uniform(p.bounds(t))}
	}
	return v.facts.cells
}

// maxReadWeights is the most elements of a matrix or embedding table that are read to bound them.
const maxReadWeights = 1 << 14

// weighed returns v, taking it for ordinary weights if it is a large constant.
func weighed(v *value) *value {
	if v.facts == nil || v.facts.unread == nil || volume(v.axes).factor <= maxReadWeights {
		return v
	}
	return &value{typ: v.typ, axes: v.axes, facts: known(uniform(span.Ordinary))}
}
