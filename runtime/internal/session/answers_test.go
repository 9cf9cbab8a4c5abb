package session

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const side = 32

func square(seed uint64, name string) tensor.Tensor { return tm.Random(seed, name, side, side) }

func squares(names ...string) (specs []tensor.Spec) {
	for _, name := range names {
		specs = append(specs, tm.Spec(name, tensor.Float32, side, side))
	}
	return specs
}

func graph(weights tensor.List, nodes ...tm.Node) tm.Model {
	return tm.Model{Graph: tm.Graph{
		Inputs: squares("x"), Outputs: []tensor.Spec{tm.AnyRank("y", tensor.Float32)}, Initializers: weights, Nodes: nodes,
	}}
}

// transpose states its permutation, or the optimiser would not move it.
func transpose(from, to string) tm.Node { return tm.Op("Transpose", from, to, tm.Ints("perm", 1, 0)) }

// branch multiplies x by the name w, which it defines if it is given weights.
func branch(name string, weights ...tensor.Tensor) tm.Graph {
	return tm.Graph{Name: name, Outputs: squares(name), Initializers: weights, Nodes: []tm.Node{tm.Op("MatMul", "x w", name)}}
}

// either computes both branches, by a condition that the optimiser cannot see.
func either(a, b tm.Graph) []tm.Node {
	branches := []tm.Attribute{tm.Subgraph("then_branch", a), tm.Subgraph("else_branch", b)}
	return []tm.Node{
		tm.Op("ReduceMax", "x", "top", tm.Int("keepdims", 0)), tm.Op("IsNaN", "top", "no"), tm.Op("Not", "no", "yes"),
		tm.Op("If", "yes", "first", branches...), tm.Op("If", "no", "second", branches...), tm.Op("Sub", "first second", "y"),
	}
}

func convolutions() tm.Model {
	channels := tm.Random(3, "", 192)
	m := graph(
		tensor.List{
			tm.Random(1, "k1", 192, 1, 3, 3), tm.Random(2, "k2", 192, 192, 3, 3), channels.WithName("scale"), channels.WithName("shift"),
			channels.WithName("mean"), tensor.New("variance", slices.Repeat([]float32{50}, 192), 192), tensor.New("shape", []int64{1, 1, side, side}, 4),
		},
		tm.Op("Reshape", "x shape", "image"), tm.Op("Conv", "image k1", "a", tm.Ints("strides", 4, 4)), tm.Op("Conv", "a k2", "b"),
		tm.Op("BatchNormalization", "b scale shift mean variance", "y"))
	m.Metadata = map[string]string{"labels": "cat,dog"}
	return m
}

