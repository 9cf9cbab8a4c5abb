package guard_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func vector(name string, values ...int64) tensor.Tensor { return tensor.New(name, values, len(values)) }

func graph(input tensor.Spec, weights tensor.List, nodes ...tm.Node) tm.Model {
	last := nodes[len(nodes)-1].Outputs[0]
	return tm.Model{Graph: tm.Graph{Inputs: []tensor.Spec{input}, Outputs: []tensor.Spec{{Name: last}}, Initializers: weights, Nodes: nodes}}
}

func TestAModelThatNeedsNoCheckIsLeftAsItIs(t *testing.T) {
	text, ids := tm.Spec("x", tensor.Float32, "n", "length", 4), tm.Spec("x", tensor.Int64, "n", "length")
	for name, model := range map[string]tm.Model{
		"perceptron":                  tm.Ranker(),
		"division of floats":          graph(text, nil, tm.Op("Exp", "x", "e"), tm.Op("Div", "x e", "y")),
		"division by a constant":      graph(ids, tensor.List{vector("two", 2)}, tm.Op("Div", "x two", "y")),
		"division of sizes":           graph(ids, nil, tm.Op("Shape", "x", "shape"), tm.Op("Size", "x", "size"), tm.Op("Mod", "size shape", "y")),
		"maximum of integers":         graph(ids, nil, tm.Op("ReduceMax", "x", "y")),
		"slice that no guard follows": graph(text, tensor.List{vector("two", 2), vector("nine", 9)}, tm.Op("Slice", "x two nine", "y")),
		"attention over positions": graph(text, tensor.List{tm.Random(1, "table", 512, 4), vector("zero", 0), vector("one", 1)},
			tm.Op("Shape", "x", "shape"), tm.Op("Gather", "shape one", "length"), tm.Op("Slice", "table zero length", "positions"),
			tm.Op("Add", "x positions", "h"), tm.Op("Transpose", "h", "keys", tm.Ints("perm", 0, 2, 1)), tm.Op("MatMul", "h keys", "y")),
		"slice of a shape": graph(text, tensor.List{vector("first", -2), vector("last", -1)},
			tm.Op("Cos", "x", "c"), tm.Op("Transpose", "c", "keys", tm.Ints("perm", 0, 2, 1)), tm.Op("Shape", "keys", "shape", tm.Int("start", 0)), tm.Op("Slice", "shape first last", "width"),
			tm.Op("Concat", "last width width", "new", tm.Int("axis", 0)), tm.Op("Reshape", "keys new", "square"), tm.Op("MatMul", "x square", "y")),
		"convolutions": graph(tm.Spec("x", tensor.Float32, "n", 3, 32, 32), tensor.List{tm.Random(1, "w", 3, 3, 3, 3)},
			tm.Op("Conv", "x w", "c", tm.Ints("kernel_shape", 3, 3)), tm.Op("MaxPool", "c", "p", tm.Ints("kernel_shape", 2, 2), tm.Ints("strides", 2, 2)),
			tm.Op("Concat", "p p", "both", tm.Int("axis", 1)), tm.Op("GlobalAveragePool", "both", "y")),
	} {
		for _, version := range []int{23, 31} {
			if file := model.Bytes(); !bytes.Equal(guard.NewPlan(must(onnxfile.Parse(file)), version).Apply(guard.Shared), file) {
				t.Errorf("%s has checks for API %d", name, version)
			}
		}
	}
	file := graph(text, nil, tm.Op("ReduceMax", "x", "y")).Bytes()
	if plan := guard.NewPlan(must(onnxfile.Parse(file)), 31); !bytes.Equal(plan.Apply(guard.Unshared), file) || bytes.Equal(plan.Apply(guard.Shared), file) {
		t.Error("only a graph whose runs are shared needs to look for NaN")
	}
}

