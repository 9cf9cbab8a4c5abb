package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func negation(t *testing.T) string { return tm.Unary("Neg", tensor.Float32, "batch", 2).Write(t) }

// sumAndDifference has the inputs a and b, of any one length.
func sumAndDifference() tm.Model {
	row := func(name string) tensor.Spec { return tm.Spec(name, tensor.Float32, "batch", "length") }
	return tm.Model{Graph: tm.Graph{
		Inputs: []tensor.Spec{row("a"), row("b")}, Outputs: []tensor.Spec{row("sum"), row("difference")},
		Nodes: []tm.Node{tm.Op("Add", "a b", "sum"), tm.Op("Sub", "a b", "difference")},
	}}
}

func TestBadLineKeepsAnIDAfterItsFault(t *testing.T) {
	in := fileWith(t, "in.jsonl", `{"x": [1, "a"], "id": 3}`+"\n"+`{"other": 1, "id": 4, "x": [1, 2]}`)
	expect(t, exitBadRows, []string{"run", negation(t), "-i", in, "--keep", "id"}, `"id":3`, `"id":4`)
}

func TestRunKeepsOrderAndLineNumbers(t *testing.T) {
	mlp := tm.MLP(3, 4, 8, 2)
	const lines = 2000
	rows, _ := tensor.Data[float32](tm.Random(1, "x", lines, 4))
	bad := []string{`{"x": [1, 2, 3]}`, `{"x": [1, 2`, `{}`, `{"x": [1, 2, 3, 4], "x": [1, 2, 3, 4]}`}
	var in strings.Builder
	for i := range lines {
		row, _ := json.Marshal(rows[4*i:][:4])
		if i%50 == 7 {
			fmt.Fprintf(&in, "%s\n\n", bad[i/50%len(bad)])
		} else {
			fmt.Fprintf(&in, "{\"x\": %s, \"id\": %d}\n\n", row, i)
		}
	}
	code, stdout, stderr := ortlaneFed(t.Context(), in.String(), "run", mlp.Write(t), "--keep", "id")
	answers := slices.Collect(strings.Lines(stdout))
	if code != exitBadRows || len(answers) != lines || !strings.Contains(stderr, "line 15: ") || !strings.Contains(stderr, "40 of 2000 requests failed") {
		t.Fatalf("exit code %d, %d answers, with\n%s", code, len(answers), stderr)
	}
	want := tm.EvalMLP(mlp, rows)
	for i, line := range answers {
		var got struct {
			ID, Line int
			Error    string
			Y        [1][2]float32
		}
		ok := json.Unmarshal([]byte(line), &got) == nil
		if i%50 == 7 {
			ok = ok && got.Line == 2*i+1 && got.Error != ""
		} else {
			ok = ok && got.ID == i && math.Hypot(float64(got.Y[0][0]-want[2*i]), float64(got.Y[0][1]-want[2*i+1])) < 1e-5
		}
		if !ok {
			t.Fatalf("answer %d is %s, want %v", i, line, want[2*i:][:2])
		}
	}
}

func TestRunFromCSVThroughArrays(t *testing.T) {
	model, dir := sumAndDifference().Write(t), t.TempDir()
	sum, difference := filepath.Join(dir, "sum.npy"), filepath.Join(dir, "difference.npy")
	table := fileWith(t, "Table.CSV", "\ufeffb1;b2;a1;a2\r\n1;2;10,5;20\r\n3;4;30;40\r\n")
	if code, _, stderr := ortlane(t.Context(), "run", model, "-i", table, "-o", "sum="+sum, "-o", "difference="+difference); code != exitOK {
		t.Fatalf("exit code %d, with %s", code, stderr)
	}
	want, _ := binary.Append(nil, binary.NativeEndian, []float32{11.5, 22, 33, 44})
	if got, _ := os.ReadFile(sum); !strings.Contains(string(got), "'shape': (2, 2)") || !strings.HasSuffix(string(got), "\n"+string(want)) {
		t.Errorf("the array is %q", got)
	}
	args := []string{"run", model, "-i", "a=" + sum, "-i", "b=" + difference, "--outputs", "difference"}
	expect(t, exitOK, args, `{"difference":[[2,4]]}`+"\n"+`{"difference":[[6,8]]}`+"\n")
	expect(t, exitOK, append(args, "--whole"), `{"difference":[[2,4],[6,8]]}`)

	array, _ := os.ReadFile(sum)
	if code, stdout, stderr := ortlaneFed(t.Context(), string(array), "run", negation(t)); code != exitOK || stdout != `{"y":[[-11.5,-22]]}`+"\n"+`{"y":[[-33,-44]]}`+"\n" {
		t.Errorf("an array on standard input: exit code %d, with %s%s", code, stdout, stderr)
	}
}

