package runtime_test

import (
	"context"
	"errors"
	goruntime "runtime"
	"runtime/debug"
	"slices"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// poolsKeepItems is false under the race detector, which makes sync.Pool drop some at random.
func poolsKeepItems() bool {
	info, _ := debug.ReadBuildInfo()
	return !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestSteadyStateAllocations(t *testing.T) {
	rt := open(t)
	m, err := rt.Load(t.Context(), tm.Ranker().Write(t), oneLane)
	succeeds(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	x, y, lease := tm.Random(1, "x", 1, 256), tensor.List{tensor.Zeros("y", tensor.Float32, 1, 1)}, leaseRows(t, m, 1, 256)
	for _, way := range []struct {
		name   string
		most   float64
		pooled bool
		call   func() error
	}{
		{"Lease.Run", 0, false, func() error { return lease.Run(ctx) }},
		{"InferInto", 0, true, func() error { return m.InferInto(ctx, y, x) }},
		{"Infer", 2, true, func() error { return errorOf(m.Infer(ctx, x)) }},
		{"Submit and Await", 4, true, func() error {
			future, err := m.Submit(ctx, x)
			if err != nil {
				return err
			}
			return errorOf(future.Await(ctx))
		}},
	} {
		for range 20 {
			succeeds(t, way.call())
		}
		before, err := rt.ArenaStats("cpu")
		succeeds(t, err)
		allocations := testing.AllocsPerRun(300, func() { err = errors.Join(err, way.call()) })
		succeeds(t, err)
		if allocations > way.most && (!way.pooled || poolsKeepItems()) {
			t.Errorf("%s allocates %v times, want at most %v", way.name, allocations, way.most)
		}
		after, err := rt.ArenaStats("cpu")
		succeeds(t, err)
		if after.TotalAllocated != before.TotalAllocated || after.NumAllocs == before.NumAllocs {
			t.Errorf("%s must use the arena and not grow it: %v", way.name, after.Diff(before))
		}
	}
}

// A copy would need memory from Go or from the arena, and the first call has none to reuse.
func TestLargeRequestsAreNotCopied(t *testing.T) {
	const rowBytes = 4 * tm.RelayWidth
	rt := open(t)
	m, err := rt.Load(t.Context(), tm.Relay().Write(t), runtime.ModelConfig{Lanes: 1, Threads: 1}) // Each lane learns the shapes for itself.
	succeeds(t, err)
	x, y := tm.Random(1, "x", 2, tm.RelayWidth), tensor.Zeros("y", tensor.Float32, 2, tm.RelayWidth)
	allocated := func(call func() error) (goBytes uint64, arenaCalls int64) {
		var before, after goruntime.MemStats
		arenaBefore, err := rt.ArenaStats("cpu")
		succeeds(t, err)
		goruntime.ReadMemStats(&before)
		succeeds(t, call())
		goruntime.ReadMemStats(&after)
		arenaAfter, err := rt.ArenaStats("cpu")
		succeeds(t, err)
		return after.TotalAlloc - before.TotalAlloc, arenaAfter.NumAllocs - arenaBefore.NumAllocs
	}
	for range 3 {
		if goBytes, arenaCalls := allocated(func() error { return m.InferInto(t.Context(), tensor.List{y}, x) }); goBytes > rowBytes/8 || arenaCalls > 0 {
			t.Errorf("InferInto took %d bytes from Go and %d blocks from the arena", goBytes, arenaCalls)
		}
	}
	if goBytes, arenaCalls := allocated(func() error { return errorOf(m.Infer(t.Context(), x)) }); goBytes > 2*rowBytes+rowBytes/8 || arenaCalls > 0 {
		t.Errorf("Infer took %d bytes from Go and %d blocks from the arena, and needs only its result", goBytes, arenaCalls)
	}
	got := elementsOf[float32](t, y)
	for i, value := range elementsOf[float32](t, tm.Random(1, "x", 2, tm.RelayWidth)) {
		if got[i] != max(value, 0) {
			t.Fatalf("element %d is %v for %v", i, got[i], value)
		}
	}
}
