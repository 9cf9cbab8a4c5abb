package sched

import (
	"context"
	"slices"
	"sync"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Batch is requests that may share a run. A lane holds them: their callers cannot leave
// while it uses their memory. An entry becomes nil once its request is no longer the lane's.
type Batch []*Request

// Result is one request's answer, or its error.
type Result struct {
	Outputs tensor.List
	Err     error
}

// LetGo lets the callers leave while the lane does not use their memory.
func (b Batch) LetGo() {
	for i, r := range b {
		if r != nil && !r.move(held, running) {
			b.Fail(i, r.contextError())
		}
	}
}

// Hold undoes LetGo, for those whose callers have stayed.
func (b Batch) Hold() {
	for i, r := range b {
		if r != nil && !r.move(running, held) {
			b[i] = nil
		}
	}
}

// Finish ends each held request with its result. It counts them first, so that a caller
// who has its answer finds it in the statistics.
func (b Batch) Finish(results []Result) {
	var counters *Counters
	var succeeded int64
	for i, r := range b {
		if r != nil && r.counters != nil && results[i].Err == nil {
			counters = r.counters
			succeeded++
		}
	}
	if counters != nil {
		counters.Succeeded.Add(succeeded)
	}
	for i, r := range b {
		switch {
		case r == nil:
		case results[i].Err != nil:
			b.Fail(i, results[i].Err)
		default:
			b[i] = nil
			r.finish(results[i].Outputs, nil)
		}
	}
}

// Fail ends one held request.
func (b Batch) Fail(i int, err error) {
	r := b[i]
	b[i] = nil
	r.fail(err)
}

// FailAll ends the requests that remain, whether or not the lane had let go of them.
func (b Batch) FailAll(err error) {
	for i, r := range b {
		if r != nil && (r.move(running, held) || r.state.Load() != finished) {
			b.Fail(i, err)
		}
		b[i] = nil
	}
}

// Live ends the held requests that nobody waits for, and returns the others, moved to the front.
func (b Batch) Live() Batch {
	for i, r := range b {
		if r == nil {
			continue
		}
		if err := r.contextError(); err != nil {
			b.Fail(i, err)
		}
	}
	return slices.DeleteFunc(b, func(r *Request) bool { return r == nil })
}

// Context returns a context that ends when those of all the requests have ended.
// It allocates only if they are all cancellable and not all the same.
func (b Batch) Context() (ctx context.Context, stop func()) {
	same := true
	for _, r := range b {
		if r.done == nil {
			return context.Background(), func() {}
		}
		same = same && r.done == b[0].done
	}
	if same {
		return b[0].Ctx, func() {}
	}
	c := &callers{waiting: make([]context.Context, len(b))}
	for i, r := range b {
		c.waiting[i] = r.Ctx
	}
	ctx, c.allGone = context.WithCancel(context.Background())
	c.watchNext()
	return ctx, c.stop
}

// callers watches one context at a time: while that one lives, the run is wanted.
type callers struct {
	mu      sync.Mutex
	waiting []context.Context
	unwatch func() bool
	allGone context.CancelFunc
}

func (c *callers) watchNext() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for last := len(c.waiting) - 1; last >= 0; last-- {
		ctx := c.waiting[last]
		c.waiting = c.waiting[:last]
		if ctx.Err() == nil {
			c.unwatch = context.AfterFunc(ctx, c.watchNext)
			return
		}
	}
	c.allGone()
}

// stop leaves the context as it is: nothing but the lane refers to it, and
// cancelling it would start the lane's watcher for nothing.
func (c *callers) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = nil
	if c.unwatch != nil {
		c.unwatch()
	}
}
