package proof

import (
	"cmp"
	"math"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func elementwiseRules() family {
	anything := func(span.Span) span.Span { return span.Anything }
	anyOfTwo := func(_, _ span.Span) span.Span { return span.Anything }
	return family{
		"Neg":                 unary(span.Neg),
		"Abs":                 unary(span.Abs),
		"Exp":                 unary(span.Exp),
		"Sqrt":                unary(span.Rising(math.Sqrt)),
		"Log":                 unary(logarithm),
		"Tanh":                unary(span.Rising(math.Tanh)),
		"Erf":                 unary(span.Rising(math.Erf)),
		"Floor":               unary(span.Rising(math.Floor)),
		"Ceil":                unary(span.Rising(math.Ceil)),
		"Round":               unary(span.Rising(math.RoundToEven)),
		"Relu":                unary(func(s span.Span) span.Span { return span.Max(s, span.Exactly(0)) }),
		"Reciprocal":          unary(func(s span.Span) span.Span { return span.Div(span.Exactly(1), s) }),
		"Sigmoid HardSigmoid": unary(span.Squash),
		"Sin Cos":             unary(span.Wave),
		"Softplus Shrink":     unary(blend),
		"Atan Asinh Sign Softsign LeakyRelu ThresholdedRelu Elu Selu Celu Gelu Mish HardSwish Swish ms:Gelu ms:QuickGelu": unary(span.Activation),
		"Tan Asin Acos Sinh Cosh Acosh Atanh BitwiseNot ml:Binarizer":                                                     unary(anything),

		"Not":   unaryTest(span.Not),
		"IsNaN": unaryTest(span.IsNaN),
		"IsInf": unaryTest(span.IsInf),

		"Add Sum":                 binary(span.Add),
		"Sub":                     binary(span.Sub),
		"Mul":                     binary(span.Mul),
		"Div":                     binary(span.Div),
		"Pow":                     binary(span.Pow),
		"Max":                     binary(span.Max),
		"Min":                     binary(span.Min),
		"Mean PRelu":              binary(blendTwo),
		"ms:BiasGelu ms:FastGelu": {apply: biasedActivation, varying: first},
		"Mod BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat": binary(anyOfTwo),

		"Equal":          comparison(span.Equal),
		"Less":           comparison(span.Less),
		"LessOrEqual":    comparison(span.LessOrEqual),
		"Greater":        comparison(span.Greater),
		"GreaterOrEqual": comparison(span.GreaterOrEqual),
		"And":            binary(span.And),
		"Or":             binary(span.Or),
		"Xor":            binary(span.Xor),

		"Where":    {apply: where, varying: all},
		"Clip":     {apply: clip, varying: first},
		"Cast":     {apply: func(c *call) { cast(c, tensor.Type(c.integer("to", 0))) }, varying: first},
		"CastLike": {apply: func(c *call) { c.follow(c.in[1]); cast(c, c.in[1].typ) }, varying: all},
		"Dropout":  {apply: dropout, varying: first, containers: true, strict: true},

		"RegexFullMatch ml:LabelEncoder ml:CategoryMapper": {apply: sameShape, varying: first},
	}
}

// sameShape is for an elementwise operator of whose results nothing is known.
func sameShape(c *call) { c.emit(&value{axes: c.in[0].axes}) }

// sameType stands for the type of a node's first input.
const sameType = tensor.Undefined

func unary(f func(span.Span) span.Span) rule { return elementwise(sameType, f, nil) }

func unaryTest(f func(span.Span) span.Span) rule { return elementwise(tensor.Bool, f, nil) }

func binary(f func(a, b span.Span) span.Span) rule { return elementwise(sameType, nil, f) }

func comparison(f func(a, b span.Span) span.Span) rule { return elementwise(tensor.Bool, nil, f) }

// elementwise is for an operator that applies each to its one input, or folds its inputs with combine.
func elementwise(typ tensor.Type, each func(span.Span) span.Span, combine func(a, b span.Span) span.Span) rule {
	return rule{varying: all, apply: func(c *call) {
		if c.attribute("broadcast") != nil && c.attribute("axis") != nil {
			c.refuse("broadcasts as opsets below 7 did", "convert the model to a newer opset")
		}
		if test := cmp.Or(c.testEmptiness(), c.compareWithLast()); test != nil {
			c.emit(test)
			return
		}
		axes, in := c.broadcast(c.in...)
		out := &value{typ: cmp.Or(typ, c.in[0].typ), axes: axes, terms: c.combineTerms(axes), ramp: c.combineRamps(axes)}
		if c.plan.Padded {
			if d, isDistance := c.distance(axes); isDistance && (c.node.OpType == "Sub" || comparesOrder(c.node.OpType)) {
				in = []cells{d, {}}
			}
			result := in[0]
			if each != nil {
				result = result.each(each)
			}
			for _, next := range in[1:] {
				result = result.with(next, combine)
			}
			out.facts = known(result.each(func(s span.Span) span.Span { return s.As(out.typ) }))
		}
		c.emit(out)
	}}
}

// logarithm keeps a bound that underflows to 0 from passing for a finite one.
func logarithm(s span.Span) span.Span {
	if !span.Greater(s, span.Exactly(0)).Is(1) {
		return span.Anything
	}
	return span.Rising(math.Log)(s)
}

func biasedActivation(c *call) {
	facts := c.cellsOf(c.in[0]).each(blend)
	if c.has(1) {
		c.across(c.in[0].axes[c.in[0].rank()-1])
		facts = facts.with(c.cellsOf(c.in[1]), blendTwo)
	}
	c.emit(&value{typ: c.in[0].typ, axes: c.in[0].axes, facts: known(facts)})
}

func where(c *call) {
	axes, in := c.broadcast(c.in...)
	// PyTorch's attention puts zeros for the weights of a query that sees no key.
	if test := truthOf(c.in[0]).madeBy("IsNaN"); test != nil && test.in[0].is(c.in[2]) {
		in[2] = in[2].each(span.Span.WithoutNaN)
	}
	var out cells
	for i := range out {
		for j := range classes {
			out[i][j] = span.Where(in[0][i][j], in[1][i][j], in[2][i][j])
		}
	}
	c.emit(&value{typ: c.in[1].typ, axes: axes, facts: known(out), terms: c.combineTerms(axes)})
}

func clip(c *call) {
	x := c.in[0]
	out := c.cellsOf(x)
	for i, side := range []struct {
		name  string
		limit func(a, b span.Span) span.Span
	}{{"min", span.Max}, {"max", span.Min}} {
		if a := c.attribute(side.name); a != nil {
			out = out.with(uniform(span.Exactly(float64(a.Float))), side.limit)
		} else if c.has(i + 1) {
			out = out.with(c.cellsOf(c.in[i+1]), side.limit)
		}
	}
	clipped := &value{typ: x.typ, axes: x.axes, facts: known(out)}
	if c.has(1) && c.has(2) && isIndexType(x.typ) {
		if limits := slices.Concat(c.in[1].terms, c.in[2].terms); len(limits) == 2 {
			clipped.ramp = offsetsOf(&value{terms: limits}, nil)
		}
		if isNumber(c.in[1], 0) {
			clipped.ramp = fixedOffsets(c.in[2])
		}
	}
	c.emit(clipped)
}

func cast(c *call, to tensor.Type) {
	x := c.in[0]
	if test := c.testEmptiness(); test != nil {
		c.emit(test)
		return
	}
	if to == x.typ && to != tensor.Undefined {
		c.follow(x)
		c.emit(x)
		return
	}
	out := &value{typ: to, axes: x.axes, facts: known(c.cellsOf(x).each(func(s span.Span) span.Span { return s.As(to) }))}
	if x.ramp.simple() && (to == tensor.Int64 || to == tensor.Int32) {
		c.follow(x)
		out.ramp = x.ramp
	}
	if x.terms != nil {
		out.terms = make([]size, len(x.terms))
		for i, t := range c.contents(x) {
			out.terms[i] = castTerm(t, to)
			if out.terms[i] == unknown && t.varies() {
				c.refuseLeak(x)
			}
		}
	}
	c.emit(out)
}

func castTerm(t size, to tensor.Type) size {
	n, isConstant := t.constant()
	fits := func(limit int64) bool { return -limit <= n && n <= limit }
	switch {
	case to == tensor.Bool && isConstant:
		return truth(n != 0)
	case to == tensor.Bool && t.positive():
		return one
	case to == tensor.Int64, to == tensor.Int32 && fits(math.MaxInt32), (to == tensor.Float32 || to == tensor.Float64) && fits(maxWholeFloat):
		return t
	}
	return unknown
}

func dropout(c *call) {
	if c.has(2) && (len(c.in[2].terms) != 1 || c.in[2].terms[0] != size{}) {
		c.refuse("may draw random numbers, in training mode", "export the model in evaluation mode")
	}
	x := c.in[0]
	c.emit(&value{kind: x.kind, typ: x.typ, axes: x.axes, facts: x.facts}, &value{kind: x.kind, typ: tensor.Bool, axes: x.axes})
}
