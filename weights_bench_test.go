//go:build linux

package ortlane_test

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

const (
	heavyWidth, heavyLayers = 2048, 16 // 256 MiB of MatMul weights
	loadsAtOnce             = 4
	loadRounds              = 3
)

var unpacked = runtime.ModelConfig{Weights: runtime.WeightsConfig{Unpacked: true}}

// BenchmarkWeights compares what loading a model costs, and how fast it then runs, with
// plain ORT. The page cache is warm, and ortlane's loads include its check and warm-up.
func BenchmarkWeights(b *testing.B) {
	heavy := func() testmodel.Model { return testmodel.MLP(1, slices.Repeat([]int{heavyWidth}, heavyLayers+1)...) }
	onRows := func(b *testing.B, path string, row ...int) *workload.Work {
		return must(workload.New(b.Context(), path, workload.RandomRows("x", 1, row...)))(b)
	}
	for _, c := range []struct {
		name    string
		prepare func(*testing.B) *workload.Work
	}{
		{"inline", func(b *testing.B) *workload.Work { return onRows(b, heavy().Write(b), heavyWidth) }},
		{"external", func(b *testing.B) *workload.Work {
			return onRows(b, heavy().WithExternalData("weights.bin", 4096).Write(b), heavyWidth)
		}},
		{"resnet18", func(b *testing.B) *workload.Work {
			return onRows(b, exportedModel(b, "resnet18-script.onnx"), 3, 224, 224)
		}},
		{"minilm", func(b *testing.B) *workload.Work {
			w, _, err := workload.MiniLM(b.Context(), 16)
			return must(workload.New(b.Context(), must(w, err)(b).Path, []tensor.List{w.OfMeanLength()}))(b)
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			rt := openRuntime(b)
			w := c.prepare(b)
			b.Run("load", func(b *testing.B) { benchmarkLoads(b, rt, w) })
			b.Run("run", func(b *testing.B) { benchmarkRuns(b, rt, w) })
		})
	}
}

// loaded is a model in memory, whoever loaded it.
type loaded struct {
	run  func() (tensor.List, error)
	free func()
}

func loadPlain(b *testing.B, w *workload.Work) loaded {
	s := must(w.Plain(b.Context(), 1))(b)
	return loaded{func() (tensor.List, error) { return s.Run(b.Context(), w.Request(0), nil) }, s.Close}
}

func loadShared(b *testing.B, rt *runtime.Runtime, w *workload.Work, cfg runtime.ModelConfig) loaded {
	m := must(rt.Load(b.Context(), w.Path, cfg))(b)
	return loaded{func() (tensor.List, error) { return m.Infer(b.Context(), w.Request(0)...) }, func() { _ = m.Close() }}
}

// benchmarkLoads reports medians: the time of the first, second and last of four loads,
// and the private memory that all four hold once each has answered.
func benchmarkLoads(b *testing.B, rt *runtime.Runtime, w *workload.Work) {
	loaders := []struct {
		name string
		load func() loaded
	}{
		{"plain", func() loaded { return loadPlain(b, w) }},
		{"shared", func() loaded { return loadShared(b, rt, w, runtime.ModelConfig{}) }},
		{"unpacked", func() loaded { return loadShared(b, rt, w, unpacked) }},
	}
	results := rounds.Results{}
	record := func(unit string, value float64) { results[unit] = append(results[unit], value) }
	for round := range loadRounds {
		for turn := range loaders {
			loader := loaders[(round+turn)%len(loaders)]
			before, models := privateMiB(b), make([]loaded, loadsAtOnce)
			for i := range models {
				start := time.Now()
				models[i] = loader.load()
				if i < 2 || i == loadsAtOnce-1 {
					record(fmt.Sprintf("%s-load%d-ms", loader.name, i+1), time.Since(start).Seconds()*1e3)
				}
				must(0, w.Check(0, must(models[i].run())(b)))(b)
			}
			record(loader.name+"-MiB", privateMiB(b)-before)
			for _, m := range models {
				m.free()
			}
		}
	}
	m := must(rt.Load(b.Context(), w.Path, unpacked))(b)
	defer m.Close()
	weightsMiB := float64(m.Stats().WeightBytes) / (1 << 20)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(weightsMiB, "weights-MiB")
	b.ReportMetric(results.Nanos("shared-MiB")/weightsMiB, "shared/weights")
	for unit := range results {
		b.ReportMetric(results.Nanos(unit), unit)
	}
}

// benchmarkRuns times one caller on one thread. "later" is a second load, which runs on
// what the first has packed, or on the saved optimised model.
func benchmarkRuns(b *testing.B, rt *runtime.Runtime, w *workload.Work) {
	contender := func(name string, m loaded) rounds.Contender {
		b.Cleanup(m.free)
		must(0, w.Check(0, must(m.run())(b)))(b)
		return rounds.Each(name, func() error { _, err := m.run(); return err })
	}
	rounds.Bench(b, contender("plain", loadPlain(b, w)),
		contender("first", loadShared(b, rt, w, runtime.ModelConfig{Threads: 1})),
		contender("later", loadShared(b, rt, w, runtime.ModelConfig{Threads: 1})),
		contender("unpacked", loadShared(b, rt, w, runtime.ModelConfig{Threads: 1, Weights: unpacked.Weights})))
}

// privateMiB returns the process's anonymous, memfd and tmpfs memory, after Go and C have
// given back what they do not use. A snapshot in memory counts whole, resident or not.
func privateMiB(b *testing.B) float64 {
	debug.FreeOSMemory()
	cgo.TrimHeap()
	status := string(must(os.ReadFile("/proc/self/status"))(b))
	bytesOf := func(field string) (kib int64) {
		_, rest, _ := strings.Cut(status, field)
		must(fmt.Sscan(rest, &kib))(b)
		return kib << 10
	}
	return float64(bytesOf("RssAnon:")+max(bytesOf("RssShmem:"), weightcache.ReadStats().BytesInMemory)) / (1 << 20)
}
