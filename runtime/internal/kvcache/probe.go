package kvcache

import (
	"context"
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Runner is [Run] on a lane of the probe's.
type Runner func(ctx context.Context, steps []*Step) (tensor.List, error)

// The probe's sequences, of unequal length. Each ends in a step of one token.
var probeTokens = [][]int64{{1, 2, 3}, {3, 1, 4, 2, 5, 1}}

// Probe tests a plan on the real session, against steps that run alone on copies of their caches, as they
// do on plain ORT. It guards against what the graph does not tell, such as a kernel that reads beyond a
// row's tokens. agree compares two steps' logits.
func Probe(ctx context.Context, plan Plan, device Device, run Runner, agree func(got, want tensor.Tensor) error) error {
	plain := plan
	plain.InPlace, plain.Shared = false, false
	want, err := NewPool(plain, device).play(ctx, run)
	if err != nil {
		return fmt.Errorf("the probe's steps failed: %w", err)
	}
	pool := NewPool(plan, device)
	pool.poison, pool.MaxRows = true, len(probeTokens)
	got, err := pool.play(ctx, run)
	for i := 0; err == nil && i < len(got); i++ {
		err = agree(got[i], want[i])
	}
	if err != nil {
		return fmt.Errorf("the probe's steps did not give what they give alone: %w", err)
	}
	return nil
}

// play runs the probe's sequences with every freedom of the plan, and returns their last logits.
func (p *Pool) play(ctx context.Context, run Runner) (logits tensor.List, _ error) {
	const piece = 3
	var last []*Step
	for _, ids := range probeTokens {
		cache, prompt := p.NewCache(), len(ids)-1
		defer cache.Close()
		for past := 0; past < prompt; {
			end := prompt
			if p.Shared {
				end = min(end, past+piece)
			}
			if _, err := run(ctx, []*Step{cache.Step(past, ids[past:end], len(ids))}); err != nil {
				return nil, err
			}
			past = end
		}
		last = append(last, cache.Step(prompt, ids[prompt:], len(ids)))
	}
	if p.Shared {
		return run(ctx, last)
	}
	for _, step := range last {
		own, err := run(ctx, []*Step{step})
		if err != nil {
			return nil, err
		}
		logits = append(logits, own...)
	}
	return logits, nil
}
