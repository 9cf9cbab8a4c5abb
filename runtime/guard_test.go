package runtime_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// cellModel runs op over what nodes make of "x" and "past", which they call "steps".
func cellModel(op string, nodes ...tm.Node) tm.Model {
	gates := map[string]int{"LSTM": 4, "GRU": 3}[op]
	return tm.Model{Graph: tm.Graph{
		Inputs:       []tensor.Spec{tm.Spec("x", tensor.Float32, "time", "batch", 2), tm.Spec("past", tensor.Float32, "earlier", "batch", 2)},
		Outputs:      []tensor.Spec{tm.Spec("y", tensor.Float32, 1, "batch", 2)},
		Initializers: []tensor.Tensor{tm.Random(1, "w", 1, 2*gates, 2), tm.Random(2, "r", 1, 2*gates, 2)},
		Nodes:        append(nodes, tm.Op(op, "steps w r", "_ y", tm.Int("hidden_size", 2))),
	}}
}

// Without the refusal, ORT ends the test's process.
func TestEmptyInputsNeverReachARecurrentOperator(t *testing.T) {
	request := func(steps, earlier, rows int) tensor.List {
		return tensor.List{tm.Random(3, "x", steps, rows, 2), tm.Random(4, "past", earlier, rows, 2)}
	}
	for _, op := range []string{"LSTM", "GRU"} {
		direct := cellModel(op, tm.Op("Relu", "x", "steps"))
		joined := cellModel(op, tm.Op("Concat", "past x", "steps", tm.Int("axis", 0)))
		called := cellModel(op)
		called.Functions = []tm.Function{{
			Domain: "local", Name: "Cell", Inputs: []string{"steps", "w", "r"}, Outputs: []string{"y"}, Nodes: called.Nodes,
		}}
		called.Nodes = []tm.Node{tm.Op("local.Cell", "x w r", "y")}
		for _, model := range []tm.Model{direct, joined, called} {
			m, plain := load(t, model, runtime.ModelConfig{Batching: runtime.BatchOff})
			for _, inputs := range []tensor.List{request(3, 1, 0), request(0, 0, 1)} {
				expectError(t, errorOf(m.Infer(t.Context(), inputs...)), runtime.ErrInvalidInput)
				shapes := map[string][]int{"x": inputs[0].Shape(), "past": inputs[1].Shape()}
				lease, err := m.Lease(t.Context(), shapes)
				succeeds(t, err)
				expectError(t, lease.Run(t.Context()), runtime.ErrInvalidInput)
				lease.Release()
			}
			noPast := request(3, 0, 1)
			got, err := m.Infer(t.Context(), noPast...)
			expectError(t, errors.Join(err, agreesWithPlain(plain, got, noPast...)), nil)
		}
	}
}

// Without the refusal, ORT ends the test's process.
func TestEmptyInputsNeverReachOtherOperatorsThatAbort(t *testing.T) {
	scale := tensor.New("scale", []float32{0.5})
	for op, c := range map[string]struct {
		weights      tensor.List
		nodes        []tm.Node
		valid, empty []int
	}{
		"Unique": {nil, []tm.Node{tm.Op("Unique", "x", "y", tm.Int("axis", 0))}, []int{3, 2}, []int{3, 0}},
		"ConvTranspose": {tensor.List{tm.Random(1, "w", 1, 2, 3, 3, 3)},
			[]tm.Node{tm.Op("ConvTranspose", "x w", "y")}, []int{1, 1, 3, 4, 5}, []int{1, 1, 0, 4, 5}},
		"QAttention": {tensor.List{tensor.New("w", slices.Repeat([]int8{1, -2, 3}, 64), 8, 24), tm.Random(1, "bias", 24), scale},
			[]tm.Node{
				tm.Op("QuantizeLinear", "x scale", "q"),
				tm.Op("com.microsoft.QAttention", "q w bias scale scale", "y", tm.Int("num_heads", 2)),
			}, []int{2, 3, 8}, []int{0, 3, 8}},
	} {
		t.Run(op, func(t *testing.T) {
			model := modelOf(specList{tm.AnyRank("x", tensor.Float32)}, specList{tm.AnyRank("y", tensor.Float32)}, c.weights, c.nodes...)
			model.Opsets["com.microsoft"] = 1
			m, plain := load(t, model, runtime.ModelConfig{})
			refusedWith(t, errorOf(m.Infer(t.Context(), tm.Random(2, "x", c.empty...))), runtime.ErrInvalidInput, `"x" is empty`, op)
			inferLikePlain(t, m, plain, tm.Random(2, "x", c.valid...))
		})
	}
}

