package main

import (
	"cmp"
	"fmt"
	goruntime "runtime"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/loadgen"
	"github.com/ortlane/ortlane/runtime"
)

const defaultPromptTokens, defaultNewTokens = 32, 64

type decoderBenchReport struct {
	Version      int              `json:"version"`
	Path         string           `json:"path"`
	Cores        int              `json:"cores"`
	Lanes        int              `json:"lanes"`
	Batched      bool             `json:"batched"`
	Reason       string           `json:"reason,omitempty"`
	PromptTokens int              `json:"prompt_tokens"`
	NewTokens    int              `json:"new_tokens"`
	Loads        []generationLoad `json:"loads"`
	Memory       memoryReport     `json:"memory_bytes"`
}

type generationLoad struct {
	Sequences       int           `json:"sequences"`
	Elapsed         seconds       `json:"seconds"`
	TokensPerSecond float64       `json:"tokens_per_second"` // new ones, over the prompts' time too
	FirstToken      latencyReport `json:"first_token_seconds"`
	Gap             latencyReport `json:"gap_seconds"`
	MeanBatch       float64       `json:"mean_batch"`
}

func benchDecoder(cmd *cobra.Command, path string, model *runtime.Model, o *benchOptions) error {
	g := loadgen.Generation{PromptTokens: cmp.Or(o.generation.PromptTokens, defaultPromptTokens), NewTokens: cmp.Or(o.generation.NewTokens, defaultNewTokens)}
	if info, _ := model.Decoder(); info.ContextLength > 0 && g.PromptTokens+g.NewTokens-1 > info.ContextLength {
		return usageError{fmt.Errorf("%d and %d tokens exceed the model's context length of %d; lower --prompt-tokens or --new-tokens", g.PromptTokens, g.NewTokens, info.ContextLength)}
	}
	stats := model.Stats()
	r := &decoderBenchReport{
		Version: reportVersion, Path: path, Cores: goruntime.GOMAXPROCS(0), Lanes: stats.Lanes, Batched: stats.Batched, Reason: inFlagTerms(stats.Reason),
		PromptTokens: g.PromptTokens, NewTokens: g.NewTokens,
	}
	counts := []int{1, 4, 16}
	if o.callers > 0 {
		counts = []int{o.callers}
	}
	for _, sequences := range counts {
		load, err := measureGenerations(cmd, model, g, sequences, o)
		if err != nil {
			return err
		}
		r.Loads = append(r.Loads, load)
	}
	r.Memory = memoryOf(model.Stats())
	return o.form.write(cmd.OutOrStdout(), r)
}

func measureGenerations(cmd *cobra.Command, model *runtime.Model, g loadgen.Generation, sequences int, o *benchOptions) (generationLoad, error) {
	status := newStatus(cmd.ErrOrStderr())
	status.Show(func() string { return "measuring " + plural(sequences, "sequence") })
	defer status.Clear()
	if o.warmUp > 0 {
		if _, _, err := g.Closed(cmd.Context(), model, sequences, o.warmUp); err != nil {
			return generationLoad{}, err
		}
	}
	before := model.Stats()
	first, gaps, err := g.Closed(cmd.Context(), model, sequences, o.duration)
	after := model.Stats()
	return generationLoad{
		Sequences: sequences, Elapsed: secondsOf(first.Elapsed), TokensPerSecond: first.Throughput() + gaps.Throughput(),
		FirstToken: latencyOf(first), Gap: latencyOf(gaps), MeanBatch: runtime.Stats{Rows: after.Rows - before.Rows, Runs: after.Runs - before.Runs}.MeanBatch(),
	}, err
}

func (r *decoderBenchReport) describe(p *page) {
	p.fieldf("Model", "%s, on %s and %s", r.Path, plural(r.Lanes, "lane"), plural(r.Cores, "core"))
	if r.Reason != "" {
		p.field("", r.Reason)
	}
	p.fieldf("Load", "closed loop of generations, with %s of prompt and up to %d new", plural(r.PromptTokens, "token"), r.NewTokens)
	const columns = "%-17s%-23s%-33s%s"
	p.fieldf("Sequences", columns, "Tokens a second", "First token: p50, max", "Gap: p50, p99, max", "Mean batch")
	for _, l := range r.Loads {
		p.fieldf(figure(float64(l.Sequences)), columns, figure(l.TokensPerSecond), fmt.Sprintf("%v, %v", l.FirstToken.P50, l.FirstToken.Max),
			fmt.Sprintf("%v, %v, %v", l.Gap.P50, l.Gap.P99, l.Gap.Max), figure(l.MeanBatch))
	}
	r.Memory.describe(p)
}
