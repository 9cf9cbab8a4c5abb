package main

import (
	"context"
	"iter"

	"github.com/ortlane/ortlane/text"
)

// source yields texts until they run out, ctx ends or it yields an error.
type source func(ctx context.Context) iter.Seq2[string, error]

// embedAll hands each text's embedding to use, in order. Memory does not grow with the input, and
// nothing here forms batches: the runtime does that, from the texts that the stream has under way.
func embedAll(ctx context.Context, embedder *text.Embedder, read source, use func(text.Embedding) error) error {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	inputs := func(yield func(text.Input, error) bool) {
		for line, err := range read(ctx) {
			if !yield(text.Input{Text: line}, err) {
				return
			}
		}
	}
	for embedding, err := range embedder.Stream(ctx, text.EmbedOptions{PromptName: text.Document, Normalization: text.NormalizeOn}, inputs) {
		if err == nil {
			err = use(embedding)
		}
		if err != nil {
			stopReading() // or leaving the loop would wait for a terminal's next line
			return err
		}
	}
	return nil
}
