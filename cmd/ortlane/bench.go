package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	goruntime "runtime"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/loadgen"
	"github.com/ortlane/ortlane/runtime"
)

const maxCallers, maxRate = 1 << 16, 1e7

type benchOptions struct {
	form             reportFlags
	model            modelFlags
	sample           sampleFlags
	callers          int
	generation       loadgen.Generation
	rate             float64
	duration, warmUp time.Duration
}

func (a *app) benchCommand() *cobra.Command {
	o := benchOptions{duration: 5 * time.Second, warmUp: time.Second}
	cmd := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Measure a model's throughput, latency and memory",
		Long: `Bench calls Infer on a model, and reports throughput, latency, mean batch and memory.

In a closed loop, the default, each caller sends a request as soon as its last is answered.
That finds the most that the model can do. With --rate the loop is open: requests arrive at
random times, as at a service, and latency counts from when each was due.

By default there are callers for two full batches on each lane, so the latency is mostly queueing.
In an open loop, what is unanswered a second after the end, or longer for a slow model, is given up,
and the exit code is 4. The callers share the model's cores.

--input gives real requests, of which the first 4,096 or 256 MiB are sent in turn. Use it wherever the
cost depends on them, as with text. Otherwise requests are made up, of one row: random fractions, and 1
for other types. A dynamic axis is 224 for the side of an image, 3 for its channels and else 16.

A language model is measured by generations instead: tokens a second, the time to the first
token and the gaps between tokens, for 1, 4 and 16 sequences at once, or as many as --callers.`,
		Example: `  ortlane bench model.onnx
  ortlane bench model.onnx --callers 1
  ortlane bench model.onnx --rate 20000 --duration 30s --json
  ortlane bench encoder.onnx --axis-size sequence_length=128
  ortlane bench encoder.onnx -i requests.jsonl --pad-axis sequence_length`,
		Args: oneModel,
		RunE: func(cmd *cobra.Command, args []string) error { return a.bench(cmd, args[0], &o) },
	}
	o.form.register(cmd)
	flags := cmd.Flags()
	flags.Var(count(&o.callers, maxCallers), "callers", "goroutines of a closed loop (default: two full batches for each lane)")
	flags.Var(&flagValue{kind: "n", set: func(text string) (err error) {
		if o.rate, err = strconv.ParseFloat(text, 64); err != nil || math.IsNaN(o.rate) || o.rate <= 0 || o.rate > maxRate {
			return fmt.Errorf("expected requests a second, above 0 and up to %.0f", maxRate)
		}
		return nil
	}}, "rate", "requests a second of an open loop")
	flags.Var(positiveSpan(&o.duration), "duration", "how long to measure (default 5s)")
	flags.Var(span(&o.warmUp), "warm-up", "how long to run before that (default 1s)")
	flags.Var(count(&o.generation.PromptTokens, 1<<20), "prompt-tokens", "length of a language model's prompts (default 32)")
	flags.Var(count(&o.generation.NewTokens, 1<<20), "new-tokens", "tokens that each of its generations adds (default 64)")
	o.sample.register(flags)
	o.model.reading = &o.sample.input
	o.model.register(flags)
	return cmd
}

type benchReport struct {
	Version  int            `json:"version"`
	Path     string         `json:"path"`
	Cores    int            `json:"cores"`
	Lanes    int            `json:"lanes"`
	MaxBatch int            `json:"max_batch"`
	Batched  bool           `json:"batched"`
	Reason   string         `json:"reason,omitempty"`
	Requests requestsReport `json:"requests"`
	Callers  int            `json:"callers,omitempty"`
	Rate     float64        `json:"rate,omitempty"`

	Elapsed           seconds       `json:"seconds"`
	Answered          int64         `json:"answered"`
	Unanswered        int64         `json:"unanswered"`
	RequestsPerSecond float64       `json:"requests_per_second"`
	RowsPerSecond     float64       `json:"rows_per_second"`
	Latency           latencyReport `json:"latency_seconds"`
	MeanBatch         float64       `json:"mean_batch"`
	PaddingShare      float64       `json:"padding_share"`
	LaneUse           float64       `json:"lane_use"`
	Memory            memoryReport  `json:"memory_bytes"`
}

type memoryReport struct {
	PeakResident byteSize `json:"peak_resident,omitempty"`
	Weights      byteSize `json:"weights"`
	Arena        byteSize `json:"arena"`
}

func memoryOf(stats runtime.Stats) memoryReport {
	return memoryReport{peakResident(), byteSize(stats.WeightBytes), byteSize(stats.ArenaBytes)}
}

type latencyReport struct {
	P50  seconds `json:"p50"`
	P99  seconds `json:"p99"`
	P999 seconds `json:"p999"`
	Max  seconds `json:"max"`
}

func latencyOf(r loadgen.Result) latencyReport {
	return latencyReport{secondsOf(r.P50), secondsOf(r.P99), secondsOf(r.P999), secondsOf(r.Max)}
}

