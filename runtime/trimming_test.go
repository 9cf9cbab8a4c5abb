package runtime_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const paddedLength = 80

// pooled returns a model with the inputs of attentionModel, whose output is the sum of y over the mask's ones.
func pooled(model tm.Model, more ...tm.Node) tm.Model {
	model.Outputs = specList{floatSpec("pooled", "batch", 4)}
	model.Initializers = append(model.Initializers, int64Vector("last", 2))
	model.Nodes = slices.Concat(model.Nodes, []tm.Node{
		tm.Op("Cast", "mask", "counted", tm.Int("to", int(tensor.Float32))), tm.Op("Unsqueeze", "counted last", "column"),
		tm.Op("Mul", "y column", "terms"), tm.Op("ReduceSum", "terms axes", "pooled", tm.Int("keepdims", 0)),
	}, more)
	return model
}

// withOutput adds to pooled(attentionModel()) an output z, which nodes give.
func withOutput(z tensor.Spec, nodes ...tm.Node) tm.Model {
	model := pooled(attentionModel(), nodes...)
	model.Outputs = append(model.Outputs, z)
	return model
}

// paddedRequest has a row for each of masks, which zeros fill up. Its x is random in the padding too.
func paddedRequest(masks ...[]int64) tensor.List {
	all := make([]int64, len(masks)*paddedLength)
	for row, mask := range masks {
		copy(all[row*paddedLength:], mask)
	}
	return tensor.List{tm.Random(1, "x", len(masks), paddedLength, 4), tensor.New("mask", all, len(masks), paddedLength)}
}

func onesMask(length int) []int64 { return slices.Repeat([]int64{1}, length) }

func TestTrimming(t *testing.T) {
	const whole = paddedLength
	ordinary := func() tensor.List { return paddedRequest(onesMask(3), onesMask(whole), onesMask(40), onesMask(3)) }
	odd := paddedRequest(onesMask(5), []int64{0, 0, 1}, []int64{1, 0, 0, 0, 0, 0, 1}, nil, []int64{1, 2})
	withNaN := ordinary()
	elementsOf[float32](t, withNaN[0])[4*50] = float32(math.NaN())
	plain := pooled(attentionModel())
	for name, c := range map[string]struct {
		model     tm.Model
		cfg       runtime.ModelConfig
		request   tensor.List
		positions int64
	}{
		"mixed lengths":          {model: plain, request: ordinary(), positions: 3 + whole + 40 + 3},
		"one row":                {model: plain, request: paddedRequest(onesMask(3)), positions: 3},
		"beyond MaxBatch":        {plain, runtime.ModelConfig{MaxBatch: 2}, paddedRequest(slices.Repeat([][]int64{onesMask(2)}, 5)...), 10},
		"positions from the ids": {model: pooledTokenModel(0), request: append(ordinary(), tensor.New("ids", slices.Repeat([]int64{7, 1, 0, 1}, whole), 4, whole)), positions: 3 + whole + 40 + 3},
		"little to gain":         {model: plain, request: paddedRequest(onesMask(whole-9), onesMask(whole)), positions: 2 * whole},
		"NoPadding":              {plain, runtime.ModelConfig{NoPadding: true}, ordinary(), 0},
		"NaN in the padding":     {model: plain, request: withNaN, positions: 4 * whole},
		"odd masks":              {model: plain, request: odd, positions: 5 + 3 + 7 + 2*whole},
		"odd masks, causal":      {model: pooled(seeingModel(math.MinInt32, 0)), request: odd, positions: 5 + 7 + 3*whole},
		"odd masks, in a window": {model: pooled(seeingModel(-1, 1)), request: odd, positions: 5 + 4*whole},
		"an output with the length": {
			model: withOutput(floatSpec("y", "batch", "length", 4)), request: ordinary(), positions: 4 * whole,
		},
		"that output unwanted": {
			withOutput(floatSpec("y", "batch", "length", 4)), runtime.ModelConfig{Outputs: []string{"pooled"}}, ordinary(), 3 + whole + 40 + 3,
		},
		"only zeros are harmless": {
			model: withOutput(floatSpec("z", "batch", 1, 4), tm.Op("ReduceSum", "x axes", "z")), request: ordinary(), positions: 4 * whole,
		},
		"rows on another axis": {
			model: withOutput(floatSpec("z", 4, "batch"), tm.Op("Transpose", "pooled", "z")), request: ordinary(), positions: 3 + whole + 40 + 3,
		},
		"a position that is always read": {
			model:   withOutput(floatSpec("z", "batch", 4), tm.Op("Constant", "", "ninth", tm.Int("value_int", 8)), tm.Op("Gather", "x ninth", "z", tm.Int("axis", 1))),
			request: ordinary(), positions: 9 + whole + 40 + 9,
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, plain := load(t, c.model, c.cfg)
			got, err := m.Infer(t.Context(), c.request...)
			succeeds(t, err)
			want, err := plain.Run(c.request...)
			succeeds(t, err)
			succeeds(t, orttest.Compare(got, want[:len(got)], 1e-5, 1e-4))
			// The cost table may find it cheaper to run near lengths together, but not before the first part.
			if stats := m.Stats(); stats.Positions < c.positions || stats.Positions > c.positions && stats.Positions >= int64(c.request[1].Len()) {
				t.Errorf("want %d positions, got %+v", c.positions, stats)
			}
		})
	}
}

