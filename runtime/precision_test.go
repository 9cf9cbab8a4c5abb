package runtime_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

var inInt8 = runtime.ModelConfig{Precision: runtime.PrecisionInt8}

// The sides of a matrix that is just large enough for int8.
const (
	int8Rows, int8Columns = 256, 136
	int8Size              = int8Rows * int8Columns
)

// expectNearPlain wants got within 1.5% of plain ORT's float32 answer, by the length of the difference.
// Rounding both factors to 255 steps gives under 1% on uniform values.
func expectNearPlain(t *testing.T, plain *orttest.PlainSession, got tensor.List, inputs ...tensor.Tensor) {
	t.Helper()
	want, err := plain.Run(inputs...)
	succeeds(t, err)
	for i := range want {
		if !slices.Equal(got[i].Shape(), want[i].Shape()) {
			t.Fatalf("got %v, want %v", got[i], want[i])
		}
		var difference, length float64
		values := elementsOf[float32](t, got[i])
		for k, v := range elementsOf[float32](t, want[i]) {
			difference, length = math.Hypot(difference, float64(values[k]-v)), math.Hypot(length, float64(v))
		}
		if near := difference <= 0.015*length; !near {
			t.Errorf("%v is off by %g of %g", got[i], difference, length)
		}
	}
}

// productModel has the input x, the output y, and the matrices w and its transposed shape, wt.
func productModel(nodes ...tm.Node) tm.Model {
	model := modelOf(specList{tm.AnyRank("x", tensor.Float32)}, specList{tm.AnyRank("y", tensor.Float32)}, nil, nodes...)
	for _, constant := range (tensor.List{tm.Random(1, "w", int8Rows, int8Columns), tm.Random(2, "wt", int8Columns, int8Rows), tm.Random(3, "bias", int8Columns)}) {
		if slices.ContainsFunc(nodes, func(n tm.Node) bool { return slices.Contains(n.Inputs, constant.Name()) }) {
			model.Initializers = append(model.Initializers, constant)
		}
	}
	return model
}

func changed(model tm.Model, change func(*tm.Model)) tm.Model {
	change(&model)
	return model
}

