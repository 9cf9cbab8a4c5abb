package sched

import (
	"slices"
	"time"
)

const (
	// solitaryAfter is how many requests in a row must meet no other before callers
	// that could share a run stop looking for company.
	solitaryAfter = 4
	// lookAgainAfter sends one request in this many through the queue all the same. A
	// caller that never blocks would otherwise hide those that wait for its processor.
	lookAgainAfter = 128
)

// RunInline runs a classified request on the calling goroutine, in the place of a
// sleeping lane, which saves two hand-offs. It returns false, having done nothing,
// unless the queue is idle and r stands to gain no company.
func (q *Queue) RunInline(r *Request) bool {
	if !q.needsWake.Load() || q.room.load() != 0 || r.Rows > q.MaxRows {
		return false
	}
	r.arrive()
	s := q.borrow(r)
	if s == nil {
		return false
	}
	defer q.giveBack(s)
	r.begin(held)
	s.batch, s.lulled, s.sharesLarge = s.batch[:0], false, false
	var now time.Time
	s.admit(r, false, &now)
	s.run()
	return true
}

func (q *Queue) borrow(r *Request) *Seat {
	q.mu.Lock()
	defer q.mu.Unlock()
	last := len(q.sleepers) - 1
	if last < 0 || q.room.load() != 0 || slices.ContainsFunc(q.sleepers, func(s *Seat) bool { return !s.limits.Lendable }) {
		return nil
	}
	if s := q.sleepers[last]; !s.alone(r) && r.Rows < s.limits.Rows && !q.solitary() || !s.cores.TryAcquire() {
		return nil
	}
	q.borrowed++
	defer q.wakeIfNeeded()
	return q.takeSleeper(last)
}

func (q *Queue) giveBack(s *Seat) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.borrowed--
	q.sleepers = append(q.sleepers, s)
	if s.fault != nil || s.roused {
		q.wake(len(q.sleepers) - 1)
	}
	q.wakeIfNeeded()
}

// solitary reports whether the next request is likely to find no company.
func (q *Queue) solitary() bool {
	if q.MaxDelay > 0 || q.solitude < solitaryAfter {
		return false
	}
	q.noteCompany(false)
	return q.solitude > 0 && q.solitude%lookAgainAfter != 0
}

func (q *Queue) noteCompany(found bool) {
	if found || q.borrowed > 0 {
		q.solitude = 0
	} else {
		q.solitude++
	}
}
