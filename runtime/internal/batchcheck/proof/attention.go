package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// attentionRules are for the fused operators of transformers. Only GroupQueryAttention may have a cache.
func attentionRules() family {
	return family{
		"Attention":                  {apply: standardAttention, varying: first | second | third | 1<<3},
		"ms:Attention":               {apply: projectedAttention, varying: first | 1<<3},
		"ms:MultiHeadAttention":      {apply: multiHeadAttention, varying: first | second | third | 1<<4 | 1<<5},
		"ms:EmbedLayerNormalization": {apply: embedLayerNorm, varying: first | second | 1<<7 | 1<<8},
		"RotaryEmbedding":            {apply: rotary, varying: all},
		"ms:RotaryEmbedding":         {apply: rotaryByPosition, varying: first | second},
		"ms:GroupQueryAttention":     {apply: groupQueryAttention, varying: all},
	}
}

// attention is the part that the fused operators share.
type attention struct {
	query, key, values *value // rows first, then heads or not
	// additive is added to the scores, [rows, heads, queries, keys]; each may be nil.
	additive []*value
	causal   bool
}

// attend checks a, and returns the facts of its result, whose axes are the query's.
func (c *call) attend(a attention) *facts {
	time := func(v *value) axis { return v.axes[v.rank()-2] }
	for _, v := range []*value{a.query, a.key, a.values} {
		if v.rank() != 3 && v.rank() != 4 {
			c.refuse("takes packed inputs", cureTrust)
		}
		c.together(v.axes[0], a.query.axes[0])
		c.across(replaced(v.axes, v.rank()-2)[1:]...)
		if v.axes[0].padded() || time(v).varies() && time(v).size != length {
			c.refuseAlong("attends over", v.axes[slices.IndexFunc(v.axes, func(a axis) bool { return a.varies() && a.size != rows || a == time(v) })])
		}
	}
	c.together(time(a.key), time(a.values))
	inputs := span.Blend(c.overall(a.query).cells[0][0], c.overall(a.key).cells[0][0])
	scores := &value{axes: []axis{a.query.axes[0], c.freshAxis(), time(a.query), time(a.key)}, facts: known(uniform(inputs))}
	c.assignSlots(scores.axes)
	for _, term := range a.additive {
		if term == nil {
			continue
		}
		axes, aligned := c.broadcast(scores, term)
		c.inStep(scores.axes, axes)
		scores = &value{axes: axes, facts: known(aligned[0].with(aligned[1], span.Add))}
	}
	if a.causal && slices.ContainsFunc(scores.axes[2:], axis.padded) {
		if paddedAxes(scores.axes) != 2 {
			c.refuse("is causal over queries and keys of which only one is padded", curePadding)
		}
		// Kernels lower the scores of later keys in ways of their own, so nothing is built on those.
		later := c.ordered(scores.axes[3].slot, span.Exactly(0), span.Exactly(0), span.Between(lowestFloat, 0))
		scores = &value{axes: scores.axes, facts: known(c.cellsOf(scores).with(later, span.Add))}
	}
	weights := &value{facts: known(c.weights(scores, scores.axes[3:]))}
	result := span.Blend(c.overall(weights).cells[0][0], c.overall(a.values).cells[0][0])
	if scores.axes[3].padded() && !c.overall(a.values).cells[0][0].Finite() {
		c.refuse("sums over padding that is not known to be finite", curePadding)
	}
	c.work += float64(volume(a.query.axes).factor) * float64(2*time(a.key).size.factor)
	return known(uniform(result))
}

// forbid refuses a node that has any of the given inputs.
func (c *call) forbid(inputs ...int) {
	if slices.ContainsFunc(inputs, c.has) {
		c.refuse("has a cache or another input that the check cannot follow", cureTrust)
	}
}

// asScores turns a mask of 1 and 0 into what is added to scores, on other axes.
func (c *call) asScores(mask *value, axes []axis, filter float64) *value {
	return &value{axes: axes, facts: known(c.cellsOf(mask).each(func(s span.Span) span.Span {
		return span.Where(s, span.Exactly(0), span.Exactly(filter))
	}))}
}

func standardAttention(c *call) {
	c.forbid(4, 5, 6)
	a := attention{query: c.in[0], key: c.in[1], values: c.in[2], causal: c.integer("is_causal", 0) != 0}
	if c.has(3) {
		mask := c.in[3]
		// A mask's last axis is filled up, not broadcast.
		c.together(mask.axes[mask.rank()-1], a.key.axes[a.key.rank()-2])
		if mask.typ == tensor.Bool {
			mask = c.asScores(mask, mask.axes, lowestFloat)
		}
		a.additive = []*value{mask}
	}
	if c.given("softcap").Float != 0 {
		c.across(a.key.axes[a.key.rank()-2])
	}
	last := a.query.rank() - 1
	width := a.values.axes[last]
	if last == 2 && c.integer("q_num_heads", 0) != c.integer("kv_num_heads", 0) {
		width = c.freshAxis()
	}
	c.emit(&value{typ: a.query.typ, axes: replaced(a.query.axes, last, width), facts: c.attend(a)})
}

