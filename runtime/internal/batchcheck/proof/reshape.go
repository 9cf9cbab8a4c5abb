package proof

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// reshapeRules are for the operators that keep every element, and move or repeat it.
func reshapeRules() family {
	return family{
		"Identity":  {apply: func(c *call) { c.follow(c.in[0]); c.emit(c.in[0]) }, varying: first, containers: true},
		"Reshape":   {apply: reshape, varying: first},
		"Flatten":   {apply: flatten, varying: first, containers: true},
		"Squeeze":   {apply: squeeze, varying: first},
		"Unsqueeze": {apply: unsqueeze, varying: first},
		"Transpose": {apply: transpose, varying: first},
		"Expand":    {apply: expand, varying: first},
		"Tile":      {apply: tile, varying: first},
		"Concat":    {apply: func(c *call) { c.emit(c.concat(c.in, c.axisAttribute(c.in[0], 1))) }, varying: all},
	}
}

// reshaped returns v with the same elements in the same order, on other axes.
func (c *call) reshaped(v *value, axes []axis) *value {
	out := v.moved(axes)
	if _, small := smallShape(axes); small && v.terms != nil {
		out.terms = c.contents(v)
	}
	if v.ramp.simple() && (v.terms == nil || !v.leaks()) {
		c.follow(v)
		out.ramp = v.ramp
	}
	return out
}

func reshape(c *call) {
	x := c.in[0]
	target := slices.Clone(c.sizes("shape", 1))
	open, stated := -1, one
	for i, t := range target {
		switch {
		case t == number(-1):
			open = i
			continue
		case t == (size{}) && c.integer("allowzero", 0) == 0:
			t = x.axes[i].size
		case c.mayBeEmpty(t) && c.integer("allowzero", 0) == 0 && (i >= x.rank() || !x.axes[i].size.hasRows()):
			c.refuseEmpty() // A size of 0 would stand for that of the input's axis.
		}
		target[i] = c.fixRows(c.dimension(t))
		stated = stated.times(target[i])
	}
	if open >= 0 {
		if c.mayBeEmpty(stated) {
			c.refuseEmpty()
		}
		total := c.fixRows(volume(x.axes))
		rest, exact := total.over(stated)
		if !exact {
			// If the rest does not vary, regroup finds whether it may be anything.
			rest = c.symbols.derive("Div", total, stated)
		}
		target[open] = rest
	}
	c.emit(c.reshaped(x, c.regroup(x.axes, target)))
}

// fixRows puts the number of rows into s, if the model fixes it.
func (c *call) fixRows(s size) size {
	if rest, has := s.over(rows); has && c.plan.FixedRows > 0 {
		return rest.times(number(c.plan.FixedRows))
	}
	return s
}

// regroup returns axes of the target sizes for the elements of from, in their order.
// A factor that varies keeps its meaning if it lands within one axis, and the product
// of all that lies outside it stays the same.
func (c *call) regroup(from []axis, target []size) []axis {
	axes := axesOf(target...)
	if i := slices.IndexFunc(from, func(a axis) bool { return a.size.hasRows() }); i >= 0 {
		k, before := c.landing(axes, volume(from[:i]).times(from[i].beforeRows), c.fixRows(from[i].size.rowCount()), from[i])
		axes[k].beforeRows = before
		if c.plan.FixedRows > 0 {
			rest, _ := axes[k].size.over(c.fixRows(rows))
			axes[k].size = rest.times(rows)
		}
	}
	for i, a := range from {
		if a.padded() {
			k, before := c.landing(axes, volume(from[:i]).times(a.beforeLength), length, axisOf(length))
			axes[k].beforeLength, axes[k].slot = before, a.slot
		}
	}
	if volume(axes).varyingPart() != volume(from).varyingPart() {
		c.refuse("reshapes to a size that holds only for some numbers of rows, or some lengths", cureRows)
	}
	return axes
}

