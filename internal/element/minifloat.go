package element

import (
	"math"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// minifloats gives the value of every code of the floating-point types of 8 bits or fewer.
var minifloats = func() map[tensor.Type][]float64 {
	nan, inf := math.NaN(), math.Inf(1)
	powers := make([]float64, 256)
	for code := range powers {
		powers[code] = math.Ldexp(1, code-127)
	}
	powers[0xff] = nan
	return map[tensor.Type][]float64{
		tensor.Float8E4M3FN:   minifloat(4, 3, 7, map[int]float64{0x7f: nan, 0xff: nan}),
		tensor.Float8E4M3FNUZ: minifloat(4, 3, 8, map[int]float64{0x80: nan}),
		tensor.Float8E5M2:     minifloat(5, 2, 15, map[int]float64{0x7c: inf, 0x7d: nan, 0x7e: nan, 0x7f: nan, 0xfc: -inf, 0xfd: nan, 0xfe: nan, 0xff: nan}),
		tensor.Float8E5M2FNUZ: minifloat(5, 2, 16, map[int]float64{0x80: nan}),
		tensor.Float4E2M1:     minifloat(2, 1, 1, nil),
		tensor.Float8E8M0:     powers,
	}
}()

func minifloat(exponentBits, fractionBits, bias int, special map[int]float64) []float64 {
	half := 1 << (exponentBits + fractionBits)
	values := make([]float64, 2*half)
	for code := range half {
		exponent, fraction := code>>fractionBits, code&(1<<fractionBits-1)
		if exponent > 0 {
			fraction += 1 << fractionBits
		}
		values[code] = math.Ldexp(float64(fraction), max(exponent, 1)-bias-fractionBits)
		values[half+code] = -values[code]
	}
	for code, value := range special {
		values[code] = value
	}
	return values
}

// nearest returns the code whose value is nearest to f, ties to even, unless f lies outside the values.
func nearest(values []float64, f float64) (code int, ok bool) {
	var below, above bool
	distance := math.Inf(1)
	for c, v := range values {
		if math.Float64bits(v) == math.Float64bits(f) || math.IsNaN(v) && math.IsNaN(f) {
			return c, true
		}
		if math.IsInf(v, 0) {
			continue
		}
		below, above = below || v <= f, above || v >= f
		if d := math.Abs(v - f); d < distance || d == distance && c%2 == 0 && math.Signbit(v) == math.Signbit(f) {
			code, distance = c, d
		}
	}
	return code, below && above
}