func TestADecoderRunsWithAnEmptyPastButNotWithoutRows(t *testing.T) {
	layer := func(in, outputs string) tm.Node {
		return tm.Op("com.microsoft.GroupQueryAttention", strings.Repeat(in+" ", 3)+"keys values last total", outputs,
			tm.Int("num_heads", 2), tm.Int("kv_num_heads", 2))
	}
	model := modelOf(
		specList{
			floatSpec("x", "batch", 3, 16), floatSpec("keys", "batch", 2, "past", 8), floatSpec("values", "batch", 2, "past", 8),
			tm.Spec("last", tensor.Int32, "batch"),
		},
		specList{floatSpec("y", "batch", 3, 16)}, tensor.List{tensor.New("total", []int32{3})}, layer("x", "h k1 v1"), layer("h", "y k2 v2"))
	model.Opsets["com.microsoft"] = 1
	m, plain := load(t, model, runtime.ModelConfig{})
	request := func(rows int) tensor.List {
		return tensor.List{
			tm.Random(1, "x", rows, 3, 16), tm.Random(2, "keys", rows, 2, 0, 8), tm.Random(3, "values", rows, 2, 0, 8),
			tensor.New("last", slices.Repeat([]int32{2}, rows), rows),
		}
	}
	inferLikePlain(t, m, plain, request(1)...)
	refusedWith(t, errorOf(m.Infer(t.Context(), request(0)...)), runtime.ErrInvalidInput, `"x" is empty`, "GroupQueryAttention")
}

func TestZeroRowsRunOnAnUnbatchedModel(t *testing.T) {
	m, plain := load(t, tm.Tiny(), runtime.ModelConfig{Batching: runtime.BatchOff})
	for _, rows := range []int{0, 0, 0, 1, 0} {
		inferLikePlain(t, m, plain, tm.Random(1, "x", rows, 64))
		fillLikePlain(t, m, plain, tm.Random(1, "x", rows, 64))
	}
}

func TestIntegerDivisionByZeroIsAnError(t *testing.T) {
	for _, op := range []string{"Div", "Mod"} {
		model := tm.Unary(op, tensor.Int64, "batch")
		model.Nodes = []tm.Node{tm.Op(op, "x x", "y")}
		m, _ := load(t, model, runtime.ModelConfig{})
		expectError(t, errorOf(m.Infer(t.Context(), tensor.New("x", []int64{0}, 1))), runtime.ErrRunFailed)
	}
}

// inEveryPlace returns a model with its nodes in the main graph, in a branch, in a function, and in ORT's own format.
func inEveryPlace(t *testing.T, model tm.Model) map[string]string {
	var inputs, outputs []string
	for _, spec := range model.Inputs {
		inputs = append(inputs, spec.Name)
	}
	for _, weight := range model.Initializers {
		inputs = append(inputs, weight.Name())
	}
	branch, called := model, model
	body := tm.Graph{Nodes: slices.Clone(model.Nodes)}
	for _, spec := range model.Outputs {
		outputs, body.Outputs = append(outputs, spec.Name), append(body.Outputs, tensor.Spec{Name: spec.Name + " inside"})
	}
	for i, n := range body.Nodes {
		body.Nodes[i].Outputs = slices.Clone(n.Outputs)
		for k, name := range n.Outputs {
			if slices.Contains(outputs, name) {
				body.Nodes[i].Outputs[k] += " inside"
			}
		}
	}
	branch.Nodes = []tm.Node{
		tm.Op("Size", inputs[0], "size"), tm.Op("Cast", "size", "some", tm.Int("to", int(tensor.Bool))),
		tm.Op("If", "some", strings.Join(outputs, " "), tm.Subgraph("then_branch", body), tm.Subgraph("else_branch", body)),
	}
	called.Functions = []tm.Function{{Domain: "local", Name: "All", Inputs: inputs, Outputs: outputs, Nodes: model.Nodes}}
	called.Nodes = []tm.Node{{Domain: "local", Op: "All", Inputs: inputs, Outputs: outputs}}
	return map[string]string{"main": model.Write(t), "branch": branch.Write(t), "function": called.Write(t), "ort": inORTFormat(t, branch.Write(t))}
}