func TestInt8AgreesWithFloat32(t *testing.T) {
	type int8Case struct {
		model   tm.Model
		weights int64
		kept    int64 // float32 matrices
		shapes  [][]int
	}
	matMul := func() tm.Model { return productModel(tm.Op("MatMul", "x w", "y")) }
	branch := func(seed uint64, own bool) tm.Graph {
		g := tm.Graph{Outputs: specList{tm.AnyRank("out", tensor.Float32)}, Nodes: []tm.Node{tm.Op("MatMul", "x w", "out")}}
		if own {
			g.Nodes[0].Inputs[1], g.Initializers = "inner", tensor.List{tm.Random(seed, "inner", int8Rows, int8Columns)}
		}
		return g
	}
	choice := func(own bool) tm.Model {
		model := productModel(tm.Op("ReduceSum", "x", "sum", tm.Int("keepdims", 0)), tm.Op("Cast", "sum", "some", tm.Int("to", int(tensor.Bool))),
			tm.Op("If", "some", "y", tm.Subgraph("then_branch", branch(4, own)), tm.Subgraph("else_branch", branch(5, false))))
		model.Initializers = matMul().Initializers
		return model
	}
	rows := [][]int{{1, int8Rows}, {7, int8Rows}, {0, int8Rows}}
	anyRank := append([][]int{{int8Rows}, {2, 3, int8Rows}, {2, 0, int8Rows}, {0, 3, 0, int8Rows}}, rows...)
	cases := map[string]int8Case{
		"MatMul":        {matMul(), int8Size, 0, anyRank},
		"external data": {matMul().WithExternalData("weights.bin", 1), int8Size, 0, rows},
		"Gemm":          {productModel(tm.Op("Gemm", "x w", "y")), int8Size, 0, rows},
		"Gemm with all attributes": {productModel(tm.Op("Gemm", "x wt bias", "y",
			tm.Int("transA", 1), tm.Int("transB", 1), tm.Float("alpha", -0.05), tm.Float("beta", 3))), int8Size, 0, [][]int{{int8Rows, 5}}},
		"a Constant":  {productModel(tm.Op("Constant", "", "c", tm.Tensor("value", tm.Random(1, "", int8Rows, int8Columns))), tm.Op("MatMul", "x c", "y")), int8Size, 0, rows},
		"a Transpose": {productModel(tm.Op("Identity", "wt", "same"), tm.Op("Transpose", "same", "c"), tm.Op("MatMul", "x c", "y")), int8Size, 0, rows},
		"one matrix twice": {productModel(tm.Op("MatMul", "x w", "a"), tm.Op("Abs", "x", "size"), tm.Op("MatMul", "size w", "b"),
			tm.Op("Add", "a b", "y")), int8Size, 0, rows},
		"one input twice": {productModel(tm.Op("MatMul", "x w", "a"), tm.Op("Gemm", "x wt", "b", tm.Int("transB", 1)), tm.Op("Add", "a b", "y")), 2 * int8Size, 0, rows},
		"tied to a Gather": {productModel(tm.Op("ArgMax", "x", "id", tm.Int("axis", 1), tm.Int("keepdims", 0)), tm.Op("Gather", "w id", "found"),
			tm.Op("Gemm", "found w", "y", tm.Int("transB", 1))), int8Size, 1, rows[:2]},
		"in branches":            {choice(false), int8Size, 0, rows},
		"a branch's own weights": {choice(true), 2 * int8Size, 0, rows},
		"an overridable matrix":  {changed(matMul(), func(m *tm.Model) { m.Inputs = append(m.Inputs, floatSpec("w", int8Rows, int8Columns)) }), 0, 1, rows},
		"IR version 3": {changed(matMul(), func(m *tm.Model) {
			m.IRVersion, m.Opsets, m.Inputs = 3, map[string]int{"": 7}, append(m.Inputs, floatSpec("w", int8Rows, int8Columns))
		}), int8Size, 0, anyRank},
		"a stale declaration": {changed(productModel(tm.Op("Neg", "x", "h"), tm.Op("MatMul", "h w", "y")), func(m *tm.Model) {
			m.Inputs, m.ValueInfo = specList{floatSpec("x", "batch", int8Rows)}, specList{floatSpec("h", 1, int8Rows)}
		}), int8Size, 0, rows},
	}
	for _, opset := range []int{9, 11, 13, 17, 18} {
		cases[fmt.Sprint("opset ", opset)] = int8Case{changed(matMul(), func(m *tm.Model) { m.Opsets = map[string]int{"": opset} }), int8Size, 0, anyRank}
	}
	for _, width := range []int{257, 258, 264} {
		cases[fmt.Sprint("width ", width)] = int8Case{tm.MLP(1, width, 130), int64(width) * 130, 0, [][]int{{3, width}}}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			m, plain := load(t, c.model, inInt8)
			stats := m.Stats()
			if others := stats.WeightBytes - c.weights - 4*int8Size*c.kept; stats.Int8Weights != c.weights || others < 0 || others > int8Size/4 {
				t.Errorf("got %d int8 weights in %d bytes, want %d and %d float32 matrices", stats.Int8Weights, stats.WeightBytes, c.weights, c.kept)
			}
			for _, shape := range c.shapes {
				x := tm.Random(9, "x", shape...)
				got, err := m.Infer(t.Context(), x)
				succeeds(t, err)
				expectNearPlain(t, plain, got, x)
			}
		})
	}
}

func TestInt8KeepsTheRestOfARowBesideAnOutlier(t *testing.T) {
	model := productModel(tm.Op("MatMul", "x w", "y"))
	clear(elementsOf[float32](t, model.Initializers[0])[:int8Columns])
	m, plain := load(t, model, inInt8)
	x := tm.Random(1, "x", 1, int8Rows)
	elementsOf[float32](t, x)[0] = 10 // Without the rotation, this costs 4%.
	got, err := m.Infer(t.Context(), x)
	succeeds(t, err)
	expectNearPlain(t, plain, got, x)
}

