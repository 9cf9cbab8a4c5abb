// Package npy reads and writes NumPy's .npy files a row at a time, in constant memory.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Magic begins every .npy file.
const Magic = "\x93NUMPY"

const (
	maxHeaderBytes = 1 << 20
	maxRank        = 64
)

var codes = map[tensor.Type]string{
	tensor.Bool: "b1", tensor.Float16: "f2", tensor.Float32: "f4", tensor.Float64: "f8", tensor.Complex64: "c8", tensor.Complex128: "c16",
	tensor.Int8: "i1", tensor.Int16: "i2", tensor.Int32: "i4", tensor.Int64: "i8",
	tensor.Uint8: "u1", tensor.Uint16: "u2", tensor.Uint32: "u4", tensor.Uint64: "u8",
}

var hostOrder = func() byte {
	if binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
		return '<'
	}
	return '>'
}()

// header describes the array of a file.
type header struct {
	typ      tensor.Type
	itemSize int
	unit     int  // the bytes that a change of byte order reverses: 4 for text, 1 for byte strings
	swapped  bool // not in this machine's byte order
	fortran  bool
	shape    []int
	size     int64 // of the header itself
	dataSize int64
}

// The header is a Python dictionary with just these keys.
var (
	descrField = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([^'"]*)['"]|\[)`)
	orderField = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeField = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([\d\s,L]*)\)`)
)

var errShortHeader = errors.New("the file is cut short within its header")

func readHeader(r io.Reader) (header, error) {
	read := func(n int) ([]byte, error) {
		b := make([]byte, n)
		_, err := io.ReadFull(r, b)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errShortHeader
		}
		return b, err
	}
	start, err := read(len(Magic) + 2)
	switch {
	case strings.HasPrefix(string(start), "PK"):
		return header{}, errors.New("it is a .npz archive; unzip it, and give each array as --input NAME=FILE.npy")
	case !strings.HasPrefix(string(start), Magic) && (err == nil || errors.Is(err, errShortHeader)):
		return header{}, errors.New("it is not a .npy file, as numpy.save writes them")
	case err != nil:
		return header{}, err
	}
	major, minor := int(start[6]), start[7]
	if major < 1 || major > 3 || minor != 0 {
		return header{}, fmt.Errorf("its .npy version is %d.%d; versions 1.0, 2.0 and 3.0 can be read", major, minor)
	}
	lengthField, err := read(min(2*major, 4))
	if err != nil {
		return header{}, err
	}
	length := binary.LittleEndian.Uint32(append(slices.Clone(lengthField), 0, 0))
	if length > maxHeaderBytes {
		return header{}, fmt.Errorf("its header of %d bytes is above the limit of 1 MiB", length)
	}
	text, err := read(int(length))
	if err != nil {
		return header{}, err
	}
	h, err := parseHeader(string(text))
	h.size = int64(len(start) + len(lengthField) + len(text))
	return h, err
}

func parseHeader(text string) (h header, err error) {
	descr, order, shape := descrField.FindStringSubmatch(text), orderField.FindStringSubmatch(text), shapeField.FindStringSubmatch(text)
	if descr == nil || order == nil || shape == nil {
		return h, fmt.Errorf("its header is damaged: %s", element.Quote(text))
	}
	if err := h.parseType(descr[1]); err != nil {
		return h, err
	}
	for _, field := range strings.Fields(strings.NewReplacer(",", " ", "L", "").Replace(shape[1])) {
		dim, err := strconv.Atoi(field)
		h.shape = append(h.shape, dim)
		if err != nil || len(h.shape) > maxRank {
			return h, fmt.Errorf("its shape %s is too large", element.Quote(shape[1]))
		}
	}
	h.fortran = order[1] == "True" && len(h.shape) > 1
	count, err := tensor.Count(h.shape)
	if err != nil || count > math.MaxInt64/2/h.itemSize {
		return h, fmt.Errorf("its shape %v is too large", h.shape)
	}
	h.dataSize = int64(count * h.itemSize)
	if len(h.shape) > 0 && h.shape[0] == 0 {
		return h, nil // no rows, of any size
	}
	return h, element.CheckEmpty(h.shape)
}

func (h *header) parseType(descr string) error {
	code := strings.TrimLeft(descr, "<>|=")
	if code == "" {
		return errors.New("it holds a structured array; save each field as a plain array")
	}
	h.swapped = (descr[0] == '<' || descr[0] == '>') && descr[0] != hostOrder
	for typ, known := range codes {
		if known == code {
			h.typ, h.itemSize, h.unit = typ, typ.ByteSize(1), typ.ByteSize(1)
			if element.IsComplex(typ) {
				h.unit /= 2
			}
			return nil
		}
	}
	switch length, err := strconv.ParseUint(code[1:], 10, 28); {
	case code[0] == 'O':
		return errors.New("it holds pickled Python objects, which are never loaded; save array.astype(str) or a numeric array")
	case code[0] != 'U' && code[0] != 'S' || err != nil || length == 0:
		return fmt.Errorf("its dtype %s has no ONNX counterpart; convert it with astype", element.Quote(descr))
	default:
		h.typ, h.unit = tensor.String, 1
		if code[0] == 'U' {
			h.unit = 4
		}
		h.itemSize = int(length) * h.unit
		return nil
	}
}

// encodeHeader returns a header of version 1.0, whose size does not depend on shape[0].
func encodeHeader(code string, shape []int) []byte {
	var dims strings.Builder
	for _, dim := range shape {
		fmt.Fprintf(&dims, "%d, ", dim)
	}
	tuple := strings.TrimSuffix(dims.String(), " ")
	if len(shape) > 1 {
		tuple = strings.TrimSuffix(tuple, ",")
	}
	text := fmt.Sprintf("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s), }", hostOrder, code, tuple)
	const prefix, mostDigits, alignment = len(Magic) + 4, 20, 64
	size := (prefix + len(text) - len(strconv.Itoa(shape[0])) + mostDigits + alignment) / alignment * alignment
	encoded := binary.LittleEndian.AppendUint16([]byte(Magic+"\x01\x00"), uint16(size-prefix))
	return fmt.Appendf(encoded, "%-*s\n", size-prefix-1, text)
}
