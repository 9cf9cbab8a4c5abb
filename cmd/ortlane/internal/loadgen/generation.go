package loadgen

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/clock"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Generation is the work of one sequence of a decoder. Its tokens are made up.
type Generation struct{ PromptTokens, NewTokens int }

// Closed keeps so many generations running until duration has passed and each has had two tokens. It
// measures the waits for first tokens, and the gaps before the others. The first failure ends it.
func (g Generation) Closed(ctx context.Context, model *runtime.Model, sequences int, duration time.Duration) (first, gaps Result, _ error) {
	firsts, others, start := newLatencies(), newLatencies(), clock.Now()
	prompt := slices.Repeat([]int64{1}, g.PromptTokens)
	generate := func(ctx context.Context) error {
		last := clock.Now()
		sequence, err := model.OpenSequence(ctx)
		if err != nil {
			return err
		}
		defer sequence.Close()
		ids, waits := prompt, firsts
		for n := 0; n < g.NewTokens && (n < 2 || last-start < duration); n++ {
			if _, err := sequence.Step(ctx, tensor.New("input_ids", ids, 1, len(ids))); err != nil {
				return err
			}
			now := clock.Now()
			waits.add(now - last)
			ids, waits, last = prompt[:1], others, now
		}
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	for range sequences {
		group.Go(func() error {
			for {
				if err := generate(ctx); err != nil || clock.Since(start) >= duration {
					return err
				}
			}
		})
	}
	err := group.Wait()
	elapsed := clock.Since(start)
	return firsts.result(elapsed, 0), others.result(elapsed, 0), err
}