func (a *app) bench(cmd *cobra.Command, path string, o *benchOptions) (err error) {
	if o.rate > 0 && o.callers > 0 {
		return usageError{errors.New("give --callers for a closed loop or --rate for an open one, not both")}
	}
	rt, model, err := a.openModel(cmd, path, &o.model)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	_, isDecoder := model.Decoder()
	if isDecoder && !slices.ContainsFunc([]string{"rate", "input", "shape", "axis-size"}, cmd.Flags().Changed) {
		return benchDecoder(cmd, path, model, o)
	}
	if o.generation != (loadgen.Generation{}) {
		return usageError{errors.New("--prompt-tokens and --new-tokens are for a language model with a cache, and without --rate, --input, --shape or --axis-size")}
	}
	s, err := o.sample.load(cmd, model.Inputs(), o.model.config.BatchAxes)
	if err != nil {
		return err
	}
	r := &benchReport{Version: reportVersion, Path: path, Cores: goruntime.GOMAXPROCS(0), Requests: s.report(), Rate: o.rate}
	status := newStatus(cmd.ErrOrStderr())
	status.Show(func() string { return fmt.Sprintf("warming up for %v, then measuring for %v", o.warmUp, o.duration) })
	err = r.measure(cmd.Context(), model, s, o)
	status.Clear()
	if err != nil {
		return s.explain(err)
	}
	if err := o.form.write(cmd.OutOrStdout(), r); err != nil || r.Unanswered == 0 {
		return err
	}
	return exitError{exitUnmet, fmt.Errorf("the model did not keep up with %s requests a second; lower --rate", figure(o.rate))}
}

func (r *benchReport) measure(ctx context.Context, model *runtime.Model, s sample, o *benchOptions) error {
	load := loadgen.Load{Model: model, Requests: s.requests}
	// A lone caller meets a request that fails by itself, and shows how slow the model is.
	lone, err := load.Closed(ctx, 1, o.warmUp/10)
	if err != nil {
		return err
	}
	if stats := model.Stats(); o.rate == 0 {
		// A slow model would take far longer than asked to answer full batches.
		rows := min(stats.MaxBatch, max(int(o.duration/2/max(lone.P50, 1)), 1))
		if !stats.Batched {
			rows = 1
		}
		r.Callers = cmp.Or(o.callers, min(2*stats.Lanes*rows, maxCallers))
	}
	loop := func(duration time.Duration) (loadgen.Result, error) {
		if o.rate > 0 {
			return load.Open(ctx, o.rate, duration, max(time.Second, 10*lone.Max, 2*o.model.config.MaxDelay))
		}
		return load.Closed(ctx, r.Callers, duration)
	}
	if o.warmUp > 0 {
		if _, err := loop(o.warmUp); err != nil {
			return err
		}
	}
	before := model.Stats()
	result, err := loop(o.duration)
	r.fill(result, before, model.Stats())
	return err
}

func (r *benchReport) fill(result loadgen.Result, before, after runtime.Stats) {
	during := runtime.Stats{
		Rows: after.Rows - before.Rows, Runs: after.Runs - before.Runs,
		Padding: after.Padding - before.Padding, Positions: after.Positions - before.Positions,
		BusyTime: after.BusyTime - before.BusyTime, LaneTime: after.LaneTime - before.LaneTime,
	}
	r.Lanes, r.MaxBatch, r.Batched, r.Reason = after.Lanes, after.MaxBatch, after.Batched, inFlagTerms(after.Reason)
	r.Elapsed, r.Answered, r.Unanswered, r.Latency = secondsOf(result.Elapsed), result.Answered, result.Unanswered, latencyOf(result)
	r.RequestsPerSecond, r.RowsPerSecond = result.Throughput(), float64(during.Rows)/result.Elapsed.Seconds()
	r.MeanBatch, r.PaddingShare, r.LaneUse = during.MeanBatch(), during.PaddingShare(), during.LaneUse()
	r.Memory = memoryOf(after)
}

func (r *benchReport) describe(p *page) {
	p.fieldf("Model", "%s, on %s and %s", r.Path, plural(r.Lanes, "lane"), plural(r.Cores, "core"))
	r.Requests.describe(p)
	if r.Rate > 0 {
		p.fieldf("Load", "open loop, %s requests a second for %v", figure(r.Rate), r.Elapsed)
	} else {
		p.fieldf("Load", "closed loop, %s for %v", plural(r.Callers, "caller"), r.Elapsed)
	}
	p.fieldf("Throughput", "%s requests a second, %s rows a second", figure(r.RequestsPerSecond), figure(r.RowsPerSecond))
	p.fieldf("Latency", "p50 %v, p99 %v, p99.9 %v, max %v, of %s", r.Latency.P50, r.Latency.P99, r.Latency.P999, r.Latency.Max, plural(int(r.Answered+r.Unanswered), "request"))
	if r.Unanswered > 0 {
		p.fieldf("", "%s of them were given up, so these are lower bounds", figure(float64(r.Unanswered)))
	}
	p.fieldf("Runs", "mean batch %.1f, %.0f%% padding, lanes busy %.0f%% of the time", r.MeanBatch, 100*r.PaddingShare, 100*r.LaneUse)
	if r.Reason != "" {
		p.field("", r.Reason)
	}
	r.Memory.describe(p)
}

func (m memoryReport) describe(p *page) {
	memory := fmt.Sprintf("weights %v, arena %v", m.Weights, m.Arena)
	if m.PeakResident > 0 {
		memory = fmt.Sprintf("peak resident %v; %s", m.PeakResident, memory)
	}
	p.field("Memory", memory)
}
