package npy

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Writer joins the values of one output along the first axis of one array. A failed record
// keeps its place, as NaN, zeros or empty strings.
type Writer struct {
	out    io.Writer
	spec   tensor.Spec
	stored tensor.Type
	stack  bool // values have no batch axis to be joined along

	// The header needs the number of rows and the longest string. It is written again at the
	// end or, if that cannot be, the data waits in a spool.
	rewrite io.WriterAt
	spool   *spool
	data    *bufio.Writer

	row          []int // the shape of a row, once started
	started      bool
	rows, failed int // failed rows are owed until started
	longest      int
}

// NewWriter returns a writer of the output that spec describes. rewrite, if not nil, writes into
// what has gone to out. batchFirst says whether the output's first axis can be its batch axis.
func NewWriter(out io.Writer, rewrite io.WriterAt, spec tensor.Spec, batchFirst bool) (*Writer, error) {
	w := &Writer{out: out, spec: spec, stored: spec.Type, stack: !batchFirst, rewrite: rewrite, longest: 1}
	switch typ := spec.Type; {
	case codes[typ] != "" || typ == tensor.String:
	case typ.Bits() == 0:
		return nil, fmt.Errorf("the output %v is not a tensor, and .npy cannot hold it; write JSON Lines, or choose others with --outputs", spec)
	case element.IsFloat(typ):
		w.stored = tensor.Float32
	case element.IsSigned(typ):
		w.stored = tensor.Int8
	default:
		w.stored = tensor.Uint8
	}
	if rewrite == nil || w.stored == tensor.String {
		var err error
		if w.spool, err = newSpool(); err != nil {
			return nil, err
		}
		out = w.spool
	}
	w.data = bufio.NewWriterSize(out, format.BufferSize)
	return w, nil
}

// Write implements [format.Writer].
func (w *Writer) Write(record format.Record) error {
	if record.Err != nil {
		w.failed++
		if !w.stack {
			w.failed += max(record.Rows, 1) - 1
		}
		return nil
	}
	t := record.Tensors.Get(w.spec.Name)
	if t.Type() != w.spec.Type {
		return fmt.Errorf("line %d: there is no value for the output %q, which .npy cannot show; write JSON Lines", record.Line, w.spec.Name)
	}
	rows, row := 1, t.Shape()
	if !w.stack && len(row) > 0 {
		rows, row = row[0], row[1:]
	}
	if rows == 0 {
		return nil
	}
	if w.started && !slices.Equal(row, w.row) {
		return fmt.Errorf("line %d: the rows of the output %q change shape from %v to %v, and a .npy file has one shape; write JSON Lines", record.Line, w.spec.Name, w.row, row)
	}
	if err := w.catchUp(row); err != nil {
		return err
	}
	return w.put(t, rows)
}

// catchUp writes the provisional header and the failed rows.
func (w *Writer) catchUp(row []int) error {
	if !w.started {
		w.started, w.row = true, row
		if w.spool == nil {
			// Zeros, so that a file left by a killed process cannot be loaded.
			if _, err := w.data.Write(make([]byte, len(w.header()))); err != nil {
				return err
			}
		}
	}
	if w.failed == 0 {
		return nil
	}
	filler := tensor.Zeros("", w.stored, w.row...)
	if element.IsFloat(w.stored) {
		b := element.NewBuilder(w.stored, filler.Len())
		for range filler.Len() {
			_ = b.Float(math.NaN()) // every stored type has one
		}
		filler = b.Tensor("", w.row)
	}
	for ; w.failed > 0; w.failed-- {
		if err := w.put(filler, 1); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) put(t tensor.Tensor, rows int) error {
	w.rows += rows
	data := t.Bytes()
	switch {
	case w.stored == tensor.String:
		texts := layout.Strings(t)
		for _, text := range texts {
			w.longest = max(w.longest, utf8.RuneCountInString(text))
			data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
		}
	case w.stored != t.Type():
		b := element.NewBuilder(w.stored, t.Len())
		for i := range t.Len() {
			if err := b.Append(t.Type(), data, i); err != nil {
				return err
			}
		}
		data = b.Tensor("", t.Shape()).Bytes()
	}
	_, err := w.data.Write(data)
	return err
}

func (w *Writer) header() []byte {
	code := codes[w.stored]
	if w.stored == tensor.String {
		code = fmt.Sprint("U", w.longest)
	}
	return encodeHeader(code, append([]int{w.rows}, w.row...))
}

// Flush implements [format.Writer]. Part of an array is of no use.
func (w *Writer) Flush() error { return nil }

// Finish implements [format.Writer].
func (w *Writer) Finish() error {
	var declared []int
	for axis, dim := range w.spec.Shape {
		if axis > 0 || w.stack {
			declared = append(declared, max(dim, 0))
		}
	}
	if err := w.catchUp(declared); err != nil {
		return err
	}
	if err := w.data.Flush(); err != nil {
		return err
	}
	if w.spool == nil {
		_, err := w.rewrite.WriteAt(w.header(), 0)
		return err
	}
	if _, err := w.out.Write(w.header()); err != nil {
		return err
	}
	spooled := io.NewSectionReader(w.spool, 0, math.MaxInt64)
	if w.stored == tensor.String {
		return w.copyStrings(bufio.NewReader(spooled))
	}
	_, err := io.Copy(w.out, spooled)
	return err
}

func (w *Writer) copyStrings(spooled *bufio.Reader) error {
	w.data.Reset(w.out)
	item := make([]byte, 4*w.longest)
	perRow, _ := tensor.Count(w.row) // the shape of real tensors
	for range w.rows * perRow {
		length, err := binary.ReadUvarint(spooled)
		if err != nil {
			return err
		}
		text := make([]byte, length)
		if _, err := io.ReadFull(spooled, text); err != nil {
			return err
		}
		clear(item)
		for i, r := range []rune(string(text)) {
			binary.NativeEndian.PutUint32(item[4*i:], uint32(r))
		}
		if _, err := w.data.Write(item); err != nil {
			return err
		}
	}
	return w.data.Flush()
}

// Close removes temporary files. It leaves the output open.
func (w *Writer) Close() error { return w.spool.close() }
