// Package element builds tensors from elements of any type, and reads them out again.
package element

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// UintAt returns the bits of element i of data, for a type of up to 64 bits.
func UintAt(typ tensor.Type, data []byte, i int) uint64 {
	switch width := typ.Bits(); width {
	case 64:
		return binary.NativeEndian.Uint64(data[8*i:])
	case 32:
		return uint64(binary.NativeEndian.Uint32(data[4*i:]))
	case 16:
		return uint64(binary.NativeEndian.Uint16(data[2*i:]))
	default:
		return uint64(data[i*width/8]>>(i*width%8)) & (1<<width - 1)
	}
}

// IntAt returns element i of data, of a signed integer type.
func IntAt(typ tensor.Type, data []byte, i int) int64 {
	spare := 64 - typ.Bits()
	return int64(UintAt(typ, data, i)) << spare >> spare
}

// FloatAt returns element i of data, of a floating-point type.
func FloatAt(typ tensor.Type, data []byte, i int) float64 {
	switch bits := UintAt(typ, data, i); typ {
	case tensor.Float64:
		return math.Float64frombits(bits)
	case tensor.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case tensor.Float16:
		return float64(tensor.F16(bits).Float32())
	case tensor.BFloat16:
		return float64(tensor.BF16(bits).Float32())
	default:
		return minifloats[typ][bits]
	}
}

// ComplexAt returns element i of data, of a complex type.
func ComplexAt(typ tensor.Type, data []byte, i int) complex128 {
	part := tensor.Float64
	if typ == tensor.Complex64 {
		part = tensor.Float32
	}
	return complex(FloatAt(part, data, 2*i), FloatAt(part, data, 2*i+1))
}

// Append adds element i of data, of a numeric type, converting it.
func (b *Builder) Append(typ tensor.Type, data []byte, i int) error {
	switch {
	case IsFloat(typ):
		return b.Float(FloatAt(typ, data, i))
	case IsSigned(typ):
		return b.Int(IntAt(typ, data, i))
	case IsComplex(typ):
		b.Complex(ComplexAt(typ, data, i))
		return nil
	}
	return b.Uint(UintAt(typ, data, i))
}

// maxEmptyRows bounds the axes of a tensor without elements, which no file's size bounds.
const maxEmptyRows = 1 << 20

// CheckEmpty refuses a shape that has no elements but would take very long to run or print.
func CheckEmpty(shape []int) error {
	rows, err := tensor.Count(slices.DeleteFunc(slices.Clone(shape), func(size int) bool { return size == 0 }))
	if slices.Contains(shape, 0) && (err != nil || rows > maxEmptyRows) {
		return fmt.Errorf("the shape %v is empty, and its other axes are above the limit of %d in all", shape, maxEmptyRows)
	}
	return nil
}

// Quote quotes the start of a value for a message.
func Quote(text string) string {
	if utf8.RuneCountInString(text) > 60 {
		return fmt.Sprintf("%.60q…", text)
	}
	return fmt.Sprintf("%q", text)
}
