package testmodel_test

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/onnxfile"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestValuesAndTheirTypesCanBeReadBack(t *testing.T) {
	item, vector := tm.Spec("", tensor.Float32, "n", -1), tm.Random(1, "", 2, 3)
	for _, c := range []struct {
		spec  tensor.Spec
		value tensor.Tensor
	}{
		{tm.Spec("v", tensor.String, 2), tensor.New("", []string{"", "é"}, 2)},
		{tm.AnyRank("v", tensor.Int64), tensor.New("", []int64{-7})},
		{tm.SequenceOf("v", item), tensor.NewSequence("", vector, vector)},
		{tm.Optional(tm.SequenceOf("v", item)), tensor.NewSequence("", vector)},
		{tm.Optional(tm.Spec("v", tensor.Bool)), tensor.None("")},
		{tm.MapOf("v", tensor.Int64, tm.Spec("", tensor.Float32)), tensor.NewMap("", tensor.New("", []int64{3, -4}, 2), tm.Random(2, "", 2))},
	} {
		m, err := onnxfile.Parse(tm.Model{Graph: tm.Graph{Inputs: []tensor.Spec{c.spec}}}.Bytes())
		if err != nil {
			t.Fatal(err)
		}
		if got := m.Graph.Inputs[0]; got.String() != c.spec.String() || got.Optional != c.spec.Optional {
			t.Errorf("got %v, want %v", got, c.spec)
		}
		got, err := onnxfile.ParseValue(tm.ValueBytes(c.value, c.spec), c.spec)
		if err == nil {
			err = compare.Tensors(got, c.value, 0, 0)
		}
		if err != nil {
			t.Errorf("%v: %v", c.spec, err)
		}
	}
}

func TestOp(t *testing.T) {
	want := tm.Node{Op: "Thing", Domain: "com.example", Inputs: []string{"a", "", "c"}, Outputs: []string{"y"}}
	if got := tm.Op("com.example.Thing", "a _ c", "y"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestWithExternalData(t *testing.T) {
	inline := tm.MLP(1, 3, 5, 1)
	m := inline.WithExternalData("data/weights", 64)
	file, err := os.ReadFile(filepath.Join(filepath.Dir(m.Write(t)), "data", "weights"))
	if err != nil || len(m.Initializers) != 0 {
		t.Fatalf("%d initializers are inline; %v", len(m.Initializers), err)
	}
	for i, want := range inline.Initializers {
		if e := m.External[i]; e.Offset%64 != 0 || !slices.Equal(file[e.Offset:][:e.Length], want.Bytes()) {
			t.Errorf("%v is not at %d", want, e.Offset)
		}
	}
}

func TestEvalMLP(t *testing.T) {
	m := tm.MLP(1, 1, 2, 1)
	for i, values := range [][]float32{{1, -1}, {0, 1}, {2, 3}, {-10}} {
		m.Initializers[i] = tensor.New(m.Initializers[i].Name(), values, m.Initializers[i].Shape()...)
	}
	// y = 2·relu(x) + 3·relu(1-x) - 10
	if got, want := tm.EvalMLP(m, []float32{3, -2}), []float32{-4, -1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
