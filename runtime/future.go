package runtime

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Future is the result of [Model.Submit], once there is one. It needs no release.
type Future struct {
	resolved atomic.Bool
	outputs  tensor.List
	err      error
	ctx      context.Context // the request's

	mu        sync.Mutex
	call      *call         // until resolved
	done      chan struct{} // made for the first who has to wait
	cancelled bool
	unwatch   func() bool
}

// Submit queues one request and returns without waiting for its run. It copies the
// inputs, so the caller may reuse its slices at once. It waits only for room in the queue.
//
// ctx governs the whole request: once it ends, the Future resolves with its error.
func (m *Model) Submit(ctx context.Context, inputs ...tensor.Tensor) (*Future, error) {
	if !m.loaded() {
		return nil, errNotLoaded
	}
	c := m.newCall()
	f := &Future{ctx: ctx, call: c}
	c.listener = f
	if ctx != nil && ctx.Done() != nil {
		c.Watcher = (*futureWatcher)(f)
	}
	if err := c.start(ctx, inputs, copyInputs); err != nil {
		c.recycle()
		return nil, err
	}
	return f, nil
}

var errNotSubmitted = invalid("this Future did not come from a successful Submit")

// Await waits for the request's outputs. It may be called any number of times, or
// never, and returns the same tensors each time.
//
// ctx governs only the wait: when it ends, the request goes on.
func (f *Future) Await(ctx context.Context) (tensor.List, error) {
	switch {
	case f == nil || f.ctx == nil:
		return nil, errNotSubmitted
	case f.resolved.Load():
		return f.outputs, f.err
	case ctx == nil:
		return nil, errNilContext
	}
	done, requestEnded, waitEnded := f.channel(false), f.ctx.Done(), ctx.Done()
	if waitEnded == requestEnded {
		waitEnded = nil
	}
	for {
		select {
		case <-done:
			return f.outputs, f.err
		case <-requestEnded:
			f.cancel()
			requestEnded, waitEnded = nil, ctx.Done()
		case <-waitEnded:
			if f.resolved.Load() {
				return f.outputs, f.err
			}
			return nil, ctx.Err()
		}
	}
}

// Done returns a channel that is closed once Await would return at once.
func (f *Future) Done() <-chan struct{} {
	if f == nil || f.ctx == nil || f.resolved.Load() {
		return closedChannel
	}
	return f.channel(true)
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// channel returns the done channel. With watch, a cancellation closes it too without
// the waiter's help. Watching costs allocations, so it waits until somebody needs it.
func (f *Future) channel(watch bool) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.call == nil {
		return closedChannel
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	if watch {
		f.watch()
	}
	return f.done
}

// watch needs the lock.
func (f *Future) watch() {
	if f.call != nil && f.unwatch == nil && f.ctx.Done() != nil {
		f.unwatch = context.AfterFunc(f.ctx, f.cancel)
	}
}

// futureWatcher keeps the method that the queue calls out of Future's API.
type futureWatcher Future

// Watch implements [sched.Watcher].
func (w *futureWatcher) Watch() {
	f := (*Future)(w)
	if f.ctx.Err() != nil {
		f.cancel()
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watch()
}

func (f *Future) cancel() {
	f.mu.Lock()
	c := f.call
	f.cancelled = true
	f.mu.Unlock()
	if c != nil {
		c.cancel()
	}
}

// finish implements [listener].
func (f *Future) finish(outputs tensor.List, err error) {
	f.outputs, f.err = outputs, err
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.cancelled {
		f.call.recycle()
	}
	f.call = nil
	f.resolved.Store(true)
	if f.done != nil {
		close(f.done)
	}
	if f.unwatch != nil {
		f.unwatch()
	}
}