func inORTFormat(t *testing.T, path string) string {
	saved := filepath.Join(t.TempDir(), "model.ort")
	saver, err := orttest.Env(t).NewSession(t.Context(), path, cgo.SessionOptions{OptimizedModelPath: saved})
	succeeds(t, err)
	saver.Close()
	return saved
}

// Without the guards, ORT ends the test's process or answers with another request's memory.
func TestARequestThatORTCannotRunFailsAlone(t *testing.T) {
	type example struct {
		model     tm.Model
		good, bad tensor.List
		kind      error
	}
	examples := map[string]example{}
	for _, op := range []string{"Div", "Mod"} {
		examples[op] = example{
			modelOf(specList{tm.Spec("a", tensor.Int64, "n"), tm.Spec("b", tensor.Int64, "n")}, specList{tm.Spec("y", tensor.Int64, "n")}, nil, tm.Op(op, "a b", "y")),
			tensor.List{int64Vector("a", 7, math.MinInt64), int64Vector("b", -1, 2)},
			tensor.List{int64Vector("a", math.MinInt64), int64Vector("b", -1)}, runtime.ErrRunFailed,
		}
		examples[op+" by a constant"] = example{
			modelOf(specList{tm.Spec("a", tensor.Int32, "n")}, specList{tm.Spec("y", tensor.Int32, "n")}, tensor.List{tensor.New("b", []int32{-1})}, tm.Op(op, "a b", "y")),
			tensor.List{tensor.New("a", []int32{math.MinInt32 + 1}, 1)}, tensor.List{tensor.New("a", []int32{math.MinInt32}, 1)}, runtime.ErrRunFailed,
		}
	}
	for op, gates := range map[string]int{"GRU": 3, "LSTM": 4} {
		examples[op] = example{
			modelOf(specList{floatSpec("x", "n", "time", 3)}, specList{floatSpec("y", "n", 1, 2)},
				tensor.List{int64Vector("one", 1), int64Vector("two", 2), int64Vector("end", 1<<30), tm.Random(1, "w", 1, 2*gates, 3), tm.Random(2, "r", 1, 2*gates, 2)},
				tm.Op("Slice", "x two end one", "late"), tm.Op("Transpose", "late", "steps", tm.Ints("perm", 1, 0, 2)),
				tm.Op(op, "steps w r", "_ last", tm.Int("hidden_size", 2)), tm.Op("Transpose", "last", "y", tm.Ints("perm", 1, 0, 2))),
			tensor.List{tm.Random(3, "x", 1, 4, 3)}, tensor.List{tm.Random(3, "x", 1, 2, 3)}, runtime.ErrInvalidInput,
		}
	}
	factors := func(inner int) tensor.List {
		return tensor.List{tensor.New("a", slices.Repeat([]uint8{3}, 2*inner), 1, 2, inner), tensor.New("b", slices.Repeat([]uint8{5}, 2*inner), 1, inner, 2)}
	}
	examples["MatMulInteger"] = example{
		modelOf(specList{tm.Spec("a", tensor.Uint8, "n", 2, "k"), tm.Spec("b", tensor.Uint8, "n", "k", 2)}, specList{tm.Spec("y", tensor.Int32, "n", 2, 2)}, nil,
			tm.Op("MatMulInteger", "a b", "inner"), tm.Op("Neg", "inner", "y")),
		factors(3), factors(0), runtime.ErrInvalidInput,
	}
	examples["Concat"] = example{
		modelOf(specList{floatSpec("a", "n", 2), floatSpec("b", "n", 3)}, specList{floatSpec("y", "n", 5)}, nil, tm.Op("Concat", "a b", "y", tm.Int("axis", 1))),
		tensor.List{tm.Random(1, "a", 1, 2), tm.Random(2, "b", 1, 3)}, tensor.List{tm.Random(1, "a", 0, 2), tm.Random(2, "b", 1, 3)}, runtime.ErrInvalidInput,
	}
	examples["Concat of ranks"] = example{
		modelOf(specList{tm.AnyRank("a", tensor.Float32), tm.AnyRank("b", tensor.Float32)}, specList{tm.AnyRank("y", tensor.Float32)}, nil,
			tm.Op("Concat", "a b", "y", tm.Int("axis", -1))),
		tensor.List{tm.Random(1, "a", 1, 2), tm.Random(2, "b", 1, 3)}, tensor.List{tm.Random(1, "a", 2, 0), tm.Random(2, "b", 3)}, runtime.ErrRunFailed,
	}
	for name, c := range map[string]struct {
		newAxis int
		bad     []int
		kind    error
	}{"": {0, []int{0, 2}, runtime.ErrInvalidInput}, " on a new axis": {1, []int{1, 0}, runtime.ErrInvalidInput}, " of ranks": {0, []int{0}, runtime.ErrRunFailed}} {
		examples["ConcatFromSequence"+name] = example{
			modelOf(specList{tm.AnyRank("a", tensor.Float32), tm.AnyRank("b", tensor.Float32)}, specList{tm.AnyRank("y", tensor.Float32)}, nil,
				tm.Op("SequenceConstruct", "a b", "both"), tm.Op("ConcatFromSequence", "both", "y", tm.Int("axis", 1), tm.Int("new_axis", c.newAxis))),
			tensor.List{tm.Random(1, "a", 1, 2), tm.Random(2, "b", 1, 2)}, tensor.List{tm.Random(1, "a", 1, 2), tm.Random(2, "b", c.bad...)}, c.kind,
		}
	}
	examples["Einsum"] = example{
		modelOf(specList{floatSpec("x", "n"), tm.Spec("shape", tensor.Int32, "rank")}, specList{tm.AnyRank("y", tensor.Float32)}, nil,
			tm.Op("Cast", "shape", "wide", tm.Int("to", int(tensor.Int64))), tm.Op("Reshape", "x wide", "shaped"), tm.Op("Einsum", "shaped", "y", tm.String("equation", "ij->i"))),
		tensor.List{tm.Random(1, "x", 4), tensor.New("shape", []int32{2, 2}, 2)}, tensor.List{tm.Random(1, "x", 4), tensor.New("shape", []int32{4}, 1)}, runtime.ErrRunFailed,
	}
	rt := open(t)
	for name, e := range examples {
		plain := orttest.Plain(t, e.model.Write(t))
		for place, path := range inEveryPlace(t, e.model) {
			t.Run(name+"/"+place, func(t *testing.T) {
				m := loadOn(t, rt, path, runtime.ModelConfig{})
				defer m.Close()
				var callers errgroup.Group
				for caller := range 24 {
					callers.Go(func() error {
						if caller%3 > 0 {
							got, err := m.Infer(t.Context(), e.good...)
							return errors.Join(err, agreesWithPlain(plain, got, e.good...))
						}
						if got, err := m.Infer(t.Context(), e.bad...); !errors.Is(err, e.kind) || !strings.Contains(err.Error(), strings.Fields(name)[0]) {
							return errors.Join(fmt.Errorf("the bad request got %v", got), err)
						}
						return nil
					})
				}
				succeeds(t, callers.Wait())
			})
		}
	}
}

