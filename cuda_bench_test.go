package ortlane_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// plainRuns makes one run of plain ORT for each request, at most cap(turns) at once.
type plainRuns struct {
	session *cgo.Session
	turns   chan struct{}
}

func (p plainRuns) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	p.turns <- struct{}{}
	defer func() { <-p.turns }()
	return p.session.Run(ctx, inputs, nil)
}

// BenchmarkGPU runs ranker under 256 callers, against unbatched runs of plain ORT on the
// one GPU of -device, with as many at once as suits those best. "unbatched/Infer" is
// ortlane's gain in rows per second.
func BenchmarkGPU(b *testing.B) {
	devices := must(device.Parse(*deviceList))(b)
	if !slices.ContainsFunc(devices, func(d device.Config) bool { return d.Kind == device.KindCUDA }) {
		b.Skip("it needs a GPU: pass -device cuda:0")
	}
	if len(devices) > 1 {
		b.Skip("plain ORT has one device, so a fair comparison needs -device to list one")
	}
	ctx := context.Background()
	m, w := ranker.load(b, runtime.ModelConfig{})
	env := must(cgo.Loaded().NewEnv(slog.New(slog.DiscardHandler)))(b)
	defer env.Close()
	// Without TF32, as on ortlane's side, both pass the same check of their answers.
	options := map[string]string{"device_id": strconv.Itoa(devices[0].Ordinal), "use_tf32": "0"}
	session := must(env.NewSession(ctx, w.Path, cgo.SessionOptions{IntraOpThreads: 1, Providers: []cgo.Provider{{Name: cgo.CUDAProvider, Options: options}}}))(b)
	defer session.Close()

	var plain []rounds.Contender
	names := []string{"1", "2", "4", "16", "256"}
	for _, name := range names {
		atOnce := must(strconv.Atoi(name))(b)
		plain = append(plain, w.Callers(ctx, name, plainRuns{session, make(chan struct{}, atOnce)}, concurrency))
	}
	best := must(rounds.Measure(rounds.Plan{Rounds: 5, Turn: 50 * time.Millisecond}, plain...))(b).Fastest(names...)
	unbatched := rounds.Contender{Name: "unbatched", Run: plain[slices.Index(names, best)].Run}

	results := rounds.Bench(b, unbatched, counted(b, m, w.Callers(ctx, "Infer", m, concurrency)), w.Stream(ctx, "Stream", m))
	b.ReportMetric(must(strconv.ParseFloat(best, 64))(b), "unbatched-at-once")
	b.ReportMetric(results.Ratio("unbatched", "Infer"), "unbatched/Infer")
	b.ReportMetric(1e9/results.Nanos("Infer"), "rows/s")
}
