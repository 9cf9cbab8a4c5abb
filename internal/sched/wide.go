package sched

import (
	"sync"
	"time"
)

const (
	// heavyRun is the length of a run on one core from which more cores may shorten it.
	heavyRun = 500 * time.Microsecond
	// quietAfter is how many heavy runs in a row must find the device otherwise idle.
	quietAfter = 4
	// A wide lane's first runs are slow and say nothing; the next are its trial.
	coldRuns, trialRuns = 2, 16
	// The slower way is tried once in so many runs, in case that has changed.
	retryWide, retryNarrow = 16, 256
)

// Wide is a spare lane whose runs use several cores. A model's lanes on a device share
// it, and hand it their batch when that is heavy and nothing else wants the cores.
type Wide struct {
	extra Cores // what a run takes besides the share of the lane that it stands in for

	mu     sync.Mutex // held during a run; lanes only try it
	order  func()     // nil once called
	runner Runner     // nil until provided, and after a fault
	broken func(error)
	pace   pace
	quiet  int
	turns  int
}

// NewWide returns the place for a wide lane. When one would help, order is called, once.
// It must not block, and should lead to Provide.
func NewWide(extra Cores, order func()) *Wide { return &Wide{extra: extra, order: order} }

// Provide gives w its lane. If that breaks, broken is called and the lane never runs again.
func (w *Wide) Provide(runner Runner, broken func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.runner, w.broken = runner, broken
}

// run runs the seat's batch, on the wide lane if that is best.
func (w *Wide) run(s *Seat, positions int, start time.Duration) {
	narrow := s.pace.predict(positions)
	if narrow < heavyRun || !w.mu.TryLock() {
		s.runNarrow(positions, start)
		return
	}
	idle := s.queue.room.load() == 0 && w.extra.TryAcquire()
	if !idle || w.quiet < quietAfter || w.runner == nil || !w.wins(positions, narrow) {
		if idle {
			w.extra.Release()
		} else {
			w.quiet = 0
		}
		w.mu.Unlock()
		if took := s.runNarrow(positions, start); idle && w.mu.TryLock() {
			w.noteQuiet(s.queue, took >= heavyRun)
			w.mu.Unlock()
		}
		return
	}
	defer w.mu.Unlock()
	defer w.extra.Release()
	s.queue.Counters.WideRuns.Add(1)
	if fault := w.runner.Run(s.batch); fault != nil {
		w.runner = nil
		w.broken(fault)
	}
	if took := s.queue.Counters.busySince(start); w.turns > coldRuns {
		w.pace.record(positions, took)
	}
	w.noteQuiet(s.queue, true)
}

// noteQuiet follows a run that began on an idle device. A request that has waited for
// it shows that the cores are better spent on several runs at once.
func (w *Wide) noteQuiet(q *Queue, heavy bool) {
	if !heavy || q.room.load() != 0 {
		w.quiet = 0
	} else if w.quiet++; w.quiet >= quietAfter && w.order != nil {
		w.order()
		w.order = nil
	}
}

// wins reports whether to run wide, given the time that one core would take.
func (w *Wide) wins(positions int, narrow time.Duration) bool {
	if w.turns++; w.turns <= trialRuns {
		return true
	}
	if w.pace.predict(positions) < narrow-narrow/10 {
		return w.turns%retryNarrow != 0
	}
	return w.turns%retryWide == 0
}
