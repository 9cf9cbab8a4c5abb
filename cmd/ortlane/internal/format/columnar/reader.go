// Package columnar reads and writes Parquet, one request or answer a row.
package columnar

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"
	pf "github.com/parquet-go/parquet-go/format"
	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Reader reads a request from each row. It holds a page of each column that it needs, and reads no others.
type Reader struct {
	schema  format.Schema
	plan    *table.Plan
	columns []*column
	used    []int

	groups []parquet.RowGroup // not yet begun
	left   int64              // rows of the current group
	line   int
}

// NewReader reads a file's index. chosen, if not nil, names the columns of the sole input.
func NewReader(data io.ReaderAt, size int64, schema format.Schema, chosen []string) (*Reader, error) {
	var file *parquet.File
	err := guard(func() (err error) {
		file, err = parquet.OpenFile(data, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
		if err != nil {
			return err
		}
		return checkRows(file)
	})
	if err != nil {
		return nil, fmt.Errorf("it is not a whole Parquet file: %w", err)
	}
	r := &Reader{schema: schema, groups: file.RowGroups()}
	var header table.Header
	leaves := slices.DeleteFunc(slices.Clone(file.Metadata().Schema), func(e pf.SchemaElement) bool { return !e.Type.Valid })
	indexes := pandasIndexes(file)
	for i, node := range file.Root().Columns() {
		r.columns, header.Names = append(r.columns, newColumn(node, leaves)), append(header.Names, node.Name())
		if len(r.columns[i].lists) > 0 {
			header.Arrays = append(header.Arrays, i)
		}
		if slices.Contains(indexes, any(node.Name())) {
			header.Indexes = append(header.Indexes, i)
		}
	}
	if r.plan, err = table.Match(header, schema, chosen); err != nil {
		return nil, err
	}
	return r, r.choose()
}

// checkRows compares the footer's counts, which no checksum covers. Some old writers leave the total at 0.
func checkRows(file *parquet.File) error {
	var rows int64
	for _, group := range file.RowGroups() {
		rows += group.NumRows()
	}
	if file.NumRows() != 0 && file.NumRows() != rows {
		return fmt.Errorf("it should have %d rows, and its row groups have %d", file.NumRows(), rows)
	}
	return nil
}

// guard turns into an error the panic with which the library meets some damaged files.
func guard(read func() error) (err error) {
	if recovered := panics.Try(func() { err = read() }); recovered != nil {
		return fmt.Errorf("the data is damaged: %v", recovered.Value)
	}
	return err
}

// pandasIndexes returns the names of the columns that pandas stored its index in, among other notes.
func pandasIndexes(file *parquet.File) []any {
	var notes struct {
		Indexes []any `json:"index_columns"`
	}
	text, _ := file.Lookup("pandas")
	_ = json.Unmarshal([]byte(text), &notes) // other writers leave none
	return notes.Indexes
}

// choose finds the columns to read, and refuses those whose type does not suit their use.
func (r *Reader) choose() error {
	for _, at := range r.plan.Kept {
		if c := r.columns[at]; c.leaf == nil || len(c.lists) > 0 {
			return fmt.Errorf("%s is nested, and --keep takes columns of single values", r.plan.Describe(at))
		}
	}
	r.used = slices.Clone(r.plan.Kept)
	for _, s := range r.plan.Sources {
		for _, at := range s.Columns {
			switch c := r.columns[at]; {
			case c.leaf == nil || len(c.lists) > 0 && !s.Array:
				return fmt.Errorf("%s is nested, and cannot be an element of %v; choose others with --columns, or set it aside with --ignore", r.plan.Describe(at), s.Spec)
			case c.kind == kindOther || s.Spec.Elem != nil || s.Spec.Type == tensor.String && c.kind != kindText:
				return fmt.Errorf("%s holds %v, which makes no %v; choose others with --columns, or set it aside with --keep or --ignore", r.plan.Describe(at), c.leaf.Type(), s.Spec)
			}
		}
		r.used = append(r.used, s.Columns...)
	}
	slices.Sort(r.used)
	r.used = slices.Compact(r.used)
	return nil
}

// Caveat says what was assumed about the columns, if anything.
func (r *Reader) Caveat() string { return r.plan.Caveat }

// Read implements [format.Reader].
func (r *Reader) Read() (record format.Record, _ error) {
	err := guard(func() error {
		if err := r.advance(); err != nil {
			return err
		}
		record = r.record()
		return nil
	})
	return record, err
}

func (r *Reader) advance() error {
	for ; r.left <= 0; r.groups = r.groups[1:] {
		if len(r.groups) == 0 {
			return io.EOF
		}
		r.left = r.groups[0].NumRows()
		for _, at := range r.used {
			r.columns[at].open(r.groups[0])
		}
	}
	r.left, r.line = r.left-1, r.line+1
	for _, at := range r.used {
		if err := r.columns[at].advance(); err != nil {
			return fmt.Errorf("row %d: %s: %w", r.line, r.plan.Describe(at), err)
		}
	}
	return nil
}

func (r *Reader) record() format.Record {
	record := format.Record{Line: r.line}
	for i, at := range r.plan.Kept {
		c := r.columns[at]
		record.Kept = append(record.Kept, format.Field{Name: r.schema.Keep[i], JSON: c.json(c.row[0]), Stored: c.stored(c.row[0])})
	}
	for _, s := range r.plan.Sources {
		t, at, err := r.input(s)
		if err != nil {
			record.Tensors, record.Err = nil, fmt.Errorf("%s: %w", r.plan.Describe(at), err)
			break
		}
		record.Tensors = append(record.Tensors, t)
	}
	return record
}

// input builds one input, or says which column is wrong.
func (r *Reader) input(s table.Source) (_ tensor.Tensor, column int, _ error) {
	column, shape := s.Columns[0], s.Shape
	first := r.columns[column]
	if s.Array {
		own, err := first.shape()
		if err != nil {
			return tensor.Tensor{}, column, err
		}
		if slices.Equal(own, []int{0}) && r.schema.RowAxis(s.Spec) == 0 && len(s.Spec.Shape) > 1 {
			own = []int{1, 0} // one empty row, not no rows
		}
		shape = r.schema.Fit(s.Spec, own)
		// Tables keep an image as one flat list.
		if len(own) == 1 && own[0] == r.schema.RowWidth(s.Spec) {
			shape = r.schema.RowShape(s.Spec)
		}
	}
	b := element.NewBuilder(s.Spec.Type, len(s.Columns)*len(first.row))
	if slices.Contains(shape, 0) {
		return b.Tensor(s.Spec.Name, shape), 0, nil
	}
	for _, at := range s.Columns {
		c := r.columns[at]
		for _, v := range c.row {
			if err := c.addTo(b, v, r.schema.MissingAsNaN); err != nil {
				return tensor.Tensor{}, at, err
			}
		}
	}
	t := b.Tensor(s.Spec.Name, shape)
	return t, column, t.Err()
}

// Close frees the pages in hand. It leaves the file open.
func (r *Reader) Close() {
	for _, c := range r.columns {
		c.close()
	}
}