func TestInt8LeavesAMatrixWithAnInfinity(t *testing.T) {
	model := productModel(tm.Op("MatMul", "x w", "y"))
	elementsOf[float32](t, model.Initializers[0])[1000] = float32(math.Inf(-1))
	stats := serveTogether(t, model, inInt8, tensor.List{tm.Random(1, "x", 2, int8Rows)})
	if stats.Int8Weights != 0 {
		t.Errorf("got %+v", stats)
	}
}

// answersInInt8 returns the answers to requests, which share runs unless batching is off.
func answersInInt8(t *testing.T, model tm.Model, batching runtime.Batching, requests []tensor.List) ([]tensor.List, runtime.Stats) {
	t.Helper()
	m, _ := load(t, model, runtime.ModelConfig{Precision: runtime.PrecisionInt8, Batching: batching, Lanes: 1, MaxDelay: time.Hour})
	futures, answers := make([]*runtime.Future, len(requests)), make([]tensor.List, len(requests))
	var err error
	for i, request := range requests {
		futures[i], err = m.Submit(t.Context(), request...)
		succeeds(t, err)
	}
	succeeds(t, m.Close())
	for i, future := range futures {
		answers[i], err = future.Await(t.Context())
		succeeds(t, err)
	}
	return answers, m.Stats()
}

// expectSameInRuns returns the answers, which must be those that the requests get alone.
func expectSameInRuns(t *testing.T, runs int64, model tm.Model, requests []tensor.List) []tensor.List {
	t.Helper()
	alone, _ := answersInInt8(t, model, runtime.BatchOff, requests)
	together, stats := answersInInt8(t, model, runtime.BatchAuto, requests)
	expectRuns(t, stats, runs)
	if stats.Int8Weights == 0 {
		t.Errorf("got %+v", stats)
	}
	for i := range requests {
		if err := orttest.Compare(together[i], alone[i], 1e-5, 0); err != nil {
			t.Errorf("request %d: %v", i, err)
		}
	}
	return together
}

func TestInt8RowsDoNotDependOnTheirNeighbours(t *testing.T) {
	specials := []float32{1e30, 1e-30, float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1))}
	requests := []tensor.List{{tensor.Zeros("x", tensor.Float32, 1, int8Rows)}}
	for i := range 55 {
		x := tm.Random(uint64(i), "x", 1, int8Rows)
		if i < 4*len(specials) {
			elementsOf[float32](t, x)[[]int{0, 1, 101, int8Rows - 1}[i%4]] = specials[i/4]
		}
		requests = append(requests, tensor.List{x})
	}
	model := tm.MLP(1, int8Rows, int8Rows, int8Rows, int8Columns)
	for i := range model.Nodes {
		if model.Nodes[i].Op == "Relu" { // It may drop a NaN itself.
			model.Nodes[i].Op = "Neg"
		}
	}
	isNaN := func(v float32) bool { return math.IsNaN(float64(v)) }
	for i, answer := range expectSameInRuns(t, 1, model, requests) {
		spoilt := slices.ContainsFunc(elementsOf[float32](t, requests[i][0]), func(v float32) bool { return isNaN(v * 0) })
		if y := elementsOf[float32](t, answer[0]); slices.ContainsFunc(y, func(v float32) bool { return isNaN(v) != spoilt }) {
			t.Errorf("request %d, for which NaN is %v, got %v", i, spoilt, y[:4])
		}
	}
}

func TestInt8IsPaddedOnX86Alone(t *testing.T) {
	model := attentionModel()
	model.Inputs[0], model.Outputs[0] = floatSpec("input", "batch", "length", int8Rows), floatSpec("output", "batch", "length", int8Rows)
	model.Initializers = append(model.Initializers, tm.Random(1, "in", int8Rows, int8Columns), tm.Random(2, "out", int8Columns, int8Rows))
	model.Nodes = slices.Concat([]tm.Node{tm.Op("MatMul", "input in", "x")}, model.Nodes, []tm.Node{tm.Op("MatMul", "y out", "output")})
	requests := attentionRequests(5, 8, 1, 7, 11)
	for i, request := range requests {
		request[0] = tm.Random(uint64(i), "input", 1, request[1].Dim(1), int8Rows)
	}
	runs := int64(1)
	if goruntime.GOARCH != "amd64" {
		runs = int64(len(requests))
	}
	expectSameInRuns(t, runs, model, requests)
}

