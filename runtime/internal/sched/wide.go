package sched

import (
	"math/bits"
	"time"
)

const (
	// worthWidening is the length of a run on one core from which more cores may shorten it.
	worthWidening = 10 * time.Microsecond
	// worthCores is the share of that time which a wide run must beat.
	worthCores = 0.95
	// spinTime is about how long ORT's threads take to wake, and to fall asleep again.
	spinTime = time.Millisecond
	// The device is quiet once runs have had it to themselves for spinTime, and at least so many in a row.
	quietRuns = 3
	// orderAfter is how long a model must have run on a quiet device to be worth a second session.
	orderAfter = 50 * time.Millisecond
	// A round is so many runs, of which short ones count together. Trials grow rarer, to one round in trialEvery.
	roundRuns  = 4
	trialEvery = 1 << 11
)

// Wide is a spare lane whose runs use several cores. A model's workers on a device give it their
// batch while nothing else wants the cores, if that has proved faster.
// The queue's lock guards it.
type Wide struct {
	queue *Queue
	cores *Share
	order func()

	runner Runner // nil until provided
	broken func(error)
	ratio  float64 // of its runs' time to what the table predicts on one core
	busy   bool

	lastEnd  time.Duration // of any run of the model
	quietFor time.Duration // the sum of the latest runs that had the device to themselves
	earned   time.Duration // on a quiet device, since the last order

	faster    bool // as judged when the round began
	round     uint
	roundLeft time.Duration
}

// NewWide returns the place for a wide lane that runs on these cores. While it has none that
// might help, order is called now and then. That must not block, and may lead to Provide.
func (q *Queue) NewWide(cores *Share, order func()) *Wide {
	return &Wide{queue: q, cores: cores, order: order, lastEnd: Now()}
}

// Provide gives w its lane. If that breaks, broken is called and the lane never runs again.
func (w *Wide) Provide(runner Runner, broken func(error)) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.runner, w.broken = runner, broken
}

// Withdraw takes the lane back, unless the model has run within the given time.
func (w *Wide) Withdraw(idle time.Duration) bool {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	if w.busy || Now()-w.lastEnd < idle {
		return false
	}
	w.runner = nil
	return true
}

// takes reports whether the wide lane runs the worker's batch. If so, its cores have replaced the worker's.
func (w *Wide) takes(by *Worker) bool {
	predicted := by.Cores.predicted
	if predicted < worthWidening {
		return false
	}
	// Between short runs that are far apart, the threads would mostly spin.
	sparse := predicted < spinTime && by.Cores.since-w.lastEnd > 2*predicted
	if w.busy || sparse || w.queue.admission.load() != 0 || !by.Cores.Alone() {
		w.quietFor = 0
		return false
	}
	w.quietFor += min(predicted, spinTime/quietRuns+1)
	switch {
	case w.quietFor < spinTime:
		return false
	case w.runner == nil:
		w.earn(predicted)
		return false
	}
	w.busy = w.nextIsWide(predicted) && w.cores.replace(by.Cores)
	return w.busy
}

func (w *Wide) earn(run time.Duration) {
	w.earned += run
	if w.earned >= orderAfter && w.order != nil {
		w.earned = 0
		w.order()
	}
}

// nextIsWide chooses one way for a round of runs: the faster, except in rounds 4, 8, 16 and so on.
// Those try the other, since what is known of it may be out of date.
func (w *Wide) nextIsWide(run time.Duration) bool {
	if w.roundLeft <= 0 {
		faster := w.ratio < worthCores
		if w.faster && !faster { // It may have been a bad spell of the machine.
			w.round = 0
		}
		w.round, w.roundLeft, w.faster = w.round+1, roundRuns*spinTime, faster
	}
	w.roundLeft -= min(run, spinTime)
	trial := w.round >= 4 && (bits.OnesCount(w.round) == 1 || w.round%trialEvery == 0)
	return w.faster != trial
}

// ran follows each run of the model's workers.
func (w *Wide) ran(by *Worker) {
	if by.size == 0 {
		return
	}
	w.lastEnd = by.Cores.since + by.took
	if w.queue.admission.load() != 0 {
		w.quietFor = 0
	}
	if !by.wide {
		return
	}
	w.busy = false
	if predicted := w.cores.predicted; by.outcome.Typical {
		// The average spans about a round, and one stall must not tip it.
		weight := float64(min(predicted, spinTime)) / float64((roundRuns-1)*spinTime)
		w.ratio += weight * (min(float64(by.took)/float64(predicted), 1.5) - w.ratio)
	}
	if fault := by.outcome.Fault; fault != nil {
		w.runner, w.order = nil, nil
		w.broken(fault)
	}
}