// landing finds the axis that holds a factor with the given product outside it, and
// how much of that product lies within the axis.
func (c *call) landing(axes []axis, outside, factor size, of axis) (int, size) {
	for k, a := range axes {
		if before, ok := outside.over(volume(axes[:k])); ok {
			if _, fits := a.size.over(before.times(factor)); fits {
				return k, before
			}
		}
	}
	if of.size.hasRows() {
		c.refuse("reshapes across the rows", "export the model with a dynamic batch axis, taking the number of rows in this shape from the input")
	}
	c.refuseAlong("reshapes across", of)
	return 0, one
}

func flatten(c *call) {
	x, at := c.in[0], c.integer("axis", 1)
	if x.kind == tokens && x.rank() == 2 && at == 1 {
		c.emit(x)
		return
	}
	c.plain(x)
	if at < 0 {
		at += x.rank()
	}
	c.emit(c.reshaped(x, c.regroup(x.axes, []size{c.fixRows(volume(x.axes[:at])), c.fixRows(volume(x.axes[at:]))})))
}

// axisSet marks the axes that a list names.
func (c *call) axisSet(list []int, rank int) []bool {
	set := make([]bool, rank)
	for _, a := range list {
		set[c.index(a, rank)] = true
	}
	return set
}

func squeeze(c *call) {
	x, list := c.in[0], c.numbers("axes", 1)
	named := c.axisSet(list, x.rank())
	var axes []axis
	for i, a := range x.axes {
		_, fixed := a.size.constant()
		switch {
		case len(list) == 0 && !fixed:
			c.refuse("drops every axis of size 1, so its output's rank depends on the request", "name the axes to squeeze")
		case named[i] && a.varies():
			c.refuseAlong("drops", a)
		case !named[i] && (len(list) > 0 || a.size != one):
			axes = append(axes, a)
		}
	}
	c.emit(c.reshaped(x, axes))
}

func unsqueeze(c *call) {
	x, list := c.in[0], c.numbers("axes", 1)
	rest := x.axes
	var axes []axis
	for _, inserted := range c.axisSet(list, x.rank()+len(list)) {
		if inserted {
			axes = append(axes, axisOf(one))
		} else {
			axes, rest = append(axes, rest[0]), rest[1:]
		}
	}
	c.emit(c.reshaped(x, axes))
}

func transpose(c *call) {
	x := c.in[0]
	order := c.numbers("perm", 1)
	if len(order) == 0 {
		order = labelsFrom(0, x.rank())
		slices.Reverse(order)
	}
	if len(order) != x.rank() {
		// This need not fail: ONNX Runtime's optimiser may cancel it against another, or fuse it into a product.
		c.refuse(fmt.Sprintf("orders %d axes of a value that may have %d", len(order), x.rank()), "export the model so that this value has one rank")
	}
	out := x.moved(make([]axis, x.rank()))
	for i := range out.axes {
		out.axes[i] = x.axes[order[i]]
	}
	if x.terms != nil {
		out.terms = rearranged(c.contents(x), x.axes, out.axes, func(at []int) []int {
			from := make([]int, len(at))
			for i, source := range order {
				from[source] = at[i]
			}
			return from
		})
	} else if x.ramp.simple() {
		c.follow(x)
		out.ramp = x.ramp
	}
	c.emit(out)
}

func expand(c *call) {
	x, target := c.in[0], c.axesFrom(1)
	for i := range min(len(target), x.rank()) {
		// A size says nothing of the order of its factors: the input's axis does.
		own, stated := x.axes[x.rank()-1-i], &target[len(target)-1-i]
		if c.fixRows(own.size) == c.fixRows(stated.size) {
			*stated = own
		}
	}
	axes, aligned := c.broadcast(x, &value{axes: target})
	out := &value{typ: x.typ, axes: axes, facts: known(aligned[0])}
	if _, small := smallShape(axes); small && x.terms != nil {
		out.terms = broadcastTerms(c.contents(x), x.axes, axes)
	}
	if x.terms == nil && x.ramp.simple() {
		c.follow(x)
		out.ramp = broadcastRamp(x, axes)
	}
	c.emit(out)
}

