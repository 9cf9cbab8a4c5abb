package sched

import (
	"bytes"
	"context"
	"math"
	"slices"
	"time"
)

// Thousands of callers do not fit the caches, and for a very light model the first touch of each
// costs more than its run. So under a deep queue a lane gives encores: it serves the callers that it
// has just answered again, ahead of those that wait, before it turns to the oldest.
const (
	deepQueue = 2048 // requests
	// encoreRun is the longest run after which that gains much, the waking of cold callers included.
	encoreRun = 150 * time.Microsecond

	// Between two batches of the oldest:
	maxEncores   = 15
	encoreLength = time.Millisecond
)

// encores is what a lane has left of them.
type encores struct {
	left int
	end  time.Duration
}

// encore puts a tray's callers first, if it has so many rows and they may overtake.
func (s *Seat) encore(tray, rows int) bool {
	q := s.queue
	mould := q.mould.Load()
	if s.pace.run > encoreRun || q.room.load().requests() < deepQueue || mould == nil {
		return false
	}
	if now := Now(); s.encores.left == 0 || now >= s.encores.end {
		s.encores = encores{maxEncores, now + encoreLength}
		q.sortTray(tray, math.MaxInt) // From now on it holds only those that come back.
		return false
	}
	if q.trays[tray].waitingRows() < rows || !q.mayOvertake(mould) {
		return false
	}
	s.encores.left--
	// Futures, which form no bundles, gain nothing. And since those who overtake are not looked at
	// again, they must fit the next run, and need no protection from later ones.
	overtakes := func(r *Request, moved int) bool {
		return r.bundle != nil && r.bundle.mould == mould && moved+r.Rows <= s.limits.Rows && !r.hasDeadline()
	}
	return q.moveTray(tray, overtakes, (*pending).addFirst) > 0
}

// mayOvertake reports whether all that waits is one deep group, the mould's, without a deadline.
func (q *Queue) mayOvertake(mould *Mould) bool {
	p, d := &q.pending, &q.deadlines
	g := p.choose()
	if g == nil || g.rows != p.rows || g.rows < deepQueue*mould.rows || g.priority != Normal || !bytes.Equal(g.key, mould.key) {
		return false
	}
	for r := range p.since(d.seen) {
		if r.turn > d.latest && r.hasDeadline() {
			d.latest = r.turn
		}
	}
	d.seen = p.arrivals
	return g.head.turn > d.latest
}

// deadlines remembers which requests no encore may overtake. It is guarded by the queue's lock.
type deadlines struct {
	seen   uint64 // the last turn that was looked at
	latest uint64 // the last turn that had a deadline
}

func (r *Request) hasDeadline() bool {
	if r.bundle != nil {
		return slices.ContainsFunc(r.bundle.roster.contexts, hasDeadline)
	}
	return r.Cancellable() && hasDeadline(r.Ctx)
}

func hasDeadline(ctx context.Context) (ok bool) {
	if ctx != nil {
		_, ok, _ = inspect(ctx)
	}
	return ok
}
