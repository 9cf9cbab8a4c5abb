package npy

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Source is the file of one input.
type Source struct {
	Label  string // for messages
	Spec   tensor.Spec
	Stream io.Reader
	File   *os.File // if not nil, Stream reads it from its start
}

// Reader makes a request of each row, along the first axis, of one array for each input.
type Reader struct {
	feeds     []*feed
	row, rows int
}

// feed cuts an array into the values of one input.
type feed struct {
	*array
	Source
	piece []int // the shape of a value
	count int   // its elements
	// once is set if the array is a single value, which goes with every request.
	once  bool
	value tensor.Tensor
	fault error
}

// NewReader reads the files' headers. With whole, all of each array goes into one request.
func NewReader(sources []Source, schema format.Schema, whole bool) (_ *Reader, err error) {
	r := &Reader{rows: 1}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	var first *feed
	for _, source := range sources {
		a, err := openArray(source)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Label, err)
		}
		f := &feed{array: a, Source: source}
		r.feeds = append(r.feeds, f)
		switch err := f.plan(schema, whole); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", source.Label, err)
		case f.once:
		case first == nil:
			first, r.rows = f, f.shape[0]
		case f.shape[0] != r.rows:
			return nil, fmt.Errorf("%s has %d rows, but %s has %d", first.Label, r.rows, f.Label, f.shape[0])
		}
	}
	return r, nil
}

func (f *feed) plan(schema format.Schema, whole bool) error {
	spec := f.Spec
	if spec.Elem != nil || (f.typ == tensor.String) != (spec.Type == tensor.String) || element.IsComplex(f.typ) && !element.IsComplex(spec.Type) {
		return fmt.Errorf("an array of %v cannot be converted for %v", f.typ, spec)
	}
	fits := func(shape []int) bool {
		return spec.AnyRank || slices.EqualFunc(spec.Shape, shape, func(want, got int) bool { return want < 0 || want == got })
	}
	f.once = whole || len(f.shape) == 0
	if !f.once {
		f.piece = schema.Fit(spec, slices.Clone(f.shape[1:]))
		if spec.AnyRank {
			f.piece = slices.Insert(f.piece, 0, 1)
		}
		f.once = !fits(f.piece)
	}
	if f.once {
		f.piece = schema.Fit(spec, slices.Clone(f.shape))
	}
	if !fits(f.piece) {
		return fmt.Errorf("neither an array of shape %v nor its rows fit %v", f.shape, spec)
	}
	var err error
	if f.count, err = tensor.Count(f.piece); err != nil || f.count > format.MaxRecordBytes/f.itemSize {
		return fmt.Errorf("a request of shape %v is above the limit of %d MiB", f.piece, format.MaxRecordBytes>>20)
	}
	return nil
}

// Rows returns the number of requests.
func (r *Reader) Rows() int { return r.rows }

// Read implements [format.Reader].
func (r *Reader) Read() (format.Record, error) {
	if r.row == r.rows {
		for _, f := range r.feeds {
			if err := f.checkEnd(); err != nil && (r.rows > 0 || !f.once) {
				return format.Record{}, fmt.Errorf("%s: %w", f.Label, err)
			}
		}
		return format.Record{}, io.EOF
	}
	r.row++
	record := format.Record{Line: r.row}
	for _, f := range r.feeds {
		if !f.once || r.row == 1 {
			raw, err := f.next(f.count)
			if err != nil {
				return format.Record{}, fmt.Errorf("%s: row %d: %w", f.Label, r.row, err)
			}
			f.value, f.fault = f.convert(raw, f.Spec, f.piece)
		}
		record.Tensors, record.Err = append(record.Tensors, f.value), errors.Join(record.Err, f.fault)
	}
	if record.Err != nil {
		record.Tensors = nil
	}
	return record, nil
}

// Close removes temporary files. It leaves the sources open.
func (r *Reader) Close() (err error) {
	for _, f := range r.feeds {
		err = errors.Join(err, f.spool.close())
	}
	return err
}
