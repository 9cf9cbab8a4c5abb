package runtime_test

import (
	"context"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func differenceModel() tm.Model {
	return modelOf(specList{floatSpec("a", "batch", 2), floatSpec("b", "batch", 2)}, specList{floatSpec("y", "batch", 2), floatSpec("z", "batch", 2)}, nil,
		tm.Op("Sub", "a b", "y"), tm.Op("Add", "a b", "z"))
}

func TestInputsMatchByName(t *testing.T) {
	m, _ := load(t, differenceModel(), runtime.ModelConfig{Outputs: []string{"y"}})
	got, err := m.Infer(t.Context(), tensor.New("b", []float32{1, 2}, 1, 2), tensor.New("a", []float32{10, 10}, 1, 2))
	succeeds(t, err)
	succeeds(t, orttest.Compare(got, tensor.List{tensor.New("y", []float32{9, 8}, 1, 2)}, 0, 0))
}

func TestBadInputsAreRefusedBeforeQueueing(t *testing.T) {
	m, _ := load(t, differenceModel(), runtime.ModelConfig{})
	a, b := tm.Random(1, "a", 1, 2), tm.Random(2, "b", 1, 2)
	cases := map[string]tensor.List{
		`no input "c"; it has "a" float32[batch 2], "b" float32[batch 2]`: {a, b.WithName("c")},
		`an input has no name`:                                        {a.WithName(""), b.WithName("")},
		`only a model's sole input`:                                   {a, {}},
		`input "b" is missing`:                                        {a},
		`input "a" is missing`:                                        nil,
		`input "a" is given twice`:                                    {a, b, a},
		`input "b": expected float32[batch 2], got float64[1 2]`:      {a, tensor.New("b", []float64{1, 2}, 1, 2)},
		`input "b": expected float32[batch 2], got float32[2]`:        {a, tm.Random(1, "b", 2)},
		`input "b": expected float32[batch 2], got float32[1 3]`:      {a, tm.Random(1, "b", 1, 3)},
		`input "b": expected float32[batch 2], got none`:              {a, tensor.None("b")},
		`input "b": expected float32[batch 2], got sequence of float`: {a, tensor.NewSequence("b", b)},
		`"b": shape [1 2] needs 2 elements, but the slice has 1`:      {a, tensor.New("b", []float32{1}, 1, 2)},
		`"b": shape [1 2] needs 2 elements, but the slice has 0`:      {a, tensor.New[float32]("b", nil, 1, 2)},
		`"b": shape [-1 2] has a negative dimension`:                  {a, tensor.New("b", []float32{1, 2}, -1, 2)},
		`too many elements`:                                           {a, tensor.New[float32]("b", nil, 1<<62, 4)},
		`"b": not found in the list`:                                  {a, tensor.List{a}.Get("b")},
	}
	for message, inputs := range cases {
		refusedWith(t, errorOf(m.Infer(t.Context(), inputs...)), runtime.ErrInvalidInput, message)
		refusedWith(t, errorOf(m.Submit(t.Context(), inputs...)), runtime.ErrInvalidInput, message)
		refusedWith(t, m.InferInto(t.Context(), tensor.List{tm.Random(1, "y", 1, 2)}, inputs...), runtime.ErrInvalidInput, message)
	}
	if stats := m.Stats(); stats.Requests+stats.Runs+stats.FailedRuns != 0 || stats.Rejected != int64(3*len(cases)) {
		t.Errorf("stats: %+v", stats)
	}
}

func TestInputsThatDisagreeOnAnAxis(t *testing.T) {
	m, plain := load(t, differenceModel(), runtime.ModelConfig{})
	const message = `input "b": expected axis "batch" to have size 2, as in "a", got 3`
	refusedWith(t, errorOf(m.Infer(t.Context(), tm.Random(1, "a", 2, 2), tm.Random(2, "b", 3, 2))), runtime.ErrInvalidInput, message)
	lease, err := m.Lease(t.Context(), map[string][]int{"a": {2, 2}, "b": {3, 2}})
	succeeds(t, err)
	refusedWith(t, lease.Run(t.Context()), runtime.ErrInvalidInput, message)
	// ORT broadcasts one row, so that is no error.
	inferLikePlain(t, m, plain, tm.Random(1, "a", 100, 2), tm.Random(2, "b", 1, 2))
}

func TestBadOutputsAreRefused(t *testing.T) {
	m, _ := load(t, differenceModel(), runtime.ModelConfig{MaxBatch: 4})
	for _, rows := range []int{1, 9} {
		a, b, y := tm.Random(1, "a", rows, 2), tm.Random(2, "b", rows, 2), tm.Random(3, "y", rows, 2)
		for message, outputs := range map[string]tensor.List{
			`there is no output to fill`:             nil,
			`no output "w"`:                          {y.WithName("w")},
			`an output has no name`:                  {y.WithName("")},
			`output "y" is given twice`:              {y, y.Clone()},
			`expected float32[batch 2], got int64`:   {tensor.Zeros("y", tensor.Int64, rows, 2)},
			`output "y" shares memory with "b"`:      {b.WithName("y")},
			`output "z" shares memory with "y"`:      {y, y.WithName("z")},
			`but the tensor to fill is float32[7 2]`: {tm.Random(1, "y", 7, 2)},
			`but the tensor to fill is float32[]`:    {tm.Random(1, "y")},
			` 2], but the tensor to fill is`:         {tm.Random(1, "y", rows, 3)},
			`but the slice has 1`:                    {tensor.New("y", []float32{0}, rows, 2)},
		} {
			refusedWith(t, m.InferInto(t.Context(), outputs, a, b), runtime.ErrInvalidInput, message)
		}
	}
	m, _ = load(t, zipMapModel(), runtime.ModelConfig{})
	refusedWith(t, m.InferInto(t.Context(), tensor.List{tensor.NewSequence("odds")}, zipMapRequest(1, 1)...), runtime.ErrInvalidInput, "use Infer")
}

func TestBadSettingsAreRefused(t *testing.T) {
	rt, path := open(t), tm.Tiny().Write(t)
	for message, cfg := range map[string]runtime.ModelConfig{
		"Lanes is -1":          {Lanes: -1},
		"Threads is 100000":    {Threads: 100000},
		"MaxBatch is -1":       {MaxBatch: -1},
		"MaxTokens is -1":      {MaxTokens: -1},
		"QueueSize is -1":      {QueueSize: -1},
		"QueueBytes is -1":     {QueueBytes: -1},
		"MaxDelay":             {MaxDelay: -1},
		"Batching is 9":        {Batching: 9},
		`no device "cuda:7"`:   {Devices: []string{"cuda:7"}},
		`lists "cpu" twice`:    {Devices: []string{"cpu", "cpu"}},
		`BatchAxes names "q"`:  {BatchAxes: map[string]int{"q": 1}},
		"BatchAxes gives axis": {BatchAxes: map[string]int{"x": 2}},
		`PadAxis is "time"`:    {PadAxis: "time"},
		"Example":              {Example: tensor.List{tm.Random(1, "x", 1, 3)}},
		`no input "z"`:         {Example: tensor.List{tm.Random(1, "z", 1, 64)}, Batching: runtime.BatchOff},
		"Optimization is 9":    {Session: runtime.SessionConfig{Optimization: 9}},
	} {
		refusedWith(t, errorOf(rt.Load(t.Context(), path, cfg)), nil, message)
	}
}

func TestNilAndZeroValuesGiveErrors(t *testing.T) {
	ctx, x, path := t.Context(), tm.Random(1, "x", 1, 64), tm.Tiny().Write(t)
	var none context.Context
	callAll := func(ctx context.Context, m *runtime.Model, kind error) {
		refusedWith(t, errorOf(m.Infer(ctx, x)), kind)
		refusedWith(t, m.InferInto(ctx, tensor.List{tm.Random(1, "y", 1, 1)}, x), kind)
		refusedWith(t, errorOf(m.Submit(ctx, x)), kind)
		refusedWith(t, errorOf(m.Lease(ctx, map[string][]int{"x": {1, 64}})), kind)
		refusedWith(t, m.Reload(ctx, path), kind)
	}
	for _, m := range []*runtime.Model{nil, {}} {
		callAll(ctx, m, runtime.ErrClosed)
		refusedWith(t, errorOf(m.EndProfiling()), runtime.ErrClosed)
		if m.Name()+m.Metadata().Producer != "" || len(m.Inputs())+len(m.Outputs())+m.Stats().Lanes != 0 || m.Health().Ready || m.Close() != nil {
			t.Error("a model that was never loaded describes itself")
		}
	}
	for _, rt := range []*runtime.Runtime{nil, {}} {
		refusedWith(t, errorOf(rt.Load(ctx, path, runtime.ModelConfig{})), runtime.ErrClosed)
		refusedWith(t, errorOf(rt.ArenaStats("cpu")), runtime.ErrClosed)
		refusedWith(t, rt.ShrinkArena("cpu"), runtime.ErrClosed)
		succeeds(t, rt.Close())
	}
	for _, lease := range []*runtime.Lease{nil, {}} {
		refusedWith(t, lease.Run(ctx), runtime.ErrClosed)
		lease.Release()
		if len(lease.Inputs())+len(lease.Outputs()) != 0 {
			t.Error("a lease that was never taken has views")
		}
	}
	for _, future := range []*runtime.Future{nil, {}} {
		<-future.Done()
		refusedWith(t, errorOf(future.Await(ctx)), nil, "Submit")
	}

	rt := open(t)
	refusedWith(t, errorOf(runtime.Open(none, runtime.Config{})), nil, "context is nil")
	refusedWith(t, errorOf(rt.Load(none, path, runtime.ModelConfig{})), nil, "context is nil")
	refusedWith(t, errorOf(rt.Load(ctx, "", runtime.ModelConfig{})), nil, "empty")
	refusedWith(t, errorOf(rt.LoadBytes(ctx, nil, runtime.ModelConfig{})), nil, "empty")
	refusedWith(t, errorOf(rt.LoadFS(ctx, nil, "model.onnx", runtime.ModelConfig{})), nil, "nil")
	m, err := rt.Load(ctx, path, runtime.ModelConfig{})
	succeeds(t, err)
	callAll(none, m, runtime.ErrInvalidInput)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	callAll(ended, m, context.Canceled)
	m.Inputs()[0].Shape[1] = 3 // The specs are the caller's own.
	succeeds(t, errorOf(m.Infer(ctx, x)))
	succeeds(t, m.Close())
	callAll(ctx, m, runtime.ErrClosed)
}
