package proof

import "github.com/ortlane/ortlane/runtime/tensor"

// This file computes with the elements of small tensors, of which shapes are built.

func truth(b bool) size {
	if b {
		return one
	}
	return size{}
}

// isIndexType reports whether arithmetic on typ is followed element by element.
func isIndexType(typ tensor.Type) bool {
	return typ == tensor.Int64 || typ == tensor.Int32 || typ == tensor.Bool
}

// constantTerms computes operators on two constants. Operands are small enough not to overflow.
var constantTerms = map[string]func(a, b int64) size{
	"Add":            func(a, b int64) size { return number(a + b) },
	"Sub":            func(a, b int64) size { return number(a - b) },
	"Max":            func(a, b int64) size { return number(max(a, b)) },
	"Min":            func(a, b int64) size { return number(min(a, b)) },
	"Equal":          func(a, b int64) size { return truth(a == b) },
	"Less":           func(a, b int64) size { return truth(a < b) },
	"LessOrEqual":    func(a, b int64) size { return truth(a <= b) },
	"Greater":        func(a, b int64) size { return truth(a > b) },
	"GreaterOrEqual": func(a, b int64) size { return truth(a >= b) },
	"And":            func(a, b int64) size { return truth(a != 0 && b != 0) },
	"Or":             func(a, b int64) size { return truth(a != 0 || b != 0) },
	"Div": func(a, b int64) size {
		if b == 0 {
			return unknown
		}
		return number(a / b)
	},
	"Mod": func(a, b int64) size {
		if a < 0 || b <= 0 {
			return unknown
		}
		return number(a % b)
	},
}

// term computes one element of an elementwise node, or gives unknown.
func (c *call) term(operands []size) size {
	op, a := c.node.OpType, operands[0]
	n, isConstant := a.constant()
	switch {
	case len(operands) == 2:
		return c.binaryTerm(op, a, operands[1])
	case op == "Where" && isConstant && n == 0:
		return operands[2]
	case op == "Where" && isConstant:
		return operands[1]
	case op == "Not" && isConstant:
		return truth(n == 0)
	case op == "Abs" && a.countable():
		return a
	case op == "Neg", op == "Abs" && isConstant:
		return a.times(number(-1))
	}
	return unknown
}

func (c *call) binaryTerm(op string, a, b size) size {
	const limit = 1 << 61
	x, aFixed := a.constant()
	y, bFixed := b.constant()
	zero := size{}
	switch f := constantTerms[op]; {
	case a == unknown || b == unknown:
		return unknown
	case op == "Mul":
		return a.times(b)
	case aFixed && bFixed && f != nil && -limit < min(x, y) && max(x, y) < limit:
		return f(x, y)
	case op == "Add" && (a == cached && b == one || a == one && b == cached):
		return length
	case op == "Sub" && a == length && b == one && c.provesSteps():
		return cached
	case op == "Equal" && a == b:
		return one
	case op == "Equal" && a.countable() != b.countable(), op == "Sub" && a == b:
		return zero
	case a.positive() && b == zero && comparesOrder(op):
		return f(1, 0)
	case a.countable() && a.has(rows) && b == zero && comparesOrder(op):
		rest, _ := a.over(rows) // There is always a row, so the other factors decide.
		return c.binaryTerm(op, rest, b)
	case a == zero && b.positive() && comparesOrder(op):
		return f(0, 1)
	case op == "Max" && a.positive() && bFixed && y <= 1:
		return a
	case op == "Max" && b.positive() && aFixed && x <= 1:
		return b
	case op == "Add" && !aFixed && a.symbols == b.symbols && max(x, y) < limit:
		return size{x + y, a.symbols}
	case (op == "Add" || op == "Sub") && b == zero, (op == "Max" || op == "Min") && a == b:
		return a
	case op == "Add" && a == zero:
		return b
	case op == "Div" && a.countable():
		if quotient, exact := a.over(b); exact {
			return quotient
		}
	}
	if !a.varies() && !b.varies() && a.countable() && b.countable() && (op == "Add" || op == "Div" || op == "Max" || op == "Min" || comparesOrder(op)) {
		return c.symbols.derive(op, a, b)
	}
	return unknown
}

func comparesOrder(op string) bool {
	return op == "Equal" || op == "Less" || op == "LessOrEqual" || op == "Greater" || op == "GreaterOrEqual"
}

// combineTerms returns the elements of an elementwise node's output, if they can be followed.
func (c *call) combineTerms(axes []axis) []size {
	inputs := make([][]size, len(c.in))
	anyKnown := false
	for _, v := range c.in {
		if !isIndexType(v.typ) {
			return nil
		}
		anyKnown = anyKnown || v.terms != nil
	}
	if _, small := smallShape(axes); !small || !anyKnown {
		return nil
	}
	for i, v := range c.in {
		inputs[i] = broadcastTerms(c.contents(v), v.axes, axes)
	}
	terms := make([]size, len(inputs[0]))
	operands := make([]size, len(inputs))
	for k := range terms {
		for i := range inputs {
			operands[i] = inputs[i][k]
		}
		terms[k] = c.term(operands)
		for i, operand := range operands {
			if terms[k] == unknown && operand.varies() {
				c.refuseLeak(c.in[i])
			}
		}
	}
	return terms
}

// rearranged returns the elements of a tensor on axes. at turns the coordinates of
// each into those in terms, which lie on from. Both shapes are small.
func rearranged(terms []size, from, axes []axis, at func(coordinates []int) []int) []size {
	out := make([]size, volume(axes).factor)
	for k := range out {
		coordinates := make([]int, len(axes))
		for i, rest := len(axes)-1, k; i >= 0; i-- {
			n := int(axes[i].size.factor)
			coordinates[i], rest = rest%n, rest/n
		}
		offset := 0
		for i, coordinate := range at(coordinates) {
			offset = offset*int(from[i].size.factor) + coordinate
		}
		out[k] = terms[offset]
	}
	return out
}

func broadcastTerms(terms []size, from, axes []axis) []size {
	return rearranged(terms, from, axes, func(at []int) []int {
		at = at[len(axes)-len(from):]
		for i, a := range from {
			if a.size == one {
				at[i] = 0
			}
		}
		return at
	})
}

// picked returns v with only the given positions of one axis, which does not vary.
func (c *call) picked(v *value, axis int, positions []int) *value {
	out := v.moved(replaced(v.axes, axis, axisOf(number(len(positions)))))
	if _, small := smallShape(out.axes); small && v.terms != nil {
		out.terms = rearranged(c.contents(v), v.axes, out.axes, func(at []int) []int {
			at[axis] = positions[at[axis]]
			return at
		})
	}
	return out
}
