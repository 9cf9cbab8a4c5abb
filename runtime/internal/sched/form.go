package sched

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// Limits bound the batches of one lane, beside the queue's MaxRows. The first request always fits.
type Limits struct {
	// Time bounds the predicted length of a run; 0 for no limit. It gives way, up to MaxTime if
	// that is set, for a model whose shortest run takes about as long.
	Time, MaxTime time.Duration
	Positions     int // rows × length; 0 for no limit
	// Frugal keeps a batch to what gains from sharing a run, and has large requests run uncopied.
	Frugal    bool
	ShortRuns bool // runs are calls into C, which may be kept short for a while: see sysmon.go
	Inline    bool // the lane may run on a caller's goroutine
	// RowBuckets, if set, are the rows that runs are filled up to, in order. A bound on a batch is
	// rounded down to one of them, or each batch of a backlog would have filler rows.
	RowBuckets []int
}

const (
	// measureEvery is the number of runs of which one is larger than the best size, and one smaller.
	measureEvery = 16
	// minShare is the shortest run that is worth a lane of its own.
	minShare = 10 * handOff
	// maxBatchBytes bounds the inputs and outputs of a batch, and so the buffers that a lane keeps.
	maxBatchBytes = 16 << 20
	// A request with largeBytes of inputs and outputs runs alone, which spares it two copies,
	// unless its run takes heavyPerByte: then reading the weights costs more than those.
	largeBytes   = 256 << 10
	heavyPerByte = 10 * time.Nanosecond
)

// bounds are a lane's limits as sizes, by the table as it stands.
type bounds struct {
	part  int // of a request that is split
	batch int
}

func (w *Worker) setBounds() {
	q, costs := w.queue, w.Costs
	b := bounds{unbounded, unbounded}
	switch {
	case q.Layout.FixedRows > 0: // A run costs the same, however few rows it holds.
	case !costs.known() && !q.Layout.WantsFullRuns:
		b.batch = 0 // One request shows what a run costs.
	case costs.known():
		budget := w.timeBudget()
		inTime, inBytes := costs.sizeWithin(budget), costs.sizeHolding(maxBatchBytes)
		if w.runs%measureEvery == 0 { // Only a run of its size corrects a point that is too high.
			inTime = max(inTime, costs.nextStep(nanosOf, float64(budget)))
			inBytes = max(inBytes, costs.nextStep(bytesOf, maxBatchBytes))
		}
		if w.Limits.Time > 0 {
			b.part = inTime
		}
		b.batch = b.part
		if w.Limits.Frugal {
			b.batch = min(b.batch, inBytes)
		}
		if w.Limits.Frugal && !q.Layout.WantsFullRuns {
			b.batch = min(b.batch, w.gainingSize())
		}
	}
	b.batch = min(b.batch, q.shortRuns.maxSize(Now()))
	w.bounds = b
	q.splitSize.Store(2 * int64(b.part))
	if q.Layout.Trims {
		q.overhead.Store(int64(w.runOverhead()))
	}
}

// timeBudget leaves room for rows beside a run's own cost. Smaller runs would be no shorter, only more.
func (w *Worker) timeBudget() time.Duration {
	budget := max(w.Limits.Time, w.Costs.shortest()*3/2)
	// A user who waits for full runs must not lose them to a guess from one small, cold run.
	if w.queue.Layout.WantsFullRuns && w.Costs.largest().nanos < float64(budget) {
		budget *= 10
	}
	return min(budget, cmp.Or(w.Limits.MaxTime, unbounded))
}

// gainingSize returns the size up to which the cost of a row still falls. Now and then it is larger
// or smaller, since a point of the table is corrected only by its own runs.
func (w *Worker) gainingSize() int {
	size, beyond := w.Costs.cheapest()
	switch turn := w.runs % measureEvery; {
	case turn == 0 || !beyond:
		return 2*size + 1
	case turn == measureEvery/2:
		return size >> (1 + w.runs/measureEvery%3)
	}
	return size
}

