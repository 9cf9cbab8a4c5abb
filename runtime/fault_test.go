package runtime_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/orttest"
	"github.com/ortlane/ortlane/internal/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// oneBatchOf64 makes 64 requests of one row share a run.
var oneBatchOf64 = runtime.ModelConfig{Batching: runtime.BatchOn, Lanes: 1, MaxBatch: 64, MaxDelay: time.Hour}

func TestABadTokenFailsOneCallerOf64(t *testing.T) {
	m, _ := load(t, tokenModel(0), oneBatchOf64)
	const guilty = 41
	var callers errgroup.Group
	for n := range 64 {
		if n != guilty {
			callers.Go(func() error { return inferToken(t.Context(), m, n) })
		}
	}
	expectError(t, errorOf(m.Infer(t.Context(), poisonRequest()...)), runtime.ErrRunFailed)
	expectError(t, callers.Wait(), nil)
	if s := m.Stats(); s.Succeeded != 63 || s.Failed != 1 || s.Runs != 6 || s.FailedRuns != 7 || s.Restarts != 0 {
		t.Errorf("stats: %+v", s)
	}
}

func TestNaNAndInfStayInTheirOwnRow(t *testing.T) {
	m, plain := load(t, testmodel.Ranker(), oneBatchOf64)
	var callers errgroup.Group
	for n := range 64 {
		callers.Go(func() error {
			x := testmodel.Random(uint64(n), "x", 1, 256)
			if data, _ := tensor.Data[float32](x); n%8 == 0 {
				data[n] = float32([]float64{math.NaN(), math.Inf(1), math.Inf(-1)}[n%3])
				return errorOf(m.Infer(t.Context(), x))
			}
			got, err := m.Infer(t.Context(), x)
			return errors.Join(err, agreesWithPlain(plain, got, x))
		})
	}
	if expectError(t, callers.Wait(), nil); m.Stats().Runs != 1 {
		t.Errorf("stats: %+v", m.Stats())
	}
}

func TestAPanickingLaneIsRebuiltAndAtLastGivenUp(t *testing.T) {
	var log bytes.Buffer
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	expectError(t, err, nil)
	defer rt.Close()
	var broken atomic.Bool
	path := tokenModel(0).Write(t)
	m := loadOn(t, rt, path, beforeEachRun(oneLane, func() error {
		if broken.Load() {
			panic("injected")
		}
		return nil
	}))
	for n := range 10 { // More than a lane may fail in a row.
		broken.Store(true)
		expectError(t, inferToken(t.Context(), m, n), runtime.ErrUnavailable)
		broken.Store(false)
		expectError(t, inferToken(t.Context(), m, n), nil)
	}
	if health := rt.Health(); !health.Ready || m.Stats().Restarts != 10 {
		t.Fatalf("health: %+v, stats: %+v", health, m.Stats())
	}

	broken.Store(true)
	for n := range 20 {
		expectError(t, inferToken(t.Context(), m, n), runtime.ErrUnavailable)
	}
	if health := rt.Health(); health.Ready || !health.Devices[0].Ready || !strings.Contains(health.Models[0].Reason, "injected") {
		t.Errorf("health: %+v", health)
	}
	broken.Store(false)
	expectError(t, inferToken(t.Context(), m, 1), runtime.ErrUnavailable)
	expectError(t, m.Reload(t.Context(), path), nil)
	if expectError(t, inferToken(t.Context(), m, 1), nil); !rt.Health().Ready {
		t.Errorf("health after Reload: %+v", rt.Health())
	}

	expectError(t, rt.Close(), nil)
	if text := log.String(); strings.Count(text, "restarting") != 17 || strings.Count(text, "given up") != 1 || rt.Health().Ready {
		t.Errorf("health after Close: %+v; log:\n%s", rt.Health(), text)
	}
}

func TestALostDeviceFailsItsQueueAndItsHealth(t *testing.T) {
	rt, lose := open(t), make(chan struct{})
	m := loadOn(t, rt, tokenModel(0).Write(t), beforeEachRun(runtime.ModelConfig{Batching: runtime.BatchOff}, func() error {
		<-lose
		return lane.ErrDeviceLost
	}))
	futures := make([]*runtime.Future, 200)
	for n := range futures {
		futures[n], _ = m.Submit(t.Context(), tokenRequest(n)...)
	}
	close(lose)
	for n, f := range futures {
		expectError(t, awaitToken(t.Context(), f, n), runtime.ErrUnavailable)
	}
	pollUntil(t, "the device is out of service", func() bool { return !rt.Health().Devices[0].Ready })
	if rt.Health().Ready {
		t.Errorf("health: %+v", rt.Health())
	}
}

