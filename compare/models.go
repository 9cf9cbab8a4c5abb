package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// spec describes a model. Each has one float32 output, and requests of one row.
type spec struct {
	name    string
	prepare func(ctx context.Context, b *bench) (w *workload.Work, texts []string, err error)
	batches []int          // worth trying
	counts  map[string]int // for a heavy model, the answers of a turn on two cores, by load
	slow    bool           // a run takes milliseconds
}

func (s *spec) heavy() bool { return s.counts != nil }

// distinctRows is prime, so that no caller sends the same row again and again.
const distinctRows = 257

var smallBatches = []int{16, 32, 64, 128, 512}

var specs = []*spec{
	{name: "tiny", prepare: built(testmodel.Tiny, distinctRows, 64), batches: smallBatches},
	{name: "ranker", prepare: built(testmodel.Ranker, distinctRows, 256), batches: smallBatches},
	{name: "relay", prepare: built(testmodel.Relay, 7, testmodel.RelayWidth), batches: []int{1, 2},
		counts: map[string]int{"1": 128, "8": 128, "256": 256, "10000": 512, "stream": 128}},
	{name: "trees", prepare: exported(trees, "X", distinctRows, 32), batches: smallBatches},
	{name: "minilm", prepare: miniLM, batches: []int{1, 4, 8}, slow: true,
		counts: map[string]int{"1": 24, "8": 48, "256": 256, "10000": 96, "stream": 256}},
	{name: "resnet18", prepare: exported(resNet, "x", 7, 3, 224, 224), batches: []int{1, 2, 4}, slow: true,
		counts: map[string]int{"1": 8, "8": 16, "256": 16, "10000": 16, "stream": 32}},
}

type preparer = func(context.Context, *bench) (*workload.Work, []string, error)

func built(build func() testmodel.Model, requests int, row ...int) preparer {
	return func(ctx context.Context, b *bench) (*workload.Work, []string, error) {
		path := filepath.Join(b.scratch, "model.onnx")
		if err := os.WriteFile(path, build().Bytes(), 0o600); err != nil {
			return nil, nil, err
		}
		w, err := workload.New(ctx, path, workload.RandomRows("x", requests, row...))
		return w, nil, err
	}
}

func exported(e export, input string, requests int, row ...int) preparer {
	return func(ctx context.Context, b *bench) (*workload.Work, []string, error) {
		path, err := e.path(ctx, b.log)
		if err != nil {
			return nil, nil, err
		}
		w, err := workload.New(ctx, path, workload.RandomRows(input, requests, row...))
		return w, nil, err
	}
}

// miniLM shuffles the texts, so that the first few of them are a fair sample.
func miniLM(ctx context.Context, _ *bench) (*workload.Work, []string, error) {
	w, texts, err := workload.MiniLM(ctx, 4)
	if err != nil {
		return nil, nil, err
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(texts), func(i, j int) {
		texts[i], texts[j] = texts[j], texts[i]
		w.Requests[i], w.Requests[j] = w.Requests[j], w.Requests[i]
	})
	w, err = workload.New(ctx, w.Path, w.Requests)
	return w, texts, err
}

// model is a spec that is ready to be measured, with what its cases share.
type model struct {
	*spec
	*workload.Work
	bench      *bench
	texts      []string // nil unless requests differ in length
	meanLength float64

	plain    *cgo.Session
	expected map[int][]float32
	yalue    *yalueModel
	children []*child
}

func (b *bench) open(ctx context.Context, s *spec) (*model, error) {
	w, texts, err := s.prepare(ctx, b)
	if err != nil {
		return nil, err
	}
	m := &model{spec: s, Work: w, bench: b, texts: texts, expected: map[int][]float32{}}
	for i := range w.Requests {
		m.meanLength += float64(m.length(i)) / float64(len(w.Requests))
	}
	m.yalue = newYalueModel(m)
	m.plain, err = w.Plain(ctx, 1)
	return m, err
}

func (m *model) close() {
	for _, c := range m.children {
		c.close()
	}
	m.yalue.close()
	m.plain.Close()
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
	outputs, err := m.plain.Run(ctx, m.Requests[request], nil)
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
