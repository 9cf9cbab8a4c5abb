package sched

import (
	"slices"
	"time"
)

const (
	// solitaryAfter is how many requests in a row must meet no other before callers
	// that could share a run stop looking for company.
	solitaryAfter = 4
	// After so much time in inline runs, a request goes through the queue all the same. A
	// caller that never blocks would otherwise hide those that wait for its processor.
	lookAgainAfter = 100 * handOff
	// maxInline is the longest run that notices a hand-off. The caller of a longer one stays free to leave.
	maxInline = 100 * handOff
)

// RunInline runs a classified request on the calling goroutine, in the place of a
// sleeping worker, which saves two hand-offs. It returns false, having done nothing,
// unless the queue is empty and r stands to gain no company.
func (q *Queue) RunInline(r *Request) bool {
	if !q.needsWake.Load() || q.admission.load() != 0 || max(q.MaxDelay, r.Patience) > 0 && !r.Whole || q.mustSplit(r) {
		return false
	}
	r.arrive(q)
	w := q.borrow(r)
	if w == nil {
		return false
	}
	defer q.giveBack(w)
	w.run()
	return true
}

// borrow returns a worker that holds its cores, and has r as its batch.
func (q *Queue) borrow(r *Request) *Worker {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.sleepers) == 0 || q.admission.load() != 0 || slices.ContainsFunc(q.sleepers, func(w *Worker) bool { return !w.Limits.Inline }) {
		return nil
	}
	w := q.sleepers[len(q.sleepers)-1]
	predicted := w.Costs.predict(r.size)
	if predicted > maxInline || r.Rows < q.MaxRows && !q.solitary(predicted) && !w.alone(r) || !w.Cores.TryAcquire(predicted) {
		return nil
	}
	q.sleepers = q.sleepers[:len(q.sleepers)-1]
	q.wakeIfNeeded()
	r.setState(held)
	w.add(&draft{}, r, false)
	w.complete()
	return w
}

func (q *Queue) giveBack(w *Worker) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.learn()
	q.sleepers = append(q.sleepers, w)
	if w.fault != nil || w.woken {
		q.wake(w)
	}
	q.wakeIfNeeded()
}

// solitary reports whether the next request, whose run is of this length, is likely to find no company.
func (q *Queue) solitary(run time.Duration) bool {
	if q.solitude < solitaryAfter {
		return false
	}
	q.inlineTime += max(run, time.Microsecond)
	if q.inlineTime >= lookAgainAfter {
		q.inlineTime = 0
	}
	return q.inlineTime > 0
}
