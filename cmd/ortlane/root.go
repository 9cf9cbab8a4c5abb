package main

import (
	"context"
	_ "embed"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
)

//go:embed formats.txt
var formatsHelp string

// app holds what the commands share. Each command has a file of its own.
type app struct {
	library string
	verbose bool
	started bool // the command line was accepted
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ortlane",
		Short: "Run ONNX models on ONNX Runtime",
		Long: `Ortlane runs ONNX models on ONNX Runtime, which it downloads if none is found.

Exit codes: 0 success, 1 the work failed, 2 wrong usage, 3 some requests failed,
4 the latency or rate was not met, 130 interrupted, 141 the output was closed.

Data and reports go to standard output, and notes and errors to standard error. With --json, a report
is one object with "version": 1, times in seconds and sizes in bytes, which may gain fields.`,
		Version:          version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.started = true },
	}
	root.PersistentFlags().StringVar(&a.library, "library", "", "`path` of the ONNX Runtime library (default: $ORTLANE_LIBRARY, the cache, the system, a download)")
	root.PersistentFlags().BoolVarP(&a.verbose, "verbose", "v", false, "show ONNX Runtime's warnings and errors as they happen")
	root.AddCommand(a.inspectCommand(), a.runCommand(), a.embedCommand(), a.serveCommand(), a.workerCommand(), a.benchCommand(), a.tuneCommand(), a.driftCommand(), a.doctorCommand(), a.fetchCommand(), a.verifyCommand())
	root.AddCommand(&cobra.Command{Use: "formats", Short: "How JSON Lines, CSV, Parquet and .npy are read and written", Long: formatsHelp})
	return root
}

func (a *app) openRuntime(cmd *cobra.Command, devices ...device.Config) (*runtime.Runtime, error) {
	return runtime.Open(cmd.Context(), runtime.Config{Library: a.library, Download: true, Devices: devices, Logger: a.logger(cmd)})
}

func (a *app) logger(cmd *cobra.Command) *slog.Logger {
	var handler slog.Handler = slog.NewTextHandler(cmd.ErrOrStderr(), nil)
	if !a.verbose {
		handler = notices{handler}
	}
	return slog.New(handler)
}

// notices passes on only news such as a download. ONNX Runtime warns at length about harmless
// things, and its errors reach the command as return values too.
type notices struct{ slog.Handler }

func (n notices) Enabled(_ context.Context, level slog.Level) bool { return level == slog.LevelInfo }
func (n notices) WithAttrs(attrs []slog.Attr) slog.Handler {
	return notices{n.Handler.WithAttrs(attrs)}
}
func (n notices) WithGroup(name string) slog.Handler { return notices{n.Handler.WithGroup(name)} }
