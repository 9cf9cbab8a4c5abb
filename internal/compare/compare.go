// Package compare decides whether two model results agree.
package compare

import (
	"bytes"
	"fmt"
	"math"
	"math/cmplx"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Lists returns nil if got and want hold the same names in the same order and their
// tensors agree as for [Tensors]. An unnamed tensor in want matches any name.
func Lists(got, want tensor.List, atol, rtol float64) error {
	if len(got) != len(want) {
		return fmt.Errorf("got %d tensors %v, want %d %v", len(got), got, len(want), want)
	}
	for i := range want {
		if name := want[i].Name(); name != "" && name != got[i].Name() {
			return fmt.Errorf("tensor %d: got %q, want %q", i, got[i].Name(), name)
		}
		if err := Tensors(got[i], want[i], atol, rtol); err != nil {
			return fmt.Errorf("tensor %q: %w", got[i].Name(), err)
		}
	}
	return nil
}

// Tensors returns nil if got and want agree in type, shape and elements, and otherwise
// describes the first difference. Names are ignored, as is the order of a map's entries.
//
// Floating-point elements of 16 bits or more agree if |got-want| <= atol + rtol*|want|;
// NaN matches NaN, and an infinity only itself. Narrower floats must be equal or both
// NaN, and all other elements equal.
func Tensors(got, want tensor.Tensor, atol, rtol float64) error {
	switch {
	case got.Err() != nil:
		return got.Err()
	case want.Err() != nil:
		return want.Err()
	case got.Type() != want.Type():
		return fmt.Errorf("got type %v, want %v", got.Type(), want.Type())
	case !slices.Equal(got.Shape(), want.Shape()):
		return fmt.Errorf("got shape %v, want %v", got.Shape(), want.Shape())
	case got.Len() != want.Len():
		return fmt.Errorf("got a %v of %d, want %d", got.Type(), got.Len(), want.Len())
	}
	tol := tolerance{atol, rtol}
	switch want.Type() {
	case tensor.Undefined:
		return nil
	case tensor.SequenceType:
		return tol.sequences(got, want)
	case tensor.MapType:
		return tol.maps(got, want)
	}
	if want.Type() != tensor.String && bytes.Equal(got.Bytes(), want.Bytes()) {
		return nil
	}
	differ := tol.elements(got, want)
	for i := range want.Len() {
		if err := differ(i, i); err != nil {
			return fmt.Errorf("element %d: %w", i, err)
		}
	}
	return nil
}

type tolerance struct{ atol, rtol float64 }

func (t tolerance) sequences(got, want tensor.Tensor) error {
	// The types are checked, so these cannot fail.
	gotItems, _ := tensor.Sequence(got)
	wantItems, _ := tensor.Sequence(want)
	for i := range wantItems {
		if err := Tensors(gotItems[i], wantItems[i], t.atol, t.rtol); err != nil {
			return fmt.Errorf("item %d: %w", i, err)
		}
	}
	return nil
}

func (t tolerance) maps(got, want tensor.Tensor) error {
	gotKeys, gotValues, _ := tensor.Entries(got)
	wantKeys, wantValues, _ := tensor.Entries(want)
	if gotKeys.Type() != wantKeys.Type() || gotValues.Type() != wantValues.Type() {
		return fmt.Errorf("got a map from %v to %v, want from %v to %v", gotKeys.Type(), gotValues.Type(), wantKeys.Type(), wantValues.Type())
	}
	if wantKeys.Type() == tensor.String {
		return entries(data[string](gotKeys), data[string](wantKeys), t.elements(gotValues, wantValues))
	}
	return entries(data[int64](gotKeys), data[int64](wantKeys), t.elements(gotValues, wantValues))
}

func entries[K comparable](got, want []K, differ difference) error {
	places := make(map[K]int, len(got))
	for i, key := range got {
		places[key] = i
	}
	for j, key := range want {
		i, ok := places[key]
		if !ok {
			return fmt.Errorf("key %#v is missing", key)
		}
		if err := differ(i, j); err != nil {
			return fmt.Errorf("key %#v: %w", key, err)
		}
	}
	return nil
}

// difference compares element i of what was got with element j of what is wanted.
type difference func(i, j int) error

func (t tolerance) elements(got, want tensor.Tensor) difference {
	switch want.Type() {
	case tensor.Float32:
		return near(t, got, want, func(x float32) float64 { return float64(x) })
	case tensor.Float64:
		return near(t, got, want, func(x float64) float64 { return x })
	case tensor.Float16:
		return near(t, got, want, func(x tensor.F16) float64 { return float64(x.Float32()) })
	case tensor.BFloat16:
		return near(t, got, want, func(x tensor.BF16) float64 { return float64(x.Float32()) })
	case tensor.Complex64:
		return by(at[complex64](got), at[complex64](want), func(g, w complex64) bool { return t.complexes(complex128(g), complex128(w)) })
	case tensor.Complex128:
		return by(at[complex128](got), at[complex128](want), t.complexes)
	case tensor.String:
		return exact[string](got, want)
	case tensor.Bool:
		return exact[bool](got, want)
	case tensor.Int8:
		return exact[int8](got, want)
	case tensor.Int16:
		return exact[int16](got, want)
	case tensor.Int32:
		return exact[int32](got, want)
	case tensor.Int64:
		return exact[int64](got, want)
	case tensor.Uint16:
		return exact[uint16](got, want)
	case tensor.Uint32:
		return exact[uint32](got, want)
	case tensor.Uint64:
		return exact[uint64](got, want)
	}
	return by(bitsAt(got), bitsAt(want), func(g, w byte) bool { return g == w || isNaN8(want.Type(), g) && isNaN8(want.Type(), w) })
}

func (t tolerance) floats(got, want float64) bool {
	if math.IsNaN(want) {
		return math.IsNaN(got)
	}
	return got == want || !math.IsInf(want, 0) && math.Abs(got-want) <= t.atol+t.rtol*math.Abs(want)
}

func (t tolerance) complexes(got, want complex128) bool {
	if cmplx.IsNaN(want) || cmplx.IsInf(want) {
		return t.floats(real(got), real(want)) && t.floats(imag(got), imag(want))
	}
	return cmplx.Abs(got-want) <= t.atol+t.rtol*cmplx.Abs(want)
}

// isNaN8 knows the 8-bit floats that have more than one NaN.
func isNaN8(typ tensor.Type, bits byte) bool {
	magnitude := bits & 0x7F
	return typ == tensor.Float8E4M3FN && magnitude == 0x7F || typ == tensor.Float8E5M2 && magnitude > 0x7C
}

func by[T any](got, want func(int) T, agree func(got, want T) bool) difference {
	return func(i, j int) error {
		if g, w := got(i), want(j); !agree(g, w) {
			return fmt.Errorf("got %v, want %v", g, w)
		}
		return nil
	}
}

func near[T tensor.Element](t tolerance, got, want tensor.Tensor, widen func(T) float64) difference {
	g, w := data[T](got), data[T](want)
	return by(func(i int) float64 { return widen(g[i]) }, func(i int) float64 { return widen(w[i]) }, t.floats)
}

func exact[T tensor.Element](got, want tensor.Tensor) difference {
	return by(at[T](got), at[T](want), func(g, w T) bool { return g == w })
}

// data takes a tensor that is known to hold T.
func data[T tensor.Element](t tensor.Tensor) []T {
	elements, _ := tensor.Data[T](t)
	return elements
}

func at[T tensor.Element](t tensor.Tensor) func(int) T {
	elements := data[T](t)
	return func(i int) T { return elements[i] }
}

// bitsAt reads elements of a byte or less, and so skips a last byte's padding.
func bitsAt(t tensor.Tensor) func(int) byte {
	packed, width := t.Bytes(), t.Type().Bits()
	return func(i int) byte { return packed[i*width/8] >> (i * width % 8) & (0xFF >> (8 - width)) }
}
