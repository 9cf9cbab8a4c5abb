package npy

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// array yields the elements of a file in row-major order.
type array struct {
	header
	data  io.Reader
	rest  io.Reader // what follows the data
	spool *spool
}

func openArray(source Source) (_ *array, err error) {
	h, err := readHeader(source.Stream)
	if err != nil {
		return nil, err
	}
	a := &array{header: h, data: source.Stream, rest: source.Stream}
	var stored *io.SectionReader
	if source.File != nil {
		if info, err := source.File.Stat(); err == nil && info.Mode().IsRegular() {
			stored = io.NewSectionReader(source.File, h.size, info.Size()-h.size)
		}
	}
	if stored == nil && h.fortran {
		// The first row ends near the end of the file.
		if a.spool, err = newSpool(); err != nil {
			return nil, err
		}
		size, err := io.Copy(a.spool, io.LimitReader(source.Stream, h.dataSize+1))
		if err != nil {
			return nil, errors.Join(err, a.spool.close())
		}
		stored = io.NewSectionReader(a.spool, 0, size)
	}
	switch {
	case stored == nil:
		return a, nil
	case stored.Size() < h.dataSize:
		return nil, errors.Join(fmt.Errorf("the file is cut short: shape %v needs %d bytes of data, and it has %d", h.shape, h.dataSize, stored.Size()), a.spool.close())
	case stored.Size() > h.dataSize:
		return nil, errors.Join(errTrailing, a.spool.close())
	case h.fortran:
		a.data, a.rest = &transposed{header: h, stored: stored}, strings.NewReader("")
	}
	return a, nil
}

var errTrailing = errors.New("the file goes on after its array; save one array to a file")

// next returns the bytes of so many elements, in this machine's byte order.
func (a *array) next(count int) ([]byte, error) {
	// The buffer grows as data arrives, so a false header costs no memory.
	size := count * a.itemSize
	raw := make([]byte, 0, (min(size, 16<<20)+16)&^15)
	for len(raw) < size {
		raw = slices.Grow(raw, 1)
		n, err := io.ReadFull(a.data, raw[len(raw):min(cap(raw), size)])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("the file is cut short of its shape %v", a.shape)
		} else if err != nil {
			return nil, err
		}
		raw = raw[:len(raw)+n]
	}
	if a.swapped {
		for unit := range slices.Chunk(raw, a.unit) {
			slices.Reverse(unit)
		}
	}
	return raw, nil
}

func (a *array) checkEnd() error {
	if n, _ := io.ReadFull(a.rest, make([]byte, 1)); n > 0 {
		return errTrailing
	}
	return nil
}

// convert makes a tensor for spec of what next returned.
func (a *array) convert(raw []byte, spec tensor.Spec, shape []int) (tensor.Tensor, error) {
	if a.typ == spec.Type && a.typ != tensor.String && a.typ != tensor.Bool {
		return tensor.FromBytes(spec.Name, a.typ, raw, shape...), nil
	}
	count := len(raw) / a.itemSize
	b := element.NewBuilder(spec.Type, count)
	for i := range count {
		var err error
		if a.typ == tensor.String {
			err = b.Text(a.text(raw[i*a.itemSize:][:a.itemSize]))
		} else {
			err = b.Append(a.typ, raw, i)
		}
		if err != nil {
			return tensor.Tensor{}, fmt.Errorf("input %q: %w", spec.Name, err)
		}
	}
	return b.Tensor(spec.Name, shape), nil
}

func (a *array) text(item []byte) string {
	if a.unit == 4 {
		var decoded []byte
		for unit := range slices.Chunk(item, 4) {
			decoded = utf8.AppendRune(decoded, rune(binary.NativeEndian.Uint32(unit)))
		}
		item = decoded
	}
	return strings.TrimRight(string(item), "\x00")
}

// transposed reads an array in Fortran order, a block of rows at a time.
type transposed struct {
	header
	stored        io.ReaderAt
	row           int
	block, unread []byte
}

const blockBytes = 16 << 20

func (t *transposed) Read(p []byte) (int, error) {
	if len(t.unread) == 0 {
		if err := t.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *transposed) fill() error {
	total, item := t.shape[0], t.itemSize
	if t.row == total || t.dataSize == 0 {
		return io.EOF
	}
	rowBytes := int(t.dataSize) / total
	rows := min(max(blockBytes/rowBytes, 1), total-t.row)
	t.block = slices.Grow(t.block[:0], rows*rowBytes)[:rows*rowBytes]
	// Each place in a row has a run of its own in the file, with that element of every row.
	run, index := make([]byte, rows*item), make([]int, len(t.shape))
	// Short runs lie so close that one pass over the file beats a call for each.
	var pass *bufio.Reader
	if total*item <= 4096 {
		pass = bufio.NewReaderSize(io.NewSectionReader(t.stored, int64(t.row*item), t.dataSize), format.BufferSize)
	}
	for place := range rowBytes / item {
		var err error
		if pass == nil {
			_, err = t.stored.ReadAt(run, int64((place*total+t.row)*item))
		} else if _, err = io.ReadFull(pass, run); err == nil {
			_, _ = pass.Discard((total - rows) * item) // the last gap is short, and another fault shows at the next read
		}
		if err != nil {
			return err
		}
		at := 0
		for axis := 1; axis < len(index); axis++ {
			at = at*t.shape[axis] + index[axis]
		}
		for row := range rows {
			copy(t.block[row*rowBytes+at*item:], run[row*item:][:item])
		}
		for axis := 1; axis < len(index); axis++ {
			index[axis]++
			if index[axis] < t.shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
	t.row, t.unread = t.row+rows, t.block
	return nil
}

// spool is a temporary file.
type spool struct {
	*os.File
	unlinked bool
}

func newSpool() (*spool, error) {
	file, err := os.CreateTemp("", "ortlane-*.spool")
	if err != nil {
		return nil, err
	}
	// Where an open file can be removed, not even a killed process leaves it behind.
	return &spool{file, os.Remove(file.Name()) == nil}, nil
}

func (s *spool) close() error {
	if s == nil {
		return nil
	}
	err := s.Close()
	if !s.unlinked {
		err = errors.Join(err, os.Remove(s.Name()))
	}
	return err
}
