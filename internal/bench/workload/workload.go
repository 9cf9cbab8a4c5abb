// Package workload holds the models, inputs and loads that the benchmarks share, and
// ortlane's own contenders on them.
package workload

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Work is a model and requests of one row each.
type Work struct {
	Path     string
	Requests []tensor.List
	// Answers has plain ORT's answers to the first few requests, against which every
	// contender checks its own in every round.
	Answers []tensor.List
}

// checked is the number of requests that have an answer.
const checked = 4

// New computes the answers. ORT must have been loaded.
func New(ctx context.Context, path string, requests []tensor.List) (*Work, error) {
	w := &Work{Path: path, Requests: requests}
	session, err := w.Plain(ctx, 1)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	for _, request := range requests[:min(checked, len(requests))] {
		answer, err := session.Run(ctx, request, nil)
		if err != nil {
			return nil, err
		}
		w.Answers = append(w.Answers, answer)
	}
	return w, nil
}

// RandomRows returns count requests of one float32 input, whose shape is 1 and then row.
func RandomRows(name string, count int, row ...int) []tensor.List {
	requests := make([]tensor.List, count)
	for i := range requests {
		requests[i] = tensor.List{testmodel.Random(uint64(i), name, append([]int{1}, row...)...)}
	}
	return requests
}

// Plain returns a session with ORT's default options and the given intra-op threads.
func (w *Work) Plain(ctx context.Context, threads int) (*cgo.Session, error) {
	env, err := cgo.Loaded().NewEnv(slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer env.Close()
	return env.NewSession(ctx, w.Path, cgo.SessionOptions{IntraOpThreads: threads})
}

// Request returns request i, starting again after the last.
func (w *Work) Request(i int) tensor.List { return w.Requests[i%len(w.Requests)] }

// Check returns an error if request i has a known answer and got is not it.
func (w *Work) Check(i int, got tensor.List) error {
	if i >= len(w.Answers) {
		return nil
	}
	if err := compare.Lists(got, w.Answers[i], 1e-4, 1e-3); err != nil {
		return fmt.Errorf("request %d has a wrong answer: %w", i, err)
	}
	return nil
}
