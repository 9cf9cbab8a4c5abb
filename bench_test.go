package ortlane_test

import (
	"context"
	"flag"
	"log/slog"
	goruntime "runtime"
	"testing"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// In these benchmarks ns/op is the baseline's time per row, and a unit such as
// "Infer/floor" is one contender's time as a multiple of another's: lower is faster.

var (
	deviceList = flag.String("device", "cpu", "the `devices` that ortlane runs on, such as cpu,cuda:0; the baselines use the CPU")
	textStep   = flag.Int("text-step", 4, "embed every `n`-th of the example's default texts")
)

const concurrency = 256

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func openRuntime(b *testing.B) *runtime.Runtime {
	cfg := runtime.Config{Download: true, Devices: must(device.Parse(*deviceList))(b), Logger: slog.New(slog.DiscardHandler)}
	rt := must(runtime.Open(b.Context(), cfg))(b)
	b.Cleanup(func() { _ = rt.Close() })
	return rt
}

// synthetic is a model with one float32 input.
type synthetic struct {
	name       string
	build      func() testmodel.Model
	width      int
	callers    int
	batchSizes []int // that the floor chooses from
}

var (
	tiny   = synthetic{"tiny", testmodel.Tiny, 64, concurrency, []int{16, 32, 48, 64}}
	ranker = synthetic{"ranker", testmodel.Ranker, 256, concurrency, []int{16, 32, 48, 64}}
	relay  = synthetic{"relay", testmodel.Relay, testmodel.RelayWidth, 8, []int{1, 2}}
)

func (s synthetic) load(b *testing.B, cfg runtime.ModelConfig) (*runtime.Model, *workload.Work) {
	path := s.build().Write(b)
	m := must(openRuntime(b).Load(b.Context(), path, cfg))(b)
	return m, must(workload.New(b.Context(), path, workload.RandomRows("x", s.callers, s.width)))(b)
}

// freed returns a contender that is freed when the benchmark ends.
func freed(c rounds.Contender, stop func(), err error) func(*testing.B) rounds.Contender {
	return func(b *testing.B) rounds.Contender {
		c = must(c, err)(b)
		b.Cleanup(stop)
		return c
	}
}

// counted reports the mean batch of c's own runs.
func counted(b *testing.B, m *runtime.Model, c rounds.Contender) rounds.Contender {
	var own runtime.Stats
	return rounds.Contender{Name: c.Name, Run: func(n int) (int, error) {
		before := m.Stats()
		done, err := c.Run(n)
		after := m.Stats()
		own.Rows, own.Runs = own.Rows+after.Rows-before.Rows, own.Runs+after.Runs-before.Runs
		b.ReportMetric(own.MeanBatch(), c.Name+"-batch")
		return done, err
	}}
}

// BenchmarkThroughput runs many requests at once, against the floor and an unbatched C loop on every core.
func BenchmarkThroughput(b *testing.B) {
	for _, s := range []synthetic{tiny, ranker, relay} {
		b.Run(s.name, func(b *testing.B) {
			ctx := context.Background()
			m, w := s.load(b, runtime.ModelConfig{})
			results := rounds.Bench(b, freed(w.Floor("floor", s.batchSizes...))(b),
				freed(w.CLoop("unbatched", 1, goruntime.GOMAXPROCS(0)))(b),
				counted(b, m, w.Callers(ctx, "Infer", m, s.callers)),
				w.Callers(b.Context(), "InferCancellable", m, s.callers),
				counted(b, m, w.Futures(ctx, "Submit", m, s.callers)),
				counted(b, m, w.Stream(ctx, "Stream", m)),
				w.EmptyStream("EmptyStream"))
			b.ReportMetric(results.Ratio("unbatched", "Infer"), "unbatched/Infer")
		})
	}
}

// BenchmarkOneCaller runs one request at a time on one thread, against the C loop on one thread.
func BenchmarkOneCaller(b *testing.B) {
	for _, s := range []synthetic{tiny, ranker, relay} {
		b.Run(s.name, func(b *testing.B) {
			ctx := b.Context()
			m, w := s.load(b, runtime.ModelConfig{Threads: 1})
			x, y := w.Request(0), w.Answers[0].Clone()
			layout.Clear(y[0])
			lease := must(m.Lease(ctx, map[string][]int{"x": x[0].Shape()}))(b)
			layout.Copy(lease.Inputs()[0], x[0])
			leaseRun := func() error { return lease.Run(ctx) }
			inferInto := func() error { return m.InferInto(ctx, y, x...) }

			rounds.Bench(b, freed(w.CLoop("C", 1, 1))(b),
				rounds.Each("Lease", leaseRun), rounds.Each("InferInto", inferInto),
				w.Callers(ctx, "Infer", m, 1), w.Futures(ctx, "Submit", m, 1))
			for _, got := range []tensor.List{y, lease.Outputs()} {
				must(got, w.Check(0, got))(b)
			}

			before := must(openRuntime(b).ArenaStats("cpu"))(b)
			for name, step := range map[string]func() error{
				"Lease": leaseRun, "InferInto": inferInto,
				"Submit": func() error {
					_, err := must(m.Submit(ctx, x...))(b).Await(ctx)
					return err
				},
			} {
				b.ReportMetric(testing.AllocsPerRun(200, func() { must(0, step())(b) }), name+"-allocs")
			}
			after := must(openRuntime(b).ArenaStats("cpu"))(b)
			b.ReportMetric(float64(after.TotalAllocated-before.TotalAllocated), "arena-growth-B")
		})
	}
}

// BenchmarkMiniLM embeds real text of mixed lengths, against plain ORT with one text per
// core. "arrival32" is batches of 32 in arrival order, and "unpadded" is batches of equal
// length, formed with hindsight. The floor is the C loop on a text of the mean length.
func BenchmarkMiniLM(b *testing.B) {
	ctx, rt := b.Context(), openRuntime(b)
	w, _, err := workload.MiniLM(ctx, max(*textStep, 1))
	must(w, err)(b)
	m := must(rt.Load(ctx, w.Path, runtime.ModelConfig{PadAxis: workload.PadAxis}))(b)
	plain := must(w.Plain(ctx, 1))(b)
	defer plain.Close()
	typical := must(workload.New(ctx, w.Path, []tensor.List{w.OfMeanLength()}))(b)
	floor := freed(typical.Floor("floor", 1, 4, 8))(b)

	single := must(w.Batches(ctx, "single", plain, w.InArrivalOrder(1)))(b)
	others := []rounds.Contender{
		{Name: rounds.Control, Run: single.Run},
		w.Whole(floor),
		must(w.Batches(ctx, "arrival32", plain, w.InArrivalOrder(32)))(b),
		must(w.Batches(ctx, "unpadded", plain, w.ByExactLength(256)))(b),
		w.Whole(w.Callers(ctx, "Infer", m, concurrency)),
		w.Whole(w.Futures(ctx, "Submit", m, concurrency)),
		w.Whole(counted(b, m, w.Stream(ctx, "Stream", m))),
	}
	results := must(rounds.Measure(rounds.Plan{Rounds: 5}, append(others, single)...))(b)
	b.ReportMetric(results.Nanos("single"), "ns/op")
	for _, c := range others {
		b.ReportMetric(results.Ratio(c.Name, "single"), c.Name+"/single")
	}
	b.ReportMetric(results.Ratio("arrival32", "Stream"), "arrival32/Stream")
	b.ReportMetric(results.Ratio("unpadded", "Stream"), "unpadded/Stream")
	b.ReportMetric(1e9/results.Nanos("Stream"), "texts/s")
	b.ReportMetric(m.Stats().PaddingShare(), "padding")
}
