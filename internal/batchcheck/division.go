package batchcheck

import (
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The operators that tell the type of their first output without a declaration.
var (
	floatOps = strings.Fields("Sqrt Exp Log Tanh Sigmoid Softmax Softplus Reciprocal Conv LayerNormalization BatchNormalization")
	// sameTypeOps give the type of their first input, and uniformOps that of all their inputs.
	sameTypeOps = strings.Fields("Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Gather Abs Neg Relu Pow " +
		"ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare")
	uniformOps = strings.Fields("Add Sub Mul Div Mod Max Min Clip Concat MatMul Gemm")
	// copyOps give only elements of their first input.
	copyOps = strings.Fields("Identity Reshape Squeeze Unsqueeze")
)

// fatalDivision returns a node that could end the process on inputs that no caller gave, or nil.
func (q *Question) fatalDivision() *onnxfile.Node {
	if !q.ZeroDivisorIsFatal || q.File == nil {
		return nil
	}
	found := firstIntegerDivision(q.File.Graph)
	for _, f := range q.File.Functions {
		if found == nil {
			found = firstIntegerDivision(&onnxfile.Graph{Nodes: f.Nodes, ValueInfo: f.ValueInfo})
		}
	}
	return found
}

// firstIntegerDivision returns a Div or Mod that is known neither to work on floats nor to
// have a constant divisor. It looks at all nodes, since ORT also runs those that no wanted
// output needs. What a subgraph takes from around it counts as unknown.
func firstIntegerDivision(top *onnxfile.Graph) *onnxfile.Node {
	for g := range top.Graphs() {
		floats, constants := map[string]bool{}, map[string]bool{}
		for _, spec := range slices.Concat(g.Inputs, g.Outputs, g.ValueInfo) {
			floats[spec.Name] = isFloatType(spec.Type)
		}
		for _, t := range g.Initializers {
			floats[t.Name], constants[t.Name] = isFloatType(t.Type), true
		}
		for _, n := range g.Nodes {
			if n.Domain != "" || len(n.Outputs) == 0 {
				continue
			}
			out := n.Outputs[0]
			floats[out] = floats[out] || givesFloats(n, floats)
			switch {
			case n.OpType == "Constant":
				constants[out] = true
			case len(n.Inputs) == 0:
			case n.OpType == "Cast" || slices.Contains(copyOps, n.OpType):
				constants[out] = constants[n.Inputs[0]]
			case n.OpType == "Div" || n.OpType == "Mod":
				if !floats[out] && !constants[n.Inputs[len(n.Inputs)-1]] {
					return n
				}
			}
		}
	}
	return nil
}

func givesFloats(n *onnxfile.Node, floats map[string]bool) bool {
	switch to, value := n.Attribute("to"), n.Attribute("value"); {
	case n.OpType == "Cast":
		return to != nil && isFloatType(tensor.Type(to.Int))
	case n.OpType == "Constant":
		return value != nil && value.Tensor != nil && isFloatType(value.Tensor.Type)
	case slices.Contains(uniformOps, n.OpType):
		return slices.ContainsFunc(n.Inputs, func(name string) bool { return floats[name] })
	case slices.Contains(sameTypeOps, n.OpType):
		return len(n.Inputs) > 0 && floats[n.Inputs[0]]
	}
	return slices.Contains(floatOps, n.OpType)
}

func isFloatType(t tensor.Type) bool {
	return t == tensor.Float32 || t == tensor.Float64 || t == tensor.Float16 || t == tensor.BFloat16
}
