package proof

import (
	"slices"
	"strings"
)

// spatialRules are for the operators on images and signals.
func spatialRules() family {
	return family{
		"Conv":                       {apply: func(c *call) { c.emit(c.convolve(c.in[0], c.in[1], c.in[2:])) }, varying: first},
		"ms:FusedConv":               {apply: fusedConv, varying: first | 1<<3},
		"ConvTranspose":              {apply: convTranspose, varying: first},
		"MaxPool AveragePool LpPool": {apply: pool, varying: first},
		"GlobalAveragePool GlobalMaxPool GlobalLpPool": {apply: globalPool, varying: first},
		"Resize Upsample":           {apply: resize, varying: first},
		"DepthToSpace SpaceToDepth": {apply: shuffleBlocks, varying: first},
		"GridSample ms:GridSample":  {apply: gridSample, varying: all},
		"STFT":                      {apply: shortFourier, varying: first},
		"DFT":                       {apply: fourier, varying: first},
	}
}

// window is how a kernel slides along one axis.
type window struct{ reach, stride, before, after int }

// slide returns the axes after the first two once a kernel has slid over them.
func (c *call) slide(x *value, kernel []int) []axis {
	attribute := func(name string, i, otherwise int) int {
		if list := c.given(name).Ints; len(list) > 0 {
			return int(list[i])
		}
		return otherwise
	}
	axes := slices.Clone(x.axes[2:])
	for i, a := range axes {
		w := window{reach: (kernel[i]-1)*attribute("dilations", i, 1) + 1, stride: attribute("strides", i, 1)}
		switch mode := c.given("auto_pad").String; {
		case strings.HasPrefix(mode, "SAME") && w.stride == 1 && w.reach == kernel[i]:
			w.before = (w.reach - 1) / 2 // Only whether a kernel reaches ahead matters, not how far.
			w.after = w.reach - 1 - w.before
		case strings.HasPrefix(mode, "SAME"):
			c.across(a)
			axes[i] = c.freshAxis()
			if n, fixed := a.size.constant(); fixed && w.reach == kernel[i] {
				axes[i] = axisOf(number(stepsBetween(0, int(n), w.stride)))
			}
			continue
		case mode != "VALID":
			w.before, w.after = attribute("pads", i, 0), attribute("pads", i+len(axes), 0)
		}
		axes[i] = c.slideAxis(a, w)
	}
	return axes
}

func (c *call) slideAxis(a axis, w window) axis {
	keepsSize := w.stride == 1 && w.before+w.after == w.reach-1
	n, fixed := a.size.constant()
	room := int(n) + w.before + w.after - w.reach
	switch {
	case keepsSize && (!a.varies() || w.reach == 1 || a.size == length && w.after == 0):
		return a
	case a.size.hasRows():
		c.refuseAlong("slides over", a)
	case a.varies():
		c.refuse("reaches from real positions into the padding, or changes the length", "make the window causal, or do without padding")
	case fixed && room >= 0 && (room%w.stride == 0 || c.integer("ceil_mode", 0) == 0):
		return axisOf(number(room/w.stride + 1))
	case fixed && room >= 0 && (room/w.stride+1)*w.stride < int(n)+w.before:
		return axisOf(number(room/w.stride + 2))
	}
	return c.freshAxis()
}

// slid returns the cells of x after a window has blended neighbours.
func (c *call) slid(x *value) cells {
	in := c.cellsOf(x)
	for _, a := range x.axes[2:] {
		if a.padded() {
			in = in.collapse(a.slot, whole)
		}
	}
	return in.each(blend)
}

func (c *call) convolve(x, weights *value, bias []*value) *value {
	c.needsRank(x.rank() == weights.rank())
	c.across(x.axes[1])
	kernel := make([]int, weights.rank()-2)
	for i, a := range weights.axes[2:] {
		n, fixed := a.size.constant()
		if !fixed {
			c.refuse("has a kernel of unknown size", cureTrust)
		}
		kernel[i] = int(n)
	}
	axes := slices.Concat([]axis{x.axes[0], weights.axes[0]}, c.slide(x, kernel))
	c.work += float64(volume(axes).factor) * float64(volume(weights.axes[1:]).factor)
	return c.affine(x.moved(axes), c.slid(x), append([]*value{weighed(weights)}, bias...))
}

func fusedConv(c *call) {
	out := c.convolve(c.in[0], c.in[1], nil)
	if c.has(3) {
		c.inStep(out.axes, c.in[3].axes)
	}
	c.emit(&value{typ: out.typ, axes: out.axes})
}

