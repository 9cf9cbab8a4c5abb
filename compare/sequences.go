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
	"slices"
	"strings"
)

const sequencesUsage = `Usage: go -C compare run . sequences -model FOLDER -silero FILE [flags]

Measures generation and voice detection through sequences, and prints Markdown tables.
docs/sequences.md says how to export the model, and examples/voice where to get Silero.
The row llama needs llama-server, of llama.cpp, which conda-forge has.`

// sequenceBench measures the rows of sequenceRows.
type sequenceBench struct {
	*bench
	model, prunedModel, silero, llamaServer string
	out                                     markdown
}

var sequenceRows = []struct {
	name    string
	measure func(*sequenceBench, context.Context) error
}{
	{"batchoff", (*sequenceBench).againstBatchOff},
	{"genai", (*sequenceBench).againstGenAI},
	{"llama", (*sequenceBench).againstLlama},
	{"one", (*sequenceBench).oneGeneration},
	{"gap", (*sequenceBench).longestGap},
	{"silero", (*sequenceBench).liveStreams},
}

func runSequences(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	var b sequenceBench
	var o options
	var names []string
	for _, row := range sequenceRows {
		names = append(names, row.name)
	}
	flags := flag.NewFlagSet("sequences", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, sequencesUsage)
		flags.PrintDefaults()
	}
	rows := flags.String("rows", strings.Join(names, ","), "the `rows` to measure")
	flags.StringVar(&b.model, "model", "", "the `folder` of the model builder's float32 export of "+smolLM)
	flags.StringVar(&b.prunedModel, "pruned-model", "", "the `folder` of an export with --extra_options prune_lm_head=true, for onnxruntime-genai's runs of one row")
	flags.StringVar(&b.silero, "silero", "", "the `file` silero_vad.onnx")
	flags.StringVar(&b.llamaServer, "llama-server", "llama-server", "that `program`")
	flags.IntVar(&o.rounds, "rounds", 3, "how many turns each contender gets")
	flags.Float64Var(&o.scale, "scale", 1, "multiply the number of tokens, and of voice streams and their chunks")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if o.rounds < 1 || !(o.scale > 0 && o.scale <= 4) || flags.NArg() > 0 {
		return errors.New("-rounds must be at least 1, -scale above 0 and at most 4, and nothing follows the flags")
	}
	chosen := strings.Split(*rows, ",")
	for _, name := range chosen {
		switch {
		case !slices.Contains(names, name):
			return fmt.Errorf("no row is called %q; use some of %s", name, strings.Join(names, ","))
		case name == "silero" && !exists(b.silero), name != "silero" && !exists(b.model):
			return fmt.Errorf("the model of the row %s is missing; give -model or -silero, with an absolute path", name)
		}
	}
	if b.bench, err = newBench(ctx, o, slog.New(slog.NewTextHandler(stderr, nil))); err != nil {
		return err
	}
	defer b.close()
	if b.scratch, err = os.MkdirTemp("", "ortlane-compare-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)
	fmt.Fprintf(stdout, "Medians of %s, at scale %v, on %+v\n", counted(o.rounds, "round"), o.scale, thisMachine())
	for _, row := range sequenceRows {
		if !slices.Contains(chosen, row.name) {
			continue
		}
		b.out.Reset()
		if failure := row.measure(&b, ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", row.name, failure))
		} else {
			fmt.Fprintf(stdout, "\n### %s\n\n%s", row.name, b.out.String())
		}
	}
	return err
}

// scaled is never below 2, so that a generation has a gap.
func (b *sequenceBench) scaled(count int) int { return max(int(math.Round(float64(count)*b.scale)), 2) }

// medianOf returns the median of a figure over some rounds.
func medianOf[Round any](rounds []Round, figure func(Round) float64) float64 {
	var figures []float64
	for _, r := range rounds {
		figures = append(figures, figure(r))
	}
	return median(figures)
}