// greedyModel takes a MiB of the arena for each row, and answers y = x.
func greedyModel() testmodel.Model {
	m := testmodel.Unary("", tensor.Float32, "batch", 1)
	m.Initializers = []tensor.Tensor{tensor.Zeros("zeros", tensor.Float32, 1<<18), tensor.New("axes", []int64{1}, 1)}
	m.Nodes = []testmodel.Node{testmodel.Op("Add", "x zeros", "wide"), testmodel.Op("ReduceMax", "wide axes", "y")}
	return m
}

func TestTheArenaCapFailsOnlyWhatCannotFitAlone(t *testing.T) {
	const capMiB = 32
	for _, growth := range []alloc.Growth{alloc.GrowPowerOfTwo, alloc.GrowAsRequested} {
		for _, batching := range []runtime.Batching{runtime.BatchOn, runtime.BatchOff} {
			t.Run(fmt.Sprint(growth, batching), func(t *testing.T) {
				rt := open(t, device.Config{Cores: 4, Arena: alloc.Arena{MaxBytes: capMiB << 20, Growth: growth}})
				m := loadOn(t, rt, greedyModel().Write(t), runtime.ModelConfig{Batching: batching})
				// This may be the arena's first region, which ORT does not always give back.
				expectError(t, errorOf(m.Infer(t.Context(), testmodel.Random(0, "x", 12, 1))), nil)
				var callers errgroup.Group
				for caller := range 4 {
					callers.Go(func() error {
						// Growing sizes leave regions behind that are too small for the next.
						for _, rows := range []int{1, 3, 7, 12, 20, capMiB + 1, 28, 2} {
							x := testmodel.Random(uint64(caller), "x", rows, 1)
							got, err := m.Infer(t.Context(), x)
							if rows > capMiB && errors.Is(err, runtime.ErrTooLarge) {
								continue
							}
							if err != nil || rows > capMiB || !bytes.Equal(got[0].Bytes(), x.Bytes()) {
								return errors.Join(fmt.Errorf("%d rows got %v", rows, got), err)
							}
						}
						return nil
					})
				}
				expectError(t, callers.Wait(), nil)
			})
		}
	}
}

// cellModel runs op over what nodes make of "x" and "past", which they call "steps".
func cellModel(op string, nodes ...testmodel.Node) testmodel.Model {
	gates := map[string]int{"LSTM": 4, "GRU": 3}[op]
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       []tensor.Spec{testmodel.Spec("x", tensor.Float32, "time", "batch", 2), testmodel.Spec("past", tensor.Float32, "earlier", "batch", 2)},
		Outputs:      []tensor.Spec{testmodel.Spec("y", tensor.Float32, 1, "batch", 2)},
		Initializers: []tensor.Tensor{testmodel.Random(1, "w", 1, 2*gates, 2), testmodel.Random(2, "r", 1, 2*gates, 2)},
		Nodes:        append(nodes, testmodel.Op(op, "steps w r", "_ y", testmodel.Int("hidden_size", 2))),
	}}
}

// Without the refusal, ORT ends the test's process.
func TestEmptyInputsNeverReachARecurrentOperator(t *testing.T) {
	request := func(steps, earlier, rows int) tensor.List {
		return tensor.List{testmodel.Random(3, "x", steps, rows, 2), testmodel.Random(4, "past", earlier, rows, 2)}
	}
	for _, op := range []string{"LSTM", "GRU"} {
		direct := cellModel(op, testmodel.Op("Relu", "x", "steps"))
		joined := cellModel(op, testmodel.Op("Concat", "past x", "steps", testmodel.Int("axis", 0)))
		called := cellModel(op)
		called.Functions = []testmodel.Function{{
			Domain: "local", Name: "Cell", Inputs: []string{"steps", "w", "r"}, Outputs: []string{"y"}, Nodes: called.Nodes,
		}}
		called.Nodes = []testmodel.Node{testmodel.Op("local.Cell", "x w r", "y")}
		for _, model := range []testmodel.Model{direct, joined, called} {
			m, plain := load(t, model, runtime.ModelConfig{Batching: runtime.BatchOff})
			for _, inputs := range []tensor.List{request(3, 1, 0), request(0, 0, 1)} {
				expectError(t, errorOf(m.Infer(t.Context(), inputs...)), runtime.ErrInvalidInput)
				shapes := map[string][]int{"x": inputs[0].Shape(), "past": inputs[1].Shape()}
				expectError(t, errorOf(m.Lease(t.Context(), shapes)), runtime.ErrInvalidInput)
			}
			noPast := request(3, 0, 1)
			got, err := m.Infer(t.Context(), noPast...)
			expectError(t, errors.Join(err, agreesWithPlain(plain, got, noPast...)), nil)
		}
	}
}

