package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func expectAnswers(t *testing.T, wantCode int, want string, args ...string) {
	t.Helper()
	if code, stdout, stderr := ortlane(t.Context(), append([]string{"run"}, args...)...); code != wantCode || stdout != want {
		t.Errorf("%q: exit code %d, with\n%s%s\nwant %d, with\n%s", args, code, stdout, stderr, wantCode, want)
	}
}

// The values are those in testdata/tables.py.
func TestRunReadsWhatPyarrowWrites(t *testing.T) {
	model := negation(t)
	for _, name := range []string{"index", "named-index"} {
		expectAnswers(t, exitOK, "y_0,y_1,error\n-1.5,2,\n-1234.5,-3,\n", model, "-i", "testdata/"+name+".parquet", "--output-format", "csv")
	}
	expect(t, exitFailure, []string{"run", model, "-i", "testdata/short.parquet"}, "do not make a row")
	expect(t, exitFailure, []string{"run", model, "-i", "testdata/types.parquet", "--columns", "x0,day"}, `"day" holds DATE`)
	expect(t, exitFailure, []string{"run", model, "-i", "testdata/types.parquet", "--keep", "unused"}, "is nested")

	const want = `{"id":18446744073709551615,"name":"=Zürich","price":-12.50,"day":"2024-02-29","at":"2024-02-29T12:30:01.5Z","key":"00000000-0000-0000-0000-000000000001","ok":true,"y":[[%s1.5,%s2]]}
{"id":null,"name":"","price":null,"day":null,"at":null,"key":null,"ok":false,"y":[[%s1234,"NaN"]]}
`
	args := []string{model, "--keep", "id,name,price,day,at,key,ok", "--missing-as-nan", "-i"}
	expectAnswers(t, exitOK, fmt.Sprintf(want, "-", "", "-"), append(args, "testdata/types.parquet")...)
	// Kept columns have their types after a pass through Parquet.
	out := filepath.Join(t.TempDir(), "out.parquet")
	expectAnswers(t, exitOK, "", append(args, "testdata/types.parquet", "-o", out)...)
	expectAnswers(t, exitOK, fmt.Sprintf(want, "", "-", ""), append(args, out, "--columns", "y")...)

	boxes := tm.Unary("Neg", tensor.Int32, "batch", "n", 2).Write(t)
	expect(t, exitBadRows, []string{"run", boxes, "-i", "testdata/lists.parquet", "--keep", "at"},
		`{"at":"2024-02-29T12:30:01.5","y":[[[-1,-2],[-3,-4],[-5,-6]]]}`, `line 2: column "boxes": its lists`, "line 3: ",
		`"y":[[]]}`, `line 5: column "boxes": expected int32, got null`, `"y":[[[-8,-9]]]`)
}

func TestRunWritesParquet(t *testing.T) {
	type answer struct {
		ID    *string   `parquet:"id"`
		Y     []float32 `parquet:"y,list,optional"`
		Error *string   `parquet:"error"`
	}
	in := fileWith(t, "in.jsonl", `{"id": "a", "x": [[1, 2], [3, 4]]}`+"\n"+`{"id": 7, "x": [1, "b"]}`+"\n"+`{"x": [5, 6]}`)
	out := filepath.Join(t.TempDir(), "out.parquet")
	expectAnswers(t, exitBadRows, "", negation(t), "-i", in, "--keep", "id", "-o", out)
	got, err := parquet.ReadFile[answer](out)
	want := []answer{
		{new("a"), []float32{-1, -2}, nil}, {new("a"), []float32{-3, -4}, nil},
		{new("7"), nil, new(`line 2: input "x": expected float32, got the string "b"`)}, {nil, []float32{-5, -6}, nil},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestParquetDoesNotWaitInMemory(t *testing.T) {
	line := `["` + strings.Repeat("a", 1<<20) + `"]` + "\n"
	model, out := tm.Unary("Identity", tensor.String, "batch").Write(t), filepath.Join(t.TempDir(), "out.parquet")
	if code, _, stderr := ortlaneFed(t.Context(), strings.Repeat(line, 34), "run", model, "-o", out); code != exitOK {
		t.Fatalf("exit code %d, with %s", code, stderr)
	}
	data, _ := os.ReadFile(out)
	if file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data))); err != nil || file.NumRows() != 34 || len(file.RowGroups()) != 2 {
		t.Errorf("34 MiB did not make two row groups: %v", err)
	}
}

func TestRunRefusesRowsThatAreNotTheBatchs(t *testing.T) {
	model := tm.Model{Graph: tm.Graph{
		Inputs:  []tensor.Spec{tm.Spec("x", tensor.Float32, "batch", 3)},
		Outputs: []tensor.Spec{tm.Spec("y", tensor.Int64, "found", 2)},
		Nodes:   []tm.Node{tm.Op("NonZero", "x", "places"), tm.Op("Transpose", "places", "y")},
	}}.Write(t)
	args := []string{model, "-i", fileWith(t, "in.jsonl", "[0, 0, 0]\n[1, 0, 1]\n"), "--output-format", "csv"}
	expect(t, exitFailure, append([]string{"run"}, args...), "--batch-axis y=-1")
	expectAnswers(t, exitOK, "y,error\n[],\n\"[[0,0],[0,2]]\",\n", append(args, "--batch-axis", "y=-1")...)
}

