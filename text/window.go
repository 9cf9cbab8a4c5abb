package text

import (
	"context"
	"fmt"
	"iter"

	"github.com/sourcegraph/conc"
	"github.com/sourcegraph/conc/panics"
	"golang.org/x/sync/semaphore"
)

// What one call has under way. The runtime finds texts of similar length among them.
const (
	windowTexts = 512
	windowBytes = 16 << 20
)

// job is the work on one text: tokenizing it, its request, and what follows that.
type job[T any] struct {
	bytes int // of the text
	do    func(context.Context) (T, error)
}

// try keeps a fault with one text from ending the process.
func (j job[T]) try(ctx context.Context) (result T, err error) {
	if recovered := panics.Try(func() { result, err = j.do(ctx) }); recovered != nil {
		err = recovered.AsError()
	}
	return result, err
}

// inOrder does a window of jobs at a time, each on its own goroutine, and yields their results in
// order. If ctx ends, its error is the last thing yielded. Nothing is left running afterwards.
func inOrder[T any](ctx context.Context, jobs iter.Seq[job[T]]) iter.Seq2[T, error] {
	type outcome struct {
		result T
		err    error
		weight int64
	}
	return func(yield func(T, error) bool) {
		var running conc.WaitGroup // it passes on a panic of the caller's iterator
		defer running.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()

		room := semaphore.NewWeighted(windowBytes)
		started := make(chan chan outcome, windowTexts) // never full, given the least weight
		running.Go(func() {
			defer close(started)
			for j := range jobs {
				weight := int64(min(max(j.bytes, windowBytes/windowTexts), windowBytes))
				if room.Acquire(ctx, weight) != nil {
					return
				}
				done := make(chan outcome, 1)
				started <- done
				running.Go(func() {
					result, err := j.try(ctx)
					done <- outcome{result, err, weight}
				})
			}
		})

		for done := range started {
			o := <-done
			if ctx.Err() != nil {
				break
			}
			room.Release(o.weight)
			if !yield(o.result, o.err) {
				return
			}
		}
		if err := ctx.Err(); err != nil {
			var none T
			yield(none, err)
		}
	}
}

// collect returns the results of count jobs, or the first error with the index of its text.
func collect[T any](ctx context.Context, count int, jobAt func(int) job[T]) ([]T, error) {
	outcomes := inOrder(ctx, func(yield func(job[T]) bool) {
		for i := range count {
			if !yield(jobAt(i)) {
				return
			}
		}
	})
	if count == 1 { // A lone text needs no goroutine.
		outcomes = func(yield func(T, error) bool) { yield(jobAt(0).try(ctx)) }
	}
	results := make([]T, 0, count)
	for result, err := range outcomes {
		if err != nil {
			return nil, fmt.Errorf("text %d: %w", len(results), err)
		}
		results = append(results, result)
	}
	return results, nil
}
