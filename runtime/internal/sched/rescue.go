package sched

import "golang.org/x/sync/semaphore"

// Return queues a held request again, because the device that has these cores was lost
// under it. It returns false, with r still held, if r has been cancelled or has met the
// loss of another device: it may be the cause, and must not take them all down.
func (q *Queue) Return(r *Request, lost Cores) bool {
	if r.lostOn != nil && r.lostOn != lost.budget {
		return false
	}
	return q.requeue(r, lost.budget)
}

// requeue returns false if the held request has been cancelled.
func (q *Queue) requeue(r *Request, lostOn *semaphore.Weighted) bool {
	q.mu.Lock()
	returned := r.move(held, queued)
	if returned {
		r.lostOn, r.relay, r.charge = lostOn, nil, 0 // It gave its room back when it was taken.
		q.sortInbox()
		q.pending.add(r)
		q.wakeIfNeeded()
	}
	q.mu.Unlock()
	if q.failure.Load() != nil {
		q.flush()
	}
	return returned
}
