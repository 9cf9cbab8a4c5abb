package proof

import (
	"fmt"
	"slices"
	"strings"
)

// A model may declare a fixed size for an axis that varies, as LightGBM's do for their labels.
// Kernels go by the real size, but ONNX Runtime's optimiser believes the declared one, and
// infers it for all that follows. So such a value may reach only the outputs, and operators
// that the optimiser does not rewrite by their sizes.

// sizeBlind lists those operators, apart from the ones of ai.onnx.ml, and a Gather that takes the value for its indices.
var sizeBlind = strings.Fields("Identity Cast Neg Abs Exp Log Sqrt Relu Sigmoid Tanh Clip Round Softmax LogSoftmax ArgMax ArgMin TopK " +
	"ReduceMax ReduceMin ReduceSum Add Sub Mul Div Greater Less Equal Not Unsqueeze")

// misdeclared returns the refusal for a value whose axes contradict a declared shape, or nil.
func (c *call) misdeclared(axes []axis, shapes ...[]int) error {
	for _, declared := range shapes {
		for i, a := range axes {
			if len(declared) == len(axes) && declared[i] >= 0 && (a.padded() || a.varies() && c.plan.FixedRows == 0) {
				return c.refusal(fmt.Sprintf("is declared to give the fixed size %d for %s", declared[i], a.subject()),
					"export the model again with that axis dynamic, or remove its stale shapes")
			}
		}
	}
	return nil
}

// inheritedMistake returns what is misdeclared among the node's inputs, if the node can bear that.
func (c *call) inheritedMistake() error {
	at := slices.IndexFunc(c.in, func(v *value) bool { return v != nil && v.misdeclared != nil })
	if at < 0 {
		return nil
	}
	blind := c.node.Domain == domains["ml"] || c.node.Domain == "" && (slices.Contains(sizeBlind, c.node.OpType) || c.node.OpType == "Gather" && at == 1)
	if !blind || slices.ContainsFunc(c.in, func(v *value) bool { return v != nil && v != c.in[at] && !v.invariant() }) {
		refuseIf(c.in[at].misdeclared)
	}
	return c.in[at].misdeclared
}
