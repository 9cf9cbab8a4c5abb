package runtime_test

import (
	"errors"
	"flag"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/opcases"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var casesDir = flag.String("cases", "", "a folder of ONNX's test cases, whose operators are tried as well")

// Some kernels take another path by a tensor's size or a row's address, and their paths disagree on these.
var specialValues = []float64{math.NaN(), math.Inf(1), math.Inf(-1), 3e38, -3e38, 3e9, -300, 0}

func TestSpecialValuesAndTiesGetTheirOwnAnswerInABatch(t *testing.T) {
	cases := opcases.Listed()
	if *casesDir != "" {
		cases = append(cases, opcases.FromONNX(*casesDir)...)
	}
	rt, batched := open(t), 0
	for _, c := range cases {
		model, row := withRows(c)
		if row == nil || c.Node.Op == "ExpandDims" { // ORT 1.23 crashes as it loads that with a constant axis.
			continue
		}
		path := model.Write(t)
		m, err := rt.Load(t.Context(), path, runtime.ModelConfig{Lanes: 1, Threads: 1, MaxBatch: 37, MaxDelay: time.Hour, Example: row})
		if err != nil {
			continue // Not every case is valid with a dynamic axis, or on every ORT.
		}
		if m.Stats().Batched {
			batched++
			t.Run(c.Name, func(t *testing.T) { answersAsAlone(t, m, orttest.Plain(t, path), specialRows(row)) })
		}
		succeeds(t, m.Close())
	}
	t.Logf("%d of %d cases are batched", batched, len(cases))
	if batched < 100 {
		t.Error("too few cases were tried")
	}
}

// withRows takes the first axis of a case's first input for the rows, also in inputs of that
// shape, and the other inputs for weights. It returns no row unless that input holds floats.
func withRows(c opcases.Case) (m tm.Model, row tensor.List) {
	first := c.Inputs[0]
	if first.Rank() == 0 || first.Len() == 0 || !slices.Contains([]tensor.Type{tensor.Float32, tensor.Float64, tensor.Float16}, first.Type()) {
		return m, nil
	}
	m = c.Model()
	for _, input := range c.Inputs {
		if input.Rank() != first.Rank() || input.Dim(0) != first.Dim(0) {
			m.Initializers = append(m.Initializers, input)
			continue
		}
		spec := tensor.Spec{Name: input.Name(), Type: input.Type(), Shape: input.Shape()}
		spec.Shape[0] = -1
		m.Inputs, row = append(m.Inputs, spec), append(row, layout.View(input, 0, 1))
	}
	return m, row
}

// specialRows returns copies of row with each special value in each of some places, and in all.
func specialRows(row tensor.List) (requests []tensor.List) {
	const places = 19
	for _, value := range specialValues {
		for i := range row {
			if i > 0 && row[i].Type() != row[0].Type() {
				continue
			}
			count := row[i].Len()
			for place := range min(count, places) {
				request := row.Clone()
				opcases.Set(request[i], place*count/min(count, places), value)
				requests = append(requests, request)
			}
			request := row.Clone()
			request[i] = opcases.Fill(row[i].Name(), row[i].Type(), row[i].Shape(), value)
			requests = append(requests, request)
		}
	}
	return requests
}

// answersAsAlone sends requests in full batches, and closes m.
func answersAsAlone(t *testing.T, m *runtime.Model, plain *orttest.PlainSession, requests []tensor.List) {
	futures := make([]*runtime.Future, len(requests))
	for i, request := range requests {
		var err error
		futures[i], err = m.Submit(t.Context(), request...)
		succeeds(t, err)
	}
	succeeds(t, m.Close())
	for i, request := range requests {
		got, err := futures[i].Await(t.Context())
		want, plainErr := plain.Run(request...)
		if (err == nil) != (plainErr == nil) {
			t.Fatalf("request %d: got %v, and plain ORT %v", i, err, plainErr)
		}
		if err := orttest.Compare(got, want, 2e-3, 2e-3); err != nil {
			t.Fatalf("with %v: %v", specialValues[i*len(specialValues)/len(requests)], err)
		}
	}
}

// rootMaximum makes its own NaN, of a negative input.
func rootMaximum() (model tm.Model, request func(rows, row, place int) tensor.Tensor) {
	model = modelOf(specList{floatSpec("x", "n", 9)}, specList{floatSpec("y", "n", 1)}, tensor.List{int64Vector("axes", 1)},
		tm.Op("Sqrt", "x", "roots"), tm.Op("ReduceMax", "roots axes", "y"))
	return model, func(rows, row, place int) tensor.Tensor {
		x := opcases.Fill("x", tensor.Float32, []int{rows, 9}, 1, 25, 4, 9, 16)
		opcases.Set(x, 9*row+place, -1)
		return x
	}
}

func TestANaNThatTheGraphMakesGetsItsOwnAnswerInABatch(t *testing.T) {
	model, request := rootMaximum()
	var requests []tensor.List
	for place := range 9 {
		requests = append(requests, tensor.List{request(1, 0, place)}, tensor.List{request(3, 1, place)})
	}
	m, plain := load(t, model, runtime.ModelConfig{Lanes: 1, MaxDelay: time.Hour})
	answersAsAlone(t, m, plain, requests)
	if !m.Stats().Batched {
		t.Errorf("stats: %+v", m.Stats())
	}
}

func TestASplitRequestWithANaNGetsTheAnswerOfTheWhole(t *testing.T) {
	model, request := rootMaximum()
	m, plain := load(t, model, runtime.ModelConfig{MaxBatch: 3})
	for place := range 9 {
		for _, way := range ways {
			x := request(7, 3+place%4, place)
			got, err := way(t.Context(), m, x)
			succeeds(t, errors.Join(err, agreesWithPlain(plain, got, x)))
		}
	}
}

func TestPaddingSpreadsNoNaN(t *testing.T) {
	// Alone, the first sum overflows to an infinity. The padding's zeros, times that infinity, would make it NaN.
	model := modelOf(specList{floatSpec("x", "n", "length"), floatSpec("scale", "n", 1)}, specList{floatSpec("y", "n", 1)},
		tensor.List{int64Vector("axes", 1)},
		tm.Op("Mul", "scale scale", "second"), tm.Op("Mul", "second second", "fourth"), tm.Op("Mul", "fourth fourth", "eighth"), tm.Op("Mul", "eighth fourth", "twelfth"),
		tm.Op("Mul", "x twelfth", "scaled"), tm.Op("ReduceSum", "scaled axes", "y"))
	request := func(length int, scale float64) tensor.List {
		return tensor.List{opcases.Fill("x", tensor.Float32, []int{1, length}, 2), opcases.Fill("scale", tensor.Float32, []int{1, 1}, scale)}
	}
	stats := serveTogether(t, model, runtime.ModelConfig{PadAxis: "length"}, request(5, 60000), request(8, 1), request(6, 2), request(7, 3))
	if stats.Padding == 0 {
		t.Errorf("stats: %+v", stats)
	}
}
