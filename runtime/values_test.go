package runtime_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// oneLane makes every request meet what the lane learned from the last.
// It chooses its threads, or a slow machine would earn the model a wide lane too.
var oneLane = runtime.ModelConfig{Lanes: 1, Threads: 1}

func patterned(typ tensor.Type, seed int, shape ...int) tensor.Tensor {
	x := tensor.Zeros("x", typ, shape...)
	if texts, err := tensor.Data[string](x); err == nil {
		for i := range texts {
			texts[i] = []string{"", "日本語", "a\x00b", "\xff", "plain"}[(seed+i)%5]
		}
	}
	for i := range x.Bytes() {
		x.Bytes()[i] = byte(7*(seed+i)) % 61
		if typ == tensor.Bool {
			x.Bytes()[i] &= 1
		}
	}
	return x
}

func TestEveryElementTypeComesBack(t *testing.T) {
	rt := open(t)
	for typ := tensor.Float32; typ <= tensor.Int4; typ++ {
		if typ == tensor.Complex64 || typ == tensor.Complex128 {
			continue // ORT cannot hold them.
		}
		t.Run(typ.String(), func(t *testing.T) {
			model := tm.Unary("Transpose", typ, "batch", 4)
			model.Nodes[0].Attributes = []tm.Attribute{tm.Ints("perm", 0, 1)}
			m, err := rt.Load(t.Context(), model.Write(t), runtime.ModelConfig{Lanes: 1, MaxBatch: 4})
			succeeds(t, err)
			for seed, rows := range []int{1, 1, 1, 3, 0, 9, 3, 3} {
				x := patterned(typ, seed, rows, 4)
				want, filled := tensor.List{x.WithName("y")}, tensor.List{tensor.Zeros("y", typ, rows, 4)}
				got, err := m.Infer(t.Context(), x)
				succeeds(t, err)
				succeeds(t, orttest.Compare(got, want, 0, 0))
				succeeds(t, m.InferInto(t.Context(), filled, x))
				succeeds(t, orttest.Compare(filled, want, 0, 0))
			}
			lease, err := m.Lease(t.Context(), map[string][]int{"x": {2, 4}})
			succeeds(t, err)
			for seed := range 4 {
				x := patterned(typ, seed, 2, 4)
				layout.Copy(lease.Inputs()[0], x)
				succeeds(t, lease.Run(t.Context()))
				succeeds(t, orttest.Compare(lease.Outputs(), tensor.List{x.WithName("y")}, 0, 0))
			}
		})
	}
}

func TestScalarsEmptyTensorsAndHighRanks(t *testing.T) {
	for _, typ := range []tensor.Type{tensor.Float32, tensor.String} {
		model := modelOf(specList{tm.AnyRank("x", typ)}, specList{tm.AnyRank("y", typ)}, nil, tm.Op("Identity", "x", "y"))
		m, plain := load(t, model, oneLane)
		for _, shape := range [][]int{{}, {1}, {0}, {2, 0, 3}, {2, 1, 2, 1, 2}, {1, 2, 1, 2, 1, 2, 1, 2, 1, 2}, {}} {
			for seed := range 3 {
				inferLikePlain(t, m, plain, patterned(typ, seed, shape...))
				fillLikePlain(t, m, plain, patterned(typ, seed, shape...))
			}
		}
	}
}

func TestOutputShapesThatDependOnTheData(t *testing.T) {
	model := modelOf(specList{floatSpec("x", 8)}, specList{tm.Spec("y", tensor.Int64, "found", 1)}, nil,
		tm.Op("NonZero", "x", "places"), tm.Op("Transpose", "places", "y"))
	for _, counts := range [][]int{{3, 0, 7, 3}, {3, 3, 3, 0, 7, 3}, {0, 0, 0, 3}} {
		m, _ := load(t, model, oneLane)
		var got, want tensor.List
		for turn, count := range counts {
			x, places := make([]float32, 8), []int64{}
			for i := turn % 2; len(places) < count; i++ {
				x[i], places = 1, append(places, int64(i))
			}
			outputs, err := m.Infer(t.Context(), tensor.New("x", x, 8))
			succeeds(t, err)
			got, want = append(got, outputs[0]), append(want, tensor.New("y", places, count, 1))
		}
		succeeds(t, orttest.Compare(got, want, 0, 0))
	}
}

