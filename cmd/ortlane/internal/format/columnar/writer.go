package columnar

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/internal/jsontensor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// rowGroupBytes is about how much data waits in memory before it is written as a row group.
const rowGroupBytes = 32 << 20

// Writer writes a row for each row of an answer. Every column may be null.
type Writer struct {
	out    *parquet.GenericWriter[any]
	keep   []string
	typed  bool // the kept fields come from Parquet, and have their own types
	layout table.Layout

	row     parquet.Row
	column  int // the leaf that values are added to
	pending int // bytes in the current row group
}

// NewWriter returns a writer of the kept fields and the outputs. The kept fields have the types
// that they have in from, or are strings if that is nil.
func NewWriter(out io.Writer, keep []string, from *Reader, layout table.Layout) (*Writer, error) {
	root := orderedGroup{Group: parquet.Group{}}
	for i, name := range keep {
		node := parquet.String()
		if from != nil {
			node = parquet.Leaf(from.columns[from.plan.Kept[i]].storedType())
		}
		root.add(name, node)
	}
	for _, c := range layout {
		root.add(c.Spec.Name, nodeOf(c))
	}
	root.add(table.ErrorColumn, parquet.String())
	if err := table.CheckNames(root.names); err != nil {
		return nil, err
	}
	// Snappy, plain values and the first version of pages are what every reader knows.
	w := parquet.NewGenericWriter[any](out, parquet.NewSchema("answers", root), parquet.Compression(&parquet.Snappy),
		parquet.DataPageVersion(1), parquet.DefaultEncoding(&parquet.Plain))
	return &Writer{out: w, keep: keep, typed: from != nil, layout: layout}, nil
}

// Write implements [format.Writer].
func (w *Writer) Write(record format.Record) error {
	return w.layout.Rows(record, func(cells tensor.List) error {
		w.row, w.column = w.row[:0], 0
		for _, name := range w.keep {
			field := record.Field(name)
			if w.typed {
				w.addSingle(field.Stored)
			} else {
				w.addText(field.Text())
			}
		}
		for i, cell := range cells {
			if err := w.addCell(w.layout[i], cell); err != nil {
				return fmt.Errorf("line %d: %w", record.Line, err)
			}
		}
		w.addText(table.ErrorText(record), record.Err == nil)
		if _, err := w.out.WriteRows([]parquet.Row{w.row}); err != nil || w.pending < rowGroupBytes {
			return err
		}
		w.pending = 0
		return w.out.Flush()
	})
}

func (w *Writer) add(v parquet.Value, repetition, definition int) {
	w.row, w.pending = append(w.row, v.Level(repetition, definition, w.column)), w.pending+8
	if v.Kind() == parquet.ByteArray || v.Kind() == parquet.FixedLenByteArray {
		w.pending += len(v.ByteArray())
	}
}

// addSingle completes a column with one value, or null.
func (w *Writer) addSingle(v parquet.Value) {
	if v.IsNull() {
		w.add(v, 0, 0)
	} else {
		w.add(v, 0, 1)
	}
	w.column++
}

func (w *Writer) addText(text string, isNull bool) {
	if isNull {
		w.addSingle(parquet.NullValue())
	} else {
		w.addSingle(textValue(text))
	}
}

func textValue(text string) parquet.Value {
	return parquet.ByteArrayValue([]byte(strings.ToValidUTF8(text, "\ufffd")))
}

func (w *Writer) addCell(c table.Column, cell tensor.Tensor) error {
	switch {
	case isMap(c) && cell.IsNone():
		w.addSingle(parquet.NullValue())
		w.addSingle(parquet.NullValue())
	case isMap(c):
		keys, values, _ := tensor.Entries(cell) // the type is known
		w.addTensor(keys)
		w.addTensor(values)
	case cell.IsNone():
		w.addSingle(parquet.NullValue())
	case !c.IsPlain():
		w.addText(string(jsontensor.AppendValue(nil, cell)), false)
	case cell.Rank() != len(c.Spec.Shape):
		return fmt.Errorf("the output %v lacks the rank that the model declares; write JSON Lines", cell)
	default:
		w.addTensor(cell)
	}
	return nil
}

// addTensor completes a column with a list for each axis.
func (w *Writer) addTensor(t tensor.Tensor) {
	shape, valueAt := t.Shape(), valuesOf(t)
	// Below an axis of size 0 there are only empty lists.
	if empty := slices.Index(shape, 0); empty >= 0 {
		shape, valueAt = shape[:empty], func(int) parquet.Value { return parquet.NullValue() }
	}
	count, _ := tensor.Count(shape) // that of a real tensor
	for i := range count {
		// A value repeats the innermost list of which it is not the first.
		depth := len(shape)
		for rest := i; depth > 0 && rest%shape[depth-1] == 0; depth-- {
			rest /= shape[depth-1]
		}
		w.add(valueAt(i), depth, 1+len(shape))
	}
	w.column++
}

// Flush implements [format.Writer]. Part of a file is of no use.
func (w *Writer) Flush() error { return nil }

// Finish implements [format.Writer].
func (w *Writer) Finish() error { return w.out.Close() }
