//go:build exports

package batchcheck_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// TestExports serves each model that testdata/export.py has written, and compares the
// answers to requests that shared runs with plain ORT's to each alone.
func TestExports(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(os.Getenv(modelsVariable), "*.onnx"))
	if len(paths) == 0 {
		t.Fatalf("set %s to a folder that testdata/export.py has filled", modelsVariable)
	}
	for _, path := range paths {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			plain := orttest.Plain(t, path)
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			parsed, err := onnxfile.Parse(file)
			if err != nil {
				t.Fatal(err)
			}
			inputs := parsed.Graph.Inputs
			var uses []use
			if slices.Contains(inputs[0].Axes, padAxis) {
				uses = textUses(name, inputs)
			} else {
				uses = []use{rowsOf(name, inputs)}
			}
			for _, u := range uses {
				stats := u.serve(t, path, plain)
				if strings.Contains(name, "quantized") {
					if stats.Batched || stats.Runs != stats.Requests || !strings.Contains(stats.Reason, "DynamicQuantizeLinear") {
						t.Errorf("want a run for each request, and the node in the reason: %+v", stats)
					}
					t.Log(stats.Reason)
				} else if stats.Runs == stats.Requests || stats.FailedRuns > 0 || stats.Reason != "" || u.padded && stats.Padding == 0 {
					t.Errorf("want shared runs, with padding %v: %+v", u.padded, stats)
				}
			}
		})
	}
}

const padAxis = "sequence_length"

// use is the settings that a user would give a model, and some distinct requests.
type use struct {
	cfg      runtime.ModelConfig
	requests []tensor.List
	padded   bool
}

// textUses are the uses of a model that takes tokens.
func textUses(name string, inputs []tensor.Spec) []use {
	holes := func(i int) bool { return i%5 == 4 }
	uses := []use{{requests: sentences(inputs, holes, 7, 7, 7)}}
	if strings.HasPrefix(name, "clip") || strings.Contains(name, "qoperator") {
		return uses
	}
	// Only some models pad the masks with zeros, and all must be right for them.
	ends := func(i int) bool { return i < 2 || i > 4 }
	return append(uses,
		use{requests: sentences(inputs, func(int) bool { return false }, 9, 12, 10, 11), padded: true},
		use{requests: sentences(inputs, holes, 9, 12, 9, 11)},
		use{requests: sentences(inputs, ends, 9, 12, 9, 11)})
}

func (u use) serve(t *testing.T, path string, plain *orttest.PlainSession) runtime.Stats {
	t.Helper()
	// These only make sure that the requests meet.
	u.cfg.Lanes, u.cfg.MaxBatch, u.cfg.MaxDelay = 1, len(u.requests), time.Second
	m, err := openRuntime(t).Load(t.Context(), path, u.cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	futures := make([]*runtime.Future, len(u.requests))
	for i, request := range u.requests {
		if futures[i], err = m.Submit(t.Context(), request...); err != nil {
			t.Fatal(err)
		}
	}
	for i, request := range u.requests {
		got, err := futures[i].Await(t.Context())
		want, plainErr := plain.Run(request...)
		if err := cmp.Or(err, plainErr, orttest.Compare(got, want, 1e-4, 1e-4)); err != nil {
			t.Errorf("request %d: %v", i, err)
		}
	}
	return m.Stats()
}

// rowsOf is the use of a model that takes no tokens.
func rowsOf(name string, inputs []tensor.Spec) (u use) {
	random := rand.New(rand.NewPCG(5, 6))
	for k := range 3 {
		var request tensor.List
		for _, spec := range inputs {
			shape := slices.Clone(spec.Shape)
			words := map[string][]string{"port": {"C", "Q", "S"}, "deck": {"D", "A", "B"}, "X": {"Red sky", "", "blue, blue and green sky"}}[spec.Name]
			switch {
			case spec.Name == "sr":
				request = append(request, tensor.New("sr", []int64{16000}))
			case spec.Name == "state":
				request = append(request, testmodel.Random(random.Uint64(), "state", 2, 1, 128))
			case strings.HasPrefix(name, "silero"):
				request = append(request, testmodel.Random(random.Uint64(), spec.Name, 1, 576))
			case spec.Type == tensor.String:
				request = append(request, tensor.New(spec.Name, words[k:k+1], slices.Repeat([]int{1}, len(shape))...))
			default:
				shape[0] = 1
				row := testmodel.Random(random.Uint64(), spec.Name, shape...)
				if floats, _ := tensor.Data[float32](row); strings.Contains(name, "imputer") && k > 0 {
					floats[k], floats[0] = float32(math.NaN()), float32(math.NaN())
				}
				request = append(request, row)
			}
		}
		u.requests = append(u.requests, request)
	}
	if strings.HasPrefix(name, "silero") {
		u.cfg = runtime.ModelConfig{BatchAxes: map[string]int{"state": 1, "stateN": 1}, Example: u.requests[0]}
	}
	return u
}

// sentences returns requests of one row for a text encoder, one for each length.
func sentences(specs []tensor.Spec, masked func(position int) bool, lengths ...int) []tensor.List {
	var requests []tensor.List
	for k, n := range lengths {
		var request tensor.List
		for _, spec := range specs {
			data := make([]int64, n)
			for i := range data {
				data[i] = int64(map[string]int{
					"input_ids":      1000 + 977*k + 131*i,
					"attention_mask": map[bool]int{false: 1}[masked(i)],
					"position_ids":   i,
					"token_type_ids": i / 3 % 2,
				}[spec.Name])
			}
			request = append(request, tensor.New(spec.Name, data, 1, n))
		}
		requests = append(requests, request)
	}
	return requests
}
