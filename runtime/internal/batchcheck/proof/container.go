package proof

import "slices"

// maxItems is the longest sequence whose items are followed.
const maxItems = 4096

// containerRules are for sequences whose length does not depend on the request.
func containerRules() family {
	tracked := func(apply func(*call)) rule { return rule{apply: apply, varying: all, containers: true} }
	return family{
		"SequenceEmpty":      {apply: func(c *call) { c.emit(&value{kind: sequence}) }},
		"SequenceConstruct":  {apply: func(c *call) { c.emit(&value{kind: sequence, items: c.in}) }, varying: all},
		"SplitToSequence":    {apply: splitToSequence, varying: first},
		"SequenceAt":         tracked(func(c *call) { c.emit(c.items()[c.position(1)]) }),
		"SequenceInsert":     tracked(sequenceInsert),
		"SequenceLength":     tracked(func(c *call) { c.emit(measures([]size{number(len(c.items()))})) }),
		"ConcatFromSequence": tracked(concatFromSequence),

		"SequenceErase Optional OptionalHasElement OptionalGetElement": tracked(func(c *call) {
			c.refuse("is not known to keep rows apart", cureTrust)
		}),
	}
}

func (c *call) items() []*value {
	if c.in[0].kind != sequence {
		c.refuse("takes a sequence whose items the check cannot follow", cureTrust)
	}
	return c.in[0].items
}

// position returns the place in the sequence that input i gives.
func (c *call) position(i int) int {
	at := c.numbers("", i)[0]
	if at < 0 {
		at += len(c.items())
	}
	return at
}

func sequenceInsert(c *call) {
	at := len(c.items())
	if c.has(2) {
		at = c.position(2)
	}
	c.plain(c.in[1])
	c.emit(&value{kind: sequence, items: slices.Insert(slices.Clone(c.items()), at, c.in[1])})
}

func splitToSequence(c *call) {
	x := c.in[0]
	at := c.axisAttribute(x, 0)
	if x.axes[at].varies() {
		c.refuseAlong("splits", x.axes[at])
	}
	parts := c.sizes("", 1)
	if !c.has(1) || c.in[1].rank() == 0 {
		n, fixed := x.axes[at].size.constant()
		if !fixed || n > maxItems {
			c.refuse("makes a sequence whose length the check cannot follow", cureTrust)
		}
		parts = chunks(int(n), append(c.numbers("", 1), 1)[0])
	}
	if x.leaks() {
		c.refuseLeak(x)
	}
	items := c.splitInto(x, at, parts)
	if !c.has(1) && c.integer("keepdims", 1) == 0 {
		for i, item := range items {
			items[i] = item.moved(replaced(item.axes, at))
		}
	}
	c.emit(&value{kind: sequence, items: items})
}

func concatFromSequence(c *call) {
	parts := slices.Clone(c.items())
	at := c.index(c.integer("axis", 0), parts[0].rank()+c.integer("new_axis", 0))
	if c.integer("new_axis", 0) != 0 {
		for i, part := range parts {
			parts[i] = part.moved(slices.Insert(slices.Clone(part.axes), at, axisOf(one)))
		}
	}
	c.emit(c.concat(parts, at))
}
