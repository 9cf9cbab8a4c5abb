package batchcheck

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// subject is a model under test, with a plain session of it.
type subject struct {
	Question
	plain func(...tensor.Tensor) (tensor.List, error)
	runs  int
}

// ask returns the question about the model at path, with default settings.
func ask(t testing.TB, path string) Question {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := onnxfile.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	q := Question{File: file, Inputs: slices.Clone(file.Graph.Inputs), Outputs: file.Graph.Outputs}
	for i, spec := range q.Inputs {
		if slices.ContainsFunc(file.Graph.Initializers, func(c *onnxfile.Tensor) bool { return c.Name == spec.Name }) {
			q.Inputs[i].Optional = true
		}
	}
	q.Constant = func(c *onnxfile.Tensor) (tensor.Tensor, error) {
		f, err := os.Open(filepath.Join(filepath.Dir(path), c.Location))
		if err != nil {
			return tensor.Tensor{}, err
		}
		defer f.Close()
		raw := make([]byte, c.Length)
		if _, err := f.ReadAt(raw, c.Offset); err != nil {
			return tensor.Tensor{}, err
		}
		return c.ValueFrom(raw)
	}
	return q
}

func open(t testing.TB, path string) *subject {
	t.Helper()
	return &subject{Question: ask(t, path), plain: orttest.Plain(t, path).Run}
}

func (s *subject) run(_ context.Context, inputs tensor.List) (tensor.List, error) {
	s.runs++
	return s.plain(inputs...)
}

