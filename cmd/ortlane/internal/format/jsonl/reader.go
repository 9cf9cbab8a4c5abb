// Package jsonl reads and writes JSON Lines: one object of named tensors a line.
package jsonl

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Reader reads a request from each line that is not blank.
type Reader struct {
	text   *bufio.Reader
	schema format.Schema
	line   int
	buffer []byte
}

// NewReader returns a reader of text, which comes from [format.Text].
func NewReader(text *bufio.Reader, schema format.Schema) *Reader {
	return &Reader{text: text, schema: schema}
}

// Read implements [format.Reader].
func (r *Reader) Read() (format.Record, error) {
	for {
		var err error
		r.buffer, err = format.AppendLine(r.buffer[:0], r.text, format.MaxRecordBytes)
		r.line++
		record := format.Record{Line: r.line, Err: err}
		if errors.Is(err, format.ErrLongLine) {
			return record, nil
		} else if err != nil {
			return format.Record{}, err
		}
		// Joined files have marks between them, and DOS ends a file with Ctrl+Z.
		text := strings.TrimPrefix(string(r.buffer), "\ufeff")
		if trimmed := strings.TrimSpace(text); trimmed == "" || trimmed == "\x1a" {
			continue
		}
		if err := format.CheckText(text); err != nil && r.line == 1 {
			return format.Record{}, err
		}
		if r.line == 1 && r.opensDocument(text) {
			return format.Record{}, errors.New("it is indented JSON, not one request a line; jq -c '.[]' converts an array of requests, and jq -c . a single one")
		}
		record.Err = withCure(r.parse(text, &record))
		if record.Err != nil {
			record.Tensors, record.Kept = nil, r.keptFields(text)
		}
		return record, nil
	}
}

// keptFields reads a bad line again, since its id may come after the fault.
func (r *Reader) keptFields(text string) (kept []format.Field) {
	d := newDecoder(text, r.schema)
	if len(r.schema.Keep) == 0 || d.Peek() != '{' {
		return nil
	}
	_ = d.Object(func(name string) error { // The line has its error already.
		value, err := d.CopyValue(nil, 0)
		seen := slices.ContainsFunc(kept, func(f format.Field) bool { return f.Name == name })
		if err == nil && !seen && slices.Contains(r.schema.Keep, name) {
			kept = append(kept, format.Field{Name: strings.Clone(name), JSON: string(value)})
		}
		return err
	})
	return kept
}

// opensDocument spots a lone bracket above an indented line. Lines further down might else
// pass for requests.
func (r *Reader) opensDocument(line string) bool {
	line = strings.TrimSpace(line)
	if line != "[" && line != "{" {
		return false
	}
	return format.HasPrefix(r.text, " ") || format.HasPrefix(r.text, "\t")
}

func (r *Reader) parse(text string, record *format.Record) error {
	d := newDecoder(text, r.schema)
	input := func(spec tensor.Spec) error {
		t, err := d.Value(spec)
		if err != nil {
			return fmt.Errorf("input %q: %w", spec.Name, err)
		}
		record.Tensors = append(record.Tensors, t)
		return nil
	}
	var err error
	switch d.Peek() {
	case '{':
		err = d.Object(func(name string) error {
			at := slices.IndexFunc(r.schema.Inputs, func(s tensor.Spec) bool { return s.Name == name })
			if err := r.other(d, name, at >= 0, record); err != nil || at < 0 {
				return err
			}
			return input(r.schema.Inputs[at])
		})
	case '[':
		sole, ok := r.schema.Sole()
		if ahead := d.Scanner; ahead.Take('[') && ahead.Peek() == '{' && sole.Elem == nil {
			return errors.New("expected one object a line, got an array of them; jq -c '.[]' converts it")
		}
		if !ok {
			return fmt.Errorf("expected an object with the inputs %s, got an array", format.Names(r.schema.Required()))
		}
		err = input(sole)
	default:
		return fmt.Errorf("%w; for CSV, give --input-format csv", d.Expected("a JSON object"))
	}
	if err != nil {
		return err
	}
	return cmp.Or(d.End(), r.checkNamed(record.Tensors))
}

// checkNamed stands in for the complaint about an unknown field, which ByName turns off.
func (r *Reader) checkNamed(inputs tensor.List) error {
	for _, spec := range r.schema.Inputs {
		if r.schema.ByName && !slices.ContainsFunc(inputs, func(t tensor.Tensor) bool { return t.Name() == spec.Name }) {
			return fmt.Errorf("there is no field %s; name the right one in --columns", element.Quote(spec.Name))
		}
	}
	return nil
}

// other deals with a member as far as it is not an input. It leaves an input's value unread.
func (r *Reader) other(d *jsontensor.Decoder, name string, isInput bool, record *format.Record) error {
	keep := slices.Contains(r.schema.Keep, name)
	switch {
	case isInput && !keep:
		return nil
	case !keep && !r.schema.ByName && !slices.Contains(r.schema.Ignore, name):
		return fmt.Errorf("the model has no input %s, only %s; name other fields in --keep or --ignore", element.Quote(name), format.Names(r.schema.Inputs))
	case slices.ContainsFunc(record.Kept, func(f format.Field) bool { return f.Name == name }):
		return fmt.Errorf("the field %s is given twice", element.Quote(name))
	}
	start := d.At
	value, err := d.CopyValue(nil, 0)
	if err != nil {
		return fmt.Errorf("field %s: %w", element.Quote(name), err)
	}
	if keep {
		record.Kept = append(record.Kept, format.Field{Name: strings.Clone(name), JSON: string(value)})
	}
	if isInput {
		d.At = start
	}
	return nil
}

// ParseValue reads text as the value of one input.
func ParseValue(text string, spec tensor.Spec, schema format.Schema) (tensor.Tensor, error) {
	t, err := newDecoder(text, schema).Whole(spec)
	return t, withCure(err)
}

func newDecoder(text string, schema format.Schema) *jsontensor.Decoder {
	return &jsontensor.Decoder{Scanner: jsontensor.Scanner{Text: text}, Rules: schema}
}

func withCure(err error) error {
	switch {
	case errors.Is(err, jsontensor.ErrEnds):
		return fmt.Errorf("%w; each request must be whole on one line, as jq -c writes it", err)
	case errors.Is(err, jsontensor.ErrEncoding):
		return fmt.Errorf("%w; save the file as UTF-8, or give its --encoding", err)
	}
	return err
}
