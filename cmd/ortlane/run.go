package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// runOptions are the flags of run.
type runOptions struct {
	model  modelFlags
	input  inputFlags
	output outputFlags
	remote remoteFlags
}

// target is what run sends requests to.
type target struct {
	inferer         runtime.Inferer
	inputs, outputs []tensor.Spec
	stream          runtime.StreamConfig
	close           func() error
}

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run MODEL",
		Short: "Stream JSON Lines, CSV, Parquet or .npy through a model",
		Long: `Run sends each line or row to the model, and writes the answers in the same order.

A line of JSON is an object of named tensors, such as {"x": [[1, 2]]}. One row may leave the
batch axis out: {"x": [1, 2]}. Answers always have the model's own shapes. CSV and Parquet have a
column for each input, or for each feature of a sole input. A .npy file has a row for each request.

A bad row gets its error in its place, the rest go on, and the exit code is 3. A file given
to --output appears only when it is complete. "ortlane help formats" has the rules of each format.`,
		Example: `  echo '{"x": [1, 2]}' | ortlane run model.onnx
  ortlane run model.onnx -i customers.csv --keep id -o scores.csv
  ortlane run model.onnx -i customers.parquet --keep id -o scores.parquet
  ortlane run model.onnx -i images.npy -o logits.npy
  ortlane run model.onnx -i ids=ids.npy -i mask=mask.npy -o embedding=out.npy
  ortlane run model --server http://127.0.0.1:8000 -i requests.jsonl
  ortlane run model --nats nats://127.0.0.1:4222 -i requests.jsonl`,
		Args: oneModel,
		RunE: func(cmd *cobra.Command, args []string) error { return a.run(cmd, args[0], &o) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.output.register(flags)
	flags.StringSliceVar(&o.input.schema.Keep, "keep", nil, "`names` of fields or columns to copy to each answer, such as an id")
	o.input.register(flags, "standard input")
	o.model.register(flags)
	o.model.reading = &o.input
	o.remote.register(flags)
	return cmd
}

// openTarget opens the model that the argument of run names.
func (a *app) openTarget(cmd *cobra.Command, name string, o *runOptions) (target, error) {
	if remote, err := o.remote.wanted(cmd); err != nil {
		return target{}, err
	} else if o.remote.server != "" {
		return openServed(cmd.Context(), o.remote.server, name, o.model.config.Outputs)
	} else if remote {
		return o.remote.open(cmd, name, o.model.config.Outputs)
	}
	rt, model, err := a.openModel(cmd, name, &o.model)
	if err != nil {
		return target{}, err
	}
	return target{inferer: model, inputs: model.Inputs(), outputs: model.Outputs(), close: rt.Close}, nil
}

func (a *app) run(cmd *cobra.Command, name string, o *runOptions) (err error) {
	t, err := a.openTarget(cmd, name, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.close()) }()
	in, err := o.input.open(cmd.InOrStdin(), t.inputs, o.model.config.BatchAxes)
	if err != nil {
		return err
	}
	defer in.close()
	status := newStatus(cmd.ErrOrStderr())
	sources := slices.Concat(in.stats, statAll(modelFiles(cmd.Context(), name)), statAll([]string{o.model.example, a.library}))
	out, err := o.output.open(cmd.OutOrStdout(), answers{t.outputs, in, status.note}, sources)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.close()) }()

	p := pump{answer: t.answer, inferer: t.inferer, in: in, out: out, status: status}
	return p.complete(cmd, fmt.Sprintf("a line of JSON with %s for each request", format.Names(in.flags.schema.Required())))
}

func (t target) answer(ctx context.Context, requests <-chan runtime.Request[format.Record]) <-chan runtime.Result[format.Record] {
	return runtime.Stream(ctx, t.inferer, requests, t.stream)
}

