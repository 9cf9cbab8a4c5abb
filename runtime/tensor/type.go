package tensor

import "fmt"

// Type says what a [Tensor] holds. The element types carry ONNX's own codes.
type Type int32

// The element types. Those from Float8E4M3FN on have no Go type: make them with
// [FromBytes] and read them with [Tensor.Bytes].
const (
	Undefined Type = iota
	Float32
	Uint8
	Int8
	Uint16
	Int16
	Int32
	Int64
	String
	Bool
	Float16
	Float64
	Uint32
	Uint64
	Complex64
	Complex128
	BFloat16
	Float8E4M3FN
	Float8E4M3FNUZ
	Float8E5M2
	Float8E5M2FNUZ
	Uint4
	Int4
	Float4E2M1
	Float8E8M0
	Uint2
	Int2
)

// The types of values that hold other tensors.
const (
	SequenceType Type = -1 - iota
	MapType
)

// Element is a Go type that a tensor can hold.
type Element interface {
	float32 | float64 | F16 | BF16 | complex64 | complex128 |
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | bool | string
}

var elementTypes = [...]struct {
	name string
	bits int
}{
	Undefined: {"undefined", 0}, String: {"string", 0}, Bool: {"bool", 8},
	Float16: {"float16", 16}, BFloat16: {"bfloat16", 16}, Float32: {"float32", 32}, Float64: {"float64", 64},
	Complex64: {"complex64", 64}, Complex128: {"complex128", 128},
	Int2: {"int2", 2}, Int4: {"int4", 4}, Int8: {"int8", 8},
	Int16: {"int16", 16}, Int32: {"int32", 32}, Int64: {"int64", 64},
	Uint2: {"uint2", 2}, Uint4: {"uint4", 4}, Uint8: {"uint8", 8},
	Uint16: {"uint16", 16}, Uint32: {"uint32", 32}, Uint64: {"uint64", 64},
	Float8E4M3FN: {"float8e4m3fn", 8}, Float8E4M3FNUZ: {"float8e4m3fnuz", 8},
	Float8E5M2: {"float8e5m2", 8}, Float8E5M2FNUZ: {"float8e5m2fnuz", 8},
	Float8E8M0: {"float8e8m0", 8}, Float4E2M1: {"float4e2m1", 4},
}

// String returns the type's name, such as "float32".
func (t Type) String() string {
	switch {
	case t == SequenceType:
		return "sequence"
	case t == MapType:
		return "map"
	case uint(t) < uint(len(elementTypes)):
		return elementTypes[t].name
	}
	return fmt.Sprintf("type(%d)", int32(t))
}

// Bits returns the width of one element, or 0 for a type without a fixed
// width: strings, sequences, maps and unknown codes.
func (t Type) Bits() int {
	if uint(t) < uint(len(elementTypes)) {
		return elementTypes[t].bits
	}
	return 0
}

// ByteSize returns the bytes that count elements take. Elements narrower than a
// byte are packed, the first in the lowest bits.
func (t Type) ByteSize(count int) int { return (count*t.Bits() + 7) / 8 }

// TypeOf returns the Type of a tensor that holds T.
func TypeOf[T Element]() Type {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *int64:
		return Int64
	case *float64:
		return Float64
	case *F16:
		return Float16
	case *BF16:
		return BFloat16
	case *complex64:
		return Complex64
	case *complex128:
		return Complex128
	case *int8:
		return Int8
	case *int16:
		return Int16
	case *int32:
		return Int32
	case *uint8:
		return Uint8
	case *uint16:
		return Uint16
	case *uint32:
		return Uint32
	case *uint64:
		return Uint64
	case *bool:
		return Bool
	default:
		return String
	}
}
