package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/drift"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

type driftOptions struct {
	form   reportFlags
	model  modelFlags
	sample sampleFlags
}

func (a *app) driftCommand() *cobra.Command {
	var o driftOptions
	cmd := &cobra.Command{
		Use:   "drift MODEL --input FILE",
		Short: "Measure how far int8 moves a model's answers on your requests",
		Long: `Drift runs your requests with --precision exact and with --precision int8, and compares the answers.

An output of floats is read as vectors along its last axis. The report gives their mean and worst
cosine, the largest error of an element, and how many have their largest element in another place.
For any other output it counts the requests whose answer changed. It reads up to 4,096 requests.`,
		Example: "  ortlane drift encoder.onnx -i requests.jsonl\n  ortlane drift classifier.onnx -i images.npy --json",
		Args:    oneModel,
		RunE:    func(cmd *cobra.Command, args []string) error { return a.drift(cmd, args[0], &o) },
	}
	o.form.register(cmd)
	o.sample.input.register(cmd.Flags(), "none")
	o.model.reading = &o.sample.input
	o.model.registerSignature(cmd.Flags())
	cmd.Flag("precision").Hidden = true
	return cmd
}

type driftReport struct {
	Version     int            `json:"version"`
	Path        string         `json:"path"`
	Requests    int            `json:"requests"`
	Int8Weights int64          `json:"int8_weights"`
	Outputs     []drift.Output `json:"outputs"`
}

func (a *app) drift(cmd *cobra.Command, path string, o *driftOptions) (err error) {
	if o.sample.input.args == nil {
		return usageError{errors.New("give real requests with --input; made-up ones say little about drift")}
	}
	if cmd.Flag("precision").Changed {
		return usageError{errors.New("drift runs both precisions; leave --precision out")}
	}
	o.model.config.Precision = runtime.PrecisionInt8
	rt, quantized, err := a.openModel(cmd, path, &o.model)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rt.Close()) }()
	o.model.config.Precision = runtime.PrecisionExact
	exact, err := rt.Load(cmd.Context(), path, o.model.config)
	if err != nil {
		return err
	}
	s, err := o.sample.load(cmd, exact.Inputs(), o.model.config.BatchAxes)
	if err != nil {
		return err
	}
	r := driftReport{Version: reportVersion, Path: path, Requests: len(s.requests), Int8Weights: quantized.Stats().Int8Weights}
	r.Outputs = make([]drift.Output, len(exact.Outputs()))
	for n, request := range s.requests {
		if err := r.add(cmd.Context(), quantized, exact, request); err != nil {
			return fmt.Errorf("request %d: %w", n+1, err)
		}
	}
	return o.form.write(cmd.OutOrStdout(), r)
}

func (r driftReport) add(ctx context.Context, quantized, exact *runtime.Model, request tensor.List) error {
	want, err := exact.Infer(ctx, request...)
	if err != nil {
		return err
	}
	got, err := quantized.Infer(ctx, request...)
	if err != nil {
		return fmt.Errorf("in int8: %w", err)
	}
	for i := range r.Outputs {
		r.Outputs[i].Add(got[i], want[i])
	}
	return nil
}

func (r driftReport) describe(p *page) {
	p.field("Model", r.Path)
	p.field("In int8", plural(int(r.Int8Weights), "weight"))
	p.field("Requests", figure(float64(r.Requests)))
	for _, o := range r.Outputs {
		lines := []string{o.Name + ": changed in " + plural(o.Changed, "request")}
		if o.LargestError > 0 {
			lines = append(lines, fmt.Sprintf("largest error %.3g, among values up to %.3g", o.LargestError, o.LargestValue))
		}
		if o.Vectors > 0 {
			lines = append(lines, fmt.Sprintf("cosine %.6f mean, %.6f worst", o.MeanCosine, o.WorstCosine),
				fmt.Sprintf("top-1 changed in %d of %s", o.TopChanged, plural(o.Vectors, "vector")))
		}
		if o.Incomparable > 0 {
			lines = append(lines, "another shape, or NaN or infinity in other places, in "+plural(o.Incomparable, "request"))
		}
		p.field("Output", lines...)
	}
}
