package ortlane_test

import (
	"flag"
	"log/slog"
	"math"
	goruntime "runtime"
	"slices"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	rerankerPath = flag.String("reranker", "", "the `path` of a cross-encoder with BERT's inputs and vocabulary, for BenchmarkInt8 and BenchmarkTrimming")
	int8Step     = flag.Int("int8-step", 200, "TestMiniLMInInt8 embeds every `n`-th of the example's default texts")
)

// meanOfTokens returns the embedding in MiniLM's answer to one text, at a length of 1.
func meanOfTokens(t *testing.T, answer tensor.List) []float64 {
	mean, length := make([]float64, answer[0].Dim(2)), 0.0
	for i, v := range must(tensor.Data[float32](answer[0]))(t) {
		mean[i%len(mean)] += float64(v)
	}
	for _, v := range mean {
		length = math.Hypot(length, v)
	}
	for i := range mean {
		mean[i] /= length
	}
	return mean
}

func TestMiniLMInInt8(t *testing.T) {
	ctx := t.Context()
	rt := must(runtime.Open(ctx, runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler)}))(t)
	defer rt.Close()
	w, _, err := workload.MiniLM(ctx, *int8Step)
	must(w, err)(t)
	exact := must(w.Plain(ctx, 1))(t)
	defer exact.Close()
	m := must(rt.Load(ctx, w.Path, runtime.ModelConfig{Precision: runtime.PrecisionInt8}))(t)
	stats := m.Stats()
	if !stats.Batched || stats.Padded != (goruntime.GOARCH == "amd64") || stats.Int8Weights == 0 {
		t.Errorf("want a model in int8 that is batched, and padded on x86 alone, got %+v", stats)
	}
	for requests := range slices.Chunk(w.Requests, 3) {
		if !stats.Padded {
			cutToShortest(t, requests)
		}
		together := must(m.Infer(ctx, must(workload.Join(requests))(t)...))(t)
		for row, request := range requests {
			alone := must(m.Infer(ctx, request...))(t)
			own := must(layout.Cut(together[0], layout.Axes{Pad: 1 << 1}, row, 1, request[0].Dim(1)))(t)
			if err := compare.Tensors(own, alone[0], 1e-5, 0); err != nil {
				t.Errorf("%v is not the same in %v: %v", alone[0], together[0], err)
			}
			cosine, want := 0.0, meanOfTokens(t, must(exact.Run(ctx, request, nil))(t))
			for k, v := range meanOfTokens(t, alone) {
				cosine += v * want[k]
			}
			if near := cosine >= 0.995; !near {
				t.Errorf("%v has a cosine of %f to float32", alone[0], cosine)
			}
		}
	}
}

func cutToShortest(t *testing.T, requests []tensor.List) {
	shortest := math.MaxInt
	for _, request := range requests {
		shortest = min(shortest, request[0].Dim(1))
	}
	for _, request := range requests {
		for i, input := range request {
			request[i] = must(layout.Cut(input, layout.Axes{Pad: 1 << 1}, 0, 1, shortest))(t)
		}
	}
}

// against reports how many times faster a contender is than the baseline, whose time is ns/op.
func against(b *testing.B, baseline, contender rounds.Contender) {
	results := must(rounds.Measure(rounds.Plan{Rounds: 5}, contender, baseline))(b)
	b.ReportMetric(results.Nanos(baseline.Name), "ns/op")
	b.ReportMetric(results.Ratio(baseline.Name, contender.Name), baseline.Name+"/"+contender.Name)
}

// BenchmarkInt8 streams real text of mixed lengths through a model at both precisions.
func BenchmarkInt8(b *testing.B) {
	ctx, rt := b.Context(), openRuntime(b)
	texts, _, err := workload.MiniLM(ctx, max(*textStep, 1))
	must(texts, err)(b)
	w := &workload.Work{Requests: texts.Requests} // TestMiniLMInInt8 checks the answers.
	for name, path := range map[string]string{"MiniLM": texts.Path, "reranker": *rerankerPath} {
		b.Run(name, func(b *testing.B) {
			if path == "" {
				b.Skip("it needs -reranker")
			}
			exact := must(rt.Load(ctx, path, runtime.ModelConfig{}))(b)
			start := time.Now()
			quantized := must(rt.Load(ctx, path, runtime.ModelConfig{Precision: runtime.PrecisionInt8}))(b)
			b.ReportMetric(time.Since(start).Seconds(), "int8-load-s")
			against(b, w.Whole(w.Stream(ctx, "float32", exact)), w.Whole(w.Stream(ctx, "int8", quantized)))
		})
	}
}

// BenchmarkTrimming sends a reranker one request at a time, of 20 texts padded to the longest.
func BenchmarkTrimming(b *testing.B) {
	if *rerankerPath == "" {
		b.Skip("it needs -reranker")
	}
	ctx, rt := b.Context(), openRuntime(b)
	texts, _, err := workload.MiniLM(ctx, max(*textStep, 1))
	must(texts, err)(b)
	var requests []tensor.List
	for rows := range slices.Chunk(texts.Requests, 20) {
		requests = append(requests, must(workload.Join(rows))(b))
	}
	w := must(workload.New(ctx, *rerankerPath, requests))(b)
	whole := must(rt.Load(ctx, w.Path, runtime.ModelConfig{NoPadding: true}))(b)
	trimmed := must(rt.Load(ctx, w.Path, runtime.ModelConfig{}))(b)
	against(b, w.Whole(w.Callers(ctx, "whole", whole, 1)), w.Whole(w.Callers(ctx, "trimmed", trimmed, 1)))
}
