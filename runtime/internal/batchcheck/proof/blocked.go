package proof

import "slices"

// blockedRules are for the NCHWc operators, which ONNX Runtime leaves in the models that it saves
// after optimising. They hold the channels of an image in blocks, so that only the first axis
// means what it says.
func blockedRules() family {
	onFirstAxis := func(apply func(*call), varying inputSet) rule {
		return rule{varying: varying, apply: func(c *call) {
			c.across(c.in[0].axes[1:]...)
			apply(c)
		}}
	}
	return family{
		"nchwc:ReorderInput":                          onFirstAxis(toBlocks, first),
		"nchwc:ReorderOutput":                         onFirstAxis(fromBlocks, first),
		"nchwc:Conv":                                  onFirstAxis(fusedConv, first|1<<3),
		"nchwc:Upsample":                              onFirstAxis(upsampleBlocks, first),
		"nchwc:MaxPool nchwc:AveragePool":             onFirstAxis(pool, first),
		"nchwc:GlobalMaxPool nchwc:GlobalAveragePool": onFirstAxis(globalPool, first),
	}
}

// toBlocks fills the channels up to the processor's block, whose size the graph does not tell.
func toBlocks(c *call) {
	x := c.in[0]
	plane := x.axes[2:]
	if c.integer("channels_last", 0) != 0 {
		plane = x.axes[1 : x.rank()-1]
	}
	c.emit(&value{typ: x.typ, axes: slices.Concat([]axis{x.axes[0], c.freshAxis()}, plane)})
}

func fromBlocks(c *call) {
	x, channels := c.in[0], axisOf(number(c.integer("channels", 0)))
	axes := replaced(x.axes, 1, channels)
	if c.integer("channels_last", 0) != 0 {
		axes = append(replaced(x.axes, 1), channels)
	}
	c.emit(&value{typ: x.typ, axes: axes})
}

func upsampleBlocks(c *call) {
	x := c.in[0]
	axes := slices.Clone(x.axes)
	for i, scale := range c.given("scales").Ints {
		if scale != 1 {
			c.across(axes[i])
			axes[i] = axisOf(axes[i].size.times(number(scale)))
		}
	}
	c.emit(&value{typ: x.typ, axes: axes})
}
