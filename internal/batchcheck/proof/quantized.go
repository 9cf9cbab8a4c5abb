package proof

import (
	"github.com/ortlane/ortlane/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// quantizedRules are for the quantised operators whose scales do not come from the batch.
func quantizedRules() family {
	return family{
		"QuantizeLinear DequantizeLinear ms:QuantizeLinear ms:DequantizeLinear": {apply: requantize, varying: first},

		"MatMulInteger":               quantizedProduct(1, 2),
		"QLinearMatMul":               quantizedProduct(3, 1, 2, 6, 7),
		"ms:MatMulIntegerToFloat":     quantizedProduct(1, 2, 4),
		"ms:QGemm":                    {apply: quantizedGemm, varying: first},
		"ms:MatMulNBits":              {apply: matMulNBits, varying: first},
		"ConvInteger":                 quantizedConv(1),
		"QLinearConv":                 quantizedConv(3),
		"ms:QLinearAdd ms:QLinearMul": {apply: quantizedElementwise, varying: first | 1<<3},

		"ms:QLinearSigmoid ms:QLinearLeakyRelu": {apply: sameShape, varying: first},
	}
}

func requantize(c *call) {
	x, scale := c.in[0], c.in[1]
	if volume(scale.axes) != one {
		c.across(x.axes[c.axisAttribute(x, 1)])
		if scale.rank() > 1 {
			c.across(x.axes...)
		}
	}
	out := &value{axes: x.axes}
	if c.node.OpType == "DequantizeLinear" && (x.typ == tensor.Int8 || x.typ == tensor.Uint8) {
		out.typ, out.facts = scale.typ, known(uniform(span.Blend(c.overall(scale).cells[0][0])))
	}
	if c.node.OpType == "QuantizeLinear" && c.has(2) {
		out.typ = c.in[2].typ
	}
	c.emit(out)
}

// codes returns v without what is known of its elements, since 0 does not stand for zero in it.
func codes(v *value) *value { return &value{axes: v.axes} }

// quantizedProduct is for a product of the first input and input right. The inputs
// in scalars could otherwise hold a value for each row.
func quantizedProduct(right int, scalars ...int) rule {
	return rule{varying: first | 1<<right, apply: func(c *call) {
		for _, i := range scalars {
			if c.has(i) && volume(c.in[i].axes) != one {
				c.refuse("has a scale or zero point for each row", cureTrust)
			}
		}
		if c.in[right].varies() {
			for _, v := range c.in[1:] {
				if v != nil && v != c.in[right] && volume(v.axes) != one {
					c.refuse("has a scale or zero point for each column of an input with rows", cureTrust)
				}
			}
		}
		c.emit(codes(c.matMul(codes(c.in[0]), codes(c.in[right]))))
	}}
}

func quantizedGemm(c *call) {
	const right, bias = 3, 6
	out := c.product(codes(c.in[0]), codes(c.in[right]))
	if c.has(bias) {
		c.broadcast(out, c.in[bias])
	}
	c.emit(codes(out))
}

func matMulNBits(c *call) {
	weights := &value{axes: axesOf(number(c.integer("K", 0)), number(c.integer("N", 0))), facts: known(uniform(span.Ordinary))}
	x := c.in[0]
	c.across(x.axes[x.rank()-1])
	out := c.matMul(x, weights)
	c.emit(c.affine(out, out.facts.cells.each(blend), nil))
}

func quantizedConv(weights int) rule {
	return rule{varying: first, apply: func(c *call) { c.emit(codes(c.convolve(c.in[0], c.in[weights], nil))) }}
}

func quantizedElementwise(c *call) {
	axes, _ := c.broadcast(c.in[0], c.in[3])
	c.emit(&value{axes: axes})
}
