package decoder

import (
	"math"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// FirstLogit names the optional input that [WithFirstLogit] adds: int64[1], the first position to get
// logits. It is 0 unless it is given, and -1 asks for the last position alone.
const FirstLogit = "ortlane/first_logit"

// WithFirstLogit returns the file of a decoder with the input [FirstLogit]. The product with the vocabulary
// is much of a small model's work, and a prompt needs it once. A graph that does not end in such a product is left as it is.
func WithFirstLogit(m *onnxfile.Model) []byte {
	const sliceTakesInputs, inputsHaveDefaults = 10, 4
	g := index(m.Graph)
	head := g.head()
	if head == nil || g.constants[FirstLogit] != nil || m.Opset("") < sliceTakesInputs || m.IRVersion < inputsHaveDefaults {
		return m.Bytes()
	}
	const end, axis, kept = FirstLogit + "/end", FirstLogit + "/axis", FirstLogit + "/kept"
	constant := func(name string, value int64) *onnxfile.Tensor {
		return onnxfile.NewTensor(tensor.New(name, []int64{value}, 1))
	}
	slice := &onnxfile.Node{OpType: "Slice", Inputs: []string{head.Inputs[0], FirstLogit, end, axis}, Outputs: []string{kept}}
	shortened := *head
	shortened.Inputs = append([]string{kept}, head.Inputs[1:]...)
	return m.Rewrite(onnxfile.Rewrite{
		Nodes:  map[*onnxfile.Node][]*onnxfile.Node{head: {slice, &shortened}},
		Added:  []*onnxfile.Tensor{constant(FirstLogit, 0), constant(end, math.MaxInt64), constant(axis, 1)},
		Inputs: []tensor.Spec{{Name: FirstLogit, Type: tensor.Int64, Shape: []int{1}}},
	})
}

// head returns the product with a matrix from which the logits, and nothing else, follow position by position.
func (g *graph) head() *onnxfile.Node {
	name, users := Logits, 0
	for range len(g.Nodes) { // A damaged graph may have a cycle.
		n := g.makers[name]
		if _, isOutput := g.output(name); n == nil || len(n.Inputs) == 0 || len(g.users[name]) != users || isOutput && name != Logits {
			return nil
		}
		switch n.Operator() {
		case "com.microsoft.MatMulNBits":
			return n
		case "MatMul":
			if !g.isMatrix(input(n, 1)) {
				return nil
			}
			return n
		case "Cast", "Identity", "Tanh", "Add", "Mul", "Div":
			varying := slices.DeleteFunc(slices.Clone(n.Inputs), func(in string) bool { return g.constants[in] != nil && len(g.constants[in].Dims) <= 1 })
			if len(varying) != 1 {
				return nil
			}
			name, users = varying[0], 1
		default:
			return nil
		}
	}
	return nil
}

// isMatrix reports whether name is a constant matrix, or one transposed, as a tied embedding is.
func (g *graph) isMatrix(name string) bool {
	if n := g.makers[name]; n != nil && n.Operator() == "Transpose" {
		name = input(n, 0)
	}
	return g.constants[name] != nil && len(g.constants[name].Dims) == 2
}