// Without the refusal, ORT ends the test's process. A batched model would answer zero rows without a run.
func TestEmptyInputsNeverReachOtherOperatorsThatAbort(t *testing.T) {
	scale := tensor.New("scale", []float32{0.5})
	for op, c := range map[string]struct {
		weights      tensor.List
		nodes        []testmodel.Node
		valid, empty []int
	}{
		"Unique": {nil, []testmodel.Node{testmodel.Op("Unique", "x", "y", testmodel.Int("axis", 0))}, []int{3, 2}, []int{3, 0}},
		"ConvTranspose": {tensor.List{testmodel.Random(1, "w", 1, 2, 3, 3, 3)},
			[]testmodel.Node{testmodel.Op("ConvTranspose", "x w", "y")}, []int{1, 1, 3, 4, 5}, []int{1, 1, 0, 4, 5}},
		"QAttention": {tensor.List{tensor.New("w", slices.Repeat([]int8{1, -2, 3}, 64), 8, 24), testmodel.Random(1, "bias", 24), scale},
			[]testmodel.Node{
				testmodel.Op("QuantizeLinear", "x scale", "q"),
				testmodel.Op("com.microsoft.QAttention", "q w bias scale scale", "y", testmodel.Int("num_heads", 2)),
			}, []int{2, 3, 8}, []int{0, 3, 8}},
	} {
		t.Run(op, func(t *testing.T) {
			model := modelOf(specList{testmodel.AnyRank("x", tensor.Float32)}, specList{testmodel.AnyRank("y", tensor.Float32)}, c.weights, c.nodes...)
			model.Opsets["com.microsoft"] = 1
			m, plain := load(t, model, runtime.ModelConfig{})
			refusedWith(t, errorOf(m.Infer(t.Context(), testmodel.Random(2, "x", c.empty...))), runtime.ErrInvalidInput, `"x" is empty`, op)
			inferLikePlain(t, m, plain, testmodel.Random(2, "x", c.valid...))
		})
	}
}

func TestADecoderRunsWithAnEmptyPastButNotWithoutRows(t *testing.T) {
	layer := func(in, outputs string) testmodel.Node {
		return testmodel.Op("com.microsoft.GroupQueryAttention", strings.Repeat(in+" ", 3)+"keys values last total", outputs,
			testmodel.Int("num_heads", 2), testmodel.Int("kv_num_heads", 2))
	}
	model := modelOf(
		specList{
			floatSpec("x", "batch", 3, 16), floatSpec("keys", "batch", 2, "past", 8), floatSpec("values", "batch", 2, "past", 8),
			testmodel.Spec("last", tensor.Int32, "batch"),
		},
		specList{floatSpec("y", "batch", 3, 16)}, tensor.List{tensor.New("total", []int32{3})}, layer("x", "h k1 v1"), layer("h", "y k2 v2"))
	model.Opsets["com.microsoft"] = 1
	m, plain := load(t, model, runtime.ModelConfig{})
	request := func(rows int) tensor.List {
		return tensor.List{
			testmodel.Random(1, "x", rows, 3, 16), testmodel.Random(2, "keys", rows, 2, 0, 8), testmodel.Random(3, "values", rows, 2, 0, 8),
			tensor.New("last", slices.Repeat([]int32{2}, rows), rows),
		}
	}
	inferLikePlain(t, m, plain, request(1)...)
	refusedWith(t, errorOf(m.Infer(t.Context(), request(0)...)), runtime.ErrInvalidInput, `"x" is empty`, "GroupQueryAttention")
}

func TestZeroRowsRunOnAnUnbatchedModel(t *testing.T) {
	m, plain := load(t, testmodel.Tiny(), runtime.ModelConfig{Batching: runtime.BatchOff})
	for _, rows := range []int{0, 0, 0, 1, 0} {
		inferLikePlain(t, m, plain, testmodel.Random(1, "x", rows, 64))
		fillLikePlain(t, m, plain, testmodel.Random(1, "x", rows, 64))
	}
}

func TestIntegerDivisionByZeroIsAnError(t *testing.T) {
	if orttest.Library(t).APIVersion() < 25 {
		t.Skip("before 1.25, ORT ends the process")
	}
	for _, op := range []string{"Div", "Mod"} {
		model := testmodel.Unary(op, tensor.Int64, "batch")
		model.Nodes = []testmodel.Node{testmodel.Op(op, "x x", "y")}
		m, _ := load(t, model, runtime.ModelConfig{})
		expectError(t, errorOf(m.Infer(t.Context(), tensor.New("x", []int64{0}, 1))), runtime.ErrRunFailed)
	}
}