func TestSharingNeverChangesAnAnswer(t *testing.T) {
	w, product := square(1, "w"), tm.Op("MatMul", "x w", "y")
	with := func(m tm.Model, change func(*tm.Model)) tm.Model { change(&m); return m }
	halves := make([]tensor.F16, side*side)
	for i := range halves {
		halves[i] = tensor.NewF16(float32(i%7) / 8)
	}
	splits, parts := slices.Repeat([]int64{2}, 512), make([]string, 512)
	for i := range parts {
		parts[i] = fmt.Sprint("p", i)
	}
	reversed := tm.Graph{Name: "b", Outputs: squares("b"), Nodes: []tm.Node{tm.Op("MatMul", "w x", "b")}}
	// Both branches hide w. If only one does, which ONNX forbids too, ORT's own answer differs by platform.
	hidden := append(either(branch("a", square(2, "w")), branch("b", square(3, "w"))), tm.Op("MatMul", "x w", "z"))
	asInput := func(m *tm.Model) { m.Inputs = squares("x", "w") }

	for name, c := range map[string]struct {
		model  tm.Model
		packed int // weights whose packed form is shared
		more   tensor.List
	}{
		"product":    {graph(tensor.List{w}, product), 1, nil},
		"misaligned": {graph(tensor.List{tensor.New("odd", []int8{1}, 1), w}, product), 1, nil},
		"transposed in place by the optimiser": {graph(tensor.List{w},
			transpose("x", "t"), tm.Op("Add", "t w", "sum"), transpose("sum", "y")), 0, nil},
		"folded":                {graph(tensor.List{w}, transpose("w", "t"), tm.Op("MatMul", "x t", "y")), 0, nil},
		"packed two ways":       {graph(tensor.List{w}, tm.Op("Gemm", "x w", "a"), tm.Op("Gemm", "a w", "y", tm.Int("transB", 1))), 1, nil},
		"fused convolutions":    {convolutions(), 2, nil},
		"overridable":           {with(graph(tensor.List{w}, product), asInput), 0, nil},
		"overridden":            {with(graph(tensor.List{w}, product), asInput), 0, tensor.List{square(2, "w")}},
		"an input before IR 4":  {with(graph(tensor.List{w}, product), func(m *tm.Model) { asInput(m); m.IRVersion, m.Opsets = 3, map[string]int{"": 8} }), 1, nil},
		"an output":             {with(graph(tensor.List{w}, product), func(m *tm.Model) { m.Outputs = squares("y", "w") }), 0, nil},
		"unused":                {graph(tensor.List{w, square(2, "spare")}, product), 2, nil},
		"a Constant node":       {graph(nil, tm.Op("Constant", "", "w", tm.Tensor("value", w.WithName("other"))), product), 1, nil},
		"used by subgraphs":     {graph(tensor.List{w}, either(branch("a"), reversed)...), 1, nil},
		"hidden by subgraphs":   {with(graph(tensor.List{w}, hidden...), func(m *tm.Model) { m.Outputs = squares("y", "z") }), 0, nil},
		"one name in subgraphs": {graph(nil, either(branch("a", w), branch("b", square(2, "w")))...), 4, nil},
		"a function": {with(graph(tensor.List{w}, tm.Op("MatMul", "x w", "a"), tm.Op("my.F", "a", "y")), func(m *tm.Model) {
			m.Functions = []tm.Function{{Domain: "my", Name: "F", Inputs: []string{"x"}, Outputs: []string{"y"},
				Nodes: []tm.Node{tm.Op("Constant", "", "w", tm.Tensor("value", square(2, "w"))), product}}}
		}), 1, nil},
		"float16": {graph(tensor.List{tensor.New("w", halves, side, side)},
			tm.Op("Cast", "x", "h", tm.Int("to", int(tensor.Float16))), tm.Op("MatMul", "h w", "p"), tm.Op("Cast", "p", "y", tm.Int("to", 1))), 1, nil},
		"strings": {graph(tensor.List{tensor.New("s", slices.Repeat([]string{"1.5"}, side*side), side, side)},
			tm.Op("Cast", "s", "w", tm.Int("to", 1)), product), 0, nil},
		"long shape-like constants": {graph(tensor.List{tensor.New("flat", []int64{-1}, 1), tensor.New("splits", splits, 512)},
			tm.Op("Reshape", "x flat", "f"), tm.Op("Split", "f splits", strings.Join(parts, " ")), tm.Op("Neg", "p7", "y")), 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inputs := append(tensor.List{square(7, "x")}, c.more...)
			want := plainAnswer(t, c.model.Write(t), inputs...)
			for _, model := range []tm.Model{c.model, c.model.WithExternalData("weights.bin", 1)} {
				for _, unpacked := range []bool{false, true} {
					m := open(t, Source{Path: model.Write(t)}, WeightOptions{Unpacked: unpacked})
					if len(m.version.fixed) != c.packed {
						t.Errorf("%d weights are shared in packed form, want %d", len(m.version.fixed), c.packed)
					}
					first, second := start(t, m), start(t, m)
					m.Close()
					answers(t, first, want, inputs...)
					first.Close()
					answers(t, second, want, inputs...)
				}
			}
		})
	}
}

