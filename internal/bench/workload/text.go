package workload

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/examples/pipeline/godocs"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text/hub"
	"github.com/ortlane/ortlane/text/tokenizer"
)

// The model of the pipeline example, and how it is used there.
const (
	MiniLMName = "Xenova/all-MiniLM-L6-v2"
	PadAxis    = "sequence_length"
	maxTokens  = 256
)

// MiniLMFile returns the path of a file of the example's model.
func MiniLMFile(ctx context.Context, name string) (string, error) {
	repo, err := hub.Open(ctx, MiniLMName, hub.Options{})
	if err != nil {
		return "", err
	}
	return repo.File(ctx, name)
}

// Texts returns every step-th of the example's default texts, in their order.
func Texts(ctx context.Context, step int) (texts []string, _ error) {
	all, err := godocs.All(ctx)
	for i := 0; i < len(all); i += step {
		texts = append(texts, all[i])
	}
	return texts, err
}

// MiniLM returns the example's model, with a request for each of [Texts].
func MiniLM(ctx context.Context, step int) (w *Work, texts []string, err error) {
	path, err := MiniLMFile(ctx, "onnx/model.onnx")
	if err != nil {
		return nil, nil, err
	}
	vocabulary, err := MiniLMFile(ctx, "tokenizer.json")
	if err != nil {
		return nil, nil, err
	}
	encoder, err := tokenizer.Load(vocabulary)
	if err != nil {
		return nil, nil, err
	}
	if texts, err = Texts(ctx, step); err != nil {
		return nil, nil, err
	}
	var requests []tensor.List
	for _, text := range texts {
		ids := encoder.With(tokenizer.Options{MaxTokens: maxTokens}).Encode(text).IDs
		requests = append(requests, tensor.List{
			tensor.New("input_ids", ids, 1, len(ids)),
			tensor.New("attention_mask", slices.Repeat([]int64{1}, len(ids)), 1, len(ids)),
			tensor.Zeros("token_type_ids", tensor.Int64, 1, len(ids)),
		})
	}
	w, err = New(ctx, path, requests)
	return w, texts, err
}

func (w *Work) length(request int) int { return w.Requests[request][0].Dim(1) }

func (w *Work) indices() []int {
	indices := make([]int, len(w.Requests))
	for i := range indices {
		indices[i] = i
	}
	return indices
}

// InArrivalOrder groups the requests as they come, so many at a time.
func (w *Work) InArrivalOrder(rows int) [][]int {
	return slices.Collect(slices.Chunk(w.indices(), rows))
}

// ByExactLength groups the requests with hindsight, so that none is padded, under a budget
// of tokens per run. The longest come first, so that the cores end together.
func (w *Work) ByExactLength(tokens int) (groups [][]int) {
	sorted := slices.SortedStableFunc(slices.Values(w.indices()), func(a, b int) int { return cmp.Compare(w.length(b), w.length(a)) })
	for _, request := range sorted {
		last, length := len(groups)-1, w.length(request)
		if last >= 0 && w.length(groups[last][0]) == length && (len(groups[last])+1)*length <= tokens {
			groups[last] = append(groups[last], request)
		} else {
			groups = append(groups, []int{request})
		}
	}
	return groups
}

// Batches runs all the requests on a plain single-threaded session, one group at a time
// on each core. The batches are joined beforehand, outside the timing.
func (w *Work) Batches(ctx context.Context, name string, session *cgo.Session, groups [][]int) (rounds.Contender, error) {
	batches := make([]tensor.List, len(groups))
	for i, group := range groups {
		requests := make([]tensor.List, len(group))
		for row, request := range group {
			requests[row] = w.Requests[request]
		}
		var err error
		if batches[i], err = Join(requests); err != nil {
			return rounds.Contender{}, err
		}
	}
	return rounds.Contender{Name: name, Run: func(int) (int, error) {
		var cores errgroup.Group
		var taken atomic.Int64
		for range runtime.GOMAXPROCS(0) {
			cores.Go(func() (err error) {
				for i := int(taken.Add(1)) - 1; i < len(batches) && err == nil; i = int(taken.Add(1)) - 1 {
					var outputs tensor.List
					outputs, err = session.Run(ctx, batches[i], nil)
					for row := 0; row < len(groups[i]) && err == nil; row++ {
						err = w.checkRow(groups[i][row], outputs, row)
					}
				}
				return err
			})
		}
		return len(w.Requests), cores.Wait()
	}}, nil
}

// OfMeanLength returns the request whose length is nearest to the mean.
func (w *Work) OfMeanLength() tensor.List {
	total := 0
	for i := range w.Requests {
		total += w.length(i)
	}
	distance := func(i int) int { d := w.length(i)*len(w.Requests) - total; return max(d, -d) }
	return w.Requests[slices.MinFunc(w.indices(), func(a, b int) int { return cmp.Compare(distance(a), distance(b)) })]
}
