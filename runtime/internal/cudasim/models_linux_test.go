package cudasim_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	smallEncoder = tm.Encoder{Type: tensor.Float32, Layers: 2, Width: 16, Heads: 2, Vocabulary: 100, Positions: 40}
	halfEncoder  = tm.Encoder{Type: tensor.Float16, Layers: 1, Width: 16, Heads: 2, Vocabulary: 100, Positions: 40}
	smallResNet  = tm.ResNet{Type: tensor.Float32, Side: 16, Width: 4, Classes: 10, Blocks: []int{1, 1}}
	halfResNet   = tm.ResNet{Type: tensor.Float16, Side: 16, Width: 4, Classes: 10, Blocks: []int{1}}
)

// workload is a model, and its requests of any rows.
type workload struct {
	name    string
	model   tm.Model
	request func(seed uint64, rows int) tensor.List
}

func workloads() []workload {
	cube := func(nodes ...tm.Node) tm.Model {
		return graph([]tensor.Spec{floats("x", "batch", 12, 12, 12)}, []tensor.Spec{floats("y", "batch", 12, 12, 12)}, nodes...)
	}
	cubes := func(seed uint64, rows int) tensor.List { return tensor.List{tm.Random(seed, "x", rows, 12, 12, 12)} }
	texts := func(seed uint64, rows int) tensor.List { return smallEncoder.Request(seed, rows, 1+int(seed%40)) }
	// Softmax on another axis than the last, and Einsum, use scratch memory without naming their stream.
	// The products keep the answers far above the tolerance.
	softmaxes := cube(tm.Op("Softmax", "x", "a", tm.Int("axis", 1)), tm.Op("Softmax", "x", "b", tm.Int("axis", 2)),
		tm.Op("Softmax", "x", "c", tm.Int("axis", 3)), tm.Op("Div", "a b", "ratio"), tm.Op("Add", "ratio c", "y"))
	einsum := cube(tm.Op("Einsum", "x x", "t", tm.String("equation", "bijk,bkjl->blji")), tm.Op("Einsum", "t x", "y", tm.String("equation", "bijk,bilk->bjli")))
	return []workload{
		{"convolutions", smallResNet.Model(1), smallResNet.Request},
		{"float16 convolutions", halfResNet.Model(1), halfResNet.Request},
		{"attention", smallEncoder.Model(1), texts},
		{"float16 attention", halfEncoder.Model(1), texts},
		{"softmax", softmaxes, cubes},
		{"einsum", einsum, cubes},
		{"gather", lookup(), func(seed uint64, rows int) tensor.List {
			return smallEncoder.Request(seed, rows, 3)[:1]
		}},
	}
}

// lookup gives rows of a table of 100.
func lookup() tm.Model {
	model := graph([]tensor.Spec{tm.Spec("input_ids", tensor.Int64, "batch", 3)}, []tensor.Spec{floats("y", "batch", 3, 8)},
		tm.Op("Gather", "table input_ids", "y"))
	model.Initializers = tensor.List{tm.Random(1, "table", 100, 8)}
	return model
}

// crowd has callers send requests of changing sizes, and checks every answer.
func (s served) crowd(t *testing.T, group *errgroup.Group, w workload) {
	requests := 6
	if sim == nil {
		requests = 60 // A race on a GPU shows only now and then.
	}
	for caller := range uint64(8) {
		group.Go(func() error {
			rng := rand.New(rand.NewPCG(caller, 0))
			for range requests {
				if err := s.check(t.Context(), w.request(rng.Uint64(), 1+rng.IntN(3))...); err != nil {
					return fmt.Errorf("%s: %w", w.name, err)
				}
			}
			return nil
		})
	}
}

// All models share the device, on three lanes each, and are reloaded under their callers.
func TestModelsAgreeWithTheCPU(t *testing.T) {
	for _, graphs := range []bool{false, true} {
		t.Run(fmt.Sprint("graphs=", graphs), func(t *testing.T) {
			audit(t)
			d := gpu
			d.Cores, d.Graphs = 3, graphs
			rt, err := tryOpen(t, d)
			succeeds(t, err)
			var models []served
			for _, w := range workloads() {
				path := w.model.Write(t)
				m, err := rt.Load(t.Context(), path, runtime.ModelConfig{MaxBatch: 4})
				succeeds(t, err)
				models = append(models, served{m, rt, path, orttest.Plain(t, path)})
				stats := m.Stats()
				t.Logf("%s: batched %v, padded %v, %d graphs. %s %s", w.name, stats.Batched, stats.Padded, stats.Graphs, stats.Reason, stats.NoGraphs)
				if !stats.Batched || graphs != (stats.Graphs > 0 || stats.NoGraphs != "") || sim != nil && stats.NoGraphs != "" {
					t.Errorf("%s: %+v", w.name, stats)
				}
			}
			var group errgroup.Group
			for i, w := range workloads() {
				models[i].crowd(t, &group, w)
				group.Go(func() error { return models[i].Reload(t.Context(), models[i].path) })
			}
			succeeds(t, group.Wait())
			for i, w := range workloads() {
				models[i].crowd(t, &group, w)
			}
			succeeds(t, group.Wait())
		})
	}
}

