package cudasim_test

import (
	"fmt"
	oldrand "math/rand"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/quick"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestThousandDistinctInputs(t *testing.T) {
	const inputs, callers = 1000, 8
	for name, batching := range map[string]runtime.Batching{"batched": runtime.BatchAuto, "unbatched": runtime.BatchOff} {
		t.Run(name, func(t *testing.T) {
			audit(t)
			model := tm.Tiny()
			s := serve(t, model, runtime.ModelConfig{Batching: batching}, gpu)
			var group errgroup.Group
			for caller := range callers {
				group.Go(func() error {
					for i := caller; i < inputs; i += callers {
						got, err := s.Infer(t.Context(), row(i))
						if err != nil {
							return err
						}
						x, _ := tensor.Data[float32](row(i))
						if err := orttest.Compare(got, tensor.List{tensor.New("y", tm.EvalMLP(model, x), 1, 1)}, 1e-4, 1e-3); err != nil {
							return fmt.Errorf("wrong answer to input %d: %w", i, err)
						}
					}
					return nil
				})
			}
			succeeds(t, group.Wait())
			stats := s.Stats()
			if stats.Succeeded != inputs || stats.FailedRuns != 0 || stats.Batched != (batching == runtime.BatchAuto) {
				t.Errorf("stats: %+v", stats)
			}
			if sim != nil && (count("Uploads", gpu) < stats.Runs || count("Downloads", gpu) < stats.Runs-2 || count("PageableCopies", gpu) != 0) {
				t.Errorf("%d runs made %d uploads and %d downloads, %d of them of pageable memory",
					stats.Runs, count("Uploads", gpu), count("Downloads", gpu), count("PageableCopies", gpu))
			}
		})
	}
}

// mixer adds the sum of its batch to each row, and so shows what the filler rows hold.
func mixer(t *testing.T) (sumOfBatch func(rows ...float32) float32, s served) {
	model := graph([]tensor.Spec{floats("x", "batch", 1)}, []tensor.Spec{floats("y", "batch", 1)},
		tm.Op("ReduceSum", "x", "sum"), tm.Op("Add", "x sum", "y"))
	s = serve(t, model, runtime.ModelConfig{Batching: runtime.BatchOn, Lanes: 1, Example: tensor.List{tm.Random(0, "x", 1, 1)}}, gpu)
	return func(rows ...float32) float32 {
		got, err := s.Infer(t.Context(), tensor.New("x", rows, len(rows), 1))
		succeeds(t, err)
		y, err := tensor.Data[float32](got[0])
		succeeds(t, err)
		if len(y) != len(rows) {
			t.Fatalf("%d rows got %d answers", len(rows), len(y))
		}
		return y[0] - rows[0]
	}, s
}

func TestBatchesFillBucketsThatAreWarm(t *testing.T) {
	audit(t)
	sumOfBatch, s := mixer(t)
	var allocations, bindings int64
	if sim != nil {
		allocations, bindings = count("Allocations", gpu), count("Bindings", gpu)
	}
	sumOfBatch(1)
	counted := s.Stats().Bindings
	buckets := []int{1, 2, 4, 8, 16, 24, 32, 48, 64}
	for rows := 1; rows <= 64; rows++ {
		at, _ := slices.BinarySearch(buckets, rows)
		if got := sumOfBatch(slices.Repeat([]float32{1}, rows)...); int(got) != buckets[at] {
			t.Errorf("%d rows ran as %v, want %d", rows, got, buckets[at])
		}
	}
	if s.Stats().Bindings != counted || sim != nil && (count("Allocations", gpu) != allocations || count("Bindings", gpu) != bindings) {
		t.Error("a request made a binding or a buffer, after Load had warmed every bucket")
	}
}

func TestFillerHoldsNoEarlierRequest(t *testing.T) {
	audit(t)
	sumOfBatch, _ := mixer(t)
	sumOfBatch(slices.Repeat([]float32{1000}, 8)...)
	if got := sumOfBatch(1, 2, 3, 4, 5); got != 15+3*1 {
		t.Errorf("the batch sums to %v, want its five rows and three copies of the first", got)
	}
}

// ORT copies an input that is bound in the wrong place once, and misses later writes.
// On a real GPU, host_shape is consumed on the CPU, and host_size is made there.
func TestEachValueIsBoundWhereTheSessionWantsIt(t *testing.T) {
	for _, scale := range []string{"scale", "pinned_scale"} {
		t.Run(scale, func(t *testing.T) {
			audit(t)
			model := graph(
				[]tensor.Spec{floats("x", 12), tm.Spec("host_shape", tensor.Int64, 2), floats(scale, 1), floats("host_unused", 1)},
				[]tensor.Spec{floats("y", 12), tm.Spec("host_size", tensor.Int64, 2)},
				tm.Op("Mul", "x "+scale, "y"), tm.Op("Reshape", "y host_shape", "folded"), tm.Op("Shape", "folded", "host_size"))
			s := serve(t, model, runtime.ModelConfig{Lanes: 1}, gpu)
			if sim != nil {
				set("Snapshots", gpu, 0) // Open has tried an operator.
			}
			for i, rows := range []int64{1, 2, 3, 4, 6, 12, 2, 1} {
				succeeds(t, s.check(t.Context(), tm.Random(uint64(i), "x", 12), tensor.New("host_shape", []int64{rows, 12 / rows}, 2),
					tm.Random(uint64(100+i), scale, 1), tm.Random(0, "host_unused", 1)))
			}
			if sim != nil && scale == "scale" && count("Snapshots", gpu) != 0 {
				t.Errorf("%d inputs were bound in the wrong place", count("Snapshots", gpu))
			}
		})
	}
}

