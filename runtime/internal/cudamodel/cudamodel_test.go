package cudamodel_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/internal/onnxfile"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/internal/cudamodel"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// read gives the nodes an input "ids", and the constants "large" [10 4], "small" [6 4], "half" and "one".
func read(t *testing.T, nodes ...tm.Node) cudamodel.Needs {
	t.Helper()
	file, err := onnxfile.Parse(tm.Model{Graph: tm.Graph{
		Inputs: []tensor.Spec{tm.Spec("ids", tensor.Int64, "n"), tm.Spec("x", tensor.Float32, 4, 4)}, Nodes: nodes,
		Initializers: tensor.List{
			tm.Random(0, "large", 10, 4), tm.Random(0, "small", 6, 4), tm.Half(tm.Random(0, "half", 4, 4)), tensor.New("one", []int64{1}),
		},
	}}.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return cudamodel.Read(file)
}

func cast(from, to string, typ tensor.Type) tm.Node {
	return tm.Op("Cast", from, to, tm.Int("to", int(typ)))
}

func TestLookups(t *testing.T) {
	gather := tm.Op("Gather", "large ids", "y")
	for name, c := range map[string]struct {
		nodes  []tm.Node
		valid  []int64 // the least and greatest of ids, if it is bounded
		tables []int
	}{
		"direct":     {nodes: []tm.Node{gather}, valid: []int64{-10, 9}},
		"last axis":  {nodes: []tm.Node{tm.Op("Gather", "large ids", "y", tm.Int("axis", -1))}, valid: []int64{-4, 3}},
		"two tables": {nodes: []tm.Node{gather, tm.Op("Gather", "small ids", "z")}, valid: []int64{-6, 5}},
		"moved and quantised": {nodes: []tm.Node{
			tm.Op("Flatten", "ids", "flat"), cast("flat", "narrow", tensor.Int32), tm.Op("DequantizeLinear", "large one", "wide"), tm.Op("Gather", "wide narrow", "y"),
		}, valid: []int64{-10, 9}},
		"transposed":       {nodes: []tm.Node{tm.Op("Transpose", "large", "t", tm.Ints("perm", 1, 0)), tm.Op("Gather", "t ids", "y")}, valid: []int64{-4, 3}},
		"fused":            {nodes: []tm.Node{tm.Op("com.microsoft.EmbedLayerNormalization", "ids _ large small", "y")}, valid: []int64{0, 9}, tables: []int{6}},
		"computed indices": {nodes: []tm.Node{tm.Op("Mod", "ids one", "rest"), tm.Op("Gather", "large rest", "y")}, tables: []int{10}},
		"computed table":   {nodes: []tm.Node{tm.Op("Concat", "large small", "both"), tm.Op("Gather", "both ids", "y")}},
		"no such axis":     {nodes: []tm.Node{tm.Op("Gather", "large ids", "y", tm.Int("axis", 2)), tm.Op("Gather", "large", "z", tm.Int("axis", -3))}},
	} {
		want := map[string]lane.IndexRange{}
		if c.valid != nil {
			want["ids"] = lane.IndexRange{Min: c.valid[0], Max: c.valid[1]}
		}
		if got := read(t, c.nodes...); !maps.Equal(got.Indices, want) || !slices.Equal(got.Tables, c.tables) {
			t.Errorf("%s: got %v and %v, want %v and %v", name, got.Indices, got.Tables, want, c.tables)
		}
	}
}

func TestHalfOnly(t *testing.T) {
	halves := []tm.Node{cast("x", "a", tensor.Float16), tm.Op("Erf", "a", "b"), tm.Op("Conv", "b half", "c"), tm.Op("Relu", "c", "d"), tm.Op("MatMul", "d d", "e")}
	body := tm.Subgraph("then_branch", tm.Graph{Nodes: []tm.Node{tm.Op("MatMul", "x x", "z")}})
	for name, c := range map[string]struct {
		more []tm.Node
		want bool
	}{
		"float32 at both ends": {[]tm.Node{cast("e", "y", tensor.Float32)}, true},
		"float32 product":      {[]tm.Node{cast("e", "f", tensor.Float32), tm.Op("MatMul", "f f", "y")}, false},
		"unknown type":         {[]tm.Node{tm.Op("CastLike", "e x", "f"), tm.Op("MatMul", "f f", "y")}, false},
		"other domain":         {[]tm.Node{tm.Op("com.microsoft.FusedMatMul", "x x", "y")}, false},
		"subgraph":             {[]tm.Node{tm.Op("If", "x", "y", body)}, false},
	} {
		if got := read(t, slices.Concat(halves, c.more)...); got.HalfOnly != c.want || !got.Convolves || !got.CuDNN {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