// A buffer of the right size must not pass for one of the right shape.
func TestOutputShapesThatChangeAtOneSize(t *testing.T) {
	reshape := tm.Op("Reshape", "x shape", "y")
	branch := tm.Graph{Outputs: specList{tm.AnyRank("inner", tensor.Float32)}, Nodes: []tm.Node{tm.Op("Reshape", "x shape", "inner")}}
	for name, nodes := range map[string][]tm.Node{
		"Reshape": {reshape},
		"If": {tm.Op("ReduceMax", "x", "top"), tm.Op("Cast", "top", "any", tm.Int("to", int(tensor.Bool))),
			tm.Op("If", "any", "y", tm.Subgraph("then_branch", branch), tm.Subgraph("else_branch", branch))},
	} {
		for _, width := range []int{6, 6 << 14} { // copied, and not
			t.Run(fmt.Sprint(name, width), func(t *testing.T) {
				m, plain := load(t, modelOf(specList{floatSpec("x", width), tm.Spec("shape", tensor.Int64, 2)}, specList{floatSpec("y", -1, -1)}, nil, nodes...), oneLane)
				for seed, rows := range []int64{2, 2, 2, 3, 2, 6} {
					inferLikePlain(t, m, plain, tm.Random(uint64(seed), "x", width), int64Vector("shape", rows, -1))
				}
				err := m.InferInto(t.Context(), tensor.List{tensor.Zeros("y", tensor.Float32, 3, width/3)}, tm.Random(1, "x", width), int64Vector("shape", 2, -1))
				refusedWith(t, err, runtime.ErrInvalidInput, `"y"`, fmt.Sprint([]int{2, width / 2}), fmt.Sprint([]int{3, width / 3}))
			})
		}
	}
}

func TestOutputsThatDifferFromTheirDeclaration(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", "width")}, specList{floatSpec("y", 1, 2)}, nil, tm.Op("Neg", "x", "y"))
	m, plain := load(t, model, oneLane)
	for seed := range uint64(4) {
		inferLikePlain(t, m, plain, tm.Random(seed, "x", 3, 5))
		fillLikePlain(t, m, plain, tm.Random(seed, "x", 3, 5))
	}
}

func TestOutputsThatAreInputsOrInitializers(t *testing.T) {
	for _, width := range []int{4, 1 << 16} { // copied, and not
		x := floatSpec("x", "batch", width)
		model := modelOf(specList{x}, specList{x, floatSpec("w", width), floatSpec("same", "batch", width), floatSpec("y", "batch", width), floatSpec("folded", width)},
			tensor.List{tm.Random(9, "w", width)}, tm.Op("Identity", "x", "same"), tm.Op("Add", "x w", "y"), tm.Op("Neg", "w", "folded"))
		m, plain := load(t, model, oneLane)
		lease, err := m.Lease(t.Context(), map[string][]int{"x": {2, width}})
		succeeds(t, err)
		for seed := range uint64(4) {
			input := tm.Random(seed, "x", 2, width)
			for _, output := range inferLikePlain(t, m, plain, input) {
				clear(output.Bytes()) // A result is the caller's own.
			}
			succeeds(t, orttest.Compare(tensor.List{input}, tensor.List{tm.Random(seed, "x", 2, width)}, 0, 0))
			fillLikePlain(t, m, plain, input)
			layout.Copy(lease.Inputs()[0], input)
			succeeds(t, lease.Run(t.Context()))
			succeeds(t, agreesWithPlain(plain, lease.Outputs(), input))
		}
	}
}

