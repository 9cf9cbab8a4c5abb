package batchcheck_test

import (
	"log/slog"
	"os"
	"path/filepath"
	goruntime "runtime"
	"testing"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// modelsVariable names the folder that testdata/export.py has filled.
const modelsVariable = "ORTLANE_BENCH_MODELS"

func openRuntime(tb testing.TB) *runtime.Runtime {
	tb.Helper()
	orttest.Library(tb)
	rt, err := runtime.Open(tb.Context(), runtime.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := rt.Close(); err != nil {
			tb.Error(err)
		}
	})
	return rt
}

func TestCheckLeavesNoMemoryBehind(t *testing.T) {
	const loads, width = 16, 1 << 16
	path := testmodel.Unary("Relu", tensor.Float32, "batch", width).Write(t) // TestProbeIsSmall shows that it is probed.
	// held returns the bytes that each open model holds, of Go's heap and of ORT's arena.
	held := func(batching runtime.Batching) (heap, arena int64) {
		rt := openRuntime(t)
		defer rt.Close()
		before := liveHeap()
		for range loads {
			if _, err := rt.Load(t.Context(), path, runtime.ModelConfig{Batching: batching}); err != nil {
				t.Fatal(err)
			}
		}
		stats, err := rt.ArenaStats("cpu")
		if err != nil {
			t.Fatal(err)
		}
		return (liveHeap() - before) / loads, stats.InUse / loads
	}
	onHeap, onArena := held(runtime.BatchOn)
	autoHeap, autoArena := held(runtime.BatchAuto)
	// One of the probe's rows would be 4 × width bytes.
	if autoHeap > onHeap+width/4 || autoArena > onArena {
		t.Errorf("a checked model holds %d bytes of heap and %d of the arena; an unchecked one %d and %d", autoHeap, autoArena, onHeap, onArena)
	}
}

func liveHeap() int64 {
	goruntime.GC()
	goruntime.GC() // Pools take two.
	var stats goruntime.MemStats
	goruntime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BenchmarkLoad reports the time of Load and Close with the check, as a multiple of that without.
func BenchmarkLoad(b *testing.B) {
	export := func(name string) string { return filepath.Join(os.Getenv(modelsVariable), name+".onnx") }
	for _, model := range []struct{ name, path string }{
		{"tiny", testmodel.Tiny().Write(b)},
		{"ranker", testmodel.Ranker().Write(b)},
		{"pipeline", export("sklearn-logistic")},
		{"trees", export("sklearn-boosted")},
		{"MiniLM", export("minilm-xenova")},
		{"ResNet", export("resnet18-script")},
	} {
		b.Run(model.name, func(b *testing.B) {
			if _, err := os.Stat(model.path); err != nil {
				b.Skipf("set %s to a folder that testdata/export.py has filled: %v", modelsVariable, err)
			}
			rt := openRuntime(b)
			loading := func(name string, cfg runtime.ModelConfig) rounds.Contender {
				return rounds.Each(name, func() error {
					m, err := rt.Load(b.Context(), model.path, cfg)
					if err != nil {
						return err
					}
					if reason := m.Stats().Reason; reason != "" {
						b.Error(reason)
					}
					return m.Close()
				})
			}
			rounds.Bench(b, loading("BatchOn", runtime.ModelConfig{Batching: runtime.BatchOn}),
				loading("BatchAuto", runtime.ModelConfig{}))
		})
	}
}
