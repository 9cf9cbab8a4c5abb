// Package sheet reads CSV as spreadsheets and data frames save it, one request a row.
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
	Columns   []string     // the features of the model's sole input, in its order
	Note      func(string) // is told of text that is skipped, and of what is assumed
}

// Reader reads a request from each row that is not blank.
type Reader struct {
	text    *bufio.Reader
	schema  format.Schema
	options Options

	plan       *plan
	parser     *csv.Reader
	budget     io.LimitedReader // what is left for the current row
	linesAbove int              // the lines that the parser has not seen
	padded     bool
	notation   notation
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
	r.padded = first.padded
	r.notation = notation{given: r.options.Decimal, pointByDefault: first.delimiter != ';'}
	parser := func(text io.Reader) *csv.Reader {
		p := newParser(text, first.delimiter)
		p.TrimLeadingSpace = r.padded && first.delimiter != '\t' || first.delimiter == ' '
		return p
	}
	r.budget.R = io.MultiReader(strings.NewReader(unread), r.text)
	r.parser = parser(&r.budget)

	// The rows at hand may show what the first ones mean by 1.234.
	ahead := unread + string(format.Buffered(r.text))
	for preview := parser(strings.NewReader(ahead[:strings.LastIndexByte(ahead, '\n')+1])); ; {
		cells, err := preview.Read()
		if err != nil {
			return
		}
		if r.checkWidth(cells) == nil {
			r.learn(cells)
		}
	}
}

// Read implements [format.Reader].
func (r *Reader) Read() (format.Record, error) {
	if r.parser == nil {
		if err := r.start(); err != nil {
			return format.Record{}, err
		}
	}
	for {
		r.budget.N = maxRecordBytes
		cells, err := r.parser.Read()
		var syntax *csv.ParseError
		switch isSyntax := errors.As(err, &syntax); {
		case isSyntax && syntax.Line > syntax.StartLine:
			// Where the next row starts is anyone's guess.
			return format.Record{}, fmt.Errorf(`line %d: a quote is not closed properly by line %d; write a quote inside a quoted cell as ""`, r.linesAbove+syntax.StartLine, r.linesAbove+syntax.Line)
		case r.budget.N <= 0:
			return format.Record{}, fmt.Errorf("a row is longer than the limit of %d MiB", maxRecordBytes>>20)
		case isSyntax:
			return format.Record{Line: r.linesAbove + syntax.StartLine, Err: fmt.Errorf(`%w; put the cell in quotes, and write a quote inside it as ""`, syntax.Err)}, nil
		case err != nil:
			return format.Record{}, err
		case r.isBlank(cells):
			continue
		}
		line, _ := r.parser.FieldPos(0)
		record := format.Record{Line: r.linesAbove + line}
		record.Err = r.fill(&record, cells)
		if record.Err != nil {
			record.Tensors = nil
		}
		return record, nil
	}
}

// isBlank reports whether a row is no request. A data frame writes a row of missing values as
// empty cells, and leaving that out would shift the answers.
func (r *Reader) isBlank(cells []string) bool {
	allMissing := r.schema.MissingAsNaN && len(cells) >= r.plan.width && (len(cells) > 1 || cells[0] == "")
	return !allMissing && !slices.ContainsFunc(cells, isFilled)
}

// isFilled takes the Ctrl+Z that ends a DOS file for blank.
func isFilled(cell string) bool { return strings.TrimSpace(cell) != "" && cell != "\x1a" }

func (r *Reader) checkWidth(cells []string) error {
	switch width := r.plan.width; {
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
	for _, s := range r.plan.sources {
		if s.spec.Type != tensor.String && !s.json {
			for _, column := range s.columns {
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
	for i, column := range r.plan.kept {
		if err := format.NewBuilder(tensor.String, 0).Text(cells[column]); err != nil {
			return fmt.Errorf("%s: %w", r.plan.describe(column), err)
		}
		record.Kept = append(record.Kept, format.Field{Name: r.schema.Keep[i], JSON: string(jsonl.AppendString(nil, cells[column]))})
	}
	r.learn(cells)
	for _, s := range r.plan.sources {
		t, column, err := r.input(s, cells)
		if err != nil {
			return fmt.Errorf("%s: %w", r.plan.describe(column), err)
		}
		record.Tensors = append(record.Tensors, t)
	}
	return nil
}

// repeatsHeader spots the seam of two joined files. One word may well be data, and so may 0, 1, 2.
func (r *Reader) repeatsHeader(cells []string) bool {
	header := r.plan.header
	return len(header) > 1 && slices.Equal(cells[:len(header)], header) && !slices.ContainsFunc(header, isNumber)
}

// input builds one input, or says which column is wrong.
func (r *Reader) input(s source, cells []string) (_ tensor.Tensor, column int, _ error) {
	if s.json {
		column = s.columns[0]
		cell := strings.TrimSpace(cells[column])
		if !strings.HasPrefix(cell, "[") && !strings.HasPrefix(cell, "{") {
			return tensor.Tensor{}, column, fmt.Errorf("expected a JSON array for %v, got %s; if the features are in several columns, name them in --columns", s.spec, format.Quote(cell))
		}
		t, err := jsonl.ParseValue(cell, s.spec, r.schema)
		return t, column, err
	}
	b := format.NewBuilder(s.spec.Type, len(s.columns))
	for _, column := range s.columns {
		if err := r.element(b, cells[column]); err != nil {
			return tensor.Tensor{}, column, err
		}
	}
	return b.Tensor(s.spec.Name, s.shape), 0, nil
}

func (r *Reader) element(b *format.Builder, cell string) error {
	if b.Type() == tensor.String {
		return b.Text(cell)
	}
	cell = strings.TrimSpace(cell)
	switch cell {
	case "":
		return b.Missing("an empty cell", r.schema.MissingAsNaN)
	case "NA", "N/A", "n/a", "#N/A", "NULL", "null", `\N`:
		return b.Missing(format.Quote(cell), r.schema.MissingAsNaN)
	}
	text, err := r.notation.plain(cell)
	if err != nil {
		return err
	}
	return b.Text(text)
}