func TestLanesAndLoadsTakeTurns(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{MaxBatch: 1}, gpu)
	arena, err := alloc.Register(orttest.Env(t), alloc.CUDA(gpu.Ordinal), alloc.Arena{})
	succeeds(t, err)
	defer arena.Close()
	allocator, err := arena.NewAllocator()
	succeeds(t, err)
	defer allocator.Close()
	uploads, release := count("Uploads", gpu), hold(t, gpu)
	collect := s.submit(t, 4)
	eventually(t, "one lane has copied while the other computes", func() bool { return count("Running", gpu) > 0 && count("Uploads", gpu) == uploads+2 })
	var loading errgroup.Group
	loading.Go(func() error { return s.Reload(t.Context(), s.path) })
	loading.Go(func() error {
		buffer, err := allocator.Alloc(1)
		buffer.Close()
		return err
	})
	time.Sleep(50 * time.Millisecond) // Nothing shows that the others wait, so they get time in which to go wrong.
	release()
	succeeds(t, loading.Wait())
	collect()
}

func TestWaitForTheTurnIsNotRunTime(t *testing.T) {
	auditStandIn(t)
	const limit = 200 * time.Millisecond
	other := serve(t, tm.Tiny(), runtime.ModelConfig{}, gpu)
	limited := serve(t, tm.Tiny(), runtime.ModelConfig{MaxRunTime: limit}, gpu)
	release := hold(t, gpu)
	collectOther := other.submit(t, 1)
	eventually(t, "the other model computes", func() bool { return count("Running", gpu) == 1 })
	collect := limited.submit(t, 1)
	time.Sleep(limit * 3 / 2)
	release()
	collectOther()
	collect()
}

// An input that is also an output has no device buffer, so ORT copies it as it is bound.
func TestInputThatORTCopiesHasArrived(t *testing.T) {
	audit(t)
	x := floats("x", "n")
	s := serve(t, graph([]tensor.Spec{x}, []tensor.Spec{floats("y", "n"), x}, tm.Op("Neg", "x", "y")), unbatched, gpu)
	for i := range uint64(8) {
		succeeds(t, s.check(t.Context(), tm.Random(i, "x", 1<<18)))
	}
}

func TestIndexOutOfRange(t *testing.T) {
	audit(t)
	s := serve(t, lookup(), runtime.ModelConfig{}, gpu)
	ids := func(last int64) tensor.Tensor { return tensor.New("input_ids", []int64{99, -100, last}, 1, 3) }
	_, err := s.Infer(t.Context(), ids(100))
	fails(t, err, runtime.ErrRunFailed)
	lasts := []int64{0, 100, 1, -101, 2, math.MaxInt64, 3}
	var futures []*runtime.Future
	for _, last := range lasts {
		future, err := s.Submit(t.Context(), ids(last))
		succeeds(t, err)
		futures = append(futures, future)
	}
	for i, last := range lasts {
		got, err := futures[i].Await(t.Context())
		if _, refusal := s.plain.Run(ids(last)); refusal != nil {
			fails(t, err, runtime.ErrRunFailed, `"input_ids"`, fmt.Sprint(last), "-100 to 99")
			continue
		}
		succeeds(t, err)
		succeeds(t, s.judge(got, ids(last)))
	}
	lease, err := s.Lease(t.Context(), map[string][]int{"input_ids": {1, 3}})
	succeeds(t, err)
	layout.Copy(lease.Inputs()[0], ids(100))
	fails(t, lease.Run(t.Context()), runtime.ErrRunFailed, "-100 to 99")
}

func TestTextThatIsTooLong(t *testing.T) {
	audit(t)
	s := serve(t, smallEncoder.Model(1), runtime.ModelConfig{MaxBatch: 1}, gpu)
	_, err := s.Infer(t.Context(), smallEncoder.Request(0, 1, smallEncoder.Positions+1)...)
	fails(t, err, runtime.ErrRunFailed)
	if sim != nil && count("FusesEmbeddings", gpu) != 0 {
		t.Error("ORT may fuse the embeddings into a kernel that checks no length")
	}
}

// The checks that are added to a graph must fail a run on CUDA too.
func TestTripwireWorksOnTheGPU(t *testing.T) {
	audit(t)
	model := graph([]tensor.Spec{floats("x", "batch", 4)}, []tensor.Spec{floats("y", "batch", 4)}, tm.Op("Hardmax", "x", "hot"), tm.Op("Add", "hot x", "y"))
	s := serve(t, model, runtime.ModelConfig{Lanes: 1}, gpu)
	succeeds(t, s.check(t.Context(), tm.Random(0, "x", 1, 4)))
	succeeds(t, s.check(t.Context(), tensor.New("x", []float32{1, 5, float32(math.NaN()), 2}, 1, 4)))
	if s.Stats().FailedRuns == 0 {
		t.Error("the run with NaN was not stopped")
	}
}

