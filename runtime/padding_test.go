package runtime_test

import (
	"math"
	"slices"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func attentionRequests(lengths ...int) (requests []tensor.List) {
	for i, length := range lengths {
		requests = append(requests, attentionRequest(uint64(i), 1, length, 1))
	}
	return requests
}

func TestPaddingNeedsNoSetting(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  runtime.ModelConfig
		runs int64
	}{
		"by default": {runtime.ModelConfig{}, 1},
		"NoPadding":  {runtime.ModelConfig{NoPadding: true}, 3},
		"BatchOn":    {runtime.ModelConfig{Batching: runtime.BatchOn}, 3},
	} {
		stats := serveTogether(t, attentionModel(), c.cfg, attentionRequests(5, 8, 6, 8)...)
		expectRuns(t, stats, c.runs)
		if stats.Padded != (c.runs == 1) || stats.Padded != (stats.Padding > 0) || stats.Reason != "" {
			t.Errorf("%s: got %+v", name, stats)
		}
	}
	both := runtime.ModelConfig{PadAxis: "length", NoPadding: true}
	refusedWith(t, errorOf(open(t).Load(t.Context(), attentionModel().Write(t), both)), nil, "PadAxis and NoPadding")
}

func TestAModelThatCannotBePaddedNeedsNoReason(t *testing.T) {
	x := func(length int) tensor.List { return tensor.List{tm.Random(1, "x", 1, length)} }
	stats := serveTogether(t, tm.Unary("Softmax", tensor.Float32, "batch", "length"), runtime.ModelConfig{}, x(5), x(6), x(5))
	expectRuns(t, stats, 2)
	if stats.Padded || stats.Reason != "" {
		t.Errorf("got %+v", stats)
	}
}

// Padding would outweigh these, and leave no NaN to show for it.
func TestExtremeValuesKeepTheirLength(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", "length"), tm.Spec("mask", tensor.Bool, "batch", "length")}, specList{floatSpec("y", "batch", 1)},
		tensor.List{tensor.New("low", []float32{-2e38}), int64Vector("axes", 1)},
		tm.Op("Where", "mask x low", "kept"), tm.Op("ReduceMax", "kept axes", "y"))
	request := func(length int, value float32) tensor.List {
		return tensor.List{tensor.New("x", slices.Repeat([]float32{value}, length), 1, length), tensor.New("mask", slices.Repeat([]bool{true}, length), 1, length)}
	}
	for _, extreme := range []float32{-3e38, float32(math.Inf(-1))} {
		stats := serveTogether(t, model, runtime.ModelConfig{}, request(6, 1), request(5, extreme), request(7, 2), request(8, extreme), request(5, extreme))
		expectRuns(t, stats, 2)
		if stats.Padding != 3 {
			t.Errorf("with %v: got %+v", extreme, stats)
		}
	}
}

// seeingModel is attentionModel whose queries see only the keys that lie from least to most positions ahead.
func seeingModel(least, most int64) tm.Model {
	model := attentionModel()
	model.Initializers = append(model.Initializers, tensor.New("zero", []int64{0}), tensor.New("step", []int64{1}),
		tensor.New("least", []int64{least}), tensor.New("most", []int64{most}))
	model.Nodes = []tm.Node{
		tm.Op("Shape", "mask", "shape"), tm.Op("Gather", "shape step", "length"), tm.Op("Range", "zero length step", "key"),
		tm.Op("Unsqueeze", "key axes", "query"), tm.Op("Sub", "key query", "ahead"),
		tm.Op("GreaterOrEqual", "ahead least", "after"), tm.Op("LessOrEqual", "ahead most", "before"), tm.Op("And", "after before", "near"),
		tm.Op("Cast", "mask", "real", tm.Int("to", int(tensor.Bool))), tm.Op("Unsqueeze", "real axes", "reals"), tm.Op("And", "near reals", "seen"),
		tm.Op("Transpose", "x", "keys", tm.Ints("perm", 0, 2, 1)), tm.Op("MatMul", "x keys", "scores"),
		tm.Op("Where", "seen scores lowest", "masked"), tm.Op("Softmax", "masked", "weights"), tm.Op("MatMul", "weights x", "y"),
	}
	return model
}

// A query that sees no key spreads its weight over all positions, and so over any padding.
func TestAMaskThatBlindsAQueryKeepsItsLength(t *testing.T) {
	for name, c := range map[string]struct {
		model tm.Model
		mask  []int64
		runs  int64
	}{
		"all ones, causal":          {seeingModel(math.MinInt32, 0), []int64{1, 1, 1, 1, 1}, 1},
		"all ones, in a window":     {seeingModel(-1, 1), []int64{1, 1, 1, 1, 1}, 1},
		"zeros first, causal":       {seeingModel(math.MinInt32, 0), []int64{0, 0, 1, 1, 1}, 2},
		"zeros last, in a window":   {seeingModel(-1, 1), []int64{1, 1, 0, 0, 0}, 2},
		"zeros first, in a window":  {seeingModel(-1, 1), []int64{0, 0, 0, 1, 1}, 2},
		"zeros first, with no rule": {attentionModel(), []int64{0, 0, 1, 1, 1}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			requests := attentionRequests(5, 7, 8)
			copy(elementsOf[int64](t, requests[0][1]), c.mask)
			expectRuns(t, serveTogether(t, c.model, runtime.ModelConfig{}, requests...), c.runs)
		})
	}
}