// step returns a random node from x to y, whose input has rank 4, and its constants.
func step(rng *rand.Rand, x, y string) (tm.Node, tensor.List) {
	small := func() int { return 1 + rng.IntN(3) }
	place := func() int64 { return []int64{0, 1, 2, 3, 5, -1, -2, -4, 1 << 40}[rng.IntN(9)] }
	window := []tm.Attribute{tm.Ints("strides", small(), small()), tm.Ints("pads", rng.IntN(2), 0, rng.IntN(2), 0)}
	switch a, b, c := y+"a", y+"b", y+"c"; rng.IntN(9) {
	case 0, 1:
		return tm.Op("Slice", fmt.Sprint(x, " ", a, " ", b, " ", c), y), tensor.List{vector(a, place()), vector(b, place()), vector(c, rng.Int64N(8)-4)}
	case 2:
		return tm.Op("MaxPool", x, y, append(window, tm.Ints("kernel_shape", 1+small(), small()), tm.Int("ceil_mode", rng.IntN(2)))...), nil
	case 3:
		return tm.Op("AveragePool", x, y, append(window, tm.Ints("kernel_shape", 2, small()), tm.Ints("dilations", small(), 1))...), nil
	case 4:
		return tm.Op("Conv", x+" "+a, y, append(window, tm.Ints("kernel_shape", 3, 2))...), tensor.List{tm.Random(1, a, 2, 2, 3, 2)}
	case 5:
		return tm.Op("Transpose", x, y, tm.Ints("perm", rng.Perm(4)...)), nil
	case 6:
		return tm.Op("Pad", x+" "+a, y), tensor.List{vector(a, 0, 0, rng.Int64N(4)-2, 0, 0, 0, 0, rng.Int64N(3))}
	case 7:
		return tm.Op("Resize", x+" _ "+a, y), tensor.List{tensor.New(a, []float32{1, 1, []float32{0.25, 1, 2}[rng.IntN(3)], 1}, 4)}
	}
	return tm.Op("Add", x+" "+x, y), nil
}

func TestPropertyWhatIsTakenForFilledIsFilled(t *testing.T) {
	env, rng := orttest.Env(t), rand.New(rand.NewPCG(1, 2))
	filled, empty := 0, 0
	for range 400 {
		shape, axes := []int{1 + rng.IntN(2), 2, 1 + rng.IntN(9), 1 + rng.IntN(9)}, make([]any, 4)
		for axis, size := range shape {
			axes[axis] = []int{size, size, -1}[rng.IntN(3)]
		}
		var nodes []tm.Node
		var weights tensor.List
		for x := "x"; len(nodes) < 4; x += "'" {
			node, constants := step(rng, x, x+"'")
			nodes, weights = append(nodes, node), append(weights, constants...)
			file := graph(tm.Spec("x", tensor.Float32, axes...), weights, nodes...).Bytes()
			session, err := env.NewSessionFromBytes(t.Context(), file, cgo.SessionOptions{IntraOpThreads: 1, Optimization: cgo.OptimizeNone})
			var outputs tensor.List
			if err == nil {
				outputs, err = session.Run(t.Context(), tensor.List{tm.Random(1, "x", shape...)}, nil)
			}
			session.Close()
			if err != nil {
				break
			}
			model, y := must(onnxfile.Parse(file)), outputs[0]
			if y.Len() == 0 {
				empty++
				if guard.TakesForFilled(model, 0) {
					t.Errorf("%v gave %v from %v, declared as %v", nodes, y, shape, axes)
				}
				break
			}
			if guard.TakesForFilled(model, 0) {
				filled++
			}
			if least := guard.LeastDims(model); least != nil && !slices.EqualFunc(least, y.Shape(), func(least, size int) bool { return least <= size }) {
				t.Errorf("%v gave %v from %v, and was taken for at least %v", nodes, y, shape, least)
			}
		}
	}
	if filled < 100 || empty < 50 {
		t.Errorf("only %d results were known to be filled, and %d were empty", filled, empty)
	}
}
