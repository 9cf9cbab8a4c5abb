package batchcheck

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/orttest"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// subject is a model under test, with a plain session of it.
type subject struct {
	Question
	session *orttest.PlainSession
	runs    int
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
	return &subject{Question: ask(t, path), session: orttest.Plain(t, path)}
}

func (s *subject) run(_ context.Context, inputs tensor.List) (tensor.List, error) {
	s.runs++
	return s.session.Run(inputs...)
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

// disagreement runs requests together as plan allows, and returns how an answer
// differs from that of its request alone, if one does.
func (s *subject) disagreement(plan layout.Layout, requests []tensor.List, tolerance float64) error {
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
			return err
		}
		joined = append(joined, t)
	}
	together, err := s.session.Run(joined...)
	if err != nil {
		return err
	}
	start := 0
	for _, r := range requests {
		alone, err := s.session.Run(r...)
		if err != nil {
			return err
		}
		for k, spec := range s.Outputs {
			got, err := layout.Cut(together.Get(spec.Name), plan.Outputs[k], start, rowsOf(r), p.length(r))
			if err != nil {
				return err
			}
			want := alone.Get(spec.Name)
			if err := compare.Tensors(got, want, tolerance*max(1, largest(want)), tolerance); err != nil {
				return err
			}
		}
		start += rowsOf(r)
	}
	return nil
}

// sentences returns requests of one row for a text encoder, one for each length.
func sentences(specs []tensor.Spec, lengths ...int) []tensor.List {
	var requests []tensor.List
	for k, n := range lengths {
		var request tensor.List
		for _, spec := range specs {
			request = append(request, filled(spec.Name, []int{1, n}, n, func(i int) int64 {
				switch spec.Name {
				case "input_ids":
					return int64(1000 + 977*k + 131*i)
				case "attention_mask":
					return min(int64(i+1)%5, 1) // with holes
				}
				return int64(i / 3 % 2)
			}))
		}
		requests = append(requests, request)
	}
	return requests
}
