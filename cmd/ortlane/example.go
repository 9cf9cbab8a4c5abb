package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// readExample turns --example into the configuration's. The model is not loaded yet, so its file tells the inputs.
func (f *modelFlags) readExample(ctx context.Context, path string) (err error) {
	if f.example == "" {
		return nil
	}
	err = fmt.Errorf("%s is not in the ONNX format", path)
	withGraph(ctx, path, func(model *onnxfile.Model) {
		f.config.Example, err = f.firstRequest(inputsOf(model))
	})
	if err != nil {
		return fmt.Errorf("--example: %w", err)
	}
	return nil
}

func (f *modelFlags) firstRequest(inputs []tensor.Spec) (tensor.List, error) {
	var flags inputFlags
	switch {
	case f.example == standardStream:
		return nil, errors.New("expected JSON or a file, not standard input")
	case strings.HasPrefix(f.example, "{") || strings.HasPrefix(f.example, "["):
	case f.reading != nil && len(f.reading.args) == 1 && formatOf(f.reading.args[0]) == formatOf(f.example):
		flags = *f.reading // A file like the input needs the same flags.
		fallthrough
	default:
		flags.args = []string{f.example}
	}
	in, err := flags.open(strings.NewReader(strings.ReplaceAll(f.example, "\n", " ")), inputs, f.config.BatchAxes)
	if err != nil {
		return nil, err
	}
	defer in.close()
	first := format.Record{Err: errors.New("there is no request")}
	err = in.each(func(string) {}, func(record format.Record) bool {
		first = record
		return false
	})
	return first.Tensors, cmp.Or(err, first.Err)
}