func TestLengthsFillBucketsThatAreWarm(t *testing.T) {
	audit(t)
	s := serve(t, smallEncoder.Model(1), runtime.ModelConfig{Lanes: 1, MaxBatch: 2}, gpu)
	succeeds(t, s.check(t.Context(), smallEncoder.Request(0, 1, 1)...))
	bindings, buckets := s.Stats().Bindings, []int{16, 32, 40}
	for length := 1; length <= 40; length++ {
		before := s.Stats().Positions
		succeeds(t, s.check(t.Context(), smallEncoder.Request(uint64(length), 1, length)...))
		if at, _ := slices.BinarySearch(buckets, length); s.Stats().Positions-before != int64(buckets[at]) {
			t.Errorf("length %d ran as %d, want %d", length, s.Stats().Positions-before, buckets[at])
		}
	}
	if s.Stats().Bindings != bindings {
		t.Error("a request made a binding, after Load had warmed every bucket")
	}
	// Padding would change the answer to a request whose mask hides all.
	hidden := smallEncoder.Request(0, 1, 5)
	layout.Clear(hidden[1])
	before := s.Stats().Positions
	succeeds(t, s.check(t.Context(), hidden...))
	if ran := s.Stats().Positions - before; ran != 5 {
		t.Errorf("a request that may not be padded ran at length %d", ran)
	}
}

// The fallback graph would cost each such request a lane of its own, with a thread and a stream.
func TestPaddingThatTripsAGuardIsLeftOut(t *testing.T) {
	auditStandIn(t)
	model := graph([]tensor.Spec{floats("x", "batch", "length", 4)}, []tensor.Spec{floats("y", "batch", "length", 1)},
		tm.Op("Div", "x x", "ones"), tm.Op("Mul", "ones x", "same"), tm.Op("ReduceMax", "same last", "y"))
	model.Initializers = tensor.List{tensor.New("last", []int64{2}, 1)}
	s := serve(t, model, runtime.ModelConfig{Lanes: 1, MaxBatch: 2}, gpu)
	snapshots := count("Snapshots", gpu) // ORT copies the inputs of a fallback run.
	succeeds(t, s.check(t.Context(), tm.Random(1, "x", 1, 5, 4)))
	if stats, fellBack := s.Stats(), count("Snapshots", gpu) != snapshots; fellBack || stats.FailedRuns != 1 {
		t.Errorf("want one failed run and no fallback, got a fallback: %v, and %+v", fellBack, stats)
	}
}

// The model is too costly for the batching probe, and has no Example.
func TestImageModelIsWarmedAndKeepsItsShape(t *testing.T) {
	auditStandIn(t)
	net := tm.ResNet{Type: tensor.Float32, Side: 96, Width: 8, Classes: 10, Blocks: []int{1}}
	s := serve(t, net.Model(1), runtime.ModelConfig{Lanes: 1, MaxBatch: 4}, gpu)
	bindings, replans := count("Bindings", gpu), count("Replans", gpu)
	for i := range 20 {
		succeeds(t, s.check(t.Context(), net.Request(uint64(i), 4-i%4)...))
	}
	if made, changes := count("Bindings", gpu)-bindings, count("Replans", gpu)-replans; made != 0 || changes != 1 {
		t.Errorf("requests made %d bindings and %d changes of shape, want 0 and 1", made, changes)
	}
	var ran int64
	for i := range 32 {
		before := s.Stats().Positions
		succeeds(t, s.check(t.Context(), net.Request(uint64(i), 1)...))
		ran = s.Stats().Positions - before
	}
	if ran != 1 {
		t.Errorf("lone requests still run as %d rows", ran)
	}
}

func TestTF32IsOnlyForFloat16Convolutions(t *testing.T) {
	mixed := halfResNet.Model(1)
	mixed.Nodes = append(mixed.Nodes, tm.Op("Cast", "y", "wide", tm.Int("to", int(tensor.Float32))), tm.Op("Gemm", "wide wide", "z", tm.Int("transB", 1)))
	mixed.Outputs = []tensor.Spec{floats("z", "batch", "batch")}
	for name, c := range map[string]struct {
		model tm.Model
		want  int64
	}{"float32": {smallResNet.Model(1), 0}, "float16": {halfResNet.Model(1), 1}, "mixed": {mixed, 0}} {
		t.Run(name, func(t *testing.T) {
			auditStandIn(t)
			serve(t, c.model, unbatched, gpu)
			if got := count("TF32", gpu); got != c.want {
				t.Errorf("use_tf32 is %d", got)
			}
		})
	}
}

// TF32 would round each factor to 1, and so each sum to 256.
func TestFloat32ProductsAreExact(t *testing.T) {
	audit(t)
	const n, factor = 256, 1 + 1.0/4096
	s := serve(t, graph([]tensor.Spec{floats("x", n, n)}, []tensor.Spec{floats("y", n, n)}, tm.Op("MatMul", "x x", "y")), unbatched, gpu)
	got, err := s.Infer(t.Context(), tensor.New("x", slices.Repeat([]float32{factor}, n*n), n, n))
	succeeds(t, err)
	succeeds(t, orttest.Compare(got, tensor.List{tensor.New("y", slices.Repeat([]float32{n * factor * factor}, n*n), n, n)}, 0.02, 0))
}
