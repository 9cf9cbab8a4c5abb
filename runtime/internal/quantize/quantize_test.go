package quantize

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { orttest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// folder is a [Storage] for a model with one matrix.
type folder string

func (folder) Read(t *onnxfile.Tensor) (tensor.Tensor, error) { return t.Value() }

func (f folder) Write(_ context.Context, data []byte) (string, error) {
	return "weights", os.WriteFile(filepath.Join(string(f), "weights"), data, 0o600)
}

// Here every code is the largest, so a kernel that adds in 16 bits is far off. To meet such
// a kernel on a newer processor, run the test with -exec "qemu-x86_64 -cpu Haswell".
func TestNoSumSaturates(t *testing.T) {
	const rows, columns = 513, 64 // An odd width is not rotated.
	model := tm.MLP(1, rows, columns)
	model.Initializers = tensor.List{tensor.New("w0", slices.Repeat([]float32{2}, rows*columns), rows, columns), tensor.Zeros("b0", tensor.Float32, columns)}
	x := tensor.New("x", slices.Repeat([]float32{3}, 2*rows), 2, rows)
	want := tensor.List{tensor.New("y", slices.Repeat([]float32{2 * 3 * rows}, 2*columns), 2, columns)}
	for _, typ := range []tensor.Type{weightType(), tensor.Uint8} {
		dir := t.TempDir()
		file, _, err := rewrite(t.Context(), must(onnxfile.Parse(model.Bytes())), folder(dir), typ)
		path := filepath.Join(dir, "model.onnx")
		if err = errors.Join(err, os.WriteFile(path, file, 0o600)); err != nil {
			t.Fatal(err)
		}
		if err := orttest.Compare(must(orttest.Plain(t, path).Run(x)), want, 0, 1e-6); err != nil {
			t.Errorf("with %v weights: %v", typ, err)
		}
	}
}

func TestRewriteEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := Rewrite(ctx, must(onnxfile.Parse(tm.Ranker().Bytes())), folder(t.TempDir())); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestPropertyRotationKeepsDotProducts(t *testing.T) {
	dot := func(a, b []float32) (sum float64) {
		for i := range a {
			sum += float64(a[i]) * float64(b[i])
		}
		return sum
	}
	rapid.Check(t, func(t *rapid.T) {
		width := rapid.IntRange(1, 6).Draw(t, "blocks") << rapid.IntRange(0, 6).Draw(t, "doublings")
		vectors := rapid.SliceOfN(rapid.Float32Range(-1, 1), width, width)
		a, b, size := vectors.Draw(t, "a"), vectors.Draw(t, "b"), blockSize(width)
		want := dot(a, b)
		rotate(a, size)
		rotate(b, size)
		if got := dot(a, b) / float64(size); math.Abs(got-want) > 1e-4 {
			t.Fatalf("got %g, want %g", got, want)
		}
	})
}
