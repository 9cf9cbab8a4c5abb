package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

type options struct {
	only, contenders *regexp.Regexp
	targets          []target // nil means every case, with every contender
	python, memory   bool
	rounds           int
	scale            float64
	reportOnly       bool
	reuse            bool
	logLevel         slog.Level
	jsonPath         string
	svgPath          string
	profilePath      string
	saved            []string
}

const usage = `Usage: go -C compare run . [flags] [saved.json ...]
       go -C compare run . embed|rerank|sequences [flags]

Prints its tables as Markdown. Saved results join them; of two for one case, the later counts.`

func parse(args []string, stderr io.Writer) (options, error) {
	o := options{only: regexp.MustCompile(""), contenders: regexp.MustCompile("")}
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintln(stderr, usage)
		flags.PrintDefaults()
	}
	flags.Func("targets", "measure only what these `rows` need: all, or some of "+targetNames(), func(list string) (err error) {
		o.targets, err = parseTargets(list)
		return err
	})
	flags.TextVar(o.only, "only", o.only, "measure the cases that match `regexp`, such as ranker/256 or minilm/")
	flags.TextVar(o.contenders, "contenders", o.contenders, "measure ortlane and only the others that match `regexp`")
	flags.BoolVar(&o.python, "python", true, "measure the Python peers")
	flags.BoolVar(&o.memory, "memory", true, "give ortlane and each peer one more turn, in a process of its own, for its peak memory")
	flags.IntVar(&o.rounds, "rounds", 0, "rounds per case; 0 means 1 to 21, by the model and the load")
	flags.Float64Var(&o.scale, "scale", 1, "multiply the length of every turn")
	flags.BoolVar(&o.reportOnly, "report", false, "measure nothing, and report the saved results")
	flags.BoolVar(&o.reuse, "reuse", false, "take each peer's setting from the saved results, or the -json file, instead of searching")
	flags.StringVar(&o.jsonPath, "json", "", "save the results to `file`, after each case")
	flags.StringVar(&o.svgPath, "svg", "", "plot latency against throughput to `file`")
	flags.StringVar(&o.profilePath, "cpuprofile", "", "write a CPU profile to `file`; with -contenders none, it is ortlane's")
	verbose := flags.Bool("v", false, "log the trial of every setting")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.saved = flags.Args()
	if o.reuse && len(o.saved) == 0 && exists(o.jsonPath) {
		o.saved = []string{o.jsonPath}
	}
	if *verbose {
		o.logLevel = slog.LevelDebug
	}
	return o, o.validate()
}

func (o options) validate() error {
	switch {
	case !(o.scale > 0 && o.scale <= 100) || o.rounds < 0:
		return errors.New("-scale must be above 0 and at most 100, and -rounds cannot be negative")
	case o.reportOnly && len(o.saved) == 0:
		return errors.New("-report needs saved results: name their files after the flags")
	case o.reuse && len(o.saved) == 0 && o.jsonPath == "":
		return errors.New("-reuse needs saved results: give -json, or name their files after the flags")
	case !o.reportOnly && !slices.ContainsFunc(specs, func(s *spec) bool { return len(o.chosenLoads(s)) > 0 }):
		return fmt.Errorf("no case matches -only %q and -targets; cases have names such as tiny/1, ranker/256, minilm/stream and ranker/http", o.only)
	}
	for _, path := range []string{o.jsonPath, o.svgPath} {
		if !exists(filepath.Dir(path)) {
			return fmt.Errorf("cannot write %s: its folder does not exist", path)
		}
	}
	return nil
}

func parseTargets(list string) (chosen []target, _ error) {
	if list == "all" {
		return targets, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(targets, func(t target) bool { return t.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("no target is called %q; use all, or some of %s", name, targetNames())
		}
		chosen = append(chosen, targets[i])
	}
	return chosen, nil
}

func targetNames() string {
	var names []string
	for _, t := range targets {
		names = append(names, t.name)
	}
	return strings.Join(names, ",")
}

// rows returns the targets to report.
func (o options) rows() []target {
	if o.targets == nil {
		return targets
	}
	return o.targets
}

func (o options) chooses(name string) bool {
	_, used := needs(o.targets, name)
	return o.only.MatchString(name) && (o.targets == nil || used)
}

// chosenLoads returns the loads to measure on a model, in order.
func (o options) chosenLoads(s *spec) []load {
	return slices.DeleteFunc(slices.Clone(s.loads), func(l load) bool { return !o.chooses(caseName(s.name, l)) })
}

// admits reports whether a contender takes part in a case.
func (o options) admits(name, contender string) bool {
	others, _ := needs(o.targets, name)
	needed := o.targets == nil || slices.Contains(others, contender)
	return contender == ortlane || needed && o.contenders.MatchString(contender) && (o.python || !inPython(contender))
}

func inPython(contender string) bool { return contender == pythonORT || contender == fastembed }
