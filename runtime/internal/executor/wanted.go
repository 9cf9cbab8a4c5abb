package executor

import (
	"context"
	"sync"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// whileWanted returns a context that ends when those of all of batch have ended.
// It allocates only if they are all cancellable and not all the same.
func whileWanted(batch []*sched.Request) (ctx context.Context, stop func()) {
	same := true
	for _, r := range batch {
		if !r.Cancellable() {
			return context.Background(), func() {}
		}
		same = same && r.Done() == batch[0].Done()
	}
	if same {
		return batch[0].Ctx, func() {}
	}
	c := &callers{waiting: make([]context.Context, len(batch))}
	for i, r := range batch {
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
		if c.waiting = c.waiting[:last]; ctx.Err() == nil {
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