func TestRunRefusals(t *testing.T) {
	one, two := negation(t), sumAndDifference().Write(t)
	good, out := fileWith(t, "in.jsonl", "[1, 2]\n"), fileWith(t, "out.jsonl", "old")
	t.Chdir(filepath.Dir(out))
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{nil, exitUsage, "name a model"},
		{[]string{one}, exitOK, "holds no request"},
		{[]string{one, good}, exitUsage, "--input"},
		{[]string{"absent.onnx"}, exitFailure, "absent.onnx"},
		{[]string{good}, exitFailure, "in.jsonl"},
		{[]string{one, "-i", "absent.csv", "-o", out}, exitFailure, "absent.csv"},
		{[]string{one, "-i", fileWith(t, "in.csv", "x0,x1\n1,2\n\"3,4\n5,6\n"), "-o", out}, exitFailure, "line 3"},
		{[]string{one, "-i", good, "-o", good}, exitUsage, "is also the input"},
		{[]string{one, "-i", good, "-o", one, "--output-format", "jsonl"}, exitUsage, "or the model"},
		{[]string{one, "-o", "out.xlsx"}, exitUsage, "not written as .xlsx"},
		{[]string{one, "-o", "out.csv.gz"}, exitUsage, "not written as .gz"},
		{[]string{one, "-o", "y=out.txt"}, exitUsage, "--output-format"},
		{[]string{one, "-o", out}, exitFailure, "is left as it was"},
		{[]string{one, "-i", fileWith(t, "in.jsonl", "a,b\n1,2\n"), "-o", out}, exitBadRows, "is left as it was"},
		{[]string{one, "-i", fileWith(t, "in.parquet", "PAR1"), "-o", out}, exitFailure, "not a whole Parquet file"},
		{[]string{one, "--input-format", "parquet"}, exitUsage, "--input FILE.parquet"},
		{[]string{one, "--verbatim"}, exitUsage, "for CSV output"},
		{[]string{one, "--batch-axis", "z=1"}, exitFailure, `--batch-axis names "z"`},
		{[]string{one, "--outputs", "MaxBatch"}, exitFailure, `"MaxBatch"`},
		{[]string{one, "--example", "[1, 2, 3]"}, exitFailure, "--example: "},
		{[]string{one, "--example", good, "-o", good}, exitUsage, "is also the input"},
		{[]string{one, "-o", "out.npz"}, exitUsage, "not written as .npz"},
		{[]string{one, "-o", "z=out.npy"}, exitUsage, `no output "z"`},
		{[]string{two, "-o", "out.npy"}, exitUsage, "holds one array"},
		{[]string{one, "--keep", "y", "-o", out}, exitUsage, "field of that name"},
		{[]string{one, "--whole"}, exitUsage, ".npy input"},
		{[]string{one, "--lanes", "-1"}, exitUsage, "0 to 1024"},
		{[]string{one, "--device", "tpu"}, exitUsage, "no device"},
	} {
		expect(t, c.code, append([]string{"run"}, c.args...), c.says)
	}
	expectOnly(t, out, "old")
}

// expectOnly checks a file's content, and that nothing lies beside it.
func expectOnly(t *testing.T, path, content string) {
	t.Helper()
	entries, _ := os.ReadDir(filepath.Dir(path))
	if got, _ := os.ReadFile(path); string(got) != content || len(entries) != 1 {
		t.Errorf("%s holds %.40q, among %v", path, got, entries)
	}
}

