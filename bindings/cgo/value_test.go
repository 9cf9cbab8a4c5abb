package cgo_test

import (
	"flag"
	"runtime"
	"slices"
	"testing"
	"unsafe"
	"weak"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func anyTensor(t *rapid.T, typ tensor.Type) tensor.Tensor {
	shape := rapid.SliceOfN(rapid.SampledFrom([]int{1, 1, 1, 1, 1, 2, 2, 3, 0}), 0, 10).Draw(t, "shape")
	x := tensor.Zeros("x", typ, shape...)
	if typ == tensor.String {
		for i, elements := 0, must(tensor.Data[string](x)); i < len(elements); i++ {
			elements[i] = string(rapid.SliceOfN(rapid.Byte(), 0, 20).Draw(t, "text"))
		}
	}
	for i := range x.Bytes() {
		x.Bytes()[i] = rapid.Byte().Draw(t, "byte")
	}
	return x
}

// inThisORT reports whether the loaded ORT is new enough for typ.
func inThisORT(typ tensor.Type) bool {
	since := map[tensor.Type]int{tensor.Float4E2M1: 24, tensor.Float8E8M0: 31, tensor.Uint2: 31, tensor.Int2: 31}
	return cgo.Loaded().APIVersion() >= since[typ]
}

func TestEveryValueSurvivesTheRoundTrip(t *testing.T) {
	noLeaks(t)
	ok(t, flag.Set("rapid.seed", "7"))
	for typ := tensor.Float32; typ <= tensor.Int2; typ++ {
		if typ == tensor.Complex64 || typ == tensor.Complex128 { // ORT has no such tensors.
			refused(t, errOf(cgo.NewValue(tensor.Zeros("x", typ, 1))), "NOT_IMPLEMENTED")
			continue
		}
		if !inThisORT(typ) {
			continue
		}
		t.Run(typ.String(), rapid.MakeCheck(func(t *rapid.T) {
			want := anyTensor(t, typ)
			if typ <= tensor.BFloat16 && rapid.Bool().Draw(t, "in a sequence") {
				want = tensor.NewSequence("x", want, anyTensor(t, typ))
			}
			v := must(cgo.NewValue(want))
			defer v.Close()
			if err := compare.Tensors(must(v.Tensor("x")), want, 0, 0); err != nil {
				t.Fatal(err)
			}
			if must(v.Type()) != want.Type() || !slices.Equal(must(v.Shape()), want.Shape()) {
				t.Fatalf("got %v%v, want %v", must(v.Type()), must(v.Shape()), want)
			}
		}))
	}
	for _, want := range []tensor.Tensor{
		tensor.None("x"), tensor.NewSequence("x"),
		tensor.NewMap("x", tensor.New("", []string{"b\x00", "\xff"}, 2), floats("", 1, 2)),
		tensor.NewMap("x", tensor.New("", []int64{3, -1}, 2), tensor.New("", []string{"", "z"}, 2)),
		tensor.NewMap("x", tensor.New[int64]("", nil, 0), floats("")),
	} {
		ok(t, compare.Tensors(must(closing(t, must(cgo.NewValue(want))).Tensor("x")), want, 0, 0))
	}
}

// ORT numbers these types in its own way, and checks an input's type against the model's.
func TestRenumberedTypesReachTheModel(t *testing.T) {
	if !inThisORT(tensor.Int2) {
		t.Skip("these types need ORT 1.31")
	}
	for _, typ := range []tensor.Type{tensor.Float8E8M0, tensor.Uint2, tensor.Int2, tensor.Int4} {
		m := graph(testmodel.Spec("x", typ, 4), testmodel.Spec("x", typ, 4))
		m.IRVersion, m.Opsets = 13, map[string]int{"": 25}
		s := open(t, m)
		if got := s.Inputs()[0].Type; got != typ {
			t.Errorf("got %v, want %v", got, typ)
		}
		x := tensor.Zeros("x", typ, 4)
		x.Bytes()[0] = 0x1B
		answers(t, s, tensor.List{x}, x)
	}
}

func TestSequencesAndOptionals(t *testing.T) {
	item := testmodel.Spec("", tensor.Float32, -1)
	in, out := testmodel.SequenceOf("x", item), testmodel.SequenceOf("y", item)
	s := open(t, graph(in, out, testmodel.Op("Identity", "x", "y")))
	for _, x := range []tensor.Tensor{tensor.NewSequence("x"), tensor.NewSequence("x", floats("", 1, 2), floats(""))} {
		answers(t, s, tensor.List{x}, x.WithName("y"))
	}
	in, out = testmodel.Optional(testmodel.Spec("x", tensor.Float32, 1)), testmodel.Optional(testmodel.Spec("y", tensor.Float32, 1))
	s = open(t, graph(in, out, testmodel.Op("Identity", "x", "y")))
	answers(t, s, tensor.List{floats("x", 4)}, floats("y", 4))
	answers(t, s, tensor.List{tensor.None("x")}, tensor.None("y"))
	s = open(t, graph(in, testmodel.Spec("y", tensor.Bool), testmodel.Op("OptionalHasElement", "x", "y")))
	answers(t, s, nil, tensor.New("y", []bool{false}))
	refused(t, errOf(s.Run(t.Context(), tensor.List{tensor.NewSequence("x")}, nil)), "cannot be an empty sequence")
}

func TestZipMap(t *testing.T) {
	out := testmodel.SequenceOf("y", testmodel.MapOf("", tensor.String, testmodel.Spec("", tensor.Float32)))
	m := graph(testmodel.Spec("x", tensor.Float32, "n", 2), out, testmodel.Op("ai.onnx.ml.ZipMap", "x", "y", testmodel.Strings("classlabels_strings", "dog", "cat")))
	m.Opsets = map[string]int{"ai.onnx.ml": 1}
	s, labels := open(t, m), tensor.New("", []string{"dog", "cat"}, 2)
	answers(t, s, tensor.List{tensor.New("x", []float32{1, 2, 3, 4}, 2, 2)},
		tensor.NewSequence("y", tensor.NewMap("", labels, floats("", 1, 2)), tensor.NewMap("", labels, floats("", 3, 4))))
	if row := s.Outputs()[0].Elem; row.Type != tensor.MapType || row.Key != tensor.String || row.Elem.Type != tensor.Float32 {
		t.Errorf("got %v", s.Outputs()[0])
	}
}

func TestViewsShareMemoryAndCopiesDoNot(t *testing.T) {
	noLeaks(t)
	holder := &struct { // cgo's pointer check would refuse this array, for its neighbour.
		data  [2]float32
		other *int
	}{other: new(int)}
	v := closing(t, must(cgo.NewValue(tensor.New("x", holder.data[:], 2))))
	view, copied := must(v.View("x")), must(v.Tensor("x"))
	holder.data[1] = 5
	ok(t, compare.Lists(tensor.List{view, copied}, tensor.List{floats("x", 0, 5), floats("x", 0, 0)}, 0, 0))
	refused(t, errOf(closing(t, must(cgo.NewValue(tensor.New("x", []string{"a"})))).View("x")), "no fixed-width")
}

func TestRawMemory(t *testing.T) {
	noLeaks(t)
	data := unsafe.Pointer(&make([]float32, 4)[0])
	custom := cgo.MemoryInfo{Name: "Mine", DeviceType: cgo.DeviceNPU, DeviceID: 2, VendorID: 7}
	for _, memory := range []cgo.MemoryInfo{cgo.CPUMemory(), cgo.CUDAMemory(1), cgo.CUDAPinnedMemory(1), custom} {
		v := closing(t, must(cgo.NewValueAt(data, 16, memory, tensor.Float32, 3)))
		if got := must(v.MemoryInfo()); got != memory || must(v.Pointer()) != data {
			t.Errorf("got %#v, want %#v", got, memory)
		}
		for _, err := range []error{errOf(v.View("x")), errOf(v.Tensor("x"))} {
			if memory.HostAccessible() {
				ok(t, err)
			} else {
				refused(t, err, "host cannot read")
			}
		}
	}
	refused(t, errOf(cgo.NewValueAt(data, 16, cgo.CPUMemory(), tensor.Float32, 5)), "needs 20 bytes")
	refused(t, errOf(cgo.NewValueAt(nil, 16, cgo.CPUMemory(), tensor.Float32, 4)), "nil address")
	refused(t, errOf(cgo.NewValueAt(data, 16, cgo.CPUMemory(), tensor.String, 1)), "raw memory")
	refused(t, errOf(cgo.NewValueAt(data, 16, cgo.MemoryInfo{}, tensor.Float32, 1)), "no name")
	refused(t, errOf(cgo.NewValue(tensor.New("x", []float32{1}, 2))), "needs 2 elements")
}

func TestForgottenValueIsUnpinnedWithoutPanic(t *testing.T) {
	data := make([]float32, 1024)
	watch := weak.Make(&data[0])
	must(cgo.NewValue(floats("x", data...)))
	for i := 0; watch.Value() != nil; i++ {
		if i == 1000 {
			t.Fatal("the memory was never collected")
		}
		runtime.GC()
	}
}
