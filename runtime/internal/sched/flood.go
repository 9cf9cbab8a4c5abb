package sched

import "time"

// When goroutines start faster than the cores can serve them, a lane that yields waits behind
// thousands, and would run one batch a round. So it then runs on for twice as long as it has waited.
const (
	flood      = 1024                  // the fewest waiting requests that can be one
	maxCatchUp = 10 * time.Millisecond // Go's time slice
)

// noteFlood follows a yield. A crowd of callers that merely stays large does better with yields,
// so only one that is filling the queue counts.
func (s *Seat) noteFlood(waiting int, left, resumed time.Duration) {
	if waiting >= max(flood, plentiful(s.queue.Size)) {
		s.catchUpEnd = resumed + min(2*(resumed-left), maxCatchUp)
	}
}

// catchesUp reports whether the lane should take a full batch without a yield.
func (s *Seat) catchesUp() bool {
	if s.catchUpEnd == 0 {
		return false
	}
	if s.queue.sortInbox(); Now() >= s.catchUpEnd || s.queue.pending.rows < s.limits.Rows {
		s.catchUpEnd = 0
	}
	return s.catchUpEnd != 0
}
