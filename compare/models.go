package main

import (
	"context"
	"fmt"
	"math"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// model is a spec that is ready to be measured, with what its cases share.
type model struct {
	*spec
	*workload.Work
	bench      *bench
	texts      []string // nil unless requests differ in length
	meanLength float64

	plain    *cgo.Session // opened when it is first needed
	light    *model       // likewise
	expected map[int][]float32
	yalue    *yalueModel
	children []*child
}

func (b *bench) open(ctx context.Context, s *spec) (*model, error) {
	w, texts, err := s.prepare(ctx, b)
	if err != nil {
		return nil, err
	}
	return b.newModel(s, w, texts), nil
}

func (b *bench) newModel(s *spec, w *workload.Work, texts []string) *model {
	m := &model{spec: s, Work: w, bench: b, texts: texts, expected: map[int][]float32{}}
	for i := range w.Requests {
		m.meanLength += float64(m.length(i)) / float64(len(w.Requests))
	}
	m.yalue = newYalueModel(m)
	return m
}

// plainSession returns a single-threaded session with ORT's defaults.
func (m *model) plainSession(ctx context.Context) (_ *cgo.Session, err error) {
	if m.plain == nil {
		m.plain, err = m.Plain(ctx, 1)
	}
	return m.plain, err
}

// lightModel returns the model that is served beside this one.
func (m *model) lightModel(ctx context.Context) (_ *model, err error) {
	if m.light == nil {
		m.light, err = m.bench.open(ctx, ranker)
	}
	return m.light, err
}

func (m *model) close() {
	for _, c := range m.children {
		c.close()
	}
	if m.light != nil {
		m.light.close()
	}
	if m.plain != nil {
		m.plain.Close()
	}
	m.yalue.close()
}

func (m *model) isText() bool { return m.texts != nil }

// length is the size of request i along its second axis: for a text, its tokens.
func (m *model) length(i int) int { return m.Request(i)[0].Dim(1) }

// weight counts a text by its tokens, so that no contender gains by answering short ones first.
func (m *model) weight(i int) float64 { return float64(m.length(i)) / m.meanLength }

// answer is the output for a request, or why there is none.
type answer struct {
	request int
	output  []float32
	err     error
}

// check compares answers with those of plain ORT for each request alone. pooled
// answers are sentence embeddings rather than the model's output.
func (m *model) check(ctx context.Context, answers []answer, pooled bool) error {
	for _, a := range answers {
		want, err := m.expect(ctx, a.request%len(m.Requests))
		if err != nil {
			return err
		}
		if pooled {
			want = embedding(want, m.length(a.request))
		}
		if err := compare.Tensors(tensor.New("", a.output, len(a.output)), tensor.New("", want, len(want)), 1e-4, 1e-3); err != nil {
			return fmt.Errorf("request %d has a wrong answer: %w", a.request, err)
		}
	}
	return nil
}

func (m *model) expect(ctx context.Context, request int) ([]float32, error) {
	if want, ok := m.expected[request]; ok {
		return want, nil
	}
	if request < len(m.Answers) {
		return tensor.Data[float32](m.Answers[request][0])
	}
	plain, err := m.plainSession(ctx)
	if err != nil {
		return nil, err
	}
	outputs, err := plain.Run(ctx, m.Requests[request], nil)
	if err != nil {
		return nil, err
	}
	want, err := tensor.Data[float32](outputs[0])
	m.expected[request] = want
	return want, err
}

// embedding returns the mean of the tokens' vectors, scaled to length 1.
func embedding(hidden []float32, tokens int) []float32 {
	sum := make([]float32, len(hidden)/tokens)
	for i, v := range hidden {
		sum[i%len(sum)] += v
	}
	var squares float64
	for _, v := range sum {
		squares += float64(v * v)
	}
	for i := range sum {
		sum[i] /= float32(math.Sqrt(squares))
	}
	return sum
}
