package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/runtime"
)

// app holds what the commands share. Each command has a file of its own.
type app struct {
	library string
	started bool // the command line was accepted
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ortlane",
		Short: "Run ONNX models on ONNX Runtime",
		Long: `Ortlane runs ONNX models on ONNX Runtime, which it downloads if none is found.

Exit codes: 0 success, 1 the work failed, 2 wrong usage, 130 interrupted.`,
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { a.started = true },
	}
	root.PersistentFlags().StringVar(&a.library, "library", "", "`path` of the ONNX Runtime library (default: $ORTLANE_LIBRARY, the cache, the system, a download)")
	root.AddCommand(a.verifyCommand())
	return root
}

func (a *app) openRuntime(cmd *cobra.Command) (*runtime.Runtime, error) {
	return runtime.Open(cmd.Context(), runtime.Config{
		Library:  a.library,
		Download: true,
		Logger:   slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)),
	})
}