// alone reports whether r does better in a run of its own than with company.
func (w *Worker) alone(r *Request) bool {
	if r.Whole || !w.Limits.Frugal || r.cohort != nil {
		return r.Whole
	}
	cost := w.Costs.at(r.size)
	return cost.bytes >= largeBytes && cost.nanos < cost.bytes*float64(heavyPerByte)
}

// maxRows returns how many rows like those of r fit a run of this size.
func (w *Worker) maxRows(r *Request, size int) int {
	rows := min(w.queue.MaxRows, size/r.rowSize)
	if r.Length > 0 && w.Limits.Positions > 0 {
		rows = min(rows, w.Limits.Positions/r.Length)
	}
	if above, _ := slices.BinarySearch(w.Limits.RowBuckets, rows+1); above > 0 {
		rows = w.Limits.RowBuckets[above-1]
	}
	return rows
}

// expectedRows returns the rows of g's next run.
func (w *Worker) expectedRows(g *group) int {
	switch r := g.head; {
	case r.uncut() != nil:
		return w.partRows(r)
	case w.alone(r):
		return max(r.Rows, 1)
	default:
		return max(r.Rows, min(g.rows, w.maxRows(r, w.bounds.batch)))
	}
}

// full reports whether waiting could not add to g's next batch.
func (w *Worker) full(g *group) bool {
	return g.head.uncut() != nil || g.rows >= w.maxRows(g.head, w.bounds.batch) || w.alone(g.head)
}

// draft is a batch in the making.
type draft struct {
	maxRows, maxSize int
	expectedRows     int
	needed           time.Duration // the time that a request should have left
	overloaded       bool          // the queue holds more than can be answered in time
	rows             int
	rowSize, length  int // the greatest
	freed            charge
	now              time.Time // zero until it is needed
}

func (d *draft) timeLeft(r *Request) time.Duration {
	if r.deadline.IsZero() {
		return unbounded
	}
	if d.now.IsZero() {
		d.now = time.Now()
	}
	return r.deadline.Sub(d.now)
}

// form moves the oldest requests of g that fit into the worker's batch, and then those of nearly their length.
func (w *Worker) form(g *group) {
	q := w.queue
	var d draft
	switch {
	case g.head.uncut() != nil:
		w.takePart(&d, g)
	case g.head.cohort != nil:
		w.planSteps(&d, g)
		w.fill(&d, g)
	default:
		w.plan(&d, g)
		w.fill(&d, g)
	}
	if g.bucket > 0 && g.head == nil {
		w.fillFromNeighbours(&d, g)
	}
	q.pending.served(g.priority)
	q.admission.release(d.freed)
	q.solitude++
	if len(w.batch)+q.pending.count > 1 {
		q.solitude = 0
	}
	w.short = w.shortSize(&d)
	w.complete()
}

// plan bounds the batch that g begins.
func (w *Worker) plan(d *draft, g *group) {
	d.maxRows, d.maxSize = w.queue.MaxRows, w.bounds.batch
	// The newest request shows how much time callers allow. Half of it is left for the wait.
	allowed := d.timeLeft(g.tail)
	w.endWithin(d, g.head, allowed/2)
	if w.Limits.RowBuckets != nil {
		d.maxRows = w.maxRows(g.head, d.maxSize)
	}
	rows := w.expectedRows(g)
	if lanes := w.lanesFor(g.rows * g.head.rowSize); lanes > 1 && g.rows == w.queue.pending.rows {
		d.maxRows = min(d.maxRows, (g.rows+lanes-1)/lanes)
	}
	d.expectedRows = max(g.head.Rows, min(rows, d.maxRows, d.maxSize/g.head.rowSize))
	d.needed = w.Costs.needed(max(g.head.size, d.expectedRows*g.head.rowSize))
	runs := w.queue.pending.rows / max(d.expectedRows, 1) / w.Cores.cores.total
	d.overloaded = d.needed*time.Duration(runs) > allowed
}

