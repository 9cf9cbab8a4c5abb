package sched

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
)

// The largest limits that fit the fields of a charge.
const (
	MaxQueueSize  = 1<<(62-byteBits) - 1
	MaxQueueBytes = 1<<byteBits - 1
)

// charge packs requests and bytes into a word, so that admission is one atomic step.
type charge uint64

const (
	byteBits           = 40
	oneRequest  charge = 1 << byteBits
	flagWaiting charge = 1 << 62
	flagClosed  charge = 1 << 63
)

func (c charge) requests() int { return int(c >> byteBits & MaxQueueSize) }
func (c charge) bytes() int    { return int(c & MaxQueueBytes) }

// room bounds a queue in requests and bytes, and lets callers wait in arrival order.
type room struct {
	used                  atomic.Uint64
	maxRequests, maxBytes int

	mu      sync.Mutex
	waiters list.List // of *waiter
}

type waiter struct {
	need    charge
	outcome chan error
}

func (r *room) load() charge { return charge(r.used.Load()) }

// try takes need if it fits and none of the flags in unless is set.
func (r *room) try(need, unless charge) bool {
	for {
		used := r.load()
		if used&unless != 0 || used.requests() >= r.maxRequests || used.bytes()+need.bytes() > r.maxBytes {
			return false
		}
		if r.used.CompareAndSwap(uint64(used), uint64(used+need)) {
			return true
		}
	}
}

// plentiful returns how much of a limit may be used before room counts as short.
func plentiful(limit int) int { return limit - limit/4 }

// trySpare takes need, which may be for many requests, if nobody waits and room stays plentiful.
func (r *room) trySpare(need charge) bool { return r.tryUpTo(need, plentiful(r.maxRequests)) }

// tryUpTo is trySpare with another limit on requests, which may be above the room's own.
func (r *room) tryUpTo(need charge, requests int) bool {
	for {
		used := r.load()
		if used&(flagWaiting|flagClosed) != 0 || used.requests()+need.requests() > requests || used.bytes()+need.bytes() > plentiful(r.maxBytes) {
			return false
		}
		if r.used.CompareAndSwap(uint64(used), uint64(used+need)) {
			return true
		}
	}
}

// tryInTurn takes need if it fits and nobody waits.
func (r *room) tryInTurn(need charge) bool { return r.try(need, flagWaiting|flagClosed) }

// acquire takes need, waiting for it if wait is set.
func (r *room) acquire(ctx context.Context, need charge, wait bool) error {
	if r.tryInTurn(need) {
		return nil
	}
	if !wait && !r.closed() {
		return ErrQueueFull
	}
	w, done := &waiter{need, make(chan error, 1)}, ctx.Done()
	r.mu.Lock()
	place := r.waiters.PushBack(w)
	r.used.Or(uint64(flagWaiting))
	r.serveWaiters()
	r.mu.Unlock()

	select {
	case err := <-w.outcome:
		return err
	case <-done:
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case err := <-w.outcome: // Admitted after all: the queue will drop it.
		return err
	default:
		r.waiters.Remove(place)
		r.serveWaiters()
		return ctx.Err()
	}
}

func (r *room) release(freed charge) {
	if charge(r.used.Add(-uint64(freed)))&flagWaiting != 0 {
		r.mu.Lock()
		r.serveWaiters()
		r.mu.Unlock()
	}
}

// close refuses all later and all waiting callers with ErrClosed.
func (r *room) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used.Or(uint64(flagClosed))
	r.serveWaiters()
}

func (r *room) serveWaiters() {
	for first := r.waiters.Front(); first != nil; first = r.waiters.Front() {
		w := first.Value.(*waiter)
		switch {
		case r.load()&flagClosed != 0:
			w.outcome <- ErrClosed
		case r.try(w.need, 0):
			w.outcome <- nil
		default:
			return
		}
		r.waiters.Remove(first)
	}
	r.used.And(^uint64(flagWaiting))
}

// packed reports whether no further request can be admitted before one leaves.
func (r *room) packed() bool {
	used := r.load()
	return used&(flagWaiting|flagClosed) != 0 || used.requests() >= r.maxRequests || used.bytes() >= r.maxBytes
}

func (r *room) closed() bool { return r.load()&flagClosed != 0 }

// drained reports whether no request is admitted and none can be.
func (r *room) drained() bool { return r.load()&^flagWaiting == flagClosed }
