package sched

import (
	"sync"
	"time"
)

const (
	// worthWidening is the length of a run on one core from which more cores may shorten it.
	worthWidening = 10 * time.Microsecond
	// The device is quiet once so many runs in a row, lasting so long in all, have had it to themselves.
	quietRuns = 3
	quietTime = time.Millisecond
	// orderAfter is how long a model must have run on a quiet device to be worth a second session.
	orderAfter = 50 * time.Millisecond
)

// Wide is a spare lane whose runs use several cores. A model's lanes on a device share
// it, and hand it their batch while nothing else wants the cores and it proves faster.
type Wide struct {
	extra Cores // what a run takes besides the share of the lane that it stands in for

	mu      sync.Mutex // held during a wide run; lanes only try it
	order   func()     // nil once called
	runner  Runner     // nil until provided, and after a fault
	broken  func(error)
	contest contest

	streak             int
	streakTime, earned time.Duration
}

// NewWide returns the place for a wide lane. When one might help, order is called, once.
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
	if s.pace.run < worthWidening || s.queue.brisk.Load() || !w.mu.TryLock() {
		s.runNarrow(positions, start)
		return
	}
	idle := s.queue.room.load() == 0 && w.extra.TryAcquire()
	if !idle {
		w.disturb(s.pace.run)
	}
	if idle && w.quiet() && w.runner != nil && w.contest.wideNext() {
		defer w.mu.Unlock()
		defer w.extra.Release()
		w.note(s.queue, true, positions, w.runWide(s, start))
		return
	}
	if idle {
		w.extra.Release()
	}
	w.mu.Unlock()
	if took := s.runNarrow(positions, start); idle && w.mu.TryLock() {
		w.note(s.queue, false, positions, took)
		w.mu.Unlock()
	}
}

func (w *Wide) quiet() bool { return w.streak >= quietRuns && w.streakTime >= quietTime }

func (w *Wide) runWide(s *Seat, start time.Duration) time.Duration {
	s.queue.Counters.WideRuns.Add(1)
	if fault := w.runner.Run(s.batch); fault != nil {
		w.runner = nil
		w.broken(fault)
	}
	return s.queue.Counters.busySince(start)
}

// note follows a run that began on an idle device. A request that has waited for it shows
// that the cores are better spent on several runs at once.
func (w *Wide) note(q *Queue, wide bool, positions int, took time.Duration) {
	switch {
	case !w.quiet():
	case w.runner != nil:
		w.contest.record(wide, positions, took)
	case w.order != nil:
		if w.earned += took; w.earned >= orderAfter {
			w.order()
			w.order = nil
		}
	}
	if w.streak, w.streakTime = w.streak+1, w.streakTime+took; q.room.load() != 0 {
		w.disturb(took)
	}
}

// disturb ends a streak. One of long runs survives a rare overlap, as random arrivals bring.
func (w *Wide) disturb(run time.Duration) {
	if run >= quietTime && w.streak >= 2*quietRuns {
		w.streak = quietRuns
	} else {
		w.streak, w.streakTime = 0, 0
	}
}
