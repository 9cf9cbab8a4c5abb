package sheet

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// WriterOptions say how CSV is written.
type WriterOptions struct {
	Delimiter rune         // 0 means a comma
	Verbatim  bool         // leave text that a spreadsheet would run as a formula as it is
	Mark      bool         // start a table that has text with the mark by which spreadsheets know UTF-8
	Note      func(string) // is told when text is first changed
}

// Writer writes a header, and a row for each row of an answer.
type Writer struct {
	out     io.Writer
	keep    []string
	layout  table.Layout
	widths  []int // the columns of each output; 0 for one that holds JSON
	options WriterOptions

	pending bytes.Buffer // whole rows only, so that an interrupted stream does not end in the middle of one
	encoder *csv.Writer
	row     []string
	noted   bool
}

// NewWriter returns a writer of the kept fields and the outputs.
func NewWriter(out io.Writer, keep []string, layout table.Layout, options WriterOptions) (*Writer, error) {
	w := &Writer{out: out, keep: keep, layout: layout, options: options}
	w.encoder = csv.NewWriter(&w.pending)
	w.encoder.Comma = cmp.Or(options.Delimiter, ',')
	names, hasText := slices.Clone(keep), len(keep) > 0
	for _, c := range layout {
		width, err := tensor.Count(c.Spec.Shape)
		if err != nil || !c.IsPlain() {
			width = 0
		}
		w.widths, hasText = append(w.widths, width), hasText || c.Spec.Type == tensor.String
		if width <= 1 {
			names = append(names, c.Spec.Name)
			continue
		}
		for i := range width {
			names = append(names, c.Spec.Name+"_"+strconv.Itoa(i))
		}
	}
	names = append(names, table.ErrorColumn)
	if err := table.CheckNames(names); err != nil {
		return nil, err
	}
	if options.Mark && hasText && !options.Verbatim {
		w.pending.WriteString("\ufeff")
	}
	for i, name := range names {
		names[i] = w.asText(name)
	}
	return w, w.encoder.WriteAll([][]string{names})
}

// Write implements [format.Writer].
func (w *Writer) Write(record format.Record) error {
	return w.layout.Rows(record, func(cells tensor.List) error {
		w.row = w.row[:0]
		for _, name := range w.keep {
			text, _ := record.Field(name).Text()
			w.row = append(w.row, w.asText(text))
		}
		for i, cell := range cells {
			if err := w.add(cell, w.widths[i]); err != nil {
				return fmt.Errorf("line %d: %w", record.Line, err)
			}
		}
		w.row = append(w.row, table.ErrorText(record))
		if err := w.encoder.WriteAll([][]string{w.row}); err != nil || w.pending.Len() < format.BufferSize {
			return err
		}
		return w.Flush()
	})
}

func (w *Writer) add(cell tensor.Tensor, width int) error {
	switch {
	case cell.IsNone():
		w.row = append(w.row, make([]string, max(width, 1))...)
	case width == 0:
		w.row = append(w.row, string(jsontensor.AppendValue(nil, cell)))
	case cell.Len() != width:
		return fmt.Errorf("the output %v lacks the shape that the model declares; write JSON Lines", cell)
	case cell.Type() == tensor.String:
		texts := layout.Strings(cell)
		for _, text := range texts {
			w.row = append(w.row, w.asText(text))
		}
	default:
		typ, data := cell.Type(), cell.Bytes()
		for i := range width {
			w.row = append(w.row, numberAt(typ, data, i))
		}
	}
	return nil
}

func numberAt(typ tensor.Type, data []byte, i int) string {
	switch {
	case typ == tensor.Bool:
		return strconv.FormatBool(data[i] != 0)
	case element.IsSigned(typ):
		return strconv.FormatInt(element.IntAt(typ, data, i), 10)
	case !element.IsFloat(typ):
		return strconv.FormatUint(element.UintAt(typ, data, i), 10)
	}
	f := element.FloatAt(typ, data, i)
	if math.IsInf(f, 1) {
		return "Inf" // A spreadsheet takes +Inf for a formula.
	}
	return strconv.FormatFloat(f, 'g', -1, max(typ.Bits(), 32))
}

// asText puts an apostrophe before what a spreadsheet would run as a formula. -1.5 is none.
func (w *Writer) asText(text string) string {
	first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(text, unicode.IsSpace))
	if w.options.Verbatim || !strings.ContainsRune("=+-@＝＋－＠", first) || first == '-' && plainNumber.MatchString(text) {
		return text
	}
	if !w.noted && w.options.Note != nil {
		w.noted = true
		w.options.Note(fmt.Sprintf("text such as %s gets an apostrophe before it, so that no spreadsheet runs it; --verbatim leaves it as it is", element.Quote(text)))
	}
	return "'" + text
}

// Flush implements [format.Writer].
func (w *Writer) Flush() error {
	_, err := w.pending.WriteTo(w.out)
	return err
}

// Finish implements [format.Writer].
func (w *Writer) Finish() error { return w.Flush() }
