// Package sheet reads CSV as spreadsheets and data frames save it, one request a row, and writes it.
package sheet

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/jsonl"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxRecordBytes bounds a row, and so what a quote that is never closed can swallow.
const maxRecordBytes = 64 << 20

// Header says whether a table has a header.
type Header int

// The choices.
const (
	HeaderAuto Header = iota
	HeaderPresent
	HeaderAbsent
)

// Options settles what a file leaves open. The zero value finds out, and refuses what is ambiguous.
type Options struct {
	Delimiter rune
	Decimal   rune
	Header    Header
	SkipLines int
	Columns   []string     // the features of the model's sole input, in its order
	Note      func(string) // is told of text that is skipped, and of what is assumed
}

// Reader reads a request from each row that is not blank.
type Reader struct {
	text    *bufio.Reader
	schema  format.Schema
	options Options

	plan       *table.Plan
	parser     *csv.Reader
	budget     io.LimitedReader // what is left for the current row
	linesAbove int              // the lines that the parser has not seen
	padded     bool
	notation   notation

	lastLine   int   // where the last row that was parsed ends
	ahead      []row // parsed, and not yet returned
	aheadBytes int
	empty      []int // the lines of empty rows, which count only if a filled one follows
}

// NewReader returns a reader of text, which comes from [format.Text].
func NewReader(text *bufio.Reader, schema format.Schema, options Options) *Reader {
	if options.Note == nil {
		options.Note = func(string) {}
	}
	return &Reader{text: text, schema: schema, options: options}
}

// begin sets up the reading of rows, below first or from it on.
func (r *Reader) begin(first topLine, isRow bool) {
	unread := ""
	if isRow {
		unread, r.linesAbove = first.text, first.number-1
	}
	r.padded, r.lastLine = first.padded, r.linesAbove
	r.notation = notation{given: r.options.Decimal, pointByDefault: first.delimiter != ';'}
	r.budget.R = io.MultiReader(strings.NewReader(unread), r.text)
	r.parser = newParser(&r.budget, first.delimiter)
	r.parser.TrimLeadingSpace = r.padded && first.delimiter != '\t' || first.delimiter == ' '
}

// Read implements [format.Reader].
func (r *Reader) Read() (format.Record, error) {
	if r.parser == nil {
		if err := r.start(); err != nil {
			return format.Record{}, err
		}
	}
	next := r.nextRow()
	if next.fatal != nil {
		return format.Record{}, next.fatal
	}
	record := format.Record{Line: next.line, Err: next.err}
	if record.Err == nil {
		record.Err = r.fill(&record, next.cells)
	}
	if r.notation.misled() {
		return format.Record{}, fmt.Errorf("line %d: there are decimal commas, but above them %s was read with a decimal point; give --decimal comma or --decimal point", next.line, element.Quote(r.notation.assumed))
	}
	if record.Err != nil {
		record.Tensors = nil
	}
	return record, nil
}

// isFilled takes the Ctrl+Z that ends a DOS file for blank.
func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" && cell != "\x1a" }

func (r *Reader) checkWidth(cells []string) error {
	switch width := r.plan.Width; {
	case len(cells) < width:
		return fmt.Errorf("expected %d cells, got %d", width, len(cells))
	case slices.ContainsFunc(cells[width:], isFilled) && r.parser.Comma == ',':
		return fmt.Errorf("expected %d cells, got %d; a cell with a comma needs quotes, and a lone column of decimal commas --decimal comma", width, len(cells))
	case slices.ContainsFunc(cells[width:], isFilled):
		return fmt.Errorf("expected %d cells, got %d", width, len(cells))
	}
	return nil
}

func (r *Reader) learn(cells []string) {
	for _, s := range r.plan.Sources {
		if s.Spec.Type != tensor.String && !s.Array {
			for _, column := range s.Columns {
				r.notation.learn(strings.TrimSpace(cells[column]))
			}
		}
	}
}

func (r *Reader) fill(record *format.Record, cells []string) error {
	if err := r.checkWidth(cells); err != nil {
		return err
	}
	if r.padded {
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
	}
	if r.repeatsHeader(cells) {
		return errors.New("the row repeats the header")
	}
	for i, column := range r.plan.Kept {
		if err := element.NewBuilder(tensor.String, 0).Text(cells[column]); err != nil {
			return fmt.Errorf("%s: %w", r.plan.Describe(column), err)
		}
		record.Kept = append(record.Kept, format.Field{Name: r.schema.Keep[i], JSON: string(jsontensor.AppendString(nil, cells[column]))})
	}
	r.learn(cells)
	for _, s := range r.plan.Sources {
		t, column, err := r.input(s, cells)
		if err != nil {
			return fmt.Errorf("%s: %w", r.plan.Describe(column), err)
		}
		record.Tensors = append(record.Tensors, t)
	}
	return nil
}

// repeatsHeader spots the seam of two joined files. One word may well be data, and so may 0, 1, 2.
func (r *Reader) repeatsHeader(cells []string) bool {
	header := r.plan.Header
	return len(header) > 1 && slices.Equal(cells[:len(header)], header) && !slices.ContainsFunc(header, isNumber)
}

// input builds one input, or says which column is wrong.
func (r *Reader) input(s table.Source, cells []string) (_ tensor.Tensor, column int, _ error) {
	if s.Array {
		column = s.Columns[0]
		cell := strings.TrimSpace(cells[column])
		if !strings.HasPrefix(cell, "[") && !strings.HasPrefix(cell, "{") {
			return tensor.Tensor{}, column, fmt.Errorf("expected a JSON array for %v, got %s; if the features are in several columns, name them in --columns", s.Spec, element.Quote(cell))
		}
		t, err := jsonl.ParseValue(cell, s.Spec, r.schema)
		return t, column, err
	}
	b := element.NewBuilder(s.Spec.Type, len(s.Columns))
	for _, column := range s.Columns {
		if err := r.element(b, cells[column]); err != nil {
			return tensor.Tensor{}, column, err
		}
	}
	return b.Tensor(s.Spec.Name, s.Shape), 0, nil
}

func (r *Reader) element(b *element.Builder, cell string) error {
	if b.Type() == tensor.String {
		return b.Text(cell)
	}
	cell = strings.TrimSpace(cell)
	switch cell {
	case "":
		return b.Missing("an empty cell", r.schema.MissingAsNaN)
	case "NA", "N/A", "n/a", "#N/A", "NULL", "null", `\N`:
		return b.Missing(element.Quote(cell), r.schema.MissingAsNaN)
	}
	text, err := r.notation.plain(cell)
	if err != nil && r.notation.isOpen() {
		r.lookAhead()
		text, err = r.notation.plain(cell)
	}
	if err != nil {
		return err
	}
	return b.Text(text)
}
