package ortlane_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	goruntime "runtime"
	"strconv"
	"testing"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// plainRuns makes one run of plain ORT for each request.
type plainRuns struct{ session *cgo.Session }

func (p plainRuns) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	return p.session.Run(ctx, inputs, nil)
}

// theGPU returns the one GPU of -device.
func theGPU(b *testing.B) device.Config {
	devices := must(device.Parse(*deviceList))(b)
	if len(devices) != 1 || devices[0].Kind != device.KindCUDA {
		b.Skip("it needs one GPU: pass -device cuda:0")
	}
	return devices[0]
}

func loadOn(b *testing.B, gpu device.Config, path string, cfg runtime.ModelConfig) *runtime.Model {
	rt := must(runtime.Open(b.Context(), runtime.Config{Download: true, Devices: []device.Config{gpu}, Logger: slog.New(slog.DiscardHandler)}))(b)
	b.Cleanup(func() { _ = rt.Close() })
	return must(rt.Load(b.Context(), path, cfg))(b)
}

// gpuModels returns the networks, which -short shrinks to what checks the benchmarks themselves.
func gpuModels() (testmodel.Encoder, testmodel.ResNet) {
	encoder, classifier := testmodel.MiniLM, testmodel.ResNet50
	if testing.Short() {
		encoder.Layers, encoder.Width, encoder.Heads, encoder.Positions = 1, 8, 1, 128
		classifier.Side, classifier.Width, classifier.Blocks = 32, 4, []int{1, 1}
	}
	return encoder, classifier
}

// spinning gives a peer CUDA's default way to wait, which an Open has changed for the whole process.
func spinning(gpu device.Config, peer rounds.Contender) rounds.Contender {
	return rounds.Contender{Name: peer.Name, Run: func(n int) (int, error) {
		goruntime.LockOSThread()
		defer goruntime.UnlockOSThread()
		cuda, err := cgo.LoadCUDA()
		if err != nil {
			return 0, err
		}
		if err := errors.Join(cuda.SetDevice(gpu.Ordinal), cuda.SetSpin(true)); err != nil {
			return 0, err
		}
		done, err := peer.Run(n)
		return done, errors.Join(err, cuda.SetSpin(false))
	}}
}

// best returns the setting with which a contender is fastest. It holds one at a time, for their memory.
func best(b *testing.B, settings []int, open func(setting int) (c rounds.Contender, stop func())) (fastest int) {
	least := math.Inf(1)
	for _, setting := range settings {
		c, stop := open(setting)
		must(c.Run(16))(b) // The first runs make streams and plans.
		results, err := rounds.Measure(rounds.Plan{Rounds: 3, Turn: 150 * time.Millisecond}, c)
		stop()
		if nanos := must(results, err)(b).Nanos(c.Name); nanos < least {
			least, fastest = nanos, setting
		}
	}
	return fastest
}

// BenchmarkGPU runs 256 callers of one row each, on a MiniLM-shaped model at 128 tokens and on a
// ResNet-50-shaped one. "floor" is a C loop on prebound device buffers, at its best batch. "plain" is
// Run on host tensors, as many at once as suits it best. "floor/Infer" and "plain/Infer" are
// ortlane's rows per second as a multiple of theirs.
func BenchmarkGPU(b *testing.B) {
	gpu := theGPU(b)
	encoder, classifier := gpuModels()
	b.Run("MiniLM", func(b *testing.B) {
		againstPeers(b, gpu, encoder.Model(1), []int{16, 32, 64, 128, 256}, func(seed uint64) tensor.List { return encoder.Request(seed, 1, 128) })
	})
	b.Run("ResNet", func(b *testing.B) {
		againstPeers(b, gpu, classifier.Model(1), []int{16, 32, 64, 128}, func(seed uint64) tensor.List { return classifier.Request(seed, 1) })
	})
}

func againstPeers(b *testing.B, gpu device.Config, model testmodel.Model, batchSizes []int, request func(seed uint64) tensor.List) {
	ctx, path := context.Background(), model.Write(b)
	m := loadOn(b, gpu, path, runtime.ModelConfig{})
	requests := make([]tensor.List, concurrency)
	for i := range requests {
		requests[i] = request(uint64(i))
	}
	w := must(workload.New(ctx, path, requests))(b)
	// Without TF32, as on ortlane's side, all pass the same check of their answers.
	options := map[string]string{"device_id": strconv.Itoa(gpu.Ordinal), "use_tf32": "0"}
	env := must(cgo.Loaded().NewEnv(slog.New(slog.DiscardHandler)))(b)
	defer env.Close()
	session := must(env.NewSession(ctx, path, cgo.SessionOptions{IntraOpThreads: 1, Providers: []cgo.Provider{{Name: cgo.CUDAProvider, Options: options}}}))(b)
	defer session.Close()

	openPlain := func(atOnce int) (rounds.Contender, func()) {
		return spinning(gpu, w.Callers(ctx, "plain", plainRuns{session}, atOnce)), func() {}
	}
	openFloor := func(rows int) (rounds.Contender, func()) {
		loop, stop, err := w.GPULoop("floor", rows, options)
		return spinning(gpu, must(loop, err)(b)), stop
	}
	atOnce, rows := best(b, []int{1, 2, 4, 8, 16}, openPlain), best(b, batchSizes, openFloor)
	plain, _ := openPlain(atOnce)
	floor, stop := openFloor(rows)
	defer stop()
	callers := counted(b, m, w.Callers(ctx, "Infer", m, concurrency))
	must(callers.Run(2 * concurrency))(b)

	// A turn holds many batches, so that filling and draining the lanes is a small part of it.
	plan := rounds.Plan{Rounds: 5, Turn: time.Second}
	if testing.Short() {
		plan = rounds.Plan{Rounds: 1, Turn: 50 * time.Millisecond}
	}
	results := must(rounds.Measure(plan, floor, plain, callers))(b)
	b.ReportMetric(results.Nanos("Infer"), "ns/op")
	b.ReportMetric(1e9/results.Nanos("Infer"), "rows/s")
	b.ReportMetric(results.Ratio("floor", "Infer"), "floor/Infer")
	b.ReportMetric(results.Ratio("plain", "Infer"), "plain/Infer")
	b.ReportMetric(float64(rows), "floor-batch")
	b.ReportMetric(float64(atOnce), "plain-at-once")
}

// BenchmarkGPUGraph runs one request of 16 tokens at a time on the MiniLM-shaped model.
// "without/graph" is the gain from a CUDA graph, and "without/spin" that from spinning instead.
func BenchmarkGPUGraph(b *testing.B) {
	gpu := theGPU(b)
	encoder, _ := gpuModels()
	ctx, path, cfg := context.Background(), encoder.Model(1).Write(b), runtime.ModelConfig{MaxBatch: 1}
	without := loadOn(b, gpu, path, cfg)
	gpu.Graphs = true
	with := loadOn(b, gpu, path, cfg)
	if why := with.Stats().NoGraphs; why != "" {
		b.Fatal("the model has no graphs: ", why)
	}
	w := must(workload.New(ctx, path, []tensor.List{encoder.Request(0, 1, 16), encoder.Request(1, 1, 16)}))(b)
	results := rounds.Bench(b, w.Callers(ctx, "without", without, 1), w.Callers(ctx, "graph", with, 1), spinning(gpu, w.Callers(ctx, "spin", without, 1)))
	b.ReportMetric(results.Ratio("without", "graph"), "without/graph")
	b.ReportMetric(results.Ratio("without", "spin"), "without/spin")
}