func (s *subject) check(t testing.TB) Verdict {
	t.Helper()
	v, err := Check(t.Context(), s.Question, s.run)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// proved returns the verdict without the probe, which could hide a hole in the proof.
func (q *Question) proved(t testing.TB) Verdict {
	t.Helper()
	if err := q.validate(); err != nil {
		t.Fatal(err)
	}
	v, err := q.decide()
	if err != nil {
		t.Fatal(err)
	}
	return v
}

// together runs requests in one run as plan allows, and returns the answer to each.
func (s *subject) together(plan layout.Layout, requests []tensor.List) ([]tensor.List, error) {
	p := prober{Question: &s.Question, plan: plan}
	batched := slices.IndexFunc(plan.Inputs, func(a layout.Axes) bool { return a.Batch != layout.Shared })
	rowsOf := func(r tensor.List) int { return r.Get(s.Inputs[batched].Name).Dim(plan.Inputs[batched].Batch) }
	rows, length := 0, 0
	for _, r := range requests {
		rows, length = rows+rowsOf(r), max(length, p.length(r))
	}
	var joined tensor.List
	for i, spec := range s.Inputs {
		var parts tensor.List
		for _, r := range requests {
			parts = append(parts, r.Get(spec.Name))
		}
		t, err := layout.Join(parts, plan.Inputs[i], rows, length)
		if err != nil {
			return nil, err
		}
		joined = append(joined, t)
	}
	outputs, err := s.plain(joined...)
	if err != nil {
		return nil, err
	}
	answers, start := make([]tensor.List, len(requests)), 0
	for i, r := range requests {
		for k, spec := range s.Outputs {
			part, err := layout.Cut(outputs.Get(spec.Name), plan.Outputs[k], start, rowsOf(r), p.length(r))
			if err != nil {
				return nil, err
			}
			answers[i] = append(answers[i], part)
		}
		start += rowsOf(r)
	}
	return answers, nil
}

// disagreement runs requests together, and returns how an answer differs from plain
// ORT's to its request alone, if one does. Each request must be valid.
func (s *subject) disagreement(t testing.TB, plan layout.Layout, requests []tensor.List) error {
	t.Helper()
	answers, differs := s.together(plan, requests)
	for i, r := range requests {
		alone, err := s.plain(r...)
		if err != nil {
			t.Fatalf("request %d fails alone: %v", i, err)
		}
		if differs == nil {
			differs = near(answers[i], alone)
		}
	}
	return differs
}

func near(got, want tensor.List) error {
	const tolerance = 1e-4
	for i := range want {
		if err := compare.Tensors(got[i], want[i], tolerance*max(1, largest(want[i])), tolerance); err != nil {
			return fmt.Errorf("output %q: %w", want[i].Name(), err)
		}
	}
	return nil
}

// draw describes a random request.
type draw struct {
	rows, length int     // of the axes named B and L; other dynamic axes have 3
	scale        float32 // floats lie within this of 0
}

// request draws a request. Integers are from 0 to 3, an input named mask has a 1 in
// every row, and an input without an axis B is the same in every request.
func (d draw) request(random *rand.Rand, specs []tensor.Spec) (request tensor.List) {
	for _, spec := range specs {
		source, scale := random, d.scale
		if !slices.Contains(spec.Axes, "B") {
			source, scale = rand.New(rand.NewPCG(0, 0)), 1
		}
		shape := slices.Clone(spec.Shape)
		for i, n := range shape {
			if n < 0 {
				shape[i] = cmp.Or(map[string]int{"B": d.rows, "L": d.length}[spec.Axes[i]], 3)
			}
		}
		attended := source.IntN(max(d.length, 1))
		whole := func(i int) int64 {
			if spec.Name != "mask" {
				return source.Int64N(4)
			}
			if i%d.length == attended {
				return 1
			}
			return min(source.Int64N(4), 1)
		}
		count := must(tensor.Count(shape))
		switch spec.Type {
		case tensor.Int64:
			request = append(request, filled(spec.Name, shape, count, whole))
		case tensor.Int32:
			request = append(request, filled(spec.Name, shape, count, func(i int) int32 { return int32(whole(i)) }))
		case tensor.String:
			request = append(request, filled(spec.Name, shape, count, func(i int) string { return []string{"a", "B", "a b a", "c b"}[whole(i)] }))
		default:
			request = append(request, filled(spec.Name, shape, count, func(int) float32 { return (2*source.Float32() - 1) * scale }))
		}
	}
	return request
}

// fitMasks changes a request's masks as little as it takes for plan to pad it.
func fitMasks(plan layout.Layout, request tensor.List) {
	for _, i := range plan.Masks {
		ints, _ := tensor.Data[int64](request[i])
		shorts, _ := tensor.Data[int32](request[i])
		floats, _ := tensor.Data[float32](request[i])
		fitMask(ints, request[i].Dim(1), plan.Mask)
		fitMask(shorts, request[i].Dim(1), plan.Mask)
		fitMask(floats, request[i].Dim(1), plan.Mask)
	}
}

func fitMask[T int64 | int32 | float32](mask []T, length int, rule layout.MaskRule) {
	for row := range slices.Chunk(mask, length) {
		for i, element := range row {
			if element != 0 || rule == layout.AllOnes {
				row[i] = 1
			}
		}
		if rule == layout.FirstOne || !slices.Contains(row, 1) {
			row[0] = 1
		}
	}
}

func drawRequests(specs []tensor.Spec, draws ...draw) (requests []tensor.List) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, d := range draws {
		requests = append(requests, d.request(random, specs))
	}
	return requests
}

// written opens a model in the tests' notation. It is padded if it has an axis L, and
// an input's axis B is named in BatchAxes unless it is the first.
func written(t testing.TB, text string) *subject {
	t.Helper()
	s := open(t, parseModel(text).Write(t))
	s.settingsFromAxes()
	return s
}

func (q *Question) settingsFromAxes() {
	q.BatchAxes = map[string]int{}
	q.NoPadding = true
	for _, spec := range q.Inputs {
		if slices.Contains(spec.Axes, "L") {
			q.PadAxis, q.NoPadding = "L", false
		}
		if axis := slices.Index(spec.Axes, "B"); axis > 0 {
			q.BatchAxes[spec.Name] = axis
		}
	}
}
