package proof

import (
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// A model may compute on some of its rows only, as in x[m] = f(x[m]). Such a selection has a symbol
// of its own, which counts as rows in every rule and lines up with no other.

func selectionRules() family {
	return family{
		"NonZero":  {apply: nonZero, varying: first},
		"Compress": {apply: compress, varying: all},
	}
}

// selection is the rows, of all or of another selection, for which a mask is not zero.
type selection struct {
	from size
	mask *value
}

// selectable reports whether a mask has one element for each row of the batch or of a selection.
func (c *call) selectable(mask *value) bool {
	return mask.rank() == 1 && mask.axes[0].size.isRowCount() && !mask.leaks() &&
		c.loops == 0 && c.plan.FixedRows == 0 && !c.plan.Padded && len(c.selections) < maxSelections
}

// selected returns the number of rows that a mask selects.
func (c *call) selected(mask *value) size {
	if !c.selectable(mask) {
		c.refuse("gives a shape that depends on the values of all rows", "do this step outside the model")
	}
	s := selection{mask.axes[0].size, truthOf(mask)}
	at := slices.IndexFunc(c.selections, func(known selection) bool { return known.mask.is(s.mask) })
	if at < 0 {
		at, c.selections = len(c.selections), append(c.selections, s)
	}
	return size{1, string(firstSelection + rune(at))}
}

// selectionOf returns the selection of which s is the size.
func (p *prover) selectionOf(s size) (selection, bool) {
	if !s.isRowCount() || s == rows {
		return selection{}, false
	}
	return p.selections[[]rune(s.symbols)[0]-firstSelection], true
}

// within reports whether every row that inner counts is among those that outer does.
func (p *prover) within(inner, outer size) bool {
	s, isSelection := p.selectionOf(inner)
	return inner == outer || isSelection && p.within(s.from, outer)
}

// A selection may be empty for a request alone, or for a part of a split one, and not in company.
// A node that fails on no rows would so decide between an error and an answer by the grouping.

// takesNoRows lists the operators that run on an empty selection.
var takesNoRows = strings.Fields("Identity Shape Size Cast Neg Abs Exp Log Sqrt Reciprocal Floor Ceil Round Sign Sin Cos Erf Relu LeakyRelu Elu Gelu " +
	"Sigmoid Softplus Tanh Clip IsNaN IsInf Not And Or Xor Add Sub Mul Div Pow Max Min Sum Equal Less LessOrEqual Greater GreaterOrEqual Where " +
	"Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Split Slice ConstantOfShape Range " +
	"NonZero Compress Gather GatherElements GatherND ScatterElements ScatterND " +
	"ReduceSum ReduceSumSquare ReduceMean ReduceMax ReduceMin ReduceL2 ArgMax ArgMin TopK CumSum Softmax LogSoftmax " +
	"MatMul Gemm LayerNormalization If")

// mayBeEmpty reports whether s has a selection for a factor, which no If around the node has found to have rows.
func (p *prover) mayBeEmpty(s size) bool {
	count := s.rowCount()
	return s.hasRows() && count != rows && !slices.ContainsFunc(p.filled, func(filled size) bool { return p.within(filled, count) })
}

// checkEmptySelections refuses a node that is not known to run when no row is selected.
func (c *call) checkEmptySelections() {
	if len(c.selections) == 0 || c.File.Function(c.node) != nil || c.runsOnNoRows() {
		return
	}
	for _, v := range slices.Concat(c.in, c.out) {
		if v != nil && c.mayBeEmpty(volume(v.axes)) {
			c.refuseEmpty()
		}
	}
}

func (c *call) runsOnNoRows() bool {
	switch op := c.node.OpType; {
	case c.node.Domain != "" || !slices.Contains(takesNoRows, op):
		return false
	case op == "MatMul": // ONNX Runtime cannot broadcast an empty operand.
		return c.in[0].rank() >= 2 && c.in[1].rank() == 2
	case op == "ArgMax" || op == "ArgMin": // Of an empty tensor it does not reduce an axis that counts from the end.
		return c.integer("axis", 0) >= 0
	case strings.HasPrefix(op, "Reduce"):
		return !slices.ContainsFunc(c.numbers("axes", 1), func(axis int) bool { return axis < 0 })
	}
	return true
}

func (c *call) refuseEmpty() {
	c.refuse("may fail when none of a request's rows is selected", "export the model so that it computes all rows and picks with Where")
}

// rowsOf returns the rows, or the selection of them, that v has a part for.
func rowsOf(v *value) size { return volume(v.axes).rowCount() }

func nonZero(c *call) {
	x := c.in[0]
	out := &value{typ: tensor.Int64, axes: []axis{axisOf(number(max(x.rank(), 1))), c.freshAxis()}, facts: known(uniform(span.Count))}
	if x.varies() {
		out.axes[1], out.ramp = axisOf(c.selected(x)), &ramp{rowStep: one, among: x.axes[0].size}
	} else if x.rank() == 0 {
		c.refuse("takes a scalar", cureTrust)
	}
	c.emit(out)
}

func compress(c *call) {
	x, mask := c.in[0], c.in[1]
	if c.attribute("axis") == nil {
		x = c.reshaped(x, c.regroup(x.axes, []size{c.fixRows(volume(x.axes))}))
	}
	at, kept := c.axisAttribute(x, 0), c.freshAxis()
	flags, constant := constants(mask.terms)
	switch n, fixed := x.axes[at].size.constant(); {
	case mask.varies() || x.axes[at].varies():
		kept = axisOf(c.selected(mask))
		c.together(x.axes[at], mask.axes[0])
	case constant && fixed && len(flags) == int(n):
		kept = axisOf(number(len(slices.DeleteFunc(flags, func(flag int) bool { return flag == 0 }))))
	}
	out := x.moved(replaced(x.axes, at, kept))
	if x.ramp.isRow() {
		c.follow(c.in[0])
		out.ramp = x.ramp
	}
	c.emit(out)
}