func TestRandomGraphs(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		weights := tensor.List{tensor.Zeros("odd", tensor.Int8, random.IntN(4)), square(seed, "u"), square(seed+100, "v"), square(seed+200, "w")}
		var nodes []tm.Node
		last := "x"
		for i := range 2 + random.IntN(6) {
			next, both := fmt.Sprint("n", i), last+" "+weights[1+random.IntN(3)].Name()
			choices := []tm.Node{
				transpose(last, next), transpose(last, next), tm.Op("Tanh", last, next), tm.Op("Add", both, next),
				tm.Op("Mul", both, next), tm.Op("MatMul", both, next), tm.Op("Gemm", both, next, tm.Int("transB", 1), tm.Float("alpha", 0.1)),
			}
			nodes, last = append(nodes, choices[random.IntN(len(choices))]), next
		}
		model, x := graph(weights, append(nodes, transpose(last, "y"))...), square(seed, "x")
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			want := plainAnswer(t, model.Write(t), x)
			if seed%2 == 0 {
				model = model.WithExternalData("w.bin", 1)
			}
			answers(t, start(t, open(t, Source{Path: model.Write(t)}, WeightOptions{})), want, x)
		})
	}
}

// ORT would look for the file of these in the working directory.
func TestExternalTensorsThatCannotBeMapped(t *testing.T) {
	w := square(1, "w")
	far := tm.External{Tensor: w, Location: "w.bin"}
	constant := tm.Op("Constant", "", "w", tm.ExternalTensor("value", far))
	shadowing, inNode := branch("a"), branch("b")
	shadowing.External = []tm.External{far}
	inNode.Nodes = append([]tm.Node{constant}, inNode.Nodes...)
	for _, model := range []tm.Model{
		graph(tensor.List{square(2, "w")}, either(shadowing, branch("b"))...),
		graph(nil, either(branch("a", square(2, "w")), inNode)...),
	} {
		model.Files = map[string][]byte{"w.bin": w.Bytes()}
		path, x := model.Write(t), square(7, "x")
		want := plainAnswer(t, path, x)
		m := open(t, Source{Path: path}, WeightOptions{SnapshotExternal: true})
		must(t, os.Remove(filepath.Join(filepath.Dir(path), "w.bin")))
		answers(t, start(t, m), want, x)
	}
}

