package tensor

import (
	"math"

	"github.com/x448/float16"
)

// F16 is an element of a [Float16] tensor: the bits of an IEEE 754 half-precision number.
type F16 uint16

// NewF16 rounds f to the nearest F16, ties to even.
func NewF16(f float32) F16 { return F16(float16.Fromfloat32(f).Bits()) }

// Float32 returns h's exact value.
func (h F16) Float32() float32 { return float16.Frombits(uint16(h)).Float32() }

// BF16 is an element of a [BFloat16] tensor: the upper half of a float32's bits.
type BF16 uint16

// NewBF16 rounds f to the nearest BF16, ties to even.
func NewBF16(f float32) BF16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		const quiet = 0x40 // Rounding could carry a NaN's payload into infinity.
		return BF16(bits>>16) | quiet
	}
	return BF16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns b's exact value.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }
