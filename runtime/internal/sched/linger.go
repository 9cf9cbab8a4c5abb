package sched

import "time"

// A thread that sleeps is slow to wake, and a busy Linux often wakes it on a core that is taken.
// Two lanes then share one core for milliseconds while another core idles. So a lane of a light
// model that finds no work keeps looking, for at most twice as long as it has worked.
const (
	maxLeisure = 2 * time.Millisecond
	// maxDebt bounds how long a lane sleeps at once after other threads have kept it waiting.
	maxDebt = 50 * time.Millisecond
	// restAfter requests in a row that met no other come from a lone caller, and not by chance. That
	// does better on its own goroutine, for which the lane must be asleep.
	restAfter = 8 * solitaryAfter
)

func (s *Seat) earnLeisure(ran time.Duration) {
	if canLinger && s.limits.Lingers && max(ran, s.pace.run) <= s.queue.BriskRun {
		s.leisure = min(s.leisure+2*ran, maxLeisure)
	}
}

// linger lets other threads and goroutines run once, or returns false if the lane should sleep.
func (s *Seat) linger() bool {
	q := s.queue
	if s.leisure <= 0 || s.jostled() || q.solitude >= restAfter {
		return false
	}
	start := Now()
	q.mu.Unlock()
	yieldThread()
	q.mu.Lock()
	if !q.unsorted() && q.pending.count == 0 {
		s.yield()
	}
	s.leisure = max(s.leisure-max(Now()-start, time.Microsecond), -maxDebt)
	return true
}
