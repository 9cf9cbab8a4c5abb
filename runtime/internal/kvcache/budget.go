package kvcache

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// Budget counts the bytes that open sequences have claimed, and keeps new ones out while there is no room.
// The open ones are never held back: they grow into the rest of the arena.
type Budget struct {
	limit   int64
	waiters atomic.Int64
	first   *semaphore.Weighted // held by the waiter whose turn it is
	freed   chan struct{}       // tells that one to look again

	mu      sync.Mutex
	claimed int64
}

// admittedShare is the part of an arena up to which new sequences come in. A block that grows needs its
// old and its new memory for a moment, and runs need theirs.
const admittedShare = 4

// NewBudget returns the budget of an arena with a cap of so many bytes, or none if that is not positive.
func NewBudget(arenaCap int64) *Budget {
	return &Budget{limit: arenaCap / admittedShare, first: semaphore.NewWeighted(1), freed: make(chan struct{}, 1)}
}

// Claimed returns the sum of all claims.
func (b *Budget) Claimed() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.claimed
}

// Add changes a claim, whether or not there is room.
func (b *Budget) Add(bytes int64) {
	b.mu.Lock()
	b.claimed += bytes
	b.mu.Unlock()
	if bytes < 0 {
		select {
		case b.freed <- struct{}{}:
		default:
		}
	}
}

// TryClaim claims bytes if there is room, and nobody waits.
func (b *Budget) TryClaim(bytes int64) bool {
	return b.waiters.Load() == 0 && b.take(bytes)
}

// Claim waits for room, in order of arrival.
func (b *Budget) Claim(ctx context.Context, bytes int64) error {
	b.waiters.Add(1)
	defer b.waiters.Add(-1)
	if err := b.first.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.first.Release(1)
	for !b.take(bytes) {
		select {
		case <-b.freed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// take always admits the only sequence, and leaves it to the arena to refuse that.
func (b *Budget) take(bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := b.limit <= 0 || b.claimed == 0 || b.claimed+bytes <= b.limit
	if fits {
		b.claimed += bytes
	}
	return fits
}