func TestValuesThatCannotBePrebound(t *testing.T) {
	x := []tensor.Spec{floats("x", "n")}
	numbers := func(i int) tensor.Tensor {
		return tensor.New("x", []float32{1, float32(i / 3 % 2), float32(i), 0}[:4-i/8*4], 4-i/8*4)
	}
	for name, c := range map[string]struct {
		model tm.Model
		input func(i int) tensor.Tensor
	}{
		"data-dependent shape": {graph(x, []tensor.Spec{tm.Spec("at", tensor.Int64, 1, "found"), floats("y", "n")},
			tm.Op("NonZero", "x", "at"), tm.Op("Neg", "x", "y")), numbers},
		"input as output": {graph(x, []tensor.Spec{x[0], floats("y", "n")}, tm.Op("Neg", "x", "y")), numbers},
		"sequence":        {graph(x, []tensor.Spec{tm.SequenceOf("y", floats("", "n"))}, tm.Op("SequenceConstruct", "x x", "y")), numbers},
		"strings": {tm.Unary("Identity", tensor.String, 1), func(i int) tensor.Tensor {
			return tensor.New("x", []string{fmt.Sprint("text ", i)}, 1)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			audit(t)
			s := serve(t, c.model, runtime.ModelConfig{Batching: runtime.BatchOff, Lanes: 1}, gpu)
			for i := range 12 {
				succeeds(t, s.check(t.Context(), c.input(i)))
			}
		})
	}
}

func TestHugeRequestLeavesNoBuffers(t *testing.T) {
	audit(t)
	s := serve(t, tm.Unary("Neg", tensor.Float32, "n"), runtime.ModelConfig{Batching: runtime.BatchOff}, gpu)
	const elements = 16 << 20
	x := make([]float32, elements)
	x[elements-1] = 7
	got, err := s.Infer(t.Context(), tensor.New("x", x, elements))
	succeeds(t, err)
	if y, _ := tensor.Data[float32](got[0]); len(y) != elements || y[elements-1] != -7 {
		t.Errorf("wrong answer: %v", got)
	}
	if sim != nil && count("LockedBytes", gpu)+count("LiveBytes", gpu) != 0 {
		t.Error("the lane kept buffers for 64 MiB")
	}
}

func TestLeaseWritesToPinnedBuffers(t *testing.T) {
	audit(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{}, gpu)
	lease, err := s.Lease(t.Context(), map[string][]int{"x": {3, 64}})
	succeeds(t, err)
	defer lease.Release()
	view := lease.Inputs()[0]
	for i := range 50 {
		x := tm.Random(uint64(i), "x", 3, 64)
		layout.Copy(view, x)
		succeeds(t, lease.Run(t.Context()))
		succeeds(t, s.judge(lease.Outputs(), x))
	}
	if allocations := testing.AllocsPerRun(50, func() { succeeds(t, lease.Run(t.Context())) }); allocations != 0 {
		t.Errorf("a run allocates %v times", allocations)
	}
	if sim != nil && (count("Uploads", gpu) < 100 || count("PageableCopies", gpu) != 0) {
		t.Errorf("%d uploads, and %d copies of pageable memory", count("Uploads", gpu), count("PageableCopies", gpu))
	}
	succeeds(t, s.rt.Close())
	layout.Clear(view) // A stale view is harmless.
	fails(t, lease.Run(t.Context()), runtime.ErrClosed)
}

func TestPropertyAnyMixOfDevicesAndShapes(t *testing.T) {
	audit(t)
	all := append([]device.Config{device.CPU()}, gpus...)
	model := graph([]tensor.Spec{floats("x", "batch", "length"), floats("z", "batch", "length")},
		[]tensor.Spec{floats("y", "batch", "length")}, tm.Op("Sub", "x z", "y"))
	s := serve(t, model, runtime.ModelConfig{MaxBatch: 1}, all...)
	property := func(seed uint64) bool {
		rng := rand.New(rand.NewPCG(seed, 0))
		cfg := runtime.ModelConfig{Lanes: 1 + rng.IntN(3), MaxBatch: 1 + rng.IntN(40), MaxTokens: 256 << rng.IntN(4), PadAxis: []string{"", "length"}[rng.IntN(2)]}
		for _, i := range rng.Perm(len(all))[rng.IntN(len(all)):] {
			cfg.Devices = append(cfg.Devices, all[i].Name())
		}
		var err error
		s.Model, err = s.rt.Load(t.Context(), s.path, cfg)
		succeeds(t, err)
		defer s.Close()
		var group errgroup.Group
		for range 60 {
			shape, seed := []int{1 + rng.IntN(50), 1 + rng.IntN(1<<rng.IntN(10))}, rng.Uint64()
			group.Go(func() error {
				return s.check(t.Context(), tm.Random(seed, "x", shape...), tm.Random(seed+1, "z", shape...))
			})
		}
		succeeds(t, s.Reload(t.Context(), s.path))
		if err = group.Wait(); err != nil {
			t.Errorf("%+v: %v", cfg, err)
		}
		return err == nil
	}
	succeeds(t, quick.Check(property, &quick.Config{MaxCount: 12, Rand: oldrand.New(oldrand.NewSource(1))}))
}
