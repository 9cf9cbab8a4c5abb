package sched

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// The largest limits that fit the fields of a charge.
const (
	MaxQueueSize  = 1<<(62-byteBits) - 1
	MaxQueueBytes = 1<<byteBits - 1
)

// charge packs requests, bytes and a closed flag into a word, so that admission is one atomic
// step and cannot race with closing.
type charge uint64

const (
	byteBits          = 40
	oneRequest charge = 1 << byteBits
	flagClosed charge = 1 << 63
)

func (c charge) requests() int { return int(c >> byteBits & MaxQueueSize) }
func (c charge) bytes() int    { return int(c & MaxQueueBytes) }

// admission bounds a queue in requests and bytes, and lets callers wait in order of arrival.
type admission struct {
	used                  atomic.Uint64
	maxRequests, maxBytes int

	waiters atomic.Int64
	first   *semaphore.Weighted // held by the waiter whose turn it is
	changed chan struct{}       // tells that one to look again
}

func (a *admission) init(requests, bytes int) {
	a.maxRequests, a.maxBytes, a.first, a.changed = requests, bytes, semaphore.NewWeighted(1), make(chan struct{}, 1)
}

func (a *admission) load() charge { return charge(a.used.Load()) }

// try takes need if it fits and nobody waits.
func (a *admission) try(need charge) bool { return a.waiters.Load() == 0 && a.take(need) }

func (a *admission) take(need charge) bool {
	for {
		used := a.load()
		if used&flagClosed != 0 || used.requests() >= a.maxRequests || used.bytes()+need.bytes() > a.maxBytes {
			return false
		}
		if a.used.CompareAndSwap(uint64(used), uint64(used+need)) {
			return true
		}
	}
}

// wait takes need once it fits.
func (a *admission) wait(ctx context.Context, need charge) error {
	a.waiters.Add(1)
	defer a.waiters.Add(-1)
	if err := a.first.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.first.Release(1)
	for !a.take(need) {
		if a.closed() {
			return ErrClosed
		}
		select {
		case <-a.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (a *admission) release(freed charge) {
	a.used.Add(-uint64(freed))
	a.notify()
}

// close refuses all later and all waiting callers.
func (a *admission) close() {
	a.used.Or(uint64(flagClosed))
	a.notify()
}

func (a *admission) notify() {
	if a.waiters.Load() > 0 {
		select {
		case a.changed <- struct{}{}:
		default:
		}
	}
}

// full reports whether no further request is likely to be admitted before one leaves.
func (a *admission) full() bool {
	used := a.load()
	return used&flagClosed != 0 || a.waiters.Load() > 0 || used.requests() >= a.maxRequests || used.bytes() >= a.maxBytes
}

func (a *admission) closed() bool { return a.load()&flagClosed != 0 }
