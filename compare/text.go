package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"strings"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime"
)

// textBench compares whole jobs, from texts to vectors or scores.
type textBench struct {
	*bench
	texts   []string
	hugot   string
	entries []textEntry
}

// textEntry is a contender at one setting. Its answers are a vector or a score for each text.
type textEntry struct {
	name, setting string
	exact         bool // it must give the answers of the first entry
	run           func() error
	answers       func() ([][]float32, error)
}

const textUsage = `Usage: go -C compare run . embed|rerank [flags]

Measures package text beside its peers, tokenizing included, and prints a Markdown table.`

var precisions = []struct {
	name  string
	value runtime.Precision
	file  string // the peers' model
}{{"float32", runtime.PrecisionExact, "onnx/model.onnx"}, {"int8", runtime.PrecisionInt8, "onnx/model_quantized.onnx"}}

func runText(ctx context.Context, job string, args []string, stdout, stderr io.Writer) (err error) {
	var b textBench
	var o options
	flags := flag.NewFlagSet(job, flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, textUsage)
		flags.PrintDefaults()
	}
	step := flags.Int("step", 8, "use every `n`-th of the pipeline example's texts")
	flags.IntVar(&o.rounds, "rounds", 5, "how many turns each contender gets")
	flags.BoolVar(&o.python, "python", true, "measure the Python peers, for embed")
	flags.StringVar(&b.hugot, "hugot", "", "measure hugot, for embed, with this `program`, built from the folder hugot")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *step < 1 || o.rounds < 1 || flags.NArg() > 0 {
		return errors.New("-step and -rounds must be at least 1, and nothing follows the flags")
	}
	if b.texts, err = workload.Texts(ctx, *step); err != nil {
		return err
	}
	if b.bench, err = newBench(ctx, o, slog.New(slog.NewTextHandler(stderr, nil))); err != nil {
		return err
	}
	defer b.close()
	if b.scratch, err = os.MkdirTemp("", "ortlane-compare-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	if job == "embed" {
		return b.embed(ctx, stdout)
	}
	return b.rerank(ctx, stdout)
}

// inProcess returns an entry whose run is answers.
func inProcess(name, setting string, exact bool, answers func() ([][]float32, error)) textEntry {
	return textEntry{name, setting, exact, func() error { _, err := answers(); return err }, answers}
}

// contender does all the texts in each turn.
func (e textEntry) contender(name string) rounds.Contender {
	return rounds.Contender{Name: name, Run: func(int) (int, error) { return 1, e.run() }}
}

// enterFastest adds a peer at the best of its settings.
func (b *textBench) enterFastest(settings []textEntry) error {
	best, least := settings[0], math.Inf(1)
	for _, e := range settings {
		results, err := rounds.Measure(rounds.Plan{Rounds: 1}, e.contender(e.name))
		if err != nil {
			return err
		}
		b.log.Info("tried", "peer", e.name, "setting", e.setting, "ms", int(results.Nanos(e.name)/1e6))
		if results.Nanos(e.name) < least {
			best, least = e, results.Nanos(e.name)
		}
	}
	b.entries = append(b.entries, best)
	return nil
}

// drift measures how far an answer is from the first entry's.
type drift struct {
	name      string
	of        func(got, want []float32) float64
	tolerance float64 // for exact entries
}

// report checks the entries' answers, measures them in turns, and prints the table.
func (b *textBench) report(out io.Writer, d drift) error {
	control := b.entries[0]
	control.name += ", again as a control"
	entries := append(b.entries, control) //nolint:gocritic // The control is no entry of its own.
	var contenders []rounds.Contender
	var want [][]float32
	drifts := map[string]string{}
	for _, e := range entries {
		got, err := e.answers()
		if err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
		if want == nil {
			want = got
		}
		if len(got) != len(b.texts) {
			return fmt.Errorf("%s gives %d answers for %d texts", e.name, len(got), len(b.texts))
		}
		var mean, worst float64
		for i := range got {
			distance := d.of(got[i], want[i])
			mean, worst = mean+distance/float64(len(got)), max(worst, distance)
		}
		if e.exact && !(worst <= d.tolerance) {
			return fmt.Errorf("%s has a wrong answer: its %s is %g", e.name, d.name, worst)
		}
		drifts[e.name], contenders = fmt.Sprintf("%.5f, %.5f", mean, worst), append(contenders, e.contender(e.name))
	}
	results, err := rounds.Measure(rounds.Plan{Rounds: b.rounds}, contenders...)
	if err != nil {
		return err
	}
	var table strings.Builder
	fmt.Fprintf(&table, "%d texts, %d rounds, %+v\n\n", len(b.texts), b.rounds, thisMachine())
	fmt.Fprintf(&table, "| Contender | Setting | Texts a second | %s is faster by | %s is faster by | %s: mean, worst |\n|---|---|--:|--:|--:|--:|\n",
		entries[0].name, entries[1].name, d.name)
	for _, e := range entries {
		fmt.Fprintf(&table, "| %s | %s | %.0f | %.2f× | %.2f× | %s |\n", e.name, e.setting, 1e9*float64(len(b.texts))/results.Nanos(e.name),
			results.Ratio(e.name, entries[0].name), results.Ratio(e.name, entries[1].name), drifts[e.name])
	}
	_, err = io.WriteString(out, table.String())
	return err
}

// textThreadings are one run on each core, and all cores on one run.
func textThreadings() []threading {
	if cores() == 1 {
		return []threading{perCore()}
	}
	return []threading{perCore(), {1, cores(), true}}
}