func TestRunAnswersBeforeItsInputEnds(t *testing.T) {
	stdin, feed := io.Pipe()
	answers, stdout := io.Pipe()
	model, code := negation(t), make(chan int)
	go func() { code <- execute(t.Context(), []string{"run", model}, stdin, stdout, io.Discard) }()
	lines := bufio.NewScanner(answers)
	for i := 1; i <= 3; i++ {
		fmt.Fprintf(feed, "[%d, 5]\n", i)
		lines.Scan()
		if lines.Text() != fmt.Sprintf(`{"y":[[-%d,-5]]}`, i) {
			t.Errorf("answer %d is %s", i, lines.Text())
		}
	}
	_ = feed.Close()
	if <-code != exitOK {
		t.Error("the run failed")
	}
}

// heapWatcher repeats a block, and notes the live heap at each quarter.
type heapWatcher struct {
	block        string
	read, length int
	heaps        []uint64
}

func (w *heapWatcher) Read(p []byte) (int, error) {
	if w.read >= (len(w.heaps)+1)*w.length/4 {
		var stats goruntime.MemStats
		goruntime.GC()
		goruntime.ReadMemStats(&stats)
		w.heaps = append(w.heaps, stats.HeapAlloc)
	}
	if w.read == w.length {
		return 0, io.EOF
	}
	n := copy(p, w.block[w.read%len(w.block):])
	w.read += n
	return n, nil
}

func TestRunNeedsConstantMemory(t *testing.T) {
	const width, rows = 256, 4000 // 8 MiB of tensors each way
	model, cells := tm.Unary("Neg", tensor.Float64, "batch", width).Write(t), strings.Repeat("7,", width-1)+"7"
	header := fmt.Sprintf("{'descr':'<f8','fortran_order':False,'shape':(%d,%d)}\n", rows, width)
	for _, c := range []struct{ format, head, row, output string }{
		{"jsonl", "", "[" + cells + "]\n", "out.npy"},
		{"csv", "", cells + "\n", "out.npy"},
		{"csv", "", cells + "\n", "out.csv"},
		{"npy", "\x93NUMPY\x01\x00" + string([]byte{byte(len(header)), 0}) + header, strings.Repeat("\x00", 8*width), "out.jsonl"},
	} {
		watcher, out := &heapWatcher{block: c.row, length: rows * len(c.row)}, filepath.Join(t.TempDir(), c.output)
		var stderr strings.Builder
		args := []string{"run", model, "--input-format", c.format, "-o", out, "--lanes", "2"}
		code := execute(t.Context(), args, io.MultiReader(strings.NewReader(c.head), watcher), io.Discard, &stderr)
		if info, err := os.Stat(out); code != exitOK || err != nil || info.Size() < rows*width {
			t.Fatalf("%s: exit code %d, %v, with %s", c.format, code, err, &stderr)
		}
		if h := watcher.heaps; h[3] > h[0]+3<<20 {
			t.Errorf("%s: the heap grew: %v", c.format, h)
		}
	}
}

func TestMaxMemoryFailsOnlyTheRequestsBeyondIt(t *testing.T) {
	model := tm.Model{Graph: tm.Graph{
		Inputs:  []tensor.Spec{tm.Spec("size", tensor.Int64, 1)},
		Outputs: []tensor.Spec{tm.Spec("y", tensor.Float32, 1)},
		Nodes:   []tm.Node{tm.Op("ConstantOfShape", "size", "zeros"), tm.Op("ReduceSum", "zeros", "y")},
	}}.Write(t)
	input := fileWith(t, "sizes.jsonl", "{\"size\": [4000000]}\n{\"size\": [1000]}\n")
	expect(t, 0, []string{"run", model, "--input", input}, `"y":[0]`)
	expect(t, 3, []string{"run", model, "--input", input, "--max-memory", "8MiB"}, "too large", `"y":[0]`)
	expect(t, 2, []string{"run", model, "--max-memory", "8"}, "with its unit")
	expect(t, 0, []string{"inspect", model, "--go", "--max-memory", "8MiB"}, "alloc.Arena{MaxBytes: 8388608}")
}