// perRow returns the axes of an output that is computed from all of each row of x, with sizes that are not followed.
func (c *call) perRow(x *value, rank int) []axis {
	c.across(x.axes[1:]...)
	axes := []axis{x.axes[0]}
	for len(axes) < rank {
		axes = append(axes, c.freshAxis())
	}
	return axes
}

func convTranspose(c *call) {
	x, weights := c.in[0], c.in[1]
	axes := c.perRow(x, x.rank())
	axes[1] = axisOf(weights.axes[1].size.times(number(c.integer("group", 1))))
	c.work += float64(volume(x.axes).factor) * float64(volume(weights.axes[1:]).factor)
	c.emit(&value{typ: x.typ, axes: axes})
}

func pool(c *call) {
	x := c.in[0]
	axes := slices.Concat(x.axes[:2], c.slide(x, c.numbers("kernel_shape", 1)))
	c.emit(&value{typ: x.typ, axes: axes, facts: known(c.slid(x))},
		c.unusable("gives indices that count from the start of the batch", "export the model without the indices"))
}

func globalPool(c *call) {
	x := c.in[0]
	c.across(x.axes[2:]...)
	axes := slices.Concat(x.axes[:2], slices.Repeat(axesOf(one), x.rank()-2))
	c.emit(&value{typ: x.typ, axes: axes, facts: known(c.cellsOf(x).each(blend))})
}

func resize(c *call) {
	x, list := c.in[0], c.numbers("axes", len(c.in))
	if list == nil {
		list = labelsFrom(0, x.rank())
	}
	// Of the ways to map coordinates, these two move them even at scale 1.
	mode := c.given("coordinate_transformation_mode").String
	policy := c.given("keep_aspect_ratio_policy").String
	distorts := strings.HasPrefix(mode, "tf_") || policy != "" && policy != "stretch"

	// Interpolation gives a neighbour the weight 0 even at scale 1, which lets its NaN through.
	// Only the first axis of images and volumes is spared.
	if kernel := c.given("mode").String; kernel != "" && kernel != "nearest" {
		for i, a := range x.axes {
			if a.varies() && (i > 0 || x.rank() < 4) {
				c.refuseAlong("interpolates along", a)
			}
		}
	}

	given, bySize := min(len(c.in)-1, 2), false
	if c.has(3) && volume(c.in[3].axes) != (size{}) {
		given, bySize = 3, true
	}
	terms := c.sizes("", given)
	axes := slices.Clone(x.axes)
	for k, i := range list {
		a := &axes[c.index(i, x.rank())]
		target := terms[k]
		if !bySize {
			target = a.size.times(target)
		}
		switch {
		case !distorts && c.fixRows(target) == c.fixRows(a.size):
		case a.varies():
			c.refuseAlong("resamples", *a)
		case terms[k].varies():
			c.refuseLeak(c.in[given])
		case distorts:
			*a = c.freshAxis()
		default:
			*a = axisOf(c.dimension(target))
		}
	}
	c.emit(&value{typ: x.typ, axes: axes, facts: known(c.cellsOf(x).each(blend))})
}

func shuffleBlocks(c *call) {
	x, block := c.in[0], number(c.integer("blocksize", 1))
	axes := c.perRow(x, x.rank())
	for i := 1; i < len(axes); i++ {
		factor := block
		if i == 1 {
			factor = block.times(block)
		}
		if grows := (i == 1) == (c.node.OpType == "SpaceToDepth"); grows {
			axes[i] = axisOf(x.axes[i].size.times(factor))
		} else if s, exact := x.axes[i].size.over(factor); exact {
			axes[i] = axisOf(s)
		}
	}
	c.emit(x.moved(axes))
}

func gridSample(c *call) {
	x, grid := c.in[0], c.in[1]
	c.together(x.axes[0], grid.axes[0])
	c.across(x.axes[1:]...)
	c.across(grid.axes[1:]...)
	c.emit(&value{typ: x.typ, axes: slices.Concat(x.axes[:2], grid.axes[1:grid.rank()-1])})
}

func shortFourier(c *call) {
	axes := c.perRow(c.in[0], 4)
	axes[3] = axisOf(number(2))
	c.emit(&value{typ: c.in[0].typ, axes: axes})
}

func fourier(c *call) {
	x, along := c.in[0], c.integer("axis", 1)
	switch {
	case c.has(2):
		along = c.numbers("", 2)[0]
	case c.opset >= 20:
		along = -2
	}
	at, last := c.index(along, x.rank()), x.rank()-1
	c.across(x.axes[at], x.axes[last])
	c.emit(&value{typ: x.typ, axes: replaced(replaced(x.axes, at, c.freshAxis()), last, c.freshAxis())})
}
