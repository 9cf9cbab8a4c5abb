package main

import (
	"cmp"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/loadgen"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/tune"
	"github.com/ortlane/ortlane/runtime"
)

type tuneOptions struct {
	form          reportFlags
	model         modelFlags
	sample        sampleFlags
	target, trial time.Duration
}

func (a *app) tuneCommand() *cobra.Command {
	o := tuneOptions{trial: 500 * time.Millisecond}
	cmd := &cobra.Command{
		Use:   "tune MODEL --p99 DURATION",
		Short: "Find the lanes, threads and batch that serve the most within a latency",
		Long: `Tune finds the ModelConfig under which a model takes the most requests a second while 99% of
them are answered within --p99. It prints that, all that it tried, and a plot of the trade-off.

It tries the ways to share the cores among lanes and threads, and then batch sizes on the best.
For each setting, a closed loop finds the capacity, and five open loops, as with bench --rate, bisect
the rate below it. A slow model gets up to ten times --trial, so that a trial has about 200 requests.
An earlier setting stays unless a later one is 5% better. The winner must then hold in a trial three
times as long, or its rate is lowered.

Run it on a quiet machine like the one that will serve, and raise --trial if two runs disagree.
The exit code is 4 if no setting meets the target.`,
		Example: `  ortlane tune model.onnx --p99 5ms
  ortlane tune encoder.onnx --p99 50ms -i requests.jsonl --pad-axis sequence_length
  GOMAXPROCS=4 ortlane tune model.onnx --p99 2ms --trial 2s --json`,
		Args: oneModel,
		RunE: func(cmd *cobra.Command, args []string) error { return a.tune(cmd, args[0], &o) },
	}
	o.form.register(cmd)
	flags := cmd.Flags()
	flags.Var(positiveSpan(&o.target), "p99", "the latency that 99% of requests must meet, such as 5ms")
	flags.Var(positiveSpan(&o.trial), "trial", "how long each rate is tried; longer is steadier (default 500ms)")
	o.sample.register(flags)
	o.model.reading = &o.sample.input
	o.model.registerSignature(flags)
	return cmd
}

type tuneReport struct {
	Version  int             `json:"version"`
	Path     string          `json:"path"`
	Cores    int             `json:"cores"`
	Requests requestsReport  `json:"requests"`
	Target   seconds         `json:"target_p99_seconds"`
	Reason   string          `json:"reason,omitempty"`
	Best     *settingReport  `json:"best"`
	Go       string          `json:"go,omitempty"`
	Settings []settingReport `json:"settings"`
}

type settingReport struct {
	Lanes    int           `json:"lanes"`
	Threads  int           `json:"threads"`
	MaxBatch int           `json:"max_batch"`
	Lone     seconds       `json:"lone_p50_seconds"`
	Capacity float64       `json:"capacity"`
	Rate     float64       `json:"rate"` // 0 if the target was not met
	P99      seconds       `json:"p99_seconds"`
	Trials   []trialReport `json:"trials,omitempty"`
}

type trialReport struct {
	Rate       float64       `json:"rate"`
	Answered   int64         `json:"answered"`
	Unanswered int64         `json:"unanswered"`
	Latency    latencyReport `json:"latency_seconds"`
	Met        bool          `json:"met"`
}

// subject is a model under one setting.
type subject struct {
	loadgen.Load
	model *runtime.Model
}

func (s subject) Close() error { return s.model.Close() }

