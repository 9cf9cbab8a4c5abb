package sched

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"
)

// Cohort is the sequences whose caches lie in one block of memory. Only their steps can share
// a run, and only one run at a time can use the block. The queue's lock guards it.
type Cohort struct {
	id   uint64
	home *Costs // stands for the device
	busy bool
	last *round
}

// round is a run of steps, whose callers are expected back with their next ones.
type round struct {
	missing  int
	patience time.Duration // for each of them
	until    time.Duration
}

// Member is what the queue remembers of a sequence between its steps.
type Member struct{ expectedBy *round }

// Step is a decoder's request: so many new tokens for a member of a cohort.
type Step interface {
	Schedule() (cohort *Cohort, member *Member, tokens int)
}

const (
	// A run waits for each caller of the last one for one part in so many of that run's time.
	returnShare = 16
	// A piece of a prompt may take as long as so many of the others' steps.
	stepsPerPiece = 2.5
	// With no others to hold up, it takes so many shortest runs, each of which reads all the weights.
	runsPerPiece = 12
	// A piece of one token would take the kernels of a step, which round differently. The memory of
	// attention grows with a piece, whatever its time.
	minPiece, maxPiece = 4, 512
)

var lastCohort atomic.Uint64

// NewCohort returns a cohort on the device that has this table.
func NewCohort(home *Costs) *Cohort {
	return &Cohort{id: lastCohort.Add(1), home: home, last: &round{}}
}

// ClassifyStep is Classify for a step, whose size is its tokens.
func (r *Request) ClassifyStep(step Step, alone bool) {
	r.Step = step
	r.cohort, r.member, r.size = step.Schedule()
	r.Whole, r.NoRows, r.Rows, r.Length, r.Bytes, r.rowSize, r.bucket = alone, false, 1, r.size, 0, r.size, 0
	r.key = binary.AppendUvarint(r.key[:0], r.cohort.id)
}

// PieceTokens returns the tokens of a prompt that one run should take, on the device that has this table.
// others says whether there are other sequences, and limit, unless it is 0, bounds the run's time.
func (q *Queue) PieceTokens(home *Costs, others bool, limit time.Duration) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	budget := runsPerPiece * home.shortest()
	if others && Now()-q.lastStep.ended < time.Second+2*budget {
		budget = time.Duration(stepsPerPiece * float64(max(q.lastStep.took, home.shortest())))
	}
	budget = max(budget, 10*minShare) // A hand-off for each piece would show in a small model.
	if limit > 0 {
		budget = min(budget, limit)
	}
	return min(max(minPiece, home.sizeWithin(budget)), maxPiece)
}

// cameBack follows the arrival of the member's next step.
func (m *Member) cameBack() {
	if r := m.expectedBy; r != nil {
		r.missing--
		r.until = Now() + r.patience
		m.expectedBy = nil
	}
}

// stepDelay is [Worker.delay] for a group of steps, which waits at least for delay.
func (w *Worker) stepDelay(g *group, now, delay time.Duration) time.Duration {
	q, c := w.queue, g.head.cohort
	if c.busy {
		return unbounded
	}
	if !g.whole && c.last.missing > 0 {
		delay = max(delay, c.last.until-now)
	}
	if delay > 0 || c.home == w.Costs || q.workers[c.home] == 0 { // With no lane at home, any other gives the refusal.
		return delay
	}
	if at := slices.IndexFunc(q.sleepers, func(other *Worker) bool { return other.Costs == c.home }); at >= 0 {
		q.wake(q.sleepers[at])
	}
	return unbounded
}

// planSteps takes all of a cohort's steps: leaving some out would mean moving their caches.
func (w *Worker) planSteps(d *draft, g *group) {
	d.maxRows, d.maxSize, d.expectedRows = g.rows, unbounded, g.rows
}

// beginSteps follows the forming of a batch of steps.
func (w *Worker) beginSteps() {
	w.cohort = w.batch[0].cohort
	w.cohort.busy = true
	if w.batch[0].Whole {
		return
	}
	w.round = &round{missing: len(w.batch)}
	for _, r := range w.batch {
		r.member.expectedBy = w.round
	}
}

// endSteps follows its run.
func (w *Worker) endSteps() {
	w.cohort.busy = false
	if r, now := w.round, Now(); r != nil {
		r.patience = w.took / returnShare
		r.until = now + r.patience
		w.cohort.last = r
		w.queue.lastStep.took, w.queue.lastStep.ended = w.took, now
	}
}
