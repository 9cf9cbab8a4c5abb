package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/formattest"
	"github.com/ortlane/ortlane/internal/compare"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func read(whole bool, sources ...Source) ([]format.Record, error) {
	r, err := NewReader(sources, format.Schema{}, whole)
	if err != nil {
		return nil, err
	}
	records, err := formattest.ReadAll(r)
	return records, errors.Join(err, r.Close())
}

func piped(content []byte, spec tensor.Spec) Source {
	return Source{Label: "pipe", Spec: spec, Stream: bytes.NewReader(content)}
}

func write(out io.Writer, rewrite io.WriterAt, spec tensor.Spec, records ...format.Record) error {
	w, err := NewWriter(out, rewrite, spec, true)
	if err != nil {
		return err
	}
	defer w.Close()
	for _, record := range records {
		if err := w.Write(record); err != nil {
			return err
		}
	}
	return w.Finish()
}

// fromNumPy returns the files that testdata/arrays.py made, by path.
func fromNumPy(tb testing.TB) map[string][]byte {
	paths, _ := filepath.Glob("testdata/*.npy")
	files := map[string][]byte{}
	for _, path := range paths {
		files[filepath.ToSlash(path)], _ = os.ReadFile(path)
	}
	if len(files) == 0 {
		tb.Fatal("there is no test data")
	}
	return files
}

func TestAFortranArrayOfSeveralBlocks(t *testing.T) {
	// Few rows are read in one pass over the file, and many with a call for each column.
	for _, rows := range []int{500, 5000} {
		columns := blockBytes/8/rows + 100
		stored, want := make([]byte, 8*rows*columns), make([]byte, 8*rows*columns)
		for i := range rows * columns {
			binary.NativeEndian.PutUint64(want[8*i:], uint64(i))
			binary.NativeEndian.PutUint64(stored[8*(i%columns*rows+i/columns):], uint64(i))
		}
		h := header{itemSize: 8, shape: []int{rows, columns}, dataSize: int64(len(stored))}
		if got, err := io.ReadAll(&transposed{header: h, stored: bytes.NewReader(stored)}); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%d rows were read wrongly: %v", rows, err)
		}
	}
}

func TestReadsWhatNumPyWrote(t *testing.T) {
	for path, content := range fromNumPy(t) {
		spec := tm.Spec("x", tensor.Int64, "n", 2, 3)
		if strings.Contains(path, "unicode") || strings.Contains(path, "bytes") {
			spec.Type = tensor.String
		}
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		for _, source := range []Source{piped(content, spec), {path, spec, file, file}} {
			records, err := read(false, source)
			if err != nil || len(records) != 4 {
				t.Fatalf("%s: %d records, %v", path, len(records), err)
			}
			for row, record := range records {
				var numbers []int64
				var texts []string
				for i := range 6 {
					numbers, texts = append(numbers, int64(6*row+i)), append(texts, strconv.Itoa(6*row+i))
				}
				want := tensor.New("x", numbers, 1, 2, 3)
				if spec.Type == tensor.String {
					want = tensor.New("x", texts, 1, 2, 3)
				}
				if err := compare.Lists(record.Tensors, tensor.List{want}, 0, 0); err != nil || record.Line != row+1 {
					t.Errorf("%s as %s, row %d: %v", path, source.Label, record.Line, err)
				}
			}
		}
	}
}

func TestWritesWhatNumPyWrote(t *testing.T) {
	want, spec := fromNumPy(t)["testdata/float32.npy"], tm.Spec("x", tensor.Float32, "n", 2, 3)
	records, err := read(false, piped(want, spec))
	var got bytes.Buffer
	if err := errors.Join(err, write(&got, nil, spec, records...)); err != nil || !bytes.Equal(got.Bytes(), want) {
		t.Errorf("got %q, %v\nwant %q", got.Bytes(), err, want)
	}
}

func TestEveryTypeReadsBackAsWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "array.npy")
	types := append(slices.Sorted(maps.Keys(codes)), tensor.String, tensor.BFloat16, tensor.Float8E5M2, tensor.Int4, tensor.Uint4)
	rapid.Check(t, func(t *rapid.T) {
		spec := tensor.Spec{Name: "x", Type: rapid.SampledFrom(types).Draw(t, "type"), Shape: append([]int{-1}, rapid.SliceOfN(rapid.IntRange(1, 3), 0, 3).Draw(t, "row")...)}
		want := make([]format.Record, rapid.IntRange(0, 12).Draw(t, "rows"))
		for i := range want {
			want[i].Tensors = tensor.List{formattest.Tensor(t, "x", spec.Type, format.Schema{}.RowShape(spec)...)}
		}
		file, err := os.Create(path)
		if err != nil {
			t.Fatal(err)
		}
		var spooled bytes.Buffer
		if err := errors.Join(write(file, file, spec, want...), file.Close(), write(&spooled, nil, spec, want...)); err != nil {
			t.Fatal(err)
		}
		content, _ := os.ReadFile(path)
		got, err := read(false, piped(content, spec))
		if err != nil || len(got) != len(want) || !bytes.Equal(content, spooled.Bytes()) {
			t.Fatalf("%d of %d rows, %v, from\n%q and\n%q", len(got), len(want), err, content, spooled.Bytes())
		}
		for i := range got {
			if err := compare.Lists(got[i].Tensors, want[i].Tensors, 0, 0); err != nil {
				t.Fatal(err, got[i].Err)
			}
		}
	})
}

func TestFailedRowsKeepTheirPlaces(t *testing.T) {
	spec, failure, nan := tm.Spec("x", tensor.Float64, "n", "m"), errors.New("bad"), math.NaN()
	good := format.Record{Tensors: tensor.List{tensor.New("x", []float64{1, 2}, 1, 2)}}
	var out bytes.Buffer
	if err := write(&out, nil, spec, format.Record{Err: failure}, good, format.Record{Err: failure, Rows: 2}); err != nil {
		t.Fatal(err)
	}
	got, err := read(true, piped(out.Bytes(), spec))
	if err != nil {
		t.Fatal(err)
	}
	if err := compare.Tensors(got[0].Tensors[0], tensor.New("x", []float64{nan, nan, 1, 2, nan, nan, nan, nan}, 4, 2), 0, 0); err != nil {
		t.Error(err)
	}
	longer := format.Record{Line: 2, Tensors: tensor.List{tensor.New("x", []float64{1, 2, 3}, 1, 3)}}
	if err := write(io.Discard, nil, spec, good, longer); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("rows of two shapes: %v", err)
	}
}

func TestBadFiles(t *testing.T) {
	spec, good := tm.Spec("x", tensor.Float32, "n", "a", "b"), fromNumPy(t)["testdata/float32.npy"]
	for says, content := range map[string][]byte{
		"not a .npy file":   []byte("1,2,3\n4,5,6\n"),
		".npz archive":      []byte("PK\x03\x04 and more"),
		"within its header": good[:40],
		"row 4":             good[:len(good)-1],
		"goes on after":     slices.Concat(good, good),
		"version is 9.0":    bytes.Replace(good, []byte("\x01\x00"), []byte("\x09\x00"), 1),
		"pickled":           encodeHeader("O", []int{1}),
		"no ONNX":           encodeHeader("M8[ns]", []int{1}),
		"converted":         encodeHeader("U3", []int{1, 1, 1}),
		"nor its rows fit":  encodeHeader("f4", []int{1, 1, 1, 1, 1}),
		"too large":         encodeHeader("f4", []int{1 << 40, 1 << 40}),
		"limit of 1024 MiB": encodeHeader("f4", []int{1, 1 << 20, 1 << 20}),
		"is empty":          encodeHeader("f4", []int{1 << 50, 0, 1}),
	} {
		if _, err := read(false, piped(content, spec)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	if _, err := read(false, piped(good, spec), piped(encodeHeader("f4", []int{5, 1, 1}), spec)); err == nil || !strings.Contains(err.Error(), "4 rows") {
		t.Errorf("arrays of unequal length: %v", err)
	}
}

func FuzzReader(f *testing.F) {
	for _, content := range fromNumPy(f) {
		f.Add(content, false)
	}
	f.Fuzz(func(t *testing.T, content []byte, whole bool) {
		for _, typ := range []tensor.Type{tensor.Float32, tensor.Bool, tensor.String} {
			records, _ := read(whole, piped(content, tm.AnyRank("x", typ)))
			if err := formattest.Check(records); err != nil {
				t.Fatal(err)
			}
		}
	})
}