func overridableModel() tm.Model {
	return modelOf(specList{floatSpec("x", "batch", 2), floatSpec("bias", 2)}, specList{floatSpec("y", "batch", 2)},
		tensor.List{tensor.New("bias", []float32{10, 20}, 2)}, tm.Op("Add", "x bias", "y"))
}

func TestOverridableInitializers(t *testing.T) {
	var requests []tensor.List
	for seed := range uint64(9) {
		request := tensor.List{tm.Random(seed, "x", 1, 2)}
		if seed%3 > 0 {
			request = append(request, tm.Random(seed+100, "bias", 2))
		}
		requests = append(requests, request)
	}
	serveTogether(t, overridableModel(), runtime.ModelConfig{}, requests...)

	m, _ := load(t, overridableModel(), oneLane)
	if got := fmt.Sprint(m.Inputs()); got != `["x" float32[batch 2] "bias" optional float32[2]]` {
		t.Errorf("inputs: %s", got)
	}
	got, err := m.Infer(t.Context(), tensor.New("", []float32{1, 2}, 1, 2), tensor.None("bias"))
	succeeds(t, err)
	if y := elementsOf[float32](t, got[0]); !slices.Equal(y, []float32{11, 22}) {
		t.Errorf("the default bias gives %v", y)
	}
}

func TestOptionalInputsAndOutputs(t *testing.T) {
	maybe := tm.Optional(floatSpec("maybe", 2))
	model := modelOf(specList{maybe}, specList{tm.Spec("has", tensor.Bool), tm.Optional(floatSpec("again", 2))}, nil,
		tm.Op("OptionalHasElement", "maybe", "has"), tm.Op("Identity", "maybe", "again"))
	m, _ := load(t, model, oneLane)
	x := tm.Random(1, "maybe", 2)
	for _, inputs := range []tensor.List{{x}, {x}, {x}, nil, nil, {tensor.None("maybe")}, {x}} {
		want := tensor.List{tensor.New("has", []bool{false}), tensor.None("again")}
		if len(inputs) > 0 && !inputs[0].IsNone() {
			want = tensor.List{tensor.New("has", []bool{true}), x.WithName("again")}
		}
		got, err := m.Infer(t.Context(), inputs...)
		succeeds(t, err)
		succeeds(t, orttest.Compare(got, want, 0, 0))
	}
}

func TestSequences(t *testing.T) {
	item := floatSpec("", -1)
	model := modelOf(specList{tm.SequenceOf("items", item), floatSpec("x", -1)}, specList{tm.SequenceOf("more", item)}, nil,
		tm.Op("SequenceInsert", "items x", "more"))
	m, _ := load(t, model, oneLane)
	for _, count := range []int{2, 2, 2, 1, 0, 3} {
		var items tensor.List
		for i := range count {
			items = append(items, tm.Random(uint64(i), "", i))
		}
		x := tm.Random(7, "x", 3)
		want := tensor.List{tensor.NewSequence("more", append(items.Clone(), x)...)}
		future, err := m.Submit(t.Context(), tensor.NewSequence("items", items...), x)
		succeeds(t, err)
		for _, item := range items {
			clear(item.Bytes()) // Submit has copied.
		}
		got, err := future.Await(t.Context())
		if err != nil {
			t.Fatalf("%d items: %v", count, err)
		}
		succeeds(t, orttest.Compare(got, want, 0, 0))
	}
	_, err := m.Infer(t.Context(), tensor.NewSequence("items", int64Vector("", 1)), tm.Random(1, "x", 1))
	refusedWith(t, err, runtime.ErrInvalidInput, `"items"`, "expected sequence of float32", "got sequence of int64")
	refusedWith(t, errorOf(m.Lease(t.Context(), map[string][]int{"x": {1}})), runtime.ErrInvalidInput, `"items"`, "use Infer")
}

