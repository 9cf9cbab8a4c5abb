// Command compare measures ortlane beside a C loop, yalue/onnxruntime_go, Python's
// onnxruntime and fastembed, and reports which of its speed targets hold.
// README.md describes the method.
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
	"runtime/pprof"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if os.Getenv(freshVariable) != "" {
		err = playFresh(ctx, specs, os.Stdin, os.Stdout)
	} else {
		err = run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	if len(args) > 0 && (args[0] == "embed" || args[0] == "rerank") {
		return runText(ctx, args[0], args[1:], stdout, stderr)
	}
	if len(args) > 0 && args[0] == "sequences" {
		return runSequences(ctx, args[1:], stdout, stderr)
	}
	if len(args) == 3 && args[0] == generatorCommand {
		return serveGenerations(ctx, args[1], args[2], os.Stdin, stdout)
	}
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
	var failures error
	if !o.reportOnly {
		stop, err := profile(o.profilePath)
		if err != nil {
			return err
		}
		log := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: o.logLevel}))
		failures = errors.Join(measureAll(ctx, o, specs, all, log), stop())
	}
	chosen := all.filter(o.chooses)
	if len(chosen.Cases) == 0 {
		if failures == nil {
			return errors.New("the saved results hold none of the chosen cases")
		}
		return failures
	}
	_, err = io.WriteString(stdout, report(chosen, o.rows()))
	return errors.Join(failures, err, all.save(o.jsonPath), savePlot(chosen, o.svgPath))
}

func profile(path string) (stop func() error, _ error) {
	if path == "" {
		return func() error { return nil }, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}
