package sched

import (
	"context"
	"math"
	"time"
)

// BeginLull limits a brisk queue's runs to so many rows, for so long.
func (q *Queue) BeginLull(rows int, length time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lull = lull{rows: rows, end: Now() + length}
}

// ForbidLulls is for tests that count on full batches. Even under a fake clock, a lane may really change processors.
func (q *Queue) ForbidLulls() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lull = lull{length: longestLull, pause: math.MaxInt64}
}

// Context returns what governs the bundle's run.
func (b *Bundle) Context() context.Context {
	q := b.mould.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	return b.request.Ctx
}

// LetNarrowReign starts w's contest as if narrow runs had just won it.
func (w *Wide) LetNarrowReign() { w.contest = contest{narrowReigns: true} }

// JostledAfterYields reports whether a new lane takes itself for jostled after so many yields.
func (q *Queue) JostledAfterYields(yields int) bool {
	s := &Seat{queue: q}
	q.mu.Lock()
	defer q.mu.Unlock()
	for range yields {
		s.yield()
	}
	return s.jostled()
}
