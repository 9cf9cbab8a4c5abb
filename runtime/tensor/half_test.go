package tensor_test

import (
	"math"
	"testing"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// checkHalf goes through all finite values of a 16-bit format, by IEEE 754's formula, and
// the points at and beside the middle of each two neighbours.
func checkHalf[H interface {
	~uint16
	Float32() float32
}](t *testing.T, round func(float32) H, fractionBits int) {
	bias, infinity := 1<<(14-fractionBits)-1, H(0x7fff>>fractionBits<<fractionBits)
	value := func(h H) float64 {
		exponent, fraction := int(h)>>fractionBits, float64(int(h)&(1<<fractionBits-1))
		if exponent > 0 {
			fraction += float64(int(1) << fractionBits)
		}
		return math.Ldexp(fraction, max(exponent, 1)-bias-fractionBits)
	}
	for h := range infinity {
		exact, middle := float32(value(h)), float32((value(h)+value(h+1))/2)
		if h.Float32() != exact || (h|0x8000).Float32() != -exact {
			t.Fatalf("%#x is %v, want %v", h, h.Float32(), exact)
		}
		for f, want := range map[float32]H{exact: h, math.Nextafter32(middle, 0): h, middle: h + h&1, math.Nextafter32(middle, math.MaxFloat32): h + 1} {
			if round(f) != want || round(-f) != want|0x8000 {
				t.Fatalf("%v rounds to %#x, want %#x", f, round(f), want)
			}
		}
	}
	if inf := float32(math.Inf(1)); round(inf) != infinity || infinity.Float32() != inf {
		t.Error("infinity is lost")
	}
	for _, bits := range []uint32{0x7f800001, 0x7fc00000, 0x7fffffff, 0xffffffff} {
		if got := round(math.Float32frombits(bits)).Float32(); !math.IsNaN(float64(got)) {
			t.Errorf("the NaN %#x becomes %v", bits, got)
		}
	}
}

func TestF16(t *testing.T)  { checkHalf(t, tensor.NewF16, 10) }
func TestBF16(t *testing.T) { checkHalf(t, tensor.NewBF16, 7) }