const lowestFloat = -3.4e38

// keyMask turns the mask of a com.microsoft operator into what is added to scores.
func (c *call) keyMask(i int, batch, keys axis) *value {
	if !c.has(i) {
		return nil
	}
	mask, filter := c.in[i], -10000.0
	if a := c.attribute("mask_filter_value"); a != nil {
		filter = float64(a.Float)
	}
	switch {
	case mask.rank() == 1 && mask.maskOf != nil:
		mask = mask.maskOf
	case mask.rank() == 1:
		c.together(mask.axes[0], batch)
		return nil
	case mask.rank() == 3:
		c.inStep(mask.axes, []axis{batch, mask.axes[1], keys})
		return c.asScores(mask, slices.Insert(slices.Clone(mask.axes), 1, axisOf(one)), filter)
	}
	c.inStep(mask.axes, []axis{batch, keys})
	return c.asScores(mask, []axis{mask.axes[0], axisOf(one), axisOf(one), mask.axes[1]}, filter)
}

func projectedAttention(c *call) {
	c.forbid(4, 5, 6)
	x := c.in[0]
	projected := c.affine(x, c.cellsOf(x), []*value{weighed(c.in[1])})
	width, even := c.in[1].axes[1].size.over(number(3))
	if sizes := c.given("qkv_hidden_sizes").Ints; len(sizes) == 3 {
		width = number(sizes[2])
	} else if !even {
		width = c.symbols.fresh()
	}
	c.work += float64(volume(x.axes).factor) * float64(c.in[1].axes[1].size.factor)
	c.emit(&value{typ: x.typ, axes: replaced(x.axes, 2, axisOf(width)), facts: c.attend(attention{
		query: projected, key: projected, values: projected,
		additive: []*value{c.keyMask(3, x.axes[0], x.axes[1])}, causal: c.integer("unidirectional", 0) != 0,
	})})
}

func multiHeadAttention(c *call) {
	c.forbid(6, 7, 8, 9)
	query := c.in[0]
	if !c.has(1) || !c.has(2) || query.rank() != 3 || c.in[2].rank() != 3 {
		c.refuse("takes packed inputs", cureTrust)
	}
	a := attention{query: query, key: c.in[1], values: c.in[2], causal: c.integer("unidirectional", 0) != 0}
	a.additive = []*value{c.keyMask(4, query.axes[0], a.key.axes[1])}
	if c.has(5) {
		a.additive = append(a.additive, c.in[5])
	}
	c.emit(&value{typ: query.typ, axes: replaced(query.axes, 2, a.values.axes[2]), facts: c.attend(a)})
}

func embedLayerNorm(c *call) {
	const segments, words, mask, positionIDs = 1, 2, 7, 8
	ids := c.in[0]
	if ids.axes[0].padded() || ids.axes[1].varies() && ids.axes[1].size != length {
		c.across(ids.axes...)
	}
	for _, i := range []int{segments, mask} {
		if c.has(i) {
			c.inStep(ids.axes, c.in[i].axes)
		}
	}
	if c.has(positionIDs) {
		axes, _ := c.broadcast(ids, c.in[positionIDs])
		c.inStep(ids.axes, axes)
	}
	embedded := &value{typ: c.in[words].typ, axes: append(slices.Clone(ids.axes), c.in[words].axes[1]), facts: known(uniform(span.Ordinary))}
	ones := &value{typ: tensor.Int32, axes: ids.axes[:1]}
	if c.has(mask) {
		// Attention reads this count as a mask with its ones first, which masks the padding no less.
		c.sum(c.cellsOf(c.in[mask]), ids.axes[1:])
		ones.maskOf = c.in[mask]
	}
	c.emit(embedded, ones, embedded)
}

func rotary(c *call) {
	x := c.in[0]
	c.across(replaced(x.axes, x.rank()-2)[1:]...)
	steps := []axis{x.axes[0], x.axes[x.rank()-2]}
	for _, table := range c.in[1:3] {
		if c.has(3) {
			c.across(table.axes...)
		} else {
			c.inStep(table.axes, append(slices.Clone(steps), axisOf(one)))
		}
	}
	if c.has(3) {
		c.inStep(c.in[3].axes, steps)
	}
	c.emit(&value{typ: x.typ, axes: x.axes, facts: known(c.cellsOf(x).each(blend))})
}

// rotaryByPosition is for the com.microsoft operator, given a position for each token.
func rotaryByPosition(c *call) {
	x := c.in[0]
	c.across(replaced(x.axes, x.rank()-2)[1:]...)
	c.inStep(c.in[1].axes, []axis{x.axes[0], x.axes[x.rank()-2]})
	c.emit(&value{typ: x.typ, axes: x.axes, facts: known(c.cellsOf(x).each(blend))})
}