func TestMapInputs(t *testing.T) {
	model := modelOf(specList{tm.MapOf("counts", tensor.String, floatSpec(""))}, specList{floatSpec("y", 1, 3)}, nil,
		tm.Op("ai.onnx.ml.DictVectorizer", "counts", "y", tm.Strings("string_vocabulary", "a", "b", "c")))
	m, _ := load(t, model, oneLane)
	for _, c := range []struct {
		keys         []string
		values, want []float32
	}{
		{[]string{"c", "a"}, []float32{3, 1}, []float32{1, 0, 3}},
		{[]string{"b", "z"}, []float32{2, 9}, []float32{0, 2, 0}},
		{nil, nil, []float32{0, 0, 0}},
	} {
		got, err := m.Infer(t.Context(), tensor.NewMap("counts", tensor.New("", c.keys, len(c.keys)), tensor.New("", c.values, len(c.values))))
		succeeds(t, err)
		succeeds(t, orttest.Compare(got, tensor.List{tensor.New("y", c.want, 1, 3)}, 0, 0))
	}
	_, err := m.Infer(t.Context(), tensor.NewMap("counts", int64Vector("", 1), tm.Random(1, "", 1)))
	refusedWith(t, err, runtime.ErrInvalidInput, "expected map from string to float32, got map from int64 to float32")
	values := make([]float32, 3)
	err = m.InferInto(t.Context(), tensor.List{tensor.New("y", values, 1, 3)}, tensor.NewMap("counts", tensor.New("", []string{"a"}, 1), tensor.New("", values[:1], 1)))
	refusedWith(t, err, runtime.ErrInvalidInput, "shares memory")
}

func TestZipMapGivesProbabilities(t *testing.T) {
	m, _ := load(t, zipMapModel(), runtime.ModelConfig{})
	got, err := m.Infer(t.Context(), tensor.New("x", []float32{0, 0, 0, 200}, 2, 2), tensor.New("word", []string{"a", "b"}, 2, 1))
	succeeds(t, err)
	odds, err := tensor.Maps[string, float32](got.Get("odds"))
	if err != nil || len(odds) != 2 || odds[0]["no"] != 0.5 || odds[1]["yes"] != 1 {
		t.Errorf("got %v, %v", odds, err)
	}
}

func TestOnlyWantedOutputsAreReturned(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", 2)}, specList{floatSpec("neg", "batch", 2), floatSpec("total", 1, 1), floatSpec("abs", "batch", 2)}, nil,
		tm.Op("Neg", "x", "neg"), tm.Op("ReduceSum", "x", "total"), tm.Op("Abs", "x", "abs"))
	m, _ := load(t, model, runtime.ModelConfig{Outputs: []string{"abs", "neg"}})
	x := tensor.New("x", []float32{-1, 2}, 1, 2)
	want := tensor.List{tensor.New("abs", []float32{1, 2}, 1, 2), tensor.New("neg", []float32{1, -2}, 1, 2)}
	got, err := m.Infer(t.Context(), x)
	succeeds(t, err)
	succeeds(t, orttest.Compare(got, want, 0, 0))
	if specs := m.Outputs(); len(specs) != 2 || specs[0].Name != "abs" || !m.Stats().Batched {
		t.Errorf("outputs %v, %+v", specs, m.Stats())
	}
	second := zerosLike(want[1:])
	succeeds(t, m.InferInto(t.Context(), second, x))
	succeeds(t, orttest.Compare(second, want[1:], 0, 0))
	refusedWith(t, m.InferInto(t.Context(), tensor.List{tm.Random(1, "total", 1, 1)}, x), runtime.ErrInvalidInput, `no output "total"`)

	rt, path := open(t), model.Write(t)
	refusedWith(t, errorOf(rt.Load(t.Context(), path, runtime.ModelConfig{Outputs: []string{"nag"}})), nil, "Outputs", `"nag"`, `"neg"`)
	refusedWith(t, errorOf(rt.Load(t.Context(), path, runtime.ModelConfig{Outputs: []string{"neg", "neg"}})), nil, "twice")
}
