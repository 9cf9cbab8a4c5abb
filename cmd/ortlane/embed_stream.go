package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/text"
)

// What embed can write for a text.
const (
	outputVector    = "embedding"
	outputTokens    = "tokens"
	outputTruncated = "truncated"
)

var embedOutputs = []string{outputVector, outputTokens, outputTruncated}

// unbatched says that outputs have no batch axis, so that a vector is written as a flat list.
func unbatched(outputs []string) map[string]int {
	axes := map[string]int{}
	for _, name := range outputs {
		axes[name] = -1
	}
	return axes
}

// embedStream answers records with their embeddings.
type embedStream struct {
	embedder *text.Embedder
	options  text.EmbedOptions
	inputs   []tensor.Spec
	outputs  []string

	truncated, empty tally
}

// tally counts texts of some kind.
type tally struct{ count, firstLine int }

func (t *tally) add(line int) { *t = tally{t.count + 1, cmp.Or(t.firstLine, line)} }

func (s *embedStream) specs() (specs []tensor.Spec) {
	for _, t := range s.tensors(text.Embedding{Vector: make([]float32, cmp.Or(s.options.Dimensions, s.embedder.Dimensions()))}) {
		specs = append(specs, tensor.Spec{Name: t.Name(), Type: t.Type(), Shape: t.Shape()})
	}
	return specs
}

func (s *embedStream) tensors(e text.Embedding) tensor.List {
	all := tensor.List{
		tensor.New(outputVector, e.Vector, len(e.Vector)),
		tensor.New(outputTokens, []int64{int64(e.Tokens)}),
		tensor.New(outputTruncated, []bool{e.Truncated}),
	}
	return slices.DeleteFunc(all, func(t tensor.Tensor) bool { return !slices.Contains(s.outputs, t.Name()) })
}

// maxPending is above what an embedder reads ahead, so that it does not limit that.
const maxPending = 1024

// answer is a pump's answer.
func (s *embedStream) answer(ctx context.Context, requests <-chan runtime.Request[format.Record]) <-chan runtime.Result[format.Record] {
	pending := make(chan format.Record, maxPending) // embeddings come in the same order
	inputs := func(yield func(text.Input, error) bool) {
		for {
			request, ok := receive(ctx, requests)
			if !ok {
				return
			}
			record, joined := request.Tag, ""
			if record.Err == nil {
				joined, record.Err = s.textOf(request.Inputs)
			}
			if !send(ctx, pending, record) || !yield(text.Input{Text: joined}, record.Err) {
				return
			}
		}
	}
	results := make(chan runtime.Result[format.Record])
	go func() {
		defer close(results)
		for embedding, err := range s.embedder.Stream(ctx, s.options, inputs) {
			if ctx.Err() != nil || !send(ctx, results, s.result(<-pending, embedding, err)) {
				return
			}
		}
	}()
	return results
}

// textOf joins a record's columns of text.
func (s *embedStream) textOf(inputs tensor.List) (string, error) {
	if len(inputs) > len(s.inputs) {
		return "", errors.New("a field of text is given twice")
	}
	var parts []string
	for _, spec := range s.inputs {
		texts := layout.Strings(inputs.Get(spec.Name))
		if len(texts) != 1 {
			return "", fmt.Errorf("%q is a list of %d texts; give each text a row of its own", spec.Name, len(texts))
		}
		if texts[0] != "" {
			parts = append(parts, texts[0])
		}
	}
	return strings.Join(parts, " "), nil
}

func (s *embedStream) result(record format.Record, e text.Embedding, err error) runtime.Result[format.Record] {
	record.Rows = 1 // also of a list, which is refused
	switch {
	case record.Err != nil:
		return runtime.Result[format.Record]{Tag: record}
	case errors.Is(err, text.ErrTooLong):
		return runtime.Result[format.Record]{Tag: record, Err: errors.New(inEmbedTerms(err.Error()))}
	case err != nil:
		return runtime.Result[format.Record]{Tag: record, Err: err}
	case e.Truncated:
		s.truncated.add(record.Line)
	case strings.TrimSpace(e.Input.Text) == "":
		s.empty.add(record.Line)
	}
	return runtime.Result[format.Record]{Tag: record, Outputs: s.tensors(e)}
}

// report tells of the vectors that may not be what the user expects. The stream must have ended.
func (s *embedStream) report(note func(string)) {
	if t := s.truncated; t.count > 0 {
		note(fmt.Sprintf("texts cut to the limit of %d tokens: %d, the first on line %d; --outputs embedding,truncated marks each",
			s.embedder.Info().MaxTokens, t.count, t.firstLine))
	}
	if t := s.empty; t.count > 0 {
		note(fmt.Sprintf("empty texts: %d, the first on line %d; each has a vector, to keep the rows in step", t.count, t.firstLine))
	}
}

func receive[T any](ctx context.Context, from <-chan T) (value T, ok bool) {
	select {
	case value, ok = <-from:
	case <-ctx.Done():
	}
	return value, ok
}

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