func TestEmptyTensorsThatORTCanRunGetPlainAnswers(t *testing.T) {
	// The optimiser fuses this into a product that would leave its output unwritten, so a formula gives the answer.
	scores := modelOf(specList{floatSpec("a", "n", 2, "k"), floatSpec("b", "n", 3, "k")}, specList{floatSpec("y", "n", 2, 3)}, nil,
		tm.Op("Transpose", "b", "turned", tm.Ints("perm", 0, 2, 1)), tm.Op("MatMul", "a turned", "y"))
	m, plain := load(t, scores, runtime.ModelConfig{})
	for range 3 {
		inferLikePlain(t, m, plain, tm.Random(1, "a", 1, 2, 4), tm.Random(2, "b", 1, 3, 4))
		got, err := m.Infer(t.Context(), tm.Random(1, "a", 1, 2, 0), tm.Random(2, "b", 1, 3, 0))
		succeeds(t, errors.Join(err, orttest.Compare(got, tensor.List{tensor.Zeros("y", tensor.Float32, 1, 2, 3)}, 0, 0)))
	}

	// The graph keeps all but two steps, and puts them before the whole.
	history := modelOf(specList{floatSpec("x", "n", "time")}, specList{floatSpec("y", "n", "all")},
		tensor.List{int64Vector("one", 1), int64Vector("two", 2), int64Vector("end", 1<<30)},
		tm.Op("Slice", "x two end one", "late"), tm.Op("Concat", "late x", "y", tm.Int("axis", 1)))
	m, plain = load(t, history, runtime.ModelConfig{MaxBatch: 4})
	for _, shape := range [][]int{{1, 3}, {1, 2}, {1, 2}, {9, 1}, {2, 0}, {9, 3}} {
		x := tm.Random(1, "x", shape...)
		inferLikePlain(t, m, plain, x)
		fillLikePlain(t, m, plain, x)
		lease := leaseRows(t, m, shape...)
		succeeds(t, agreesWithPlain(plain, runLease(t, lease, x), x))
		lease.Release()
	}
}

