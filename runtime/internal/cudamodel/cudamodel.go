// Package cudamodel reads from a model's graph what it needs to run on CUDA as it does on the CPU.
package cudamodel

import (
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Needs is what [Read] finds.
type Needs struct {
	// Indices bounds the inputs that index a constant table of the main graph. CUDA does not
	// check them, and on any device trimming would hide a wrong one in the padding.
	Indices map[string]lane.IndexRange
	// Tables has the length of each constant matrix whose indices the graph computes, as it may positions.
	Tables []int
	// CuDNN is set if some operator cannot run without that library.
	CuDNN     bool
	Convolves bool
	// HalfOnly is set if every product is known to be of 16-bit floats, so that TF32 changes no answer.
	HalfOnly bool
}

var (
	convolutions = []string{"Conv", "ConvTranspose", "com.microsoft.FusedConv", "com.microsoft.NhwcConv"}
	needCuDNN    = append([]string{"LSTM", "GRU", "RNN", "BatchNormalization", "LRN"}, convolutions...)
	// products are the standard operators that may use TF32.
	products = []string{"Conv", "ConvTranspose", "DeformConv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN"}
	// keepType are operators whose first output has the type of their first input.
	keepType = slices.Concat(products, moveElements, []string{
		"Add", "Sub", "Mul", "Div", "Relu", "Sigmoid", "Softmax", "Concat", "Slice", "Gather", "LayerNormalization",
	})
	// moveElements are operators whose output has every element of their first input, and no other.
	moveElements = []string{"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"}
)

// Read looks at m, and runs nothing.
func Read(m *onnxfile.Model) Needs {
	var needs Needs
	var nodes []*onnxfile.Node
	for g := range m.Graphs() {
		nodes = append(nodes, g.Nodes...)
	}
	for _, f := range m.Functions {
		nodes = append(nodes, f.Nodes...)
	}
	for _, n := range nodes {
		needs.CuDNN = needs.CuDNN || slices.Contains(needCuDNN, n.Operator())
		needs.Convolves = needs.Convolves || slices.Contains(convolutions, n.Operator())
	}
	needs.HalfOnly = len(nodes) == len(m.Graph.Nodes) && multipliesOnlyHalves(m.Graph)
	needs.Indices, needs.Tables = findLookups(m.Graph)
	return needs
}

// multipliesOnlyHalves errs towards false, as for any operator outside the standard domain.
func multipliesOnlyHalves(g *onnxfile.Graph) bool {
	isHalf := func(typ tensor.Type) bool { return typ == tensor.Float16 || typ == tensor.BFloat16 }
	half := map[string]bool{}
	for _, spec := range slices.Concat(g.Inputs, g.ValueInfo) {
		half[spec.Name] = isHalf(spec.Type)
	}
	for name, t := range constants(g) {
		half[name] = isHalf(t.Type)
	}
	for _, n := range g.Nodes {
		if n.Domain != "" {
			return false
		}
		if len(n.Inputs) == 0 || len(n.Outputs) == 0 {
			continue
		}
		operand := half[n.Inputs[0]]
		if slices.Contains(products, n.OpType) {
			operand = operand || len(n.Inputs) > 1 && half[n.Inputs[1]]
			if !operand {
				return false
			}
		}
		if operand && slices.Contains(keepType, n.OpType) || isHalf(castTo(n)) {
			half[n.Outputs[0]] = true
		}
	}
	return true
}

// castTo returns Undefined unless n is a Cast.
func castTo(n *onnxfile.Node) tensor.Type {
	if to := n.Attribute("to"); n.Operator() == "Cast" && to != nil {
		return tensor.Type(to.Int)
	}
	return tensor.Undefined
}

func constants(g *onnxfile.Graph) map[string]*onnxfile.Tensor {
	found := map[string]*onnxfile.Tensor{}
	for _, t := range g.Initializers {
		found[t.Name] = t
	}
	for _, n := range g.Nodes {
		if value := n.Attribute("value"); n.Operator() == "Constant" && len(n.Outputs) == 1 && value != nil && value.Tensor != nil {
			found[n.Outputs[0]] = value.Tensor
		}
	}
	return found
}
