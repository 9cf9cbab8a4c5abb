package testmodel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// network builds a graph with random weights, and names its values by itself.
type network struct {
	Graph
	rng *rand.Rand
	typ tensor.Type // Float32 or Float16
}

// op adds a node, and returns its output.
func (n *network) op(op string, inputs []string, attributes ...Attribute) string {
	name := fmt.Sprint("v", len(n.Nodes))
	n.Nodes = append(n.Nodes, Op(op, strings.Join(inputs, " "), name, attributes...))
	return name
}

func (n *network) apply(op string, inputs ...string) string { return n.op(op, inputs) }

func (n *network) constant(t tensor.Tensor) string {
	name := fmt.Sprint("c", len(n.Initializers))
	if n.typ == tensor.Float16 && t.Type() == tensor.Float32 {
		t = Half(t)
	}
	n.Initializers = append(n.Initializers, t.WithName(name))
	return name
}

func (n *network) ints(values ...int64) string {
	return n.constant(tensor.New("", values, len(values)))
}

func (n *network) scalar(value float32) string { return n.constant(tensor.New("", []float32{value})) }

// weights keeps the values of a layer with so many inputs about as large as those.
func (n *network) weights(inputs int, shape ...int) string {
	return n.constant(uniform(n.rng, float32(math.Sqrt(3/float64(inputs))), "", shape...))
}

func (n *network) bias(width int) string { return n.constant(uniform(n.rng, 0.1, "", width)) }

// model names the last node's output y. Opset 17 is what exporters commonly write.
func (n *network) model(width int) Model {
	n.Nodes[len(n.Nodes)-1].Outputs = []string{"y"}
	n.Outputs = []tensor.Spec{Spec("y", n.typ, "batch", width)}
	return Model{Graph: n.Graph, Opsets: map[string]int{"": 17}}
}

// Half converts a float32 tensor to float16.
func Half(t tensor.Tensor) tensor.Tensor {
	return tensor.New(t.Name(), each(must(tensor.Data[float32](t)), tensor.NewF16), t.Shape()...)
}

// Encoder describes a text encoder like BERT, from "input_ids" and "attention_mask", both
// int64[batch length], to "y", the mean of its tokens' states.
type Encoder struct {
	Type                                        tensor.Type // Float32 or Float16
	Layers, Width, Heads, Vocabulary, Positions int
}

// MiniLM has the sizes of all-MiniLM-L6-v2.
var MiniLM = Encoder{Type: tensor.Float32, Layers: 6, Width: 384, Heads: 12, Vocabulary: 30522, Positions: 512}

