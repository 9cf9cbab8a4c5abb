package table

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// ErrorColumn is the last column of a table of answers. It is empty unless the request failed.
const ErrorColumn = "error"

// Column is an output in a table of answers.
type Column struct {
	Spec  tensor.Spec // of one cell
	ByRow bool        // the output's first axis, which Spec lacks, runs down the table
}

// Layout is the outputs of a table of answers.
type Layout []Column

// NewLayout gives each output a column.
func NewLayout(outputs []tensor.Spec, batchAxes map[string]int) Layout {
	layout := make(Layout, len(outputs))
	for i, spec := range outputs {
		c := Column{Spec: spec}
		switch {
		case spec.Type == tensor.SequenceType && spec.Elem != nil && spec.Elem.Type == tensor.MapType: // ZipMap
			c = Column{*spec.Elem, true}
			c.Spec.Name = spec.Name
		case spec.Elem == nil && (format.Schema{BatchAxes: batchAxes}).RowAxis(spec) == 0:
			c.Spec.Shape, c.Spec.Axes, c.ByRow = spec.Shape[1:], nil, true
		}
		layout[i] = c
	}
	return layout
}

// IsPlain reports whether a cell is a tensor of a known rank, of real numbers, booleans or strings.
func (c Column) IsPlain() bool {
	return c.Spec.Elem == nil && !c.Spec.AnyRank && !element.IsComplex(c.Spec.Type)
}

// Rows calls write with the cells of each row of an answer. Those of a failed request are None.
func (l Layout) Rows(record format.Record, write func(cells tensor.List) error) error {
	rows, err := l.count(record)
	if err != nil {
		return err
	}
	cells := make(tensor.List, len(l))
	for row := range rows {
		for i, c := range l {
			if record.Err != nil {
				break
			}
			cells[i] = record.Tensors.Get(c.Spec.Name)
			if c.ByRow && !cells[i].IsNone() {
				cells[i] = rowOf(cells[i], row)
			}
		}
		if err := write(cells); err != nil {
			return err
		}
	}
	return nil
}

func (l Layout) count(record format.Record) (int, error) {
	if record.Err != nil && slices.ContainsFunc(l, func(c Column) bool { return c.ByRow }) {
		return max(record.Rows, 1), nil
	}
	rows := 0
	for _, c := range l {
		t := record.Tensors.Get(c.Spec.Name)
		if !c.ByRow || t.IsNone() {
			continue
		}
		own := t.Dim(0)
		if t.Type() == tensor.SequenceType {
			own = t.Len()
		}
		if own == 0 || own != 1 && own != record.Rows || rows != 0 && own != rows {
			return 0, fmt.Errorf("line %d: the output %v does not have one row for each row of the request; --batch-axis %s=-1 keeps all of it in one row, as does JSON Lines", record.Line, t, t.Name())
		}
		rows = own
	}
	return max(rows, 1), nil
}

func rowOf(t tensor.Tensor, row int) tensor.Tensor {
	if t.Type() == tensor.SequenceType {
		items, _ := tensor.Sequence(t) // the type is known
		return items[row]
	}
	typ, shape, width := t.Type(), t.Shape()[1:], t.Len()/t.Dim(0)
	switch {
	case typ == tensor.String:
		texts := layout.Strings(t)
		return tensor.New(t.Name(), texts[row*width:][:width], shape...)
	case typ.Bits() < 8: // A row may start inside a byte.
		b := element.NewBuilder(typ, width)
		for i := range width {
			_ = b.Append(typ, t.Bytes(), row*width+i) // a type holds its own values
		}
		return b.Tensor(t.Name(), shape)
	}
	size := typ.ByteSize(width)
	return tensor.FromBytes(t.Name(), typ, t.Bytes()[row*size:][:size], shape...)
}

// ErrorText returns the cell of [ErrorColumn].
func ErrorText(record format.Record) string {
	if record.Err == nil {
		return ""
	}
	return fmt.Sprintf("line %d: %v", record.Line, record.Err)
}

// CheckNames refuses a table of answers in which two columns would have one name.
func CheckNames(names []string) error {
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] {
			return fmt.Errorf("two columns of the answers would be named %s; leave one out of --keep or --outputs, or write JSON Lines", element.Quote(name))
		}
		seen[name] = true
	}
	return nil
}
