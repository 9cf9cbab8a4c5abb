package sdktest

import (
	"context"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	ortotel "github.com/ortlane/ortlane/integrations/otel"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
)

// BenchmarkCost reports the time of a traced request to ranker as a multiple of its time with no tracer.
func BenchmarkCost(b *testing.B) {
	const callers = 256
	path := testmodel.Ranker().Write(b)
	contender := func(name string, tracer runtime.Tracer) rounds.Contender {
		m, err := open(b, tracer).Load(b.Context(), path, runtime.ModelConfig{})
		if err != nil {
			b.Fatal(err)
		}
		work, err := workload.New(b.Context(), path, workload.RandomRows("x", callers, 256))
		if err != nil {
			b.Fatal(err)
		}
		return work.Callers(context.Background(), name, m, callers)
	}
	sampling := func(sampler sdktrace.Sampler) runtime.Tracer {
		// Without a processor nothing is exported, but sampled spans are still recorded.
		return ortotel.NewTracer(sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler)))
	}
	rounds.Bench(b, contender("off", nil),
		contender("unsampled", sampling(sdktrace.NeverSample())), contender("recorded", sampling(sdktrace.AlwaysSample())))
}