func TestChecksLeaveAQuantisedModelItsAnswers(t *testing.T) {
	requantize := func(x, y string) []tm.Node {
		return []tm.Node{tm.Op("QuantizeLinear", x+" scale zero", x+"/q"), tm.Op("DequantizeLinear", x+"/q scale zero", y)}
	}
	model := modelOf(specList{floatSpec("x", "n", 2, "length")}, specList{floatSpec("y", "n", 2, 2)},
		tensor.List{tensor.New("scale", []float32{0.01}), tensor.New("zero", []uint8{128}), int64Vector("one", 1), int64Vector("two", 2), int64Vector("end", 1<<30)},
		slices.Concat(requantize("x", "whole"), []tm.Node{tm.Op("AveragePool", "whole", "pooled", tm.Ints("kernel_shape", 2))}, requantize("pooled", "smooth"),
			[]tm.Node{tm.Op("Slice", "smooth one end two", "late"), tm.Op("Transpose", "late", "turned", tm.Ints("perm", 0, 2, 1)), tm.Op("MatMul", "late turned", "y")})...)
	m, plain := load(t, model, runtime.ModelConfig{})
	inferLikePlain(t, m, plain, tm.Random(1, "x", 3, 2, 40))
	got, err := m.Infer(t.Context(), tm.Random(1, "x", 1, 2, 2))
	succeeds(t, errors.Join(err, orttest.Compare(got, tensor.List{tensor.Zeros("y", tensor.Float32, 1, 2, 2)}, 0, 0)))
}

func TestASumThatORTWouldFuseIntoANormalisationMayBeEmpty(t *testing.T) {
	model := modelOf(specList{floatSpec("a", "n", "length", 4), floatSpec("b", "n", "length", 4)}, specList{floatSpec("y", "n", "length", 4)},
		tensor.List{tm.Random(1, "scale", 4), tm.Random(2, "shift", 4)},
		tm.Op("Add", "a b", "sum"), tm.Op("Dropout", "sum", "kept"), tm.Op("LayerNormalization", "kept scale shift", "y"))
	m, _ := load(t, model, runtime.ModelConfig{})
	got, err := m.Infer(t.Context(), tm.Random(3, "a", 1, 2, 4), tm.Random(4, "b", 0, 2, 4))
	succeeds(t, errors.Join(err, orttest.Compare(got, tensor.List{tensor.Zeros("y", tensor.Float32, 0, 2, 4)}, 0, 0)))
}

func TestAModelOfAnOldOpsetGetsGuards(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "n", 2)}, specList{floatSpec("y", "n", 2)}, nil,
		tm.Op("ai.onnx.ml.FeatureVectorizer", "x", "y", tm.Ints("inputdimensions", 2)))
	model.Opsets[""] = 1
	m, _ := load(t, model, runtime.ModelConfig{})
	if got, err := m.Infer(t.Context(), tm.Random(1, "x", 0, 2)); err != nil || fmt.Sprint(got) != `["y" float32[0 2]]` {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAnORTFileThatCannotBeConvertedStillRuns(t *testing.T) {
	constant := func(v float32) tm.Graph {
		return tm.Graph{Initializers: tensor.List{tensor.New("c", []float32{v}, 1)}, Outputs: specList{floatSpec("c", 1)}}
	}
	model := modelOf(specList{tm.Spec("x", tensor.Bool, "n")}, specList{floatSpec("y", 1)}, nil,
		tm.Op("If", "x", "y", tm.Subgraph("then_branch", constant(1)), tm.Subgraph("else_branch", constant(2))))
	m := loadOn(t, open(t), inORTFormat(t, model.Write(t)), runtime.ModelConfig{})
	inferLikePlain(t, m, orttest.Plain(t, model.Write(t)), tensor.New("x", []bool{false}, 1))
	if stats := m.Stats(); stats.Batched || !strings.Contains(stats.Reason, "ONNX format") {
		t.Errorf("stats: %+v", stats)
	}
}