// repeated returns the axis that holds so many copies of a, one after another.
func repeated(a axis, copies size) axis {
	switch {
	case a.size.hasRows():
		a.beforeRows = a.beforeRows.times(copies)
	case copies.hasRows() && copies.has(length):
		a.beforeLength = rows // All copies are equal, so any order is true.
	}
	if a.padded() {
		a.beforeLength = a.beforeLength.times(copies)
	}
	a.size = a.size.times(copies)
	return a
}

func tile(c *call) {
	x := c.in[0]
	axes := slices.Clone(x.axes)
	for i, copies := range c.sizes("", 1) {
		axes[i] = repeated(axes[i], c.dimension(copies))
		if axes[i].size == (size{}) {
			c.across(x.axes[i])
		}
	}
	for i, a := range axes {
		if a.padded() && !x.axes[i].padded() {
			axes[i].slot = freeSlot(replaced(axes, i))
		}
	}
	c.emit(x.moved(axes))
}

// freeSlot returns the slot for a padded axis that joins others.
func freeSlot(others []axis) int {
	if i := slices.IndexFunc(others, axis.padded); i >= 0 {
		return 1 - others[i].slot
	}
	return 0
}

func (c *call) concat(parts []*value, at int) *value {
	if len(parts) == 2 && parts[0].axes[at].size == cached {
		return c.appended(parts[0], parts[1], at)
	}
	if slices.ContainsFunc(parts, func(v *value) bool { return v.axes[at].varies() }) {
		return c.stack(parts, at)
	}
	total := size{}
	slabs := make([]*value, len(parts))
	for i, part := range parts {
		total = c.dimension(c.binaryTerm("Add", total, part.axes[at].size))
		slabs[i] = part.moved(replaced(part.axes, at, axisOf(one)))
		c.inStep(slabs[0].axes, slabs[i].axes)
	}
	axes, aligned := c.broadcast(slabs...)
	axes[at] = axisOf(total)
	return &value{typ: parts[0].typ, axes: axes, facts: known(unionOf(aligned)), terms: c.concatTerms(parts, at, axes), ramp: c.indexTuples(parts, at, axes)}
}

// stack joins parts along an axis that varies. If it varies alike in all, the result has
// the parts for an outer factor, which a Reshape can take apart again.
func (c *call) stack(parts []*value, at int) *value {
	if len(parts) == 1 {
		return c.reshaped(parts[0], parts[0].axes)
	}
	for _, part := range parts {
		if !parts[0].axes[at].matches(part.axes[at]) {
			c.refuseAlong("joins tensors along", parts[slices.IndexFunc(parts, func(v *value) bool { return v.axes[at].varies() })].axes[at])
		}
		c.inStep(parts[0].axes, part.axes)
	}
	axes, aligned := c.broadcast(parts...)
	axes[at] = repeated(axes[at], number(len(parts)))
	return &value{typ: parts[0].typ, axes: axes, facts: known(unionOf(aligned))}
}

func unionOf(all []cells) cells {
	union := all[0]
	for _, next := range all[1:] {
		union = union.with(next, span.Union)
	}
	return union
}

func (c *call) concatTerms(parts []*value, at int, axes []axis) []size {
	if _, small := smallShape(axes); !small || !slices.ContainsFunc(parts, func(v *value) bool { return v.terms != nil }) {
		return nil
	}
	terms := []size{}
	for outer := range int(volume(axes[:at]).factor) {
		for _, part := range parts {
			run := int(volume(part.axes[at:]).factor)
			terms = append(terms, c.contents(part)[outer*run:(outer+1)*run]...)
		}
	}
	return terms
}

// indexTuples remembers the parts of indices for GatherND or ScatterND, if one counts along an axis that varies.
func (c *call) indexTuples(parts []*value, at int, axes []axis) *ramp {
	if at != len(axes)-1 || !slices.ContainsFunc(parts, func(v *value) bool { return v.ramp.simple() && v.varies() }) ||
		slices.ContainsFunc(parts, func(v *value) bool { return v.axes[at].size != one }) {
		return nil
	}
	tuples := &ramp{}
	for _, part := range parts {
		if part.ramp.simple() {
			c.follow(part)
		}
		tuples.columns = append(tuples.columns, &value{ramp: broadcastRamp(part, axes)})
	}
	return tuples
}
