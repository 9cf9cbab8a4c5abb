package proof

import (
	"cmp"
	"math"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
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

		"ms:QLinearSoftmax":                    {apply: quantizedSoftmax, varying: first},
		"ms:QLinearWhere":                      {apply: quantizedWhere, varying: first | second | 1<<4},
		"ms:QLinearConcat":                     {apply: quantizedConcat, varying: all},
		"ms:QLinearConv":                       {apply: inEitherOrder(quantizedConv(3).apply), varying: first},
		"ms:QLinearAveragePool ms:NhwcMaxPool": {apply: inEitherOrder(pool), varying: first},
		"ms:QLinearGlobalAveragePool":          {apply: inEitherOrder(globalPool), varying: first},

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
	scales, zero := c.overall(scale).cells[0][0], span.Exactly(0)
	if c.has(2) {
		zero = c.overall(c.in[2]).cells[0][0]
	}
	if c.node.OpType == "DequantizeLinear" {
		c.emit(c.dequantized(x, scales, zero))
	} else {
		c.emit(c.quantized(x, scales, zero))
	}
}

// codeRanges has the least and the greatest code of the types whose values are followed.
var codeRanges = map[tensor.Type][2]float64{
	tensor.Int8: {math.MinInt8, math.MaxInt8}, tensor.Uint8: {0, math.MaxUint8},
	tensor.Int16: {math.MinInt16, math.MaxInt16}, tensor.Uint16: {0, math.MaxUint16},
	tensor.Int4: {-8, 7}, tensor.Uint4: {0, 15}, tensor.Int32: {math.MinInt32, math.MaxInt32},
}

func (c *call) quantized(x *value, scale, zero span.Span) *value {
	out := &value{typ: cmp.Or(tensor.Type(c.integer("output_dtype", 0)), tensor.Uint8), axes: x.axes}
	if c.has(2) {
		out.typ = c.in[2].typ
	}
	if codes, followed := codeRanges[out.typ]; followed {
		out.facts = known(c.cellsOf(x).each(func(s span.Span) span.Span { return span.Quantize(span.Div(s, scale), zero, codes[0], codes[1]) }))
	}
	if x.softmax {
		c.keepShortSoftmaxes(scale)
	}
	return out
}

// keepShortSoftmaxes keeps the length of the requests that are too short for QLinearSoftmax, into which ONNX
// Runtime may fuse a softmax. That overflows unless its length times the output's scale exceeds e to the -5.
func (c *call) keepShortSoftmaxes(scale span.Span) {
	for n := 1; n <= maxNeededLength; n++ {
		if span.Greater(scale, span.Exactly(1.01*math.Exp(-5)/float64(n))).Is(1) {
			c.plan.MinPadLength = max(c.plan.MinPadLength, n)
			return
		}
	}
	c.refuse("quantises a softmax so finely that ONNX Runtime's answer may depend on the length", "quantise it over the range from 0 to 1")
}

func (c *call) dequantized(x *value, scale, zero span.Span) *value {
	out := &value{typ: cmp.Or(tensor.Type(c.integer("output_dtype", 0)), c.in[1].typ), axes: x.axes}
	if codes, followed := codeRanges[x.typ]; followed {
		out.facts = known(c.cellsOf(weighed(x)).each(func(s span.Span) span.Span {
			return span.Mul(span.Sub(span.Quantize(s, span.Exactly(0), codes[0], codes[1]), zero), scale).As(out.typ)
		}))
	}
	return out
}

func quantizedSoftmax(c *call) {
	c.across(c.softmaxAxes(int64(c.integer("opset", 0)))...)
	c.emit(codes(c.in[0]))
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

func quantizedWhere(c *call) {
	axes, _ := c.broadcast(c.in[0], c.in[1], c.in[4])
	c.emit(&value{axes: axes})
}

// quantizedConcat takes the output's scale and zero point, and then each part with its own.
func quantizedConcat(c *call) {
	var parts []*value
	for i, v := range c.in {
		if i%3 == 2 {
			parts = append(parts, codes(v))
		} else {
			c.across(v.axes...)
		}
	}
	c.emit(codes(c.concat(parts, c.axisAttribute(parts[0], 0))))
}

// inEitherOrder adapts the rule for an image with its channels first to a quantised one that may have them last.
func inEitherOrder(apply func(*call)) func(*call) {
	return func(c *call) {
		x, last := c.in[0], c.integer("channels_last", 0) != 0 || c.node.OpType == "NhwcMaxPool"
		if x.leaks() {
			c.refuseLeak(x)
		}
		c.across(x.axes[1:]...)
		if n := x.rank(); last {
			c.in[0] = &value{axes: slices.Concat(x.axes[:1], x.axes[n-1:], x.axes[1:n-1])}
			defer func() { c.in[0] = x }()
		}
		apply(c)
		out := c.out[0].axes
		if last {
			out = slices.Concat(out[:1], out[2:], out[1:2])
		}
		c.out[0] = &value{axes: out}
	}
}
