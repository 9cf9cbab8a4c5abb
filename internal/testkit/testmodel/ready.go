package testmodel

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// RelayWidth is the number of float32s in a row of [Relay]: 4 MiB.
const RelayWidth = 1 << 20

// Tiny returns an [MLP] 64-32-1, whose cost is nearly all overhead.
func Tiny() Model { return MLP(1, 64, 32, 1) }

// Ranker returns an [MLP] 256-512-256-1, which gains much from batching.
func Ranker() Model { return MLP(2, 256, 512, 256, 1) }

// Relay returns one Relu from "x" to "y", both float32[batch RelayWidth], whose cost is
// nearly all memory traffic.
func Relay() Model { return Unary("Relu", tensor.Float32, "batch", RelayWidth) }

// Unary returns one operator from "x" to "y", which share a type and the axes that [Spec] takes.
func Unary(op string, typ tensor.Type, axes ...any) Model {
	return Model{Graph: Graph{
		Inputs:  []tensor.Spec{Spec("x", typ, axes...)},
		Outputs: []tensor.Spec{Spec("y", typ, axes...)},
		Nodes:   []Node{Op(op, "x", "y")},
	}}
}

// MLP returns a multilayer perceptron from "x", float32[batch widths[0]], to "y", with a Relu
// between layers. Layer i is a MatMul by the initializer "w<i>" and an Add of "b<i>".
func MLP(seed uint64, widths ...int) Model {
	last := len(widths) - 2
	g := Graph{
		Inputs:  []tensor.Spec{Spec("x", tensor.Float32, "batch", widths[0])},
		Outputs: []tensor.Spec{Spec("y", tensor.Float32, "batch", widths[last+1])},
	}
	rng := newRand(seed)
	in := "x"
	for i := range last + 1 {
		name := func(prefix string) string { return fmt.Sprint(prefix, i) }
		// This scale keeps the values of every layer near 1.
		scale := float32(math.Sqrt(6 / float64(widths[i])))
		g.Initializers = append(g.Initializers,
			uniform(rng, scale, name("w"), widths[i], widths[i+1]),
			uniform(rng, 0.1, name("b"), widths[i+1]))
		g.Nodes = append(g.Nodes, Op("MatMul", in+" "+name("w"), name("product")))
		terms := name("product") + " " + name("b")
		if i == last {
			g.Nodes = append(g.Nodes, Op("Add", terms, "y"))
			break
		}
		in = name("hidden")
		g.Nodes = append(g.Nodes, Op("Add", terms, name("sum")), Op("Relu", name("sum"), in))
	}
	return Model{Graph: g}
}

// EvalMLP computes in Go what a model from [MLP] answers for the rows in x: expected values
// that owe nothing to ONNX Runtime.
func EvalMLP(m Model, x []float32) []float32 {
	for i := 0; i < len(m.Initializers); i += 2 {
		weights, bias := must(tensor.Data[float32](m.Initializers[i])), must(tensor.Data[float32](m.Initializers[i+1]))
		in, out := len(weights)/len(bias), len(bias)
		y := make([]float32, len(x)/in*out)
		for at := range y {
			row, column := at/out, at%out
			sum := float64(bias[column])
			for k, v := range x[row*in : (row+1)*in] {
				sum += float64(v) * float64(weights[k*out+column])
			}
			if i+2 < len(m.Initializers) {
				sum = max(sum, 0)
			}
			y[at] = float32(sum)
		}
		x = y
	}
	return x
}

// Random returns a float32 tensor of values in [-1, 1) that depend only on seed.
func Random(seed uint64, name string, shape ...int) tensor.Tensor {
	return uniform(newRand(seed), 1, name, shape...)
}

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func uniform(rng *rand.Rand, scale float32, name string, shape ...int) tensor.Tensor {
	data := make([]float32, must(tensor.Count(shape)))
	for i := range data {
		data[i] = (2*rng.Float32() - 1) * scale
	}
	return tensor.New(name, data, shape...)
}
