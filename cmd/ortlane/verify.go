package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/runtime"
)

// The tolerances of ONNX's own test runner.
const (
	absoluteTolerance = 1e-7
	relativeTolerance = 1e-3
)

// wrongAnswer tells a FAIL from an ERROR.
type wrongAnswer struct{ error }

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify DIR...",
		Short: "Check models against their recorded inputs and outputs",
		Long: `Verify runs test cases in the ONNX project's layout, with default settings.

A case is a folder with model.onnx and test_data_set_N folders, which hold input_K.pb and
output_K.pb. Each DIR is a case, or a folder with cases at any depth. Shapes must be equal.
Floats must be within 1e-7 + 1e-3 × |expected|, and all else equal.

Each case gets a line: PASS, FAIL (a wrong answer) or ERROR (refused), its name, and the
reason. The exit code is 0 only if all pass.`,
		Example: "  ortlane verify onnx/backend/test/data/node\n  ortlane verify cases/test_relu cases/test_add",
		Args:    cobra.MinimumNArgs(1),
		RunE:    a.verify,
	}
}

func (a *app) verify(cmd *cobra.Command, dirs []string) (err error) {
	var cases []string
	for _, dir := range dirs {
		found, err := findCases(dir)
		if err != nil {
			return usageError{err}
		}
		cases = append(cases, found...)
	}
	rt, err := a.openRuntime(cmd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()

	counts := map[string]int{}
	for _, dir := range cases {
		err := verifyCase(cmd.Context(), rt, dir)
		if cmd.Context().Err() != nil {
			return cmd.Context().Err()
		}
		verdict, reason := "PASS", ""
		if err != nil {
			verdict, reason = "ERROR", ": "+strings.Join(strings.Fields(err.Error()), " ")
		}
		if errors.As(err, new(wrongAnswer)) {
			verdict = "FAIL"
		}
		counts[verdict]++
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s%s\n", verdict, filepath.Base(dir), reason); err != nil {
			return err
		}
	}
	summary := fmt.Sprintf("%d of %d cases passed", counts["PASS"], len(cases))
	if counts["PASS"] < len(cases) {
		return fmt.Errorf("%s; %d wrong, %d refused", summary, counts["FAIL"], counts["ERROR"])
	}
	cmd.PrintErrln(summary)
	return nil
}

func verifyCase(ctx context.Context, rt *runtime.Runtime, dir string) (err error) {
	sets, err := dataSets(dir)
	if err != nil {
		return err
	}
	model, err := rt.Load(ctx, filepath.Join(dir, modelFile), runtime.ModelConfig{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	for _, set := range sets {
		if err := verifyDataSet(ctx, model, set); err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(set), err)
		}
	}
	return nil
}

func verifyDataSet(ctx context.Context, model *runtime.Model, dir string) error {
	// Inputs that override an initializer come last, and have no files.
	inputs, err := readValues(dir, "input", model.Inputs())
	if err != nil {
		return err
	}
	outputs := model.Outputs()
	want, err := readValues(dir, "output", outputs)
	if err != nil {
		return err
	}
	if len(want) < len(outputs) {
		return fmt.Errorf("output_%d.pb is missing, for %v", len(want), outputs[len(want)])
	}
	got, err := model.Infer(ctx, inputs...)
	if err != nil {
		return err
	}
	if err := compare.Lists(got, want, absoluteTolerance, relativeTolerance); err != nil {
		return wrongAnswer{err}
	}
	return nil
}