// complete answers all of the input and commits the output. wanted says what a user at a terminal should type.
func (p *pump) complete(cmd *cobra.Command, wanted string) error {
	in, out := p.in, p.out
	typed := len(in.opened) == 0 && isTerminal(cmd.InOrStdin())
	if typed {
		p.status.note("type " + wanted + "; Ctrl+D ends")
	}
	// Answers that go to the terminal, if only through a pipe, would garble the line of progress.
	if typed || len(out.files) == 0 && statOf(cmd.OutOrStdout()) == nil {
		p.status.Hide()
	}
	defer p.status.Clear()
	if err := p.run(cmd.Context()); err != nil {
		return err
	}
	// An earlier step that failed, or a wrong flag, must not cost the last good answers.
	switch {
	case out.replaces != "" && p.done == 0:
		return fmt.Errorf("%s holds no request, so %s is left as it was", in.sources[0].Label, out.replaces)
	case out.replaces != "" && p.done == p.failed:
		return exitError{exitBadRows, fmt.Errorf("all %d requests failed, so %s is left as it was", p.done, out.replaces)}
	}
	if err := out.commit(cmd.Context()); err != nil {
		return err
	}
	if p.done == 0 {
		p.status.note(in.sources[0].Label + " holds no request")
	}
	if p.failed > 0 {
		return exitError{exitBadRows, fmt.Errorf("%d of %d requests failed", p.failed, p.done)}
	}
	return nil
}

// maxErrorNotes bounds the errors repeated on standard error when the output has them all.
const maxErrorNotes = 20

// pump moves records from the input through a model to the output.
type pump struct {
	// answer keeps the promises of an ordered [runtime.Stream].
	answer       func(context.Context, <-chan runtime.Request[format.Record]) <-chan runtime.Result[format.Record]
	inferer      runtime.Inferer // for a model that needs no input
	in           *input
	out          *output
	status       status
	done, failed int
}

func (p *pump) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	requests, readErr := make(chan runtime.Request[format.Record]), make(chan error, 1)
	// Nothing can interrupt a read of standard input, so after a failure this is not waited for.
	go func() {
		defer close(requests)
		readErr <- p.in.each(p.status.note, func(record format.Record) bool {
			select {
			case requests <- p.request(record):
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()
	results := p.answer(ctx, requests)
	err := errors.Join(p.drain(ctx, results), ctx.Err())
	cancel()
	for range results { // The stream ends when it has let go of the model.
	}
	if flushErr := p.out.flush(); err != nil || flushErr != nil {
		return cmp.Or(err, flushErr)
	}
	return <-readErr
}

func (p *pump) request(record format.Record) runtime.Request[format.Record] {
	inputs := record.Tensors
	if record.Err == nil && len(inputs) == 0 && len(p.in.flags.schema.Required()) > 0 {
		record.Err = fmt.Errorf("there is no input; the model needs %s", format.Names(p.in.flags.schema.Required()))
	}
	record.Tensors, record.Rows = nil, p.in.flags.schema.Rows(inputs)
	return runtime.Request[format.Record]{Tag: record, Inputs: inputs}
}

// flushDelay is how long an answer may wait for others to share a write with.
const flushDelay = time.Millisecond

func (p *pump) drain(ctx context.Context, results <-chan runtime.Result[format.Record]) error {
	var flushDue <-chan time.Time
	for start := time.Now(); ; {
		select {
		case result, ok := <-results:
			if !ok {
				return nil
			}
			if err := p.write(ctx, result); err != nil {
				return err
			}
			if flushDue == nil {
				flushDue = time.After(flushDelay)
			}
		case <-flushDue:
			flushDue = nil
			if err := p.out.flush(); err != nil {
				return err
			}
			p.status.Show(func() string {
				return fmt.Sprintf("%d requests, %d failed, %.0f a second", p.done, p.failed, float64(p.done)/time.Since(start).Seconds())
			})
		}
	}
}

func (p *pump) write(ctx context.Context, result runtime.Result[format.Record]) error {
	record := result.Tag
	if record.Err == nil && result.Err == nil && result.Outputs == nil {
		// A stream takes a request without inputs for a marker, and this model needs none.
		result.Outputs, result.Err = p.inferer.Infer(ctx)
	}
	record.Tensors, record.Err = result.Outputs, cmp.Or(record.Err, result.Err)
	if errors.Is(result.Err, runtime.ErrUnavailable) || errors.Is(result.Err, runtime.ErrClosed) || errors.Is(result.Err, context.Canceled) {
		return fmt.Errorf("line %d: %w", record.Line, result.Err) // not this row's fault
	}
	p.done++
	if record.Err != nil {
		p.failed++
		if result.Err != nil {
			record.Err = errors.New(inFlagTerms(record.Err.Error()))
		}
		if p.failed <= maxErrorNotes || p.out.format == formatNPY {
			p.status.note(fmt.Sprintf("line %d: %v", record.Line, record.Err))
		} else if p.failed == maxErrorNotes+1 {
			p.status.note("further errors are in the output only")
		}
	}
	return p.out.write(record)
}
