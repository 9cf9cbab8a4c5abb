package element

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestIntegersAreExactOrRefused(t *testing.T) {
	types := []tensor.Type{tensor.Int2, tensor.Int4, tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.Uint2, tensor.Uint4, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64}
	rapid.Check(t, func(t *rapid.T) {
		typ := rapid.SampledFrom(types).Draw(t, "type")
		low, end := new(big.Int), new(big.Int).Lsh(big.NewInt(1), uint(typ.Bits()))
		if IsSigned(typ) {
			low.Neg(end.Rsh(end, 1))
		}
		b := NewBuilder(typ, 0)
		for at := 0; at < 9; {
			edge := rapid.SampledFrom([]*big.Int{low, end, new(big.Int)}).Draw(t, "edge")
			n := new(big.Int).Add(edge, big.NewInt(rapid.Int64Range(-2, 2).Draw(t, "offset")))
			err := b.Text(n.String())
			if fits := n.Cmp(low) >= 0 && n.Cmp(end) < 0; fits != (err == nil) {
				t.Fatalf("%v: %v", n, err)
			} else if !fits {
				continue
			}
			got := new(big.Int).SetUint64(UintAt(typ, b.data, at))
			if IsSigned(typ) {
				got.SetInt64(IntAt(typ, b.data, at))
			}
			at++
			if got.Cmp(n) != 0 {
				t.Fatalf("got %v, want %v", got, n)
			}
		}
	})
}

func TestText(t *testing.T) {
	for _, c := range []struct {
		typ        tensor.Type
		text, says string
	}{
		{tensor.Int64, "3.0", ""}, {tensor.Int64, "1e3", ""}, {tensor.Bool, "TRUE", ""}, {tensor.Float16, "65504", ""},
		{tensor.Int64, "1.5", "not a whole number"}, {tensor.Int64, "1.00000000000000000001", "not a whole number"},
		{tensor.Int64, "1.23457E+18", "rounded"}, {tensor.Int64, "NaN", "not a whole number"}, {tensor.Int32, "1e999999999", "range"},
		{tensor.Float32, "1e39", "range"}, {tensor.Float16, "70000", "range"}, {tensor.Float8E4M3FN, "500", "range"},
		{tensor.Float32, "0x10", "not a number"}, {tensor.Float32, "1_000", "not a number"},
		{tensor.Bool, "2", "not true"}, {tensor.String, "\xfc", "--encoding"},
	} {
		err := NewBuilder(c.typ, 1).Text(c.text)
		if (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%v %q: got %v, want %q", c.typ, c.text, err, c.says)
		}
	}
}

// The values are those of ONNX's description of the types.
func TestMinifloats(t *testing.T) {
	for _, c := range []struct {
		typ         tensor.Type
		least, most float64
		mostCode    int
	}{
		{tensor.Float8E4M3FN, 0x1p-9, 448, 0x7e}, {tensor.Float8E4M3FNUZ, 0x1p-10, 240, 0x7f},
		{tensor.Float8E5M2, 0x1p-16, 57344, 0x7b}, {tensor.Float8E5M2FNUZ, 0x1p-17, 57344, 0x7f}, {tensor.Float4E2M1, 0.5, 6, 7},
	} {
		values := minifloats[c.typ]
		if values[1] != c.least || values[c.mostCode] != c.most {
			t.Errorf("%v runs from %v to %v", c.typ, values[1], values[c.mostCode])
		}
		for code := range c.mostCode {
			tie := (values[code] + values[code+1]) / 2
			for f, want := range map[float64]int{values[code]: code, tie: code + code%2, math.Nextafter(tie, 0): code} {
				if got, ok := nearest(values, f); got != want || !ok {
					t.Errorf("%v: %v became code %d, want %d", c.typ, f, got, want)
				}
			}
		}
	}
}