func TestRunKeepsTextFromBecomingAFormula(t *testing.T) {
	model := tm.Unary("Identity", tensor.String, "batch").Write(t)
	in := fileWith(t, "in.csv", "id,x\n-5,=1+1\n@a,\" +b,c\"\n007,-1+2\n")
	expectAnswers(t, exitOK, "id,y,error\n-5,=1+1,\n@a,\" +b,c\",\n007,-1+2,\n", model, "-i", in, "--keep", "id", "--output-format", "csv", "--verbatim")
	out := filepath.Join(t.TempDir(), "out.tsv")
	expect(t, exitOK, []string{"run", model, "-i", in, "--keep", "id", "-o", out}, "--verbatim")
	expectOnly(t, out, "\ufeffid\ty\terror\n-5\t'=1+1\t\n'@a\t' +b,c\t\n007\t'-1+2\t\n")
}

func TestRunWritesAClassifiersMaps(t *testing.T) {
	zip := tm.Op("ZipMap", "x", "p", tm.Strings("classlabels_strings", "no", "yes"))
	zip.Domain = "ai.onnx.ml"
	model := tm.Model{Opsets: map[string]int{"": tm.DefaultOpset, "ai.onnx.ml": 3}, Graph: tm.Graph{
		Inputs:  []tensor.Spec{tm.Spec("x", tensor.Float32, "batch", 2)},
		Outputs: []tensor.Spec{tm.SequenceOf("p", tm.MapOf("", tensor.String, tm.Spec("", tensor.Float32)))},
		Nodes:   []tm.Node{zip},
	}}.Write(t)
	in, out := fileWith(t, "in.jsonl", "[0.25, 0.75]\n"), filepath.Join(t.TempDir(), "out.parquet")
	expectAnswers(t, exitOK, "p,error\n"+`"{""no"":0.25,""yes"":0.75}",`+"\n", model, "-i", in, "--output-format", "csv")
	expectAnswers(t, exitOK, "", model, "-i", in, "-o", out)
	got, err := parquet.ReadFile[struct {
		P map[string]float32 `parquet:"p,optional"`
	}](out)
	if err != nil || len(got) != 1 || !reflect.DeepEqual(got[0].P, map[string]float32{"no": 0.25, "yes": 0.75}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRunSparesExternalWeights(t *testing.T) {
	model := tm.MLP(3, 4, 64, 2).WithExternalData("weights.bin", 64).Write(t)
	weights := filepath.Join(filepath.Dir(model), "weights.bin")
	before, _ := os.ReadFile(weights)
	expect(t, exitUsage, []string{"run", model, "-i", fileWith(t, "in.jsonl", "[1, 2, 3, 4]"), "-o", weights, "--output-format", "jsonl"}, "that the model needs")
	if after, _ := os.ReadFile(weights); len(before) == 0 || string(after) != string(before) {
		t.Error("the weights changed")
	}
}

func TestExampleLetsAModelBatch(t *testing.T) {
	// The width is not declared, and only 3 works.
	model := tm.Model{Graph: tm.Graph{
		Inputs:       []tensor.Spec{tm.Spec("x", tensor.Float32, "batch", "width")},
		Outputs:      []tensor.Spec{tm.Spec("y", tensor.Float32, "batch", 1)},
		Initializers: []tensor.Tensor{tensor.New("w", []float32{1, 2, 3}, 3, 1)},
		Nodes:        []tm.Node{tm.Op("MatMul", "x w", "y")},
	}}.Write(t)
	expect(t, exitOK, []string{"inspect", model}, "set --example to a valid request")
	table := fileWith(t, "in.csv", "id,a,b,c\n9,1,1,2\n")
	for _, example := range []string{`{"x": [1, 1, 2]}`, fileWith(t, "example.jsonl", "[1, 1, 2]\n")} {
		if r := reportOf[inspection](t, exitOK, "inspect", model, "--example", example); !r.Batching.Batched {
			t.Errorf("%s: %s", example, r.Batching.Reason)
		}
	}
	expectAnswers(t, exitOK, `{"id":"9","y":[[9]]}`+"\n", model, "-i", table, "--keep", "id", "--example", table)
}

func TestRunCountsRowsAlongTheBatchAxis(t *testing.T) {
	model := tm.Model{Graph: tm.Graph{
		Inputs:  []tensor.Spec{tm.Spec("scale", tensor.Float32, 2), tm.Spec("x", tensor.Float32, "batch", 2)},
		Outputs: []tensor.Spec{tm.Spec("y", tensor.Float32, "batch", 2)},
		Nodes:   []tm.Node{tm.Op("Mul", "scale x", "y")},
	}}.Write(t)
	in := fileWith(t, "in.jsonl", `{"scale": [1, 2], "x": [1, 2, 3]}`+"\n"+`{"scale": [1, 2], "x": [[1, 2], [3, 4], [5, 6]]}`)
	code, stdout, stderr := ortlane(t.Context(), "run", model, "-i", in, "--output-format", "csv")
	if code != exitBadRows || strings.Count(stdout, "line 1:") != 1 || !strings.HasSuffix(stdout, "\n1,4,\n3,8,\n5,12,\n") {
		t.Errorf("exit code %d, with\n%s%s", code, stdout, stderr)
	}
}
