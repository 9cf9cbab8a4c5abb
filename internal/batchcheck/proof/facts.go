package proof

import (
	"slices"

	"github.com/ortlane/ortlane/internal/batchcheck/span"
	"github.com/ortlane/ortlane/internal/onnxfile"
)

// The classes of the positions along a padded axis. Every row has an attended one.
const (
	attended = iota // real, and 1 in the mask if there is one
	masked          // real, and 0 in the mask if there is one
	padding
	classes
)

// maxSlots is the most padded axes of one value: attention's queries and keys.
const maxSlots = 2

// cells bounds a value's elements by the classes of their positions on its padded
// axes. It is constant along a slot that no axis has.
type cells [classes][classes]span.Span

// facts holds a value's cells, which for a constant are only read when needed.
type facts struct {
	cells  cells
	unread *onnxfile.Tensor
}

func known(c cells) *facts { return &facts{cells: c} }

func uniform(s span.Span) cells {
	row := [classes]span.Span{s, s, s}
	return cells{row, row, row}
}

func (c cells) each(f func(span.Span) span.Span) cells {
	for i := range classes {
		for j := range classes {
			c[i][j] = f(c[i][j])
		}
	}
	return c
}

func (c cells) with(d cells, f func(a, b span.Span) span.Span) cells {
	for i := range classes {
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
	return t
}

// line is the cells along one padded axis.
type line = [classes]span.Span

// along replaces each line along a slot. isReal is set for the lines at real positions of the other slot.
func (c cells) along(slot int, f func(l line, isReal bool) line) cells {
	if slot == 0 {
		return c.transposed().along(1, f).transposed()
	}
	for i := range classes {
		c[i] = f(c[i], i != padding)
	}
	return c
}

// collapse replaces each line along a slot by one span.
func (c cells) collapse(slot int, f func(l line, isReal bool) span.Span) cells {
	return c.along(slot, func(l line, isReal bool) line {
		s := f(l, isReal)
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