func TestInt8WeightsAreSharedAndKeptApartFromFloat32(t *testing.T) {
	path, rt, before := tm.Ranker().Write(t), open(t), weightcache.ReadStats()
	first := loadOn(t, rt, path, inInt8)
	one := weightcache.ReadStats()
	second, exact := loadOn(t, rt, path, inInt8), loadOn(t, rt, path, runtime.ModelConfig{})
	if now := weightcache.ReadStats(); now.BytesMapped != one.BytesMapped || now.References != one.References {
		t.Errorf("one load gave %+v, and three %+v", one, now)
	}
	succeeds(t, first.Close())
	succeeds(t, second.Reload(t.Context(), path))
	x, plain := tm.Random(1, "x", 5, 256), orttest.Plain(t, path)
	for m, isExact := range map[*runtime.Model]bool{second: false, exact: true} {
		got, err := m.Infer(t.Context(), x)
		succeeds(t, err)
		if err := agreesWithPlain(plain, got, x); isExact != (err == nil) {
			t.Errorf("exact is %v, and the comparison with float32 gives %v", isExact, err)
		}
		succeeds(t, m.Close())
	}
	if now := weightcache.ReadStats(); now.Files != before.Files {
		t.Errorf("%d mappings are left of %d", now.Files, before.Files)
	}
}

func TestInt8ReadsORTFormat(t *testing.T) {
	path := productModel(tm.Op("MatMul", "x w", "y")).Write(t)
	m, x := loadOn(t, open(t), inORTFormat(t, path), inInt8), tm.Random(1, "x", 3, int8Rows)
	got, err := m.Infer(t.Context(), x)
	succeeds(t, err)
	expectNearPlain(t, orttest.Plain(t, path), got, x)
	if stats := m.Stats(); stats.Int8Weights != int8Size {
		t.Errorf("got %+v", stats)
	}
}

// A second session of such a model is built from the graph that ORT saves after optimising it.
func TestInt8WithLargeConvolutions(t *testing.T) {
	model := productModel(tm.Op("Conv", "x k", "map"), tm.Op("Flatten", "map", "flat"), tm.Op("MatMul", "flat w", "y"))
	model.Inputs, model.Initializers = specList{floatSpec("x", "batch", 128, 3, 3)}, append(model.Initializers, tm.Random(4, "k", int8Rows, 128, 3, 3))
	path, rt, x := model.Write(t), open(t), tm.Random(1, "x", 2, 128, 3, 3)
	plain := orttest.Plain(t, path)
	for _, cfg := range []runtime.ModelConfig{{}, {}, inInt8, inInt8, {}} {
		got, err := loadOn(t, rt, path, cfg).Infer(t.Context(), x)
		succeeds(t, err)
		expectNearPlain(t, plain, got, x)
		want, err := plain.Run(x)
		succeeds(t, err)
		if err := orttest.Compare(got, want, 0.01, 0); (err == nil) != (cfg.Precision == runtime.PrecisionExact) {
			t.Errorf("at precision %d, the comparison with float32 gives %v", cfg.Precision, err)
		}
	}
}

func TestInt8SaysWhatItDid(t *testing.T) {
	for want, model := range map[string]tm.Model{"products=2 weights=262144": tm.Ranker(), "PrecisionInt8 changes nothing": tm.Tiny()} {
		var log bytes.Buffer
		rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		succeeds(t, err)
		loadOn(t, rt, model.Write(t), inInt8)
		succeeds(t, rt.Close())
		if !strings.Contains(log.String(), want) || strings.Contains(log.String(), "initializer") {
			t.Errorf("want %q and no complaint from ORT, got %s", want, &log)
		}
	}
	refusedWith(t, errorOf(open(t).Load(t.Context(), tm.Tiny().Write(t), runtime.ModelConfig{Precision: 2})), nil, "PrecisionInt8")
}