// endWithin bounds d by a time, but not below the rows that would hardly slow r down.
func (w *Worker) endWithin(d *draft, r *Request, limit time.Duration) {
	if limit >= unbounded/2 || !w.Costs.known() {
		return
	}
	limit = max(limit, w.Costs.predict(r.size)*5/4)
	if float64(limit) < w.Costs.largest().nanos { // As with Costs.needed, only what has been run counts.
		d.maxSize = min(d.maxSize, w.Costs.sizeWithin(limit))
	}
}

// lanesFor returns among how many lanes, this one and idle ones, work of this size is best divided.
func (w *Worker) lanesFor(size int) int {
	q := w.queue
	idle := min(q.seekers+len(q.sleepers), w.Cores.cores.total)
	if idle == 1 || q.Layout.WantsFullRuns {
		return 1
	}
	return max(1, min(idle, int(w.Costs.predict(size)/minShare)))
}

func (w *Worker) fill(d *draft, g *group) {
	q, cohort := w.queue, g.head.cohort // Requests that run alone share a group, and only this cohort is known to be due.
	for r := g.head; r != nil && r.cohort == cohort && (len(w.batch) == 0 || w.joins(d, r)); r = g.head {
		q.pending.unlink(r)
		d.freed += r.charge
		if !r.move(queued, held) {
			continue // Its caller is finishing it.
		}
		backlog := q.pending.rows >= max(1, d.expectedRows-d.rows) // Others could fill the batch without r.
		if w.add(d, r, backlog) && len(w.batch) == 1 && w.alone(r) {
			d.maxRows = 0
		}
	}
	q.pending.settle(g)
}

// joins reports whether r may be added to a batch that is not empty.
func (w *Worker) joins(d *draft, r *Request) bool {
	return !r.Whole && w.fits(d, r.Rows, r) && (r.size <= w.batch[0].size || !w.alone(r))
}

// fits reports whether d has room for more rows like those of r.
func (w *Worker) fits(d *draft, rows int, r *Request) bool {
	rows += d.rows
	return rows <= d.maxRows && rows*max(d.rowSize, r.rowSize) <= d.maxSize &&
		(w.Limits.Positions == 0 || r.cohort != nil || rows*max(d.length, r.Length) <= w.Limits.Positions)
}

var errWouldBeLate = fmt.Errorf("%w: the queue is too long for this request to be answered in time", context.DeadlineExceeded)

// add puts a held request in the batch, or drops it if its context has ended. Under a backlog it
// also drops one that would expire during the run: the oldest always would, and no answer would be in time.
func (w *Worker) add(d *draft, r *Request, backlog bool) bool {
	err, left, needed := r.contextError(), d.timeLeft(r), d.needed
	if d.overloaded && !r.deadline.IsZero() { // If some requests must be late anyway, the others get time to spare.
		waited := Now() - r.arrived
		needed = max(needed, left/4+waited/4)
	}
	switch {
	case err != nil:
	case left <= 0: // The context's timer is late.
		err = context.DeadlineExceeded
	case left < needed && backlog:
		err = errWouldBeLate
	default:
		if left < 2*needed && !backlog {
			w.endWithin(d, r, left*4/5)
		}
		w.batch, w.bytes = append(w.batch, r), w.bytes+r.Bytes
		d.rows, d.rowSize, d.length = d.rows+r.Rows, max(d.rowSize, r.rowSize), max(d.length, r.Length)
		w.size = max(r.size, d.rows*d.rowSize)
		return true
	}
	w.dropped = append(w.dropped, drop{r, err})
	return false
}

// complete follows the forming of a batch.
func (w *Worker) complete() {
	if len(w.batch) == 1 && w.queue.Layout.Batched && w.batch[0].counters != nil && w.alone(w.batch[0]) {
		w.queue.Counters.Alone.Add(1)
	}
	if len(w.batch) > 0 && w.batch[0].cohort != nil {
		w.beginSteps()
	}
	w.wide = w.Wide != nil && len(w.batch) > 0 && w.Wide.takes(w)
}