func TestTrimmingReadsTheMaskOfEveryRequest(t *testing.T) {
	m, plain := load(t, pooled(attentionModel()), runtime.ModelConfig{})
	for _, length := range []int{2, paddedLength, 9} {
		request, got := paddedRequest(onesMask(length), onesMask(1+length/2)), tensor.List{tensor.Zeros("pooled", tensor.Float32, 2, 4)}
		succeeds(t, m.InferInto(t.Context(), got, request...))
		succeeds(t, agreesWithPlain(plain, got, request...))
	}
}

// pooledTokenModel is tokenModel before a pooled attention. Like RoBERTa, it counts positions by the ids that are not 1.
func pooledTokenModel(offset float32) tm.Model {
	model, tokens := pooled(attentionModel()), tokenModel(offset)
	model.Inputs = slices.Concat(tokens.Inputs, model.Inputs[1:])
	model.Initializers = append(model.Initializers, tokens.Initializers[0], tensor.New("pad", []int64{1}))
	model.Nodes[slices.IndexFunc(model.Nodes, func(n tm.Node) bool { return n.Op == "Tanh" })].Inputs[0] = "embedded"
	model.Nodes = append([]tm.Node{
		tm.Op("Equal", "ids pad", "isPad"), tm.Op("Not", "isPad", "isToken"), tm.Op("Cast", "isToken", "steps", tm.Int("to", int(tensor.Int64))),
		tm.Op("CumSum", "steps pad", "counts"), tm.Op("Mul", "counts steps", "positions"), tm.Op("Gather", "table positions", "places"),
		tm.Op("Gather", "table ids", "found"), tm.Op("Add", "found places", "placed"), tm.Op("Sin", "placed", "bounded"), tm.Op("Add", "bounded x", "embedded"),
	}, model.Nodes...)
	return model
}

func TestPropertyTrimmingKeepsAnswers(t *testing.T) {
	var paths []string
	plains := map[string]*orttest.PlainSession{}
	for _, model := range []tm.Model{attentionModel(), seeingModel(math.MinInt32, 0), seeingModel(-1, 1)} {
		path := pooled(model).Write(t)
		paths, plains[path] = append(paths, path), orttest.Plain(t, path)
	}
	rt, trimmed := open(t), int64(0)
	mask := rapid.OneOf(rapid.Map(rapid.IntRange(0, paddedLength), onesMask), rapid.SliceOfN(rapid.Int64Range(0, 1), 0, paddedLength))
	rapid.Check(t, func(r *rapid.T) {
		path, request := rapid.SampledFrom(paths).Draw(r, "model"), paddedRequest(rapid.SliceOfN(mask, 1, 9).Draw(r, "masks")...)
		m := loadOn(t, rt, path, runtime.ModelConfig{MaxBatch: 4}) // A model that has learnt how light it is would trim no more.
		defer m.Close()
		got, err := m.Infer(t.Context(), request...)
		if err == nil {
			err = agreesWithPlain(plains[path], got, request...)
		}
		if err != nil {
			r.Fatal(err)
		}
		trimmed += int64(request[1].Len()) - m.Stats().Positions
	})
	if trimmed <= 0 {
		t.Error("nothing was trimmed")
	}
}

// lookupModel adds the rows of a table of 50, which indices picks, to the x of a pooled attention.
func lookupModel(indices string, nodes ...tm.Node) tm.Model {
	model := pooled(attentionModel())
	model.Inputs = append(model.Inputs, tm.Spec("ids", tensor.Int64, "batch", "length"))
	model.Initializers = append(model.Initializers, tm.Random(2, "table", 50, 4))
	model.Nodes[slices.IndexFunc(model.Nodes, func(n tm.Node) bool { return n.Op == "Tanh" })].Inputs[0] = "embedded"
	model.Nodes = slices.Concat(nodes, []tm.Node{tm.Op("Gather", "table "+indices, "found"), tm.Op("Add", "found x", "embedded")}, model.Nodes)
	return model
}

func TestTrimmingKeepsTheErrorOfAnIndexOutOfRange(t *testing.T) {
	request := func(length int, lastID int64) tensor.List {
		mask, ids := make([]int64, 4*length), make([]int64, 4*length)
		for row := range 4 {
			mask[row*length] = 1
		}
		ids[len(ids)-1] = lastID
		return tensor.List{tm.Random(1, "x", 4, length, 4), tensor.New("mask", mask, 4, length), tensor.New("ids", ids, 4, length)}
	}
	byPosition := lookupModel("positions",
		tm.Op("Constant", "", "start", tm.Int("value_int", 0)), tm.Op("Constant", "", "step", tm.Int("value_int", 1)),
		tm.Op("Constant", "", "front", tm.Ints("value_ints", 0)), tm.Op("Shape", "ids", "sizes"), tm.Op("Gather", "sizes step", "end"),
		tm.Op("Range", "start end step", "range"), tm.Op("Unsqueeze", "range front", "positions"))
	for name, c := range map[string]struct {
		model     tm.Model
		good, bad tensor.List
	}{
		"an id":      {lookupModel("ids"), request(50, -50), request(50, 50)},
		"a position": {byPosition, request(50, 0), request(51, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			m, plain := load(t, c.model, runtime.ModelConfig{})
			if _, err := plain.Run(c.bad...); err == nil {
				t.Fatal("plain ONNX Runtime takes the request")
			}
			if _, err := m.Infer(t.Context(), c.bad...); !errors.Is(err, runtime.ErrRunFailed) {
				t.Errorf("got the error %v, want a failed run", err)
			}
			got, err := m.Infer(t.Context(), c.good...)
			succeeds(t, err)
			succeeds(t, agreesWithPlain(plain, got, c.good...))
			if stats := m.Stats(); stats.Positions != 4 {
				t.Errorf("the valid request was not trimmed: %+v", stats)
			}
		})
	}
}
