package prometheus_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
)

// BenchmarkCost reports the time of a request to ranker while the metrics page is made
// ten times a second, as a multiple of its time with no scrapes.
func BenchmarkCost(b *testing.B) {
	const callers, interval = 256, 100 * time.Millisecond
	rt, path := open(b), testmodel.Ranker().Write(b)
	m := must(rt.Load(b.Context(), path, runtime.ModelConfig{}))(b)
	work := must(workload.New(b.Context(), path, workload.RandomRows("x", callers, 256)))(b)

	plain := work.Callers(context.Background(), "plain", m, callers)
	rounds.Bench(b, plain, rounds.Contender{Name: "scraped", Run: func(n int) (int, error) {
		var scraper sync.WaitGroup
		defer scraper.Wait()
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		scraper.Go(func() {
			for ticks := time.Tick(interval); ctx.Err() == nil; {
				rt.page(b)
				select {
				case <-ticks:
				case <-ctx.Done():
				}
			}
		})
		return plain.Run(n)
	}})
}
