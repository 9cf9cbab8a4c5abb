package oip

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Raw data is little-endian, as every supported platform is.

const (
	// LengthBytes is the size of the length before each string.
	LengthBytes = 4
	// MaxRank bounds the axes of a tensor.
	MaxRank = 64
)

// RawSize returns the bytes that [AppendRaw] appends.
func RawSize(t tensor.Tensor) int {
	size := len(t.Bytes())
	for _, s := range layout.Strings(t) {
		size += LengthBytes + len(s)
	}
	return size
}

// AppendRaw appends the elements of t.
func AppendRaw(dst []byte, t tensor.Tensor) []byte {
	dst = append(dst, t.Bytes()...)
	for _, s := range layout.Strings(t) {
		dst = append(binary.LittleEndian.AppendUint32(dst, uint32(len(s))), s...)
	}
	return dst
}

// ViewRaw is [CopyRaw], but shares data if it is aligned for the type.
func ViewRaw(name string, typ tensor.Type, shape []int, data []byte) (tensor.Tensor, error) {
	return fromRaw(name, typ, shape, data, uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(max(typ.Bits()/8, 1)) == 0)
}

// CopyRaw reads what [AppendRaw] wrote. It allocates only once the bytes are known to be there,
// whatever the shape claims.
func CopyRaw(name string, typ tensor.Type, shape []int, data []byte) (tensor.Tensor, error) {
	return fromRaw(name, typ, shape, data, false)
}

func fromRaw(name string, typ tensor.Type, shape []int, data []byte, share bool) (t tensor.Tensor, err error) {
	count, err := tensor.Count(shape)
	switch {
	case err != nil:
		return t, err
	case typ == tensor.String:
		return strings(name, shape, count, data)
	case typ.Bits() == 0:
		return t, fmt.Errorf("%s has no raw form", Datatype(typ))
	case len(data) != typ.ByteSize(count):
		return t, fmt.Errorf("%s %v takes %d bytes, but binary_data_size is %d", Datatype(typ), slices.Clone(shape), typ.ByteSize(count), len(data))
	case typ == tensor.Bool && len(data) > 0 && slices.Max(data) > 1:
		return t, errors.New("a BOOL is the byte 0 or 1")
	case share:
		t = tensor.FromBytes(name, typ, data, shape...)
	default:
		t = tensor.Zeros(name, typ, shape...)
		copy(t.Bytes(), data)
	}
	return t, t.Err()
}

func strings(name string, shape []int, count int, data []byte) (t tensor.Tensor, err error) {
	mismatch := func() error {
		return fmt.Errorf("its %d bytes are not %d strings, each after its 4-byte length", len(data), count)
	}
	if count > len(data)/LengthBytes {
		return t, mismatch()
	}
	text, elements, at := string(data), make([]string, count), 0
	for i := range elements {
		if len(data)-at < LengthBytes {
			return t, mismatch()
		}
		length := int(binary.LittleEndian.Uint32(data[at:]))
		at += LengthBytes
		if length > len(data)-at {
			return t, mismatch()
		}
		elements[i], at = text[at:at+length], at+length
	}
	if at != len(data) {
		return t, mismatch()
	}
	return tensor.New(name, elements, shape...), nil
}
