// Command compare measures ortlane beside a C loop, yalue/onnxruntime_go, Python's
// onnxruntime and fastembed, and reports which of its speed targets hold.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"slices"
)

type options struct {
	only, contenders *regexp.Regexp
	targets          bool
	python           bool
	rounds           int
	scale            float64
	reportOnly       bool
	reuse            bool
	jsonPath         string
	svgPath          string
	saved            []string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func parse(args []string, stderr io.Writer) (options, error) {
	o := options{only: regexp.MustCompile(""), contenders: regexp.MustCompile("")}
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, "Usage: go -C compare run . [flags] [saved.json ...]\n\nSaved results join the report; of two for one case, the later counts.")
		flags.PrintDefaults()
	}
	flags.TextVar(o.only, "only", o.only, "measure the cases that match `regexp`, such as ranker/256 or minilm/")
	flags.TextVar(o.contenders, "contenders", o.contenders, "measure ortlane and only the others that match `regexp`")
	flags.BoolVar(&o.targets, "targets", false, "measure only what the targets need")
	flags.BoolVar(&o.python, "python", true, "measure the Python peers")
	flags.IntVar(&o.rounds, "rounds", 0, "rounds per case; 0 means 3 to 9, by the model and the load")
	flags.Float64Var(&o.scale, "scale", 1, "multiply the length of every turn")
	flags.BoolVar(&o.reportOnly, "report", false, "measure nothing, and report the saved results")
	flags.BoolVar(&o.reuse, "reuse", false, "take each peer's setting from the saved results instead of searching")
	flags.StringVar(&o.jsonPath, "json", "", "save the results to `file`, after each case")
	flags.StringVar(&o.svgPath, "svg", "", "plot latency against throughput to `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.saved = flags.Args()
	switch {
	case !(o.scale > 0 && o.scale <= 100) || o.rounds < 0:
		return o, errors.New("-scale must be above 0 and at most 100, and -rounds cannot be negative")
	case (o.reportOnly || o.reuse) && len(o.saved) == 0:
		return o, errors.New("-report and -reuse need saved results: name their files after the flags")
	}
	return o, nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	all := &results{}
	for _, path := range o.saved {
		if err := all.mergeFile(path); err != nil {
			return err
		}
	}
	if !o.reportOnly {
		if err := measureAll(ctx, o, all, slog.New(slog.NewTextHandler(stderr, nil))); err != nil {
			return err
		}
	}
	if _, err := io.WriteString(stdout, report(all)); err != nil {
		return err
	}
	return errors.Join(all.save(o.jsonPath), savePlot(all, o.svgPath))
}

// chosenLoads returns the loads to measure on a model, in order.
func (o options) chosenLoads(model string) []load {
	return slices.DeleteFunc(loadsOf(model), func(l load) bool {
		name := caseName(model, l)
		_, needed := targetCases[name]
		return !o.only.MatchString(name) || o.targets && !needed
	})
}

// admits reports whether a contender other than ortlane takes part in a case.
func (o options) admits(name, contender string) bool {
	if needed := targetCases[name]; o.targets && needed != nil && !slices.Contains(needed, contender) {
		return false
	}
	return o.contenders.MatchString(contender) && (o.python || contender != pythonORT && contender != fastembed)
}
