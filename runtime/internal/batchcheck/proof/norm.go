package proof

import (
	"math"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

func normRules() family {
	return family{
		"LayerNormalization SimplifiedLayerNormalization RMSNormalization": {apply: layerNorm, varying: first},
		"ms:SkipLayerNormalization ms:SkipSimplifiedLayerNormalization":    {apply: skipLayerNorm, varying: first | second},
		"InstanceNormalization GroupNormalization": {varying: first, apply: func(c *call) {
			c.emit(c.normalized(c.in[0], c.in[0].axes[1:], c.in[1:]))
		}},
		"BatchNormalization":        {apply: batchNorm, varying: first},
		"LpNormalization":           {apply: lpNorm, varying: first},
		"MeanVarianceNormalization": {apply: meanVarianceNorm, varying: first},
		"LRN":                       {apply: func(c *call) { c.across(c.in[0].axes[1]); sameShape(c) }, varying: first},
	}
}

// normalized describes x normalised along axes, then scaled and shifted by parameters.
func (c *call) normalized(x *value, axes []axis, parameters []*value) *value {
	for _, a := range axes {
		if a.varies() {
			c.refuseAlong("normalises over", a)
		}
	}
	if epsilon := c.attribute("epsilon"); epsilon != nil && epsilon.Float <= 0 {
		return &value{typ: x.typ, axes: x.axes}
	}
	var spans []span.Span
	for _, p := range parameters {
		if p != nil {
			spans = append(spans, c.cellsOf(p)[0][0])
		}
	}
	count := math.Inf(1)
	if n, fixed := volume(axes).constant(); fixed {
		count = float64(n)
	}
	return &value{typ: x.typ, axes: x.axes, facts: known(c.cellsOf(x).each(func(s span.Span) span.Span {
		return span.NormalizedAmong(count, s, spans)
	}))}
}

func (c *call) affine(x *value, in cells, parameters []*value) *value {
	for _, p := range parameters {
		if p != nil {
			in = in.with(c.cellsOf(p), blendTwo)
		}
	}
	return &value{typ: x.typ, axes: x.axes, facts: known(in)}
}

func layerNorm(c *call) {
	x := c.in[0]
	at := c.axisAttribute(x, -1)
	for _, p := range c.in[1:] {
		if p != nil && p.rank() > x.rank()-at {
			c.broadcast(x, p)
		}
	}
	statistics := &value{axes: slices.Concat(x.axes[:at], slices.Repeat(axesOf(one), x.rank()-at))}
	c.emit(c.normalized(x, x.axes[at:], c.in[1:]), statistics, statistics)
}

func skipLayerNorm(c *call) {
	axes, aligned := c.broadcast(c.in[0], c.in[1])
	c.inStep(c.in[0].axes, axes)
	sum := c.affine(&value{typ: c.in[0].typ, axes: axes}, aligned[0].with(aligned[1], blendTwo), c.in[2:])
	statistics := c.unusable("has statistics that the check cannot follow", cureTrust)
	c.emit(c.normalized(sum, axes[len(axes)-1:], c.in[2:]), statistics, statistics, sum)
}

func batchNorm(c *call) {
	x := c.in[0]
	if c.integer("training_mode", 0) != 0 || len(c.node.Outputs) > 1 {
		c.refuse("normalises by the statistics of the whole batch, in training mode", "export the model in evaluation mode")
	}
	if c.integer("spatial", 1) == 0 {
		c.across(x.axes[1:]...)
	} else if x.rank() > 1 {
		c.across(x.axes[1])
	}
	c.emit(c.affine(x, c.cellsOf(x), c.in[1:]))
}

func lpNorm(c *call) {
	x := c.in[0]
	c.emit(c.normalized(x, []axis{x.axes[c.axisAttribute(x, -1)]}, nil))
}

func meanVarianceNorm(c *call) {
	x, list := c.in[0], c.numbers("axes", 1)
	if len(list) == 0 {
		list = []int{0, 2, 3}
	}
	if c.opset < 9 {
		list = labelsFrom(0, x.rank())
	}
	_, gone := c.reduceAxes(x, list)
	c.across(gone...)
	sameShape(c)
}
