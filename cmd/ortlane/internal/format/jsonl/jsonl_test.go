package jsonl

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/formattest"
	"github.com/ortlane/ortlane/internal/compare"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func read(content string, schema format.Schema) ([]format.Record, error) {
	text, err := formattest.Text(content)
	if err != nil {
		return nil, err
	}
	return formattest.ReadAll(NewReader(text, schema))
}

func write(records ...format.Record) string {
	var out strings.Builder
	w := NewWriter(&out)
	for _, record := range records {
		_ = w.Write(record) // a Builder takes every write
	}
	_ = w.Finish()
	return out.String()
}

var mixed = format.Schema{Keep: []string{"id"}, Ignore: []string{"note"}, Inputs: []tensor.Spec{
	tm.Spec("x", tensor.Float32, "n", 2), tm.Optional(tm.Spec("i", tensor.Int64, "n", 1)), tm.Optional(tm.Spec("s", tensor.String, "n")),
	tm.Optional(tm.SequenceOf("q", tm.Spec("", tensor.Int8, 2))), tm.Optional(tm.MapOf("m", tensor.Int64, tm.Spec("", tensor.Float32))),
}}

// lines pairs a line with what it is written back as, or with a part of its error.
var lines = [][2]string{
	{`{"x": [[1, 2], [3e0, -0.5]]}`, `{"x":[[1,2],[3,-0.5]]}`},
	{`{"x": [1, 2], "i": 7, "s": "é\u001b"}`, `{"x":[[1,2]],"i":[[7]],"s":["é\u001b"]}`},
	{`[1, 2]`, `{"x":[[1,2]]}`},
	{`{"x": []}`, `{"x":[]}`},
	{`{"x": {"shape": [1, 2], "data": [1, 2]}}`, `{"x":[[1,2]]}`},
	{`{"x": [NaN, "-Infinity"]}`, `{"x":[["NaN","-Infinity"]]}`},
	{`{"i": [9007199254740993], "s": null}`, `{"i":[[9007199254740993]],"s":null}`},
	{`{"q": [[1, 2], [3, 4]], "m": {"5": 0.5}}`, `{"q":[[1,2],[3,4]],"m":{"5":0.5}}`},
	{`{"note": [{}], "id": {"a": [12345678901234567890, NaN]}}`, `{"id":{"a":[12345678901234567890,"NaN"]}}`},
	{`{"x": [[1, 2], [3]]}`, "ragged"},
	{`{"x": [1, [2]]}`, "ragged"},
	{`{"x": [[1], 2]}`, "ragged"},
	{`{"x": [1, 2`, "the text ends"},
	{`{"x": [1, 2,]}`, "expected a value at byte 13"},
	{`{"x": [1, 2]} {"x": [1, 2]}`, "nothing more"},
	{`{"x": [1, null]}`, "--missing-as-nan"},
	{`{"x": [1, "2"]}`, "got the string"},
	{`{"X": [1, 2]}`, `no input "X"`},
	{`{"i": 1.5}`, "not a whole number"},
	{`{"m": {"1": 1, "1": 2}}`, "given twice"},
	{`{"x": {"shape": [2, 2], "data": [1, 2]}}`, `"x"`},
	{`{"x": {"shape": [9000000000000, 0], "data": []}}`, "limit"},
	{`{"x": ` + strings.Repeat("[", 100), "nested"},
	{`{"id": ` + strings.Repeat("[", 100), "nested"},
	{`[{"x": [1, 2]}]`, "jq"},
	{`1,2`, "--input-format csv"},
}

func TestEachLineStandsAlone(t *testing.T) {
	content := "\ufeff"
	for _, line := range lines {
		content += line[0] + "\r\n \r\n"
	}
	records, err := read(content, mixed)
	if err != nil || len(records) != len(lines) {
		t.Fatalf("%d records, %v", len(records), err)
	}
	for i, r := range records {
		got, want := strings.TrimSpace(write(r)), lines[i][1]
		if r.Line != 2*i+1 || got != want && (r.Err == nil || !strings.Contains(r.Err.Error(), want)) {
			t.Errorf("line %d, %s: got %s, want %s", r.Line, lines[i][0], got, want)
		}
	}
}

func TestIndentedJSONIsRefusedWhole(t *testing.T) {
	if records, err := read("{\n  \"x\":\n  [1, 2]\n}\n", mixed); len(records) > 0 || err == nil || !strings.Contains(err.Error(), "jq") {
		t.Errorf("got %v, %v", records, err)
	}
}

func TestAnErrorKeepsItsPlace(t *testing.T) {
	got := write(format.Record{Line: 7, Kept: []format.Field{{Name: "id", JSON: "1"}}, Err: errors.New("a \"b\"\nc")})
	if want := `{"id":1,"line":7,"error":"a \"b\"\nc"}` + "\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestEveryTypeReadsBackAsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for typ := tensor.Float32; typ <= tensor.Int2; typ++ {
			name, shape := rapid.String().Draw(t, "name"), rapid.SliceOfN(rapid.IntRange(1, 3), 0, 3).Draw(t, "shape")
			want := formattest.Tensor(t, name, typ, shape...)
			line := write(format.Record{Tensors: tensor.List{want}})
			records, err := read(line, format.Schema{Inputs: []tensor.Spec{tm.AnyRank(name, typ)}})
			if err != nil || !json.Valid([]byte(line)) || len(records) != 1 {
				t.Fatalf("%s: %v", line, err)
			}
			if err := errors.Join(records[0].Err, compare.Lists(records[0].Tensors, tensor.List{want}, 0, 0)); err != nil {
				t.Fatalf("%s: %v", line, err)
			}
		}
	})
}

func TestAgreesWithEncodingJSON(t *testing.T) {
	schema := format.Schema{Inputs: []tensor.Spec{tm.AnyRank("f", tensor.Float32), tm.AnyRank("s", tensor.String)}}
	type request struct {
		F []float32 `json:"f"`
		S []string  `json:"s"`
	}
	rapid.Check(t, func(t *rapid.T) {
		want := request{rapid.SliceOfN(rapid.Float32(), 1, 9).Draw(t, "f"), rapid.SliceOfN(rapid.String(), 1, 9).Draw(t, "s")}
		line, _ := json.Marshal(want)
		records, err := read(string(line), schema)
		if err != nil {
			t.Fatal(err)
		}
		floats, _ := tensor.Data[float32](records[0].Tensors.Get("f"))
		var got request
		if err := json.Unmarshal([]byte(write(records...)), &got); err != nil || !slices.Equal(floats, want.F) || !slices.Equal(got.F, want.F) || !slices.Equal(got.S, want.S) {
			t.Fatalf("%s became %s (%v)", line, write(records...), err)
		}
	})
}

func FuzzReader(f *testing.F) {
	for _, line := range lines {
		f.Add(line[0])
	}
	f.Fuzz(func(t *testing.T, content string) {
		records, _ := read(content, mixed)
		if err := formattest.Check(records); err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(write(records...)) {
			if !json.Valid([]byte(line)) {
				t.Fatalf("wrote %q", line)
			}
		}
	})
}
