package sched

import "time"

// Go's monitor thread takes the processor from any cgo call that it sees twice. While it finds such
// calls it looks every 70 µs or so, and so finds every batch; after 50 looks in vain it slows to one
// in 10 ms, and then finds none. Both states last, and the first costs a light model up to half of
// its rate. So when the run of a busy lane ends on another thread than it began on, the model's runs
// stay short for a while. Only speed depends on these details of Go 1.26.
const (
	shortRun     = 35 * time.Microsecond // of work, beside a run's overhead
	shortRunsFor = 8 * time.Millisecond
	minShortRows = 3
)

// shortRuns is guarded by the queue's lock.
type shortRuns struct {
	until  time.Duration
	size   int
	ration ration
}

// begin follows a run that lost its processor.
func (s *shortRuns) begin(now time.Duration, size int) {
	if now >= s.until && s.ration.allows(now) {
		s.until, s.size = now+shortRunsFor, size
		s.ration.spend(now, shortRunsFor)
	}
}

// maxSize returns the bound on a run that starts now.
func (s *shortRuns) maxSize(now time.Duration) int {
	if now < s.until {
		return s.size
	}
	return unbounded
}

// shortSize returns the size of a short run of requests like those of the worker's batch. It is 0
// unless the model is busy, and the batch would be far shorter so and has time to spare.
func (w *Worker) shortSize(d *draft) int {
	predicted, busy := w.Cores.predicted, w.queue.pending.count > 0 || d.rows == w.queue.MaxRows
	if len(w.batch) == 0 || !busy || !w.Limits.ShortRuns || predicted < 2*shortRun || d.timeLeft(w.batch[0]) < 10*shortRunsFor {
		return 0
	}
	if size := int(float64(w.size) * float64(shortRun) / float64(predicted)); size >= minShortRows*d.rowSize {
		return size
	}
	return 0
}
