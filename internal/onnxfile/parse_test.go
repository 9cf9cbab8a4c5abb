package onnxfile_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ortlane/ortlane/internal/onnxfile"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func block(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), bytes.Join(parts, nil))
}

func number(n protowire.Number, v int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, n, protowire.VarintType), uint64(v))
}

func parse(t testing.TB, data []byte) *onnxfile.Model {
	t.Helper()
	m, err := onnxfile.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func sameValue(t *testing.T, got, want tensor.Tensor) {
	t.Helper()
	if got.Type() != want.Type() || got.Len() != want.Len() || !slices.Equal(got.Shape(), want.Shape()) || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Fatalf("got %v %v, want %v %v", got, got.Bytes(), want, want.Bytes())
	}
	gotTexts, _ := tensor.Data[string](got)
	wantTexts, _ := tensor.Data[string](want)
	equal(t, gotTexts, wantTexts)
	gotItems, _ := tensor.Sequence(got)
	wantItems, _ := tensor.Sequence(want)
	if got.Type() == tensor.MapType {
		gotKeys, gotValues, _ := tensor.Entries(got)
		wantKeys, wantValues, _ := tensor.Entries(want)
		gotItems, wantItems = tensor.List{gotKeys, gotValues}, tensor.List{wantKeys, wantValues}
	}
	for i := range wantItems {
		sameValue(t, gotItems[i], wantItems[i])
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// everything is a model with one of each thing that the reader knows.
func everything() tm.Model {
	w := tm.Random(1, "w", 2, 3)
	sparse := tm.Sparse{Values: tm.Random(2, "s", 2), Indices: tensor.New("", []int64{0, 3}, 2), Shape: []int{2, 2}}
	body := tm.Graph{Name: "body", Initializers: tensor.List{w.WithName("inner")}, Nodes: []tm.Node{tm.Op("Neg", "inner", "z")}}
	return tm.Model{
		IRVersion: 9,
		Opsets:    map[string]int{"": 18, "my": 2},
		Graph: tm.Graph{
			Inputs: []tensor.Spec{
				tm.Spec("x", tensor.Float32, "batch", -1, 3), tm.Spec("scalar", tensor.Int64), tm.AnyRank("any", tensor.Bool),
				tm.Optional(tm.SequenceOf("maps", tm.MapOf("", tensor.String, tm.Spec("", tensor.Float32)))),
			},
			Initializers: tensor.List{w},
			External:     []tm.External{{Tensor: w.WithName("far"), Location: "重み.bin", Offset: 5 << 30}},
			Sparse:       []tm.Sparse{sparse},
			Nodes: []tm.Node{tm.Op("my.F", "x _ w", "y",
				tm.Float("f", 1.5), tm.Int("i", -7), tm.String("s", "é"), tm.Tensor("t", w), tm.Subgraph("g", body),
				tm.Floats("fs", 1, 2), tm.Ints("is", -1, 300), tm.Strings("ss", "a", ""), tm.Tensors("ts", w, w),
				tm.Subgraphs("gs", body), tm.SparseTensor("sp", sparse), tm.SparseTensors("sps", sparse),
				tm.Type("tp", tm.Spec("", tensor.Int8, 4)), tm.Types("tps", tm.AnyRank("", tensor.Int8)),
			).Named("call")},
		},
		Functions: []tm.Function{{
			Domain: "my", Name: "F", Inputs: []string{"a"}, Outputs: []string{"b"}, Attributes: []string{"i"},
			Nodes: []tm.Node{tm.Op("Softmax", "a", "b", tm.Ref(tm.Int("axis", 0), "i"))},
		}},
	}
}

func TestParseOutlivesTheBytes(t *testing.T) {
	data := everything().Bytes()
	m := parse(t, data)
	w, far := m.Graph.Initializers[0], m.Graph.Initializers[1]
	equal(t, data[w.Offset:][:w.Length], tm.Random(1, "w", 2, 3).Bytes())
	clear(data)

	equal(t, []int64{m.IRVersion, m.Opset(""), m.Opset("my"), m.Opset("none")}, []int64{9, 18, 2, 0})
	equal(t, m.Graph.Inputs, []tensor.Spec{
		{Name: "x", Type: tensor.Float32, Shape: []int{-1, -1, 3}, Axes: []string{"batch", "", ""}},
		{Name: "scalar", Type: tensor.Int64},
		{Name: "any", Type: tensor.Bool, AnyRank: true},
		{Name: "maps", Type: tensor.SequenceType, Optional: true, Elem: &tensor.Spec{
			Type: tensor.MapType, Key: tensor.String, Elem: &tensor.Spec{Type: tensor.Float32},
		}},
	})
	equal(t, []any{w.Storage, far.Storage, far.Location, far.Offset, far.Length},
		[]any{onnxfile.Raw, onnxfile.External, "重み.bin", int64(5 << 30), int64(-1)})

	n := m.Graph.Nodes[0]
	equal(t, []any{n.Name, n.Domain, n.OpType, n.Inputs}, []any{"call", "my", "F", []string{"x", "", "w"}})
	for i, a := range n.Attributes {
		equal(t, a.Type, onnxfile.AttributeType(i+1))
	}
	at := n.Attribute
	equal(t, []any{at("f").Float, at("i").Int, at("s").String, at("fs").Floats, at("is").Ints, at("ss").Strings, at("sp").SparseTensor.Dims, at("tp").TypeSpec.Shape},
		[]any{float32(1.5), int64(-7), "é", []float32{1, 2}, []int64{-1, 300}, []string{"a", ""}, []int{2, 2}, []int{4}})
	equal(t, m.Function(n).Nodes[0].Attribute("axis").Ref, "i")
	equal(t, []int{len(n.Subgraphs()), len(slices.Collect(m.Graphs())), len(slices.Collect(m.Tensors()))}, []int{2, 3, 13})
}

func TestOverloadsDefaultsAndTheStandardDomain(t *testing.T) {
	function := func(overload string, axis int64) []byte {
		return block(25, block(1, []byte("F")), block(13, []byte(overload)), block(11, block(1, []byte("axis")), number(3, axis)))
	}
	call := block(1, block(4, []byte("F")), block(7, []byte("ai.onnx")), block(8, []byte("a")))
	m := parse(t, slices.Concat(block(7, call), function("a", 1), function("b", 2)))
	axis := m.Function(m.Graph.Nodes[0]).Defaults[0]
	equal(t, []any{axis.Type, axis.Int}, []any{onnxfile.AttrInt, int64(1)})
}

func TestTypedFields(t *testing.T) {
	floats := binary.LittleEndian.AppendUint64(nil, uint64(math.Float32bits(-2))<<32|uint64(math.Float32bits(1.5)))
	double := protowire.AppendFixed64(protowire.AppendTag(nil, 10, protowire.Fixed64Type), math.Float64bits(0.1))
	for _, c := range []struct {
		want   tensor.Tensor
		fields []byte
	}{
		{tensor.New("", []float32{1.5, -2}, 2), block(4, floats)},
		{tensor.New("", []complex64{complex(1.5, -2)}, 1), block(4, floats)},
		{tensor.New("", []float64{0.1, 0.1}, 2), slices.Concat(double, double)},
		{tensor.New("", []int8{-3, 4}, 2), slices.Concat(number(5, -3), number(5, 4))},
		{tensor.New("", []tensor.F16{0x3c00}, 1), number(5, 0x3c00)},
		{tensor.New("", []bool{true, false}, 2), block(5, []byte{2, 0})},
		{tensor.New("", []int64{math.MinInt64}, 1), number(7, math.MinInt64)},
		{tensor.New("", []uint32{math.MaxUint32}, 1), number(11, math.MaxUint32)},
		{tensor.FromBytes("", tensor.Int4, []byte{0x21, 0x03}, 3), block(5, []byte{0x21, 0x03})},
		{tensor.New("", []string{"a", ""}, 2), slices.Concat(block(6, []byte("a")), block(6))},
	} {
		t.Run(c.want.Type().String(), func(t *testing.T) {
			for _, dim := range []int{c.want.Len(), 0, 9, 1 << 36, -1} {
				got, err := onnxfile.ParseTensor(slices.Concat(number(1, int64(dim)), number(2, int64(c.want.Type())), c.fields))
				if dim != c.want.Len() {
					wantError(t, err, "shape")
					continue
				}
				equal(t, err, nil)
				sameValue(t, got, c.want)
			}
		})
	}
}

func TestParseValue(t *testing.T) {
	x, spec := tm.Random(1, "", 2, 2), tm.Spec("v", tensor.Float32, 2, 2)
	for _, c := range []struct {
		want tensor.Tensor
		spec tensor.Spec
	}{
		{x, spec},
		{x, tm.Optional(spec)},
		{tensor.None(""), tm.Optional(spec)},
		{tensor.NewSequence(""), tm.SequenceOf("v", spec)},
		{tensor.NewSequence("", x, x), tm.Optional(tm.SequenceOf("v", spec))},
		{tensor.NewMap("", tensor.New("", []string{"a", "b"}, 2), tm.Random(2, "", 2)), tm.MapOf("v", tensor.String, tm.Spec("", tensor.Float32))},
		{tensor.NewMap("", tensor.New("", []int64{7}, 1), tensor.New("", []string{"a"}, 1)), tm.MapOf("v", tensor.Int64, tm.Spec("", tensor.String))},
	} {
		data := tm.ValueBytes(c.want, c.spec)
		got, err := onnxfile.ParseValue(data, c.spec)
		clear(data)
		equal(t, []any{err, got.Name()}, []any{nil, "v"})
		sameValue(t, got, c.want)
	}
}

func TestSaysWhatAFileSeemsToBe(t *testing.T) {
	for want, data := range map[string]string{
		"empty file":       "",
		"Git LFS pointer":  "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
		"HTML page":        "\n<!DOCTYPE html>\n<html><body>Not found</body></html>",
		"safetensors file": "\x02\x00\x00\x00\x00\x00\x00\x00{}",
		"zip archive":      "PK\x03\x04\x00\x00",
		"JSON text":        `{"error": "no such file"}`,
		"Entry not found":  "Entry not found",
		".ort format":      "\x14\x00\x00\x00ORTM\x00\x00",
		"not a valid":      "\x00\x01\x02",
	} {
		_, err := onnxfile.Parse([]byte(data))
		wantError(t, err, want)
	}
	whole := tm.Tiny().Bytes()
	for _, cut := range []int{100, len(whole) / 2, len(whole) - 1} {
		_, err := onnxfile.Parse(whole[:cut])
		wantError(t, err, "seems to be a truncated ONNX model")
	}
}

func TestBadOffset(t *testing.T) {
	for _, offset := range []string{"-1", "9223372036854775808", "ten"} {
		entry := block(13, block(1, []byte("offset")), block(2, []byte(offset)))
		_, err := onnxfile.Parse(block(7, block(5, block(8, []byte("w")), number(14, 1), entry)))
		wantError(t, err, `tensor "w" has the offset "`+offset)
	}
}

func TestNestingLimit(t *testing.T) {
	var graph, sequence []byte
	for depth := 1; depth <= 200; depth++ {
		graph, sequence = block(1, block(5, block(6, graph))), block(5, sequence)
		if depth == 32 { // as deep as ONNX Runtime goes
			parse(t, block(7, graph))
		}
	}
	_, err := onnxfile.Parse(block(7, graph))
	wantError(t, err, "nest more than")
	_, err = onnxfile.ParseSequence(sequence)
	wantError(t, err, "nest more than")
}

func TestWeightsStayOffTheHeap(t *testing.T) {
	data := tm.MLP(1, 1024, 1024).Bytes()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	m := parse(t, data)
	m.Stub(map[*onnxfile.Tensor]onnxfile.Edit{m.Graph.Initializers[0]: {Location: "f"}})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<17 {
		t.Errorf("reading and rewriting %d bytes allocated %d", len(data), allocated)
	}
}

func TestStubKeepsEverythingElse(t *testing.T) {
	data := append(everything().Bytes(), block(999, []byte("unknown"))...)
	m := parse(t, data)
	equal(t, m.Stub(nil), data)

	// Point every tensor at the original file.
	edits := map[*onnxfile.Tensor]onnxfile.Edit{}
	for c := range m.Tensors() {
		if offset, length, ok := c.Inline(); ok {
			edits[c] = onnxfile.Edit{Location: "self", Offset: offset, Length: length}
		}
	}
	equal(t, len(edits), 12)
	stub := m.Stub(edits)
	equal(t, bytes.HasSuffix(stub, []byte("unknown")), true)
	originals := slices.Collect(m.Tensors())
	for i, c := range slices.Collect(parse(t, stub).Tensors()) {
		if c.Name == "far" {
			continue
		}
		equal(t, []any{c.Storage, c.Location, c.Name}, []any{onnxfile.External, "self", originals[i].Name})
		got, _ := c.ValueFrom(data[c.Offset:][:c.Length])
		want, _ := originals[i].Value()
		sameValue(t, got, want)
	}
}

func TestStubHoists(t *testing.T) {
	m := parse(t, everything().Bytes())
	inner := m.Graph.Nodes[0].Subgraphs()[0].Initializers[0]
	stub := parse(t, m.Stub(map[*onnxfile.Tensor]onnxfile.Edit{inner: {Location: "f", Offset: 8, Length: 24, HoistAs: "up"}}))
	up, bodies := stub.Graph.Initializers[2], stub.Graph.Nodes[0].Subgraphs()
	equal(t, []any{up.Name, up.Dims, up.Offset}, []any{"up", []int{2, 3}, int64(8)})
	equal(t, []any{len(bodies[0].Initializers), bodies[0].Nodes[0].Inputs, len(bodies[1].Initializers), bodies[1].Nodes[0].Inputs},
		[]any{0, []string{"up"}, 1, []string{"inner"}})
}

func FuzzParse(f *testing.F) {
	f.Add(everything().Bytes())
	f.Add(block(7, block(5, number(1, 1), number(2, 1), block(4, []byte{0, 0, 0, 0})), block(5), block(15)))
	f.Add(tm.ValueBytes(tensor.NewSequence("", tm.Random(1, "", 2)), tm.SequenceOf("", tm.Spec("", tensor.Float32, 2))))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, spec := range []tensor.Spec{{}, {Optional: true}, {Type: tensor.SequenceType}, {Type: tensor.MapType}} {
			if value, err := onnxfile.ParseValue(data, spec); err == nil && value.Err() != nil {
				t.Fatalf("no error, but %v", value)
			}
		}
		m, err := onnxfile.Parse(data)
		if err != nil {
			return
		}
		edits := map[*onnxfile.Tensor]onnxfile.Edit{}
		for c := range m.Tensors() {
			value, err := c.Value()
			if offset, length, ok := c.Inline(); ok && (err != nil || !bytes.Equal(value.Bytes(), data[offset:offset+length])) {
				t.Fatalf("%v is not at %d+%d: %v", value, offset, length, err)
			}
			edits[c] = onnxfile.Edit{Raw: []byte{1}}
		}
		equal(t, len(slices.Collect(parse(t, m.Stub(edits)).Tensors())), len(edits))
	})
}
