package compare_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func of[T tensor.Element](values ...T) tensor.Tensor { return tensor.New("x", values, len(values)) }

func TestTensors(t *testing.T) {
	const same = "<nil>"
	nan, inf := math.NaN(), math.Inf(1)
	raw := func(typ tensor.Type, b byte) tensor.Tensor { return tensor.FromBytes("x", typ, []byte{b}, 1) }
	for i, c := range []struct {
		got, want tensor.Tensor
		result    string
	}{
		{of(101.05, nan, inf), of(100, -nan, inf), same},
		{of(101.2), of(100.0), "element 0"},
		{of(0.0, nan), of(0.0, 1), "element 1"},
		{of(1.0), of(nan), "want NaN"},
		{of(1e300), of(inf), "want +Inf"},
		{of(-inf), of(inf), "want +Inf"},
		{of[float32](0.05), of[float32](0), same},
		{of(tensor.NewF16(1.05)), of(tensor.NewF16(1)), same},
		{of(tensor.NewBF16(2)), of(tensor.NewBF16(1)), "got 2"},
		{of(1 + 0.05i), of(1 + 0i), same},
		{of[complex64](1 + 1i), of[complex64](1), "element 0"},
		{of[int64](1 << 60), of[int64](1<<60 + 1), "element 0"},
		{of("a", "b"), of("a", "c"), "element 1"},
		{raw(tensor.Int4, 0xF3), raw(tensor.Int4, 0x03), same},
		{raw(tensor.Int4, 0x04), raw(tensor.Int4, 0x03), "element 0"},
		{raw(tensor.Float8E5M2, 0x7D), raw(tensor.Float8E5M2, 0xFF), same},
		{raw(tensor.Float8E5M2, 0x7C), raw(tensor.Float8E5M2, 0xFF), "element 0"},
		{of[int32](1), of[int64](1), "type"},
		{tensor.New("x", []bool{true}), of(true), "shape"},
		{tensor.None("x"), tensor.None("y"), same},
		{tensor.List{}.Get("x"), tensor.None("x"), "not found"},
		{tensor.NewSequence("x"), tensor.NewSequence("x", of(1.0)), "of 0"},
		{tensor.NewSequence("x", of(2.0)), tensor.NewSequence("x", of(1.0)), "item 0"},
		{tensor.NewMap("x", of("a", "b"), of(1.0, 2)), tensor.NewMap("x", of("b", "a"), of(2.0, 1)), same},
		{tensor.NewMap("x", of("a", "b"), of(1.0, 2)), tensor.NewMap("x", of("b", "a"), of(1.0, 2)), `key "b"`},
		{tensor.NewMap("x", of[int64](1), of(1.0)), tensor.NewMap("x", of[int64](2), of(1.0)), "missing"},
	} {
		if err := compare.Tensors(c.got, c.want, 0.1, 0.01); !strings.Contains(fmt.Sprint(err), c.result) {
			t.Errorf("case %d: got %v, want %s", i, err, c.result)
		}
	}
}

func TestEveryTypeNoticesAChange(t *testing.T) {
	for typ := tensor.Float32; typ <= tensor.Int2; typ++ {
		got, want := tensor.Zeros("x", typ, 8), tensor.Zeros("x", typ, 8)
		if data := got.Bytes(); len(data) > 0 {
			data[len(data)-1] = 1
			if compare.Tensors(got, want, 0, 0) == nil {
				t.Errorf("a changed %v passed", typ)
			}
		}
	}
}

func TestLists(t *testing.T) {
	x := of(1.0)
	for result, want := range map[string]tensor.List{"<nil>": {x.WithName("")}, `want "y"`: {x.WithName("y")}, "want 2": {x, x}, `"x": element`: {of(2.0)}} {
		if err := compare.Lists(tensor.List{x}, want, 0, 0); !strings.Contains(fmt.Sprint(err), result) {
			t.Errorf("got %v, want %s", err, result)
		}
	}
}
