// Package format holds what the command's file formats share: records, and the rules that fit
// a row to a model's input.
package format

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// MaxRecordBytes bounds one line of text, or one request from a binary file.
const MaxRecordBytes = 1 << 30

// Record is one request of a file, or the answer to it.
type Record struct {
	Line    int // from 1; in a binary file, the row
	Tensors tensor.List
	Kept    []Field // copied from a request to its answer
	Err     error   // this record's own fault; the next may be good
	Rows    int     // of the request, if it could be read; else 0
}

// Field is a named JSON value.
type Field struct {
	Name, JSON string
	Stored     parquet.Value // the same value as a Parquet input had it
}

// Text returns a string as it is, and any other value as JSON.
func (f Field) Text() (text string, isNull bool) {
	if json.Unmarshal([]byte(f.JSON), &text) != nil {
		return f.JSON, false
	}
	return text, f.JSON == "null"
}

// Field returns the kept field of a name, which is null if the request lacked it.
func (r Record) Field(name string) Field {
	if at := slices.IndexFunc(r.Kept, func(f Field) bool { return f.Name == name }); at >= 0 {
		return r.Kept[at]
	}
	return Field{Name: name, JSON: "null"}
}

// Reader yields records until io.EOF. Any other error means that the rest cannot be read.
type Reader interface {
	Read() (Record, error)
}

// Writer takes answers in order.
type Writer interface {
	Write(Record) error
	// Flush passes on what has been written, if the format is of use before its end.
	Flush() error
	// Finish completes the output.
	Finish() error
}

// Schema says what a reader makes of a file.
type Schema struct {
	Inputs       []tensor.Spec
	BatchAxes    map[string]int // as in a ModelConfig
	Keep, Ignore []string       // fields or columns that are no input
	MissingAsNaN bool
	// ByName has each input come from the one field or column of its name, and passes over all others.
	ByName bool
}

// Required returns the inputs that no request may leave out.
func (s Schema) Required() []tensor.Spec {
	return slices.DeleteFunc(slices.Clone(s.Inputs), func(spec tensor.Spec) bool { return spec.Optional })
}

// Sole returns the input that may go unnamed, if there is one.
func (s Schema) Sole() (tensor.Spec, bool) {
	if len(s.Inputs) == 1 {
		return s.Inputs[0], true
	}
	if required := s.Required(); len(required) == 1 {
		return required[0], true
	}
	return tensor.Spec{}, false
}

// RowAxis returns the axis of spec that one row may leave out, or -1.
func (s Schema) RowAxis(spec tensor.Spec) int {
	axis := s.BatchAxes[spec.Name]
	if axis < 0 || axis >= len(spec.Shape) || spec.Shape[axis] != -1 && spec.Shape[axis] != 1 {
		return -1
	}
	return axis
}

// Rows returns the rows of a request, or 0 if it shows none. An input with a batch axis of any
// size decides, since others, such as a threshold, go with all rows.
func (s Schema) Rows(inputs tensor.List) (rows int) {
	for _, spec := range s.Inputs {
		t, axis := inputs.Get(spec.Name), s.BatchAxes[spec.Name]
		switch {
		case t.IsNone() || t.Len() == 0 || axis < 0 || axis >= t.Rank():
		case s.RowAxis(spec) >= 0 && spec.Shape[axis] == -1:
			return t.Dim(axis)
		case rows == 0:
			rows = t.Dim(axis)
		}
	}
	return rows
}

// Fit adds to shape what its writer may leave out: the batch axis of one row, the axes of a row
// of one element, and the axes after an empty one. The model checks the result.
func (s Schema) Fit(spec tensor.Spec, shape []int) []int {
	axis, rank := s.RowAxis(spec), len(spec.Shape)
	switch {
	case len(shape) >= rank:
	case len(shape) > 0 && shape[len(shape)-1] == 0 && spec.Shape[len(shape)-1] <= 0:
		for _, dim := range spec.Shape[len(shape):] {
			shape = append(shape, max(dim, 0))
		}
	case axis >= 0 && len(shape) == rank-1:
		return slices.Insert(shape, axis, 1)
	case len(shape) == 0 && s.RowWidth(spec) == 1:
		return slices.Repeat([]int{1}, rank)
	}
	return shape
}

// Null adds the element that JSON's null stands for, or refuses.
func (s Schema) Null(b *element.Builder) error { return b.Missing("null", s.MissingAsNaN) }

// RowWidth returns the elements in one row of spec, or -1 if that is not fixed.
func (s Schema) RowWidth(spec tensor.Spec) int {
	width, err := tensor.Count(s.RowShape(spec))
	if err != nil || spec.AnyRank || spec.Elem != nil {
		return -1
	}
	return width
}

// RowShape returns the shape of spec for one row.
func (s Schema) RowShape(spec tensor.Spec) []int {
	shape := slices.Clone(spec.Shape)
	if axis := s.RowAxis(spec); axis >= 0 {
		shape[axis] = 1
	}
	return shape
}

// Names lists the names of specs for a message.
func Names(specs []tensor.Spec) string {
	names := make([]string, len(specs))
	for i, spec := range specs {
		names[i] = spec.Name
	}
	return List(names)
}

// List quotes the first few of names for a message.
func List(names []string) string {
	const most = 12
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, element.Quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
