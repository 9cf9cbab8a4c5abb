package sdktest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	ortotel "github.com/ortlane/ortlane/integrations/otel"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// traced is a model whose spans are recorded.
type traced struct {
	*runtime.Model
	callers  trace.Tracer
	recorder *tracetest.SpanRecorder
}

func open(tb testing.TB, tracer runtime.Tracer) *runtime.Runtime {
	tb.Helper()
	rt, err := runtime.Open(tb.Context(), runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler), Tracer: tracer})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = rt.Close() })
	return rt
}

func load(t *testing.T, sampler sdktrace.Sampler, cfg runtime.ModelConfig) traced {
	t.Helper()
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder), sdktrace.WithSampler(sampler))
	cfg.Name, cfg.Batching = "tiny", runtime.BatchOn
	m, err := open(t, ortotel.NewTracer(provider)).LoadBytes(t.Context(), testmodel.Tiny().Bytes(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return traced{m, provider.Tracer("callers"), recorder}
}

// spans closes the model, and returns its spans by name.
func (m traced) spans(t *testing.T) map[string][]sdktrace.ReadOnlySpan {
	t.Helper()
	_ = m.Close()
	if started, ended := len(m.recorder.Started()), len(m.recorder.Ended()); started != ended {
		t.Fatalf("%d spans started and %d ended", started, ended)
	}
	byName := map[string][]sdktrace.ReadOnlySpan{}
	for _, s := range m.recorder.Ended() {
		byName[s.Name()] = append(byName[s.Name()], s)
	}
	return byName
}

func attributeOf(s sdktrace.ReadOnlySpan, key attribute.Key) attribute.Value {
	set := attribute.NewSet(s.Attributes()...)
	value, _ := set.Value(key)
	return value
}

func linksTo(from, to sdktrace.ReadOnlySpan) bool {
	return slices.ContainsFunc(from.Links(), func(l sdktrace.Link) bool { return l.SpanContext.Equal(to.SpanContext()) })
}

func rows(n int) tensor.Tensor { return testmodel.Random(1, "x", n, 64) }

var ways = map[string]func(context.Context, *runtime.Model) error{
	"ortlane.Infer": func(ctx context.Context, m *runtime.Model) error {
		_, err := m.Infer(ctx, rows(1))
		return err
	},
	"ortlane.InferInto": func(ctx context.Context, m *runtime.Model) error {
		return m.InferInto(ctx, tensor.List{tensor.Zeros("y", tensor.Float32, 1, 1)}, rows(1))
	},
	"ortlane.Submit": func(ctx context.Context, m *runtime.Model) error {
		future, err := m.Submit(ctx, rows(1))
		if err == nil {
			_, err = future.Await(ctx)
		}
		return err
	},
	"ortlane.Stream": func(ctx context.Context, m *runtime.Model) (err error) {
		in := make(chan runtime.Request[int], 1)
		in <- runtime.Request[int]{Inputs: tensor.List{rows(1)}}
		close(in)
		for result := range runtime.Stream(ctx, m, in, runtime.StreamConfig{}) {
			err = errors.Join(err, result.Err)
		}
		return err
	},
}

// oneBatch holds every request back until there is one of each way.
var oneBatch = runtime.ModelConfig{MaxBatch: len(ways), MaxDelay: time.Hour}

// callEveryWay makes each call under a span that is named "for " and the way.
func (m traced) callEveryWay(t *testing.T) {
	t.Helper()
	var callers errgroup.Group
	for name, way := range ways {
		callers.Go(func() error {
			ctx, caller := m.callers.Start(t.Context(), "for "+name)
			defer caller.End()
			return way(ctx, m.Model)
		})
	}
	if err := callers.Wait(); err != nil {
		t.Fatal(err)
	}
}

func TestEachRequestLiesUnderItsCallerAndIsLinkedToItsBatch(t *testing.T) {
	m := load(t, sdktrace.AlwaysSample(), oneBatch)
	m.callEveryWay(t)
	spans := m.spans(t)
	if len(spans["ortlane.batch"]) != 1 {
		t.Fatalf("%d batches, want 1", len(spans["ortlane.batch"]))
	}
	batch := spans["ortlane.batch"][0]
	if attributeOf(batch, "ortlane.batch.rows").AsInt64() != 4 || attributeOf(batch, "ortlane.batch.requests").AsInt64() != 4 ||
		attributeOf(batch, "ortlane.device").AsString() != "cpu" {
		t.Errorf("the batch has %v", batch.Attributes())
	}
	for name := range ways {
		if len(spans[name]) != 1 {
			t.Fatalf("%d spans %s, want 1", len(spans[name]), name)
		}
		request := spans[name][0]
		if !request.Parent().Equal(spans["for "+name][0].SpanContext()) {
			t.Errorf("%s is not under its caller", name)
		}
		if !linksTo(request, batch) || !linksTo(batch, request) {
			t.Errorf("%s and its batch are not linked both ways", name)
		}
		if attributeOf(request, "ortlane.model").AsString() != "tiny" || request.Status().Code == codes.Error {
			t.Errorf("%s has %v and %v", name, request.Attributes(), request.Status())
		}
	}
}

// only samples the root spans of one name.
type only string

func (o only) Description() string { return string(o) }
func (o only) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if p.Name == string(o) {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}

func TestABatchIsSampledWithAnyOfItsRequests(t *testing.T) {
	for sampled, want := range map[string]int{"for ortlane.Submit": 1, "nobody": 0} {
		m := load(t, sdktrace.ParentBased(only(sampled)), oneBatch)
		m.callEveryWay(t)
		spans := m.spans(t)
		if len(spans) != 3*want || len(spans["ortlane.batch"]) != want || len(spans["ortlane.Submit"]) != want {
			t.Errorf("sampling %q recorded %v", sampled, spans)
		}
	}
}

func TestASplitRequestIsLinkedToAllItsBatches(t *testing.T) {
	m := load(t, sdktrace.AlwaysSample(), runtime.ModelConfig{MaxBatch: 4})
	if _, err := m.Infer(t.Context(), rows(10)); err != nil {
		t.Fatal(err)
	}
	spans := m.spans(t)
	var linkedRows int64
	for _, batch := range spans["ortlane.batch"] {
		if linksTo(spans["ortlane.Infer"][0], batch) {
			linkedRows += attributeOf(batch, "ortlane.batch.rows").AsInt64()
		}
	}
	if linkedRows != 10 {
		t.Errorf("the linked batches have %d rows, want 10", linkedRows)
	}
}

func TestErrorsAreNamed(t *testing.T) {
	m := load(t, sdktrace.AlwaysSample(), oneBatch)
	_, _ = m.Infer(t.Context(), testmodel.Random(1, "x", 1, 3))
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, _ = m.Infer(brief, rows(1))
	_ = m.Close()
	_, _ = m.Infer(t.Context(), rows(1))

	var got []string
	for _, s := range m.spans(t)["ortlane.Infer"] {
		if s.Status().Code == codes.Error && s.Status().Description != "" {
			got = append(got, attributeOf(s, "error.type").AsString())
		}
	}
	if want := []string{"invalid_input", "deadline_exceeded", "closed"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