func TestAxesOfOneNameAndTwoSizesStillShareARun(t *testing.T) {
	model := modelOf(specList{floatSpec("a", "batch", "n"), floatSpec("b", "batch", "n")}, specList{floatSpec("y", "batch", "n"), floatSpec("z", "batch", "n")}, nil,
		tm.Op("Neg", "a", "y"), tm.Op("Abs", "b", "z"))
	request := func(seed uint64, a, b int) tensor.List {
		return tensor.List{tm.Random(seed, "a", 1, a), tm.Random(seed, "b", 1, b)}
	}
	expectRuns(t, serveTogether(t, model, runtime.ModelConfig{}, request(1, 3, 5), request(2, 3, 3), request(3, 3, 5), request(4, 4, 4), request(5, 5, 3)), 3)
}

func TestMaxTokensBoundsARun(t *testing.T) {
	const weights = 4 << 20 // so that a padded run has 2,048 positions at most
	model := modelOf(specList{tm.Spec("ids", tensor.Int64, "batch", "length")}, specList{floatSpec("y", "batch", "length")},
		tensor.List{tm.Random(1, "table", weights)}, tm.Op("Gather", "table ids", "y"))
	requests := func(lengths ...int) (requests []tensor.List) {
		for _, length := range lengths {
			requests = append(requests, tensor.List{tensor.Zeros("ids", tensor.Int64, 1, length)})
		}
		return requests
	}
	expectRuns(t, serveTogether(t, model, runtime.ModelConfig{}, requests(1000, 1000, 1000, 1000)...), 1)
	expectRuns(t, serveTogether(t, model, runtime.ModelConfig{MaxTokens: 2048}, requests(1000, 1000, 1000, 1000)...), 2)
}

// Cut to more than its 8 positions, the table is too short, and the Reshape makes it fit all the same.
func TestNoRequestIsPaddedBeyondATable(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", "length", 1)}, specList{tm.AnyRank("y", tensor.Float32)},
		tensor.List{tm.Random(1, "table", 8, 2), int64Vector("zero", 0), int64Vector("rest", -1)},
		tm.Op("Shape", "x", "length", tm.Int("start", 1), tm.Int("end", 2)), tm.Op("Slice", "table zero length zero", "cut"),
		tm.Op("Concat", "length rest", "shape", tm.Int("axis", 0)), tm.Op("Reshape", "cut shape", "positions"), tm.Op("Add", "x positions", "y"))
	x := func(length int) tensor.List { return tensor.List{tm.Random(uint64(length), "x", 1, length, 1)} }
	expectRuns(t, serveTogether(t, model, runtime.ModelConfig{}, x(7), x(16), x(8), x(16)), 2)
}

// ORT removes each of these nodes, and fuses the rest into a QLinearSoftmax, which gives 0 for a sole position.
func TestAQuantisedSoftmaxKeepsItsLengthBehindIdleNodes(t *testing.T) {
	constants := tensor.List{
		tensor.New("zero", []float32{0}), tensor.New("one", []float32{1}), tensor.New("low", []float32{-120}), tensor.New("step", []float32{1.0 / 256}),
		tensor.New("middle", []uint8{127}), tensor.New("bottom", []uint8{0}), int64Vector("shape", 1),
	}
	request := func(length int) tensor.List {
		return tensor.List{tm.Random(1, "x", 1, length), tensor.New("mask", slices.Repeat([]bool{true}, length), 1, length)}
	}
	for op, inputs := range map[string]string{"Relu": "weights", "Clip": "weights zero one", "Mul": "weights one", "Expand": "weights shape"} {
		t.Run(op, func(t *testing.T) {
			model := modelOf(specList{floatSpec("x", "batch", "length"), tm.Spec("mask", tensor.Bool, "batch", "length")}, specList{floatSpec("y", "batch", "length")}, constants,
				tm.Op("Tanh", "x", "bounded"), tm.Op("Where", "mask bounded low", "masked"),
				tm.Op("QuantizeLinear", "masked one middle", "codes"), tm.Op("DequantizeLinear", "codes one middle", "scores"),
				tm.Op("Softmax", "scores", "weights"), tm.Op(op, inputs, "same"),
				tm.Op("QuantizeLinear", "same step bottom", "coded"), tm.Op("DequantizeLinear", "coded step bottom", "y"))
			expectRuns(t, serveTogether(t, model, runtime.ModelConfig{}, request(1), request(3), request(4)), 2)
		})
	}
}