func (a *app) tune(cmd *cobra.Command, path string, o *tuneOptions) (err error) {
	if o.target == 0 {
		return usageError{errors.New("give the latency to meet, such as --p99 5ms")}
	}
	rt, model, err := a.openModel(cmd, path, &o.model)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	stats := model.Stats()
	s, err := o.sample.load(cmd, model.Inputs(), o.model.config.BatchAxes)
	if err != nil {
		return err
	}
	if err := model.Close(); err != nil {
		return err
	}
	// The default is not the same as its number: it also spares large requests a copy.
	configFor := func(setting tune.Setting) runtime.ModelConfig {
		config := o.model.config
		config.Lanes, config.Threads = setting.Lanes, setting.Threads
		if stats.Batched && setting.MaxBatch != stats.MaxBatch {
			config.MaxBatch = setting.MaxBatch
		}
		return config
	}
	search, status, loads := o.search(stats), newStatus(cmd.ErrOrStderr()), 0
	search.Load = func(setting tune.Setting) (tune.Subject, error) {
		status.Show(func() string {
			step := "confirming"
			if all := len(search.Layouts) + len(search.Batches) - 1; loads < all {
				step = fmt.Sprintf("trying %d of %d", loads+1, all)
			}
			return fmt.Sprintf("%s: %s, %s, batch %d", step, plural(setting.Lanes, "lane"), plural(setting.Threads, "thread"), setting.MaxBatch)
		})
		loads++
		model, err := rt.Load(cmd.Context(), path, configFor(setting))
		return subject{loadgen.Load{Model: model, Requests: s.requests}, model}, err
	}
	tried, best, err := search.Run(cmd.Context())
	status.Clear()
	if err != nil {
		return s.explain(err)
	}

	r := &tuneReport{Version: reportVersion, Path: path, Cores: goruntime.GOMAXPROCS(0), Requests: s.report(), Target: secondsOf(o.target), Reason: inFlagTerms(stats.Reason)}
	for _, c := range tried {
		r.Settings = append(r.Settings, settingOf(c))
	}
	if best >= 0 {
		winner := r.Settings[best]
		winner.Trials = nil
		r.Best, r.Go = &winner, new(program).config(configFor(tried[best].Setting))
	}
	if err := o.form.write(cmd.OutOrStdout(), r); err != nil || best >= 0 {
		return err
	}
	quickest := slices.MinFunc(r.Settings, func(a, b settingReport) int { return cmp.Compare(a.Lone, b.Lone) })
	return exitError{exitUnmet, fmt.Errorf("no setting meets a p99 of %v, and a lone request takes %v; raise --p99, or use a faster model or a quieter machine", r.Target, quickest.Lone)}
}

func (o *tuneOptions) search(stats runtime.Stats) tune.Search {
	search := tune.Search{Target: o.target, Duration: o.trial, Layouts: tune.Layouts(min(goruntime.GOMAXPROCS(0), 1024)), Batches: []int{1}}
	if hasGPU(o.model.devices) {
		search.Layouts = []tune.Setting{{Lanes: 2, Threads: 1}, {Lanes: 1, Threads: 1}} // A GPU takes two runs at once.
	}
	if stats.Batched {
		others := slices.DeleteFunc([]int{256, 16, 4, 1}, func(n int) bool { return n == stats.MaxBatch })
		search.Batches = append([]int{stats.MaxBatch}, others...)
	}
	return search
}

func settingOf(c tune.Candidate) settingReport {
	r := settingReport{c.Lanes, c.Threads, c.MaxBatch, secondsOf(c.Lone), c.Capacity, c.Best.Rate, secondsOf(c.Best.P99), nil}
	for _, t := range c.Trials {
		r.Trials = append(r.Trials, trialReport{t.Rate, t.Answered, t.Unanswered, latencyOf(t.Result), t.Met})
	}
	return r
}

func (r *tuneReport) describe(p *page) {
	p.fieldf("Model", "%s, on %s", r.Path, plural(r.Cores, "core"))
	if r.Reason != "" {
		p.field("", r.Reason)
	}
	r.Requests.describe(p)
	p.WriteString("\n")

	var points []point
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "\tlanes\tthreads\tbatch\tlone caller\tmost a second\twithin %v\tat a p99 of\t\n", r.Target)
	for i, s := range r.Settings {
		mark, capacity, rate, p99 := 'a'+rune(i), "-", "-", "-"
		if s.Capacity > 0 {
			capacity = figure(s.Capacity)
		}
		if s.Rate > 0 {
			rate, p99 = figure(s.Rate), s.P99.String()
		}
		fmt.Fprintf(table, "%c\t%d\t%d\t%d\t%v\t%s\t%s\t%s\t\n", mark, s.Lanes, s.Threads, s.MaxBatch, s.Lone, capacity, rate, p99)
		for _, t := range s.Trials {
			points = append(points, point{t.Rate, t.Latency.P99, mark})
		}
	}
	_ = table.Flush() // a page takes every write
	if r.Best != nil {
		points = append(points, point{r.Best.Rate, r.Best.P99, '*'})
	}
	if points != nil {
		p.WriteString("\n" + plot(points, r.Target))
	}
	if r.Best != nil {
		p.WriteString("\n")
		p.fieldf("Best (*)", "%s requests a second at a p99 of %v", figure(r.Best.Rate), r.Best.P99)
		p.field("", r.Go)
	}
}
