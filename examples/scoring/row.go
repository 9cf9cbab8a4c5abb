package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// readRow reads a JSON object that has a value, or an array of values, for each input.
func readRow(body io.Reader, specs []tensor.Spec) (tensor.List, error) {
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, fmt.Errorf("send one JSON object with the fields %v: %w", specs, err)
	}
	row := make(tensor.List, len(specs))
	for i, spec := range specs {
		switch field := fields[spec.Name]; {
		case field == nil:
			err = errors.New("it is missing")
		case spec.Type == tensor.String:
			row[i], err = readField[string](spec, field)
		case spec.Type == tensor.Int64:
			row[i], err = readField[int64](spec, field)
		case spec.Type == tensor.Float64:
			row[i], err = readField[float64](spec, field)
		default:
			row[i], err = readField[float32](spec, field)
		}
		if err != nil {
			return nil, fmt.Errorf("field %v: %w", spec, err)
		}
	}
	return row, nil
}

func readField[T tensor.Element](spec tensor.Spec, field []byte) (tensor.Tensor, error) {
	if !bytes.HasPrefix(field, []byte("[")) {
		field = fmt.Appendf(nil, "[%s]", field)
	}
	var given []*T // A plain T would take null for 0.
	if err := json.Unmarshal(field, &given); err != nil {
		return tensor.Tensor{}, err
	}
	if slices.Contains(given, nil) {
		return tensor.Tensor{}, errors.New("null is no value")
	}
	values := make([]T, len(given))
	for i, value := range given {
		values[i] = *value
	}
	return tensor.New(spec.Name, values, 1, len(values)), nil
}