func TestLargeConstantThatShapeInferenceReads(t *testing.T) {
	const count = minMappedIndexBytes / 8
	model := graph(tensor.List{tensor.Zeros("splits", tensor.Int64, count), tensor.New("index", []int64{count - 1})},
		tm.Op("SplitToSequence", "x splits", "parts"), tm.Op("SequenceAt", "parts index", "y"))
	splits, _ := tensor.Data[int64](model.Initializers[0])
	splits[count-1] = side
	path, x := model.Write(t), square(7, "x")

	var log bytes.Buffer
	s, err := open(t, Source{Path: path}, WeightOptions{}).NewSession(t.Context(), orttest.Env(t), Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	defer s.Close()
	answers(t, s, tensor.List{x.WithName("y")}, x)
	if !strings.Contains(log.String(), privateCopyWarning) {
		t.Errorf("no warning in %q", log.String())
	}
}

func TestHugeMisalignedWeightIsRealigned(t *testing.T) {
	model, x := graph(tensor.List{tensor.New("odd", []int8{1}, 1), square(1, "w")}, tm.Op("MatMul", "x w", "y")), square(7, "x")
	src := Source{Path: model.WithExternalData("w.bin", 1).Write(t)}
	m := open(t, src, WeightOptions{})
	must(t, m.version.writeStub(t.Context(), 4*side*side)) // as if the weight were huge
	answers(t, start(t, m), plainAnswer(t, src.Path, x), x)
	if w := m.version.fixed[0]; tensor.FromBytes("", w.tensor.Type, w.data, side, side).Err() != nil || open(t, src, WeightOptions{}).version != m.version {
		t.Error("the weight is still misaligned, or its copy is not shared")
	}
}

func TestOptimizedModelIsMadeForTheSecondSession(t *testing.T) {
	path, x := convolutions().Write(t), square(7, "x")
	want := plainAnswer(t, path, x)
	for _, writable := range []bool{true, false} {
		t.Run(fmt.Sprint("writable=", writable), func(t *testing.T) {
			orttest.Library(t)
			dir := t.TempDir()
			for _, name := range []string{"TMPDIR", "TMP"} {
				t.Setenv(name, map[bool]string{true: dir, false: path}[writable])
			}
			m := open(t, Source{Path: path}, WeightOptions{})
			start(t, m)
			if m.version.optimized.settings != "" {
				t.Error("a lone session paid for it")
			}
			second := start(t, m)
			answers(t, second, want, x)
			meta, err := second.Metadata()
			must(t, err)
			left, err := filepath.Glob(filepath.Join(dir, "ortlane-optimized-*")) // On Windows, a snapshot in use has a name too.
			must(t, err)
			if made := m.version.optimized.version != nil; made != writable || len(left) > 0 || meta.Custom["labels"] != "cat,dog" {
				t.Errorf("made: %v; files left: %v; metadata: %v", made, left, meta)
			}
		})
	}
}

func TestORTFormat(t *testing.T) {
	model, x, want := mlp(t, 1)
	path := filepath.Join(t.TempDir(), "model.ort")
	saver, err := orttest.Env(t).NewSession(t.Context(), model.Write(t), cgo.SessionOptions{OptimizedModelPath: path})
	must(t, err)
	saver.Close()
	m := open(t, Source{Path: path}, WeightOptions{})
	if len(m.File().Graph.Nodes) == 0 {
		t.Error("the graph of a .ort file was not read")
	}
	answers(t, start(t, m), want, x)
}

func TestSavedOptimizedModelStandsAlone(t *testing.T) {
	model, x, want := mlp(t, 1)
	path := filepath.Join(t.TempDir(), "saved.onnx")
	s, err := open(t, Source{Path: model.Write(t)}, WeightOptions{}).NewSession(t.Context(), orttest.Env(t), Options{
		Configure: func(o *cgo.SessionOptions) error { o.OptimizedModelPath = path; return nil },
	})
	must(t, err)
	s.Close()
	must(t, orttest.Compare(plainAnswer(t, path, x), want, 1e-5, 1e-5))
}

func TestWeightsInAttributesAreCounted(t *testing.T) {
	model := graph(nil, tm.Op("ai.onnx.ml.LinearClassifier", "x", "label y",
		tm.Floats("coefficients", make([]float32, 100)...), tm.Strings("classlabels_strings", "no", "yes"), tm.Ints("ids", 1, 2)))
	if got, want := open(t, Source{Path: model.Write(t)}, WeightOptions{}).WeightBytes(), int64(100*4+5+2*8); got != want {
		t.Errorf("%d bytes of weights, want %d", got, want)
	}
}

func TestConstantAndSignature(t *testing.T) {
	model := graph(tensor.List{tensor.New("odd", []int8{1}, 1), square(1, "w")}, tm.Op("Add", "x k", "y"))
	model.Inputs = []tensor.Spec{tm.AnyRank("x", tensor.Float32), tm.Spec("k", tensor.Float32)}
	for _, stored := range []tm.Model{model, model.WithExternalData("w.bin", 1)} {
		m := open(t, Source{Path: stored.Write(t)}, WeightOptions{})
		for i, c := range m.File().Graph.Initializers {
			got, err := m.Constant(c)
			must(t, err)
			must(t, orttest.Compare(tensor.List{got}, model.Initializers[i:i+1], 0, 0))
		}
		if in := start(t, m).Inputs(); !in[0].AnyRank || in[1].AnyRank || m.WeightBytes() != 1+4*side*side {
			t.Errorf("inputs %v, %d bytes of weights", in, m.WeightBytes())
		}
		m.Close()
		_, err := m.Constant(&onnxfile.Tensor{})
		wantError(t, err, "closed")
		_, err = m.NewSession(t.Context(), orttest.Env(t), Options{})
		wantError(t, err, "closed")
	}
}
