package proof

import (
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// productRules are for matrix products, all of which are treated as Einsum is.
func productRules() family {
	return family{
		"MatMul":            {apply: plainMatMul, varying: all},
		"ms:FusedMatMul":    {apply: fusedMatMul, varying: all},
		"Gemm ms:FusedGemm": {apply: gemm, varying: all},
		"Einsum":            {apply: einsum, varying: all},
	}
}

// contract multiplies operands, and sums over the labels below count that are not kept.
func (c *call) contract(count int, kept []int, operands ...operand) *value {
	for i := range operands {
		operands[i].value = weighed(operands[i].value)
	}
	axes, aligned := c.align(count, operands...)
	terms := aligned[0]
	for _, next := range aligned[1:] {
		terms = terms.with(next, span.Mul)
	}
	var gone []axis
	for label, a := range axes {
		if !slices.Contains(kept, label) {
			gone = append(gone, a)
		}
	}
	out := &value{typ: operands[0].typ, facts: known(c.sum(terms, gone))}
	for _, label := range kept {
		out.axes = append(out.axes, axes[label])
	}
	c.work += float64(volume(axes).factor)
	return out
}

func (c *call) matMul(a, b *value) *value {
	batch := max(a.rank(), b.rank(), 2) - 2
	row, column, inner := batch, batch+1, batch+2
	kept, left, right := labelsFrom(0, batch), []int{inner}, []int{inner}
	if a.rank() > 1 {
		left, kept = append(labelsFrom(batch+2-a.rank(), batch), row, inner), append(kept, row)
	}
	if b.rank() > 1 {
		right, kept = append(labelsFrom(batch+2-b.rank(), batch), inner, column), append(kept, column)
	}
	return c.contract(batch+3, kept, operand{a, left}, operand{b, right})
}

// product returns alpha × a × b, with a and b transposed as the attributes say.
func (c *call) product(a, b *value) *value {
	flip := func(v *value, attribute string) *value {
		if n := v.rank(); c.integer(attribute, 0) != 0 && n > 1 {
			return v.moved(slices.Concat(v.axes[:n-2], []axis{v.axes[n-1], v.axes[n-2]}))
		}
		return v
	}
	out := c.matMul(flip(a, "transA"), flip(b, "transB"))
	out.facts = known(c.scaled(out.facts.cells, "alpha"))
	return out
}

func (c *call) scaled(in cells, attribute string) cells {
	if a := c.attribute(attribute); a != nil {
		return in.with(uniform(span.Exactly(float64(a.Float))), span.Mul)
	}
	return in
}

func plainMatMul(c *call) {
	c.checkVectorProduct(c.in[0].transposed)
	c.emit(c.matMul(c.in[0], c.in[1]))
}

// checkVectorProduct refuses a transposed matrix times a vector. ONNX Runtime fuses the two into
// a FusedMatMul, which then reads the matrix as if it were not transposed.
func (c *call) checkVectorProduct(transposed bool) {
	a := c.in[0]
	if transposed && a.rank() > 1 && c.in[1].rank() == 1 && slices.ContainsFunc(a.axes[a.rank()-2:], axis.varies) {
		c.refuse("multiplies a transposed matrix by a vector, for which ONNX Runtime may read the wrong elements", "export the model with a matrix of one column for the vector")
	}
}

// passesTranspose reports whether the node is a Transpose, or one that the optimiser may move a Transpose past.
func (c *call) passesTranspose() bool {
	switch c.node.OpType {
	case "Transpose":
		return true
	case "MatMul", "Gemm", "Conv", "Shape", "Size":
		return false
	}
	return slices.ContainsFunc(c.in, func(v *value) bool { return v != nil && v.transposed })
}

func fusedMatMul(c *call) {
	c.checkVectorProduct(c.in[0].transposed || c.integer("transA", 0) != 0)
	if c.integer("transBatchA", 0) != 0 || c.integer("transBatchB", 0) != 0 {
		c.refuse("moves its batch axes", cureTrust)
	}
	c.emit(c.product(c.in[0], c.in[1]))
}

func gemm(c *call) {
	c.needsRank(c.in[0].rank() <= 2)
	out := c.product(c.in[0], c.in[1])
	if c.has(2) {
		axes, aligned := c.broadcast(out, c.in[2])
		c.inStep(out.axes, axes)
		out = &value{typ: out.typ, axes: axes, facts: known(aligned[0].with(c.scaled(aligned[1], "beta"), span.Add))}
	}
	if c.attribute("activation") != nil {
		out.facts = known(out.facts.cells.each(blend))
	}
	c.emit(out)
}

func einsum(c *call) {
	const ellipsis, letters = "...", 128 // Letters are their own labels; those of the ellipsis follow.
	left, right, explicit := strings.Cut(strings.ReplaceAll(c.given("equation").String, " ", ""), "->")
	subscripts := strings.Split(left, ",")
	hidden := 0
	for i, s := range subscripts {
		if strings.Contains(s, ellipsis) {
			hidden = max(hidden, c.in[i].rank()-len(s)+len(ellipsis))
		}
	}
	labelsOf := func(s string, rank int) (labels []int) {
		before, after, _ := strings.Cut(s, ellipsis)
		for _, letter := range []byte(before) {
			labels = append(labels, int(letter))
		}
		labels = append(labels, labelsFrom(letters+hidden-(rank-len(before)-len(after)), letters+hidden)...)
		for _, letter := range []byte(after) {
			labels = append(labels, int(letter))
		}
		return labels
	}

	operands := make([]operand, len(c.in))
	for i, v := range c.in {
		operands[i] = operand{v, labelsOf(subscripts[i], v.rank())}
		for k, label := range operands[i].labels {
			if slices.Index(operands[i].labels, label) != k {
				c.across(v.axes[k], v.axes[slices.Index(operands[i].labels, label)])
			}
		}
	}
	if !explicit {
		right = ellipsis
		for letter := 'A'; letter <= 'z'; letter++ {
			if strings.Count(left, string(letter)) == 1 {
				right += string(letter)
			}
		}
	}
	rank := len(right)
	if strings.Contains(right, ellipsis) {
		rank += hidden - len(ellipsis)
	}
	c.emit(c.contract(letters+hidden, labelsOf(right, rank), operands...))
}
