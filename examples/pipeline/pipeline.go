package main

import (
	"context"
	"fmt"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
)

// source yields texts until they run out, ctx ends or it yields an error.
type source func(ctx context.Context) iter.Seq2[string, error]

// record is a text and its embedding, as -out saves it.
type record struct {
	Text      string    `json:"text"`
	Embedding []float32 `json:"embedding"`
}

// embedAll runs read → tokenize → model → pool → write, and keeps the order of the texts.
//
// Each stage waits when the next is behind, so memory does not grow with the input. No stage
// forms batches: the runtime does that, from the requests that the stream has in flight.
func (e *embedder) embedAll(ctx context.Context, read source, write func(record) error) error {
	stages, ctx := errgroup.WithContext(ctx) // the first error stops them all

	texts := make(chan string, 16)
	stages.Go(func() error {
		defer close(texts)
		for text, err := range read(ctx) {
			if err != nil {
				return err
			}
			if err := send(ctx, texts, text); err != nil {
				return err
			}
		}
		return nil
	})

	requests := make(chan runtime.Request[string], 16)
	stages.Go(func() error {
		defer close(requests)
		for text := range texts {
			if err := send(ctx, requests, runtime.Request[string]{Tag: text, Inputs: e.tokenize(text)}); err != nil {
				return err
			}
		}
		return nil
	})

	results := runtime.Stream(ctx, e.model, requests, runtime.StreamConfig{})

	records := make(chan record, 16)
	stages.Go(func() error {
		defer close(records)
		for result := range results {
			if result.Err != nil {
				return fmt.Errorf("embedding %.40q: %w", result.Tag, result.Err)
			}
			embedding, err := e.pool(result.Outputs)
			if err != nil {
				return err
			}
			if err := send(ctx, records, record{result.Tag, embedding}); err != nil {
				return err
			}
		}
		return ctx.Err() // a cancelled stream ends early
	})

	stages.Go(func() error {
		for r := range records {
			if err := write(r); err != nil {
				return err
			}
		}
		return nil
	})
	return stages.Wait()
}

func send[T any](ctx context.Context, to chan<- T, v T) error {
	select {
	case to <- v:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
