package sched

import "time"

// BeginLull limits a brisk queue's runs to so many rows, for so long.
func (q *Queue) BeginLull(rows int, length time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lull = lull{rows: rows, end: Now() + length}
}