// Model returns the encoder, with weights that depend only on seed.
func (e Encoder) Model(seed uint64) Model {
	n := &network{rng: newRand(seed), typ: e.Type}
	n.Inputs = []tensor.Spec{Spec("input_ids", tensor.Int64, "batch", "length"), Spec("attention_mask", tensor.Int64, "batch", "length")}
	dense := func(x string, in, out int) string {
		return n.apply("Add", n.apply("MatMul", x, n.weights(in, in, out)), n.bias(out))
	}
	normalize := func(x, y string) string {
		return n.apply("LayerNormalization", n.apply("Add", x, y), n.weights(1, e.Width), n.bias(e.Width))
	}
	heads := func(x string, order ...int) string {
		split := n.apply("Reshape", dense(x, e.Width, e.Width), n.ints(0, 0, int64(e.Heads), int64(e.Width/e.Heads)))
		return n.op("Transpose", []string{split}, Ints("perm", order...))
	}
	length := n.apply("Gather", n.apply("Shape", "input_ids"), n.ints(1))
	x := normalize(n.apply("Gather", n.weights(1, e.Vocabulary, e.Width), "input_ids"),
		n.apply("Slice", n.weights(1, e.Positions, e.Width), n.ints(0), length, n.ints(0)))
	mask, lowest := n.op("Cast", []string{"attention_mask"}, Int("to", int(e.Type))), float32(-math.MaxFloat32)
	if e.Type == tensor.Float16 {
		lowest = -65504
	}
	hidden := n.apply("Mul", n.apply("Sub", n.scalar(1), n.apply("Unsqueeze", mask, n.ints(1, 2))), n.scalar(lowest))
	for range e.Layers {
		scores := n.apply("Div", n.apply("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1)), n.scalar(float32(math.Sqrt(float64(e.Width/e.Heads)))))
		mixed := n.apply("MatMul", n.apply("Softmax", n.apply("Add", scores, hidden)), heads(x, 0, 2, 1, 3))
		joined := n.apply("Reshape", n.op("Transpose", []string{mixed}, Ints("perm", 0, 2, 1, 3)), n.ints(0, 0, int64(e.Width)))
		x = normalize(x, dense(joined, e.Width, e.Width))
		wide := dense(x, e.Width, 4*e.Width)
		gate := n.apply("Add", n.apply("Erf", n.apply("Div", wide, n.scalar(math.Sqrt2))), n.scalar(1))
		x = normalize(x, dense(n.apply("Mul", n.apply("Mul", wide, gate), n.scalar(0.5)), 4*e.Width, e.Width))
	}
	sum := func(x string) string { return n.op("ReduceSum", []string{x, n.ints(1)}, Int("keepdims", 0)) }
	counts := n.apply("Unsqueeze", mask, n.ints(2))
	n.apply("Div", sum(n.apply("Mul", x, counts)), sum(counts))
	return n.model(e.Width)
}

// Request returns rows of random tokens, none of them masked.
func (e Encoder) Request(seed uint64, rows, length int) tensor.List {
	rng, ids, mask := newRand(seed), make([]int64, rows*length), make([]int64, rows*length)
	for i := range ids {
		ids[i], mask[i] = rng.Int64N(int64(e.Vocabulary)), 1
	}
	return tensor.List{tensor.New("input_ids", ids, rows, length), tensor.New("attention_mask", mask, rows, length)}
}

// ResNet describes an image classifier of bottleneck blocks, from "x", [batch 3 Side Side], to "y".
type ResNet struct {
	Type                 tensor.Type // Float32 or Float16
	Side, Width, Classes int
	Blocks               []int // in each stage
}

// ResNet50 has the sizes of that network, with its batch normalisations folded in.
var ResNet50 = ResNet{Type: tensor.Float32, Side: 224, Width: 64, Classes: 1000, Blocks: []int{3, 4, 6, 3}}

// Model returns the classifier, with weights that depend only on seed.
func (r ResNet) Model(seed uint64) Model {
	n := &network{rng: newRand(seed), typ: r.Type}
	n.Inputs = []tensor.Spec{Spec("x", r.Type, "batch", 3, r.Side, r.Side)}
	conv := func(x string, in, out, side, stride int) string {
		return n.op("Conv", []string{x, n.weights(in*side*side, out, in, side, side), n.bias(out)},
			Ints("strides", stride, stride), Ints("pads", side/2, side/2, side/2, side/2))
	}
	x, channels := n.apply("Relu", conv("x", 3, r.Width, 7, 2)), r.Width
	x = n.op("MaxPool", []string{x}, Ints("kernel_shape", 3, 3), Ints("strides", 2, 2), Ints("pads", 1, 1, 1, 1))
	for stage, blocks := range r.Blocks {
		width := r.Width << stage
		for block := range blocks {
			shortcut, stride := x, 1
			if block == 0 {
				stride = min(stage+1, 2)
				shortcut = conv(x, channels, 4*width, 1, stride)
			}
			x = n.apply("Relu", conv(x, channels, width, 1, 1))
			x = n.apply("Relu", conv(x, width, width, 3, stride))
			x, channels = n.apply("Relu", n.apply("Add", conv(x, width, 4*width, 1, 1), shortcut)), 4*width
		}
	}
	n.apply("Gemm", n.apply("Flatten", n.apply("GlobalAveragePool", x)), n.weights(channels, channels, r.Classes), n.bias(r.Classes))
	return n.model(r.Classes)
}

// Request returns rows of random images.
func (r ResNet) Request(seed uint64, rows int) tensor.List {
	x := Random(seed, "x", rows, 3, r.Side, r.Side)
	if r.Type == tensor.Float16 {
		x = Half(x)
	}
	return tensor.List{x}
}
