package sched

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/catch"
)

// Runner runs batches on one lane.
type Runner interface {
	// Run finishes every request of batch. If it panics, it must leave only the unfinished in it.
	Run(batch Batch) Outcome
}

// Outcome says how a batch went.
type Outcome struct {
	Typical     bool          // one run answered it, so its time says what such a batch costs
	ResultBytes int           // of that run
	Preparing   time.Duration // the part of its time that such a batch does not always cost
	Fault       error         // the lane is broken, and must not run again
}

// Lane is what a worker runs on.
type Lane struct {
	Runner Runner
	Cores  *Share
	Costs  *Costs // shared with the model's other lanes on the device, as Wide is
	Wide   *Wide  // nil if there is none
	Limits Limits
}

// Worker takes batches from a queue for one lane.
type Worker struct {
	Lane
	queue *Queue
	alarm chan struct{}
	woken bool // while it was not asleep; guarded by the queue's lock

	bounds bounds
	yields ration
	fault  error
	runs   int // that were typical
	job
}

// job is a worker's next run, or its last.
type job struct {
	batch   Batch
	size    int
	bytes   int // of its inputs
	wide    bool
	short   int     // the size of a short run, if this one is watched for losing its processor: see sysmon.go
	moved   bool    // it ended on another thread than it began on
	cohort  *Cohort // of a batch of steps
	round   *round  // if they could share the run
	dropped []drop
	took    time.Duration
	outcome Outcome
}

// drop is a request that left the queue without a run.
type drop struct {
	request *Request
	err     error
}

const (
	// handOff is about what it costs to wake a thread and have it run a request.
	handOff = 50 * time.Microsecond
	// slowYield is how long a yield may take, beyond what its arrivals save, without counting as waste.
	slowYield = 2 * time.Millisecond
	// maxGathered, in batches, stops a flow of other shapes from keeping a worker yielding.
	maxGathered = 4
)

// NewWorker returns a worker for lane.
func (q *Queue) NewWorker(lane Lane) *Worker {
	w := &Worker{Lane: lane, queue: q, alarm: make(chan struct{}, 1), yields: newRation()}
	q.mu.Lock()
	defer q.mu.Unlock()
	w.setBounds()
	q.workers[w.Costs]++
	return w
}

// Serve feeds the lane with batches until the queue is closed and empty, and then
// returns nil. It returns early with the runner's fault, or when ctx ends.
func (w *Worker) Serve(ctx context.Context) error {
	defer context.AfterFunc(ctx, w.interrupt)()
	defer w.leave()
	recovered := catch.Panic(func() {
		for w.next(ctx) {
			w.run()
		}
	})
	if recovered != nil {
		// The queue's state can no longer be trusted, and no caller may wait for ever.
		err := fmt.Errorf("%w: its scheduler panicked (%v); load the model again, and report this bug", ErrUnavailable, recovered.Value)
		w.failDropped()
		w.batch.FailAll(err)
		w.queue.Fail(err)
		return recovered.AsError()
	}
	if w.fault != nil {
		return w.fault
	}
	return context.Cause(ctx)
}

func (w *Worker) leave() {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workers[w.Costs]--
	q.wakeIfNeeded()
}

// Succeeded reports, once Serve has returned, whether the lane answered any batch in one run.
func (w *Worker) Succeeded() bool { return w.runs > 0 }

// next waits for work and cores, and takes a batch. It returns false when the worker should stop.
func (w *Worker) next(ctx context.Context) bool {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	answered := len(w.batch) > 0
	w.learn()
	q.startSeeking()
	defer q.stopSeeking()

	for w.fault == nil && ctx.Err() == nil {
		w.gather(answered)
		answered = false
		switch g, wait := w.due(); {
		case g == nil && wait == 0 && q.ended():
			return false
		case g == nil:
			w.sleep(wait)
		case w.acquireCores(ctx, g) && w.formOrRelease(): // Formed only once it can run, so that late arrivals join.
			return true
		}
	}
	return false
}

func (q *Queue) startSeeking() {
	q.seekers++
	q.publishWake()
}

func (q *Queue) stopSeeking() {
	q.seekers--
	q.wakeIfNeeded()
}

// run runs the batch on the cores that were taken for it.
func (w *Worker) run() {
	runner, cores, counters := w.Runner, w.Cores, w.queue.Counters
	if w.wide {
		runner, cores = w.Wide.runner, w.Wide.cores
		counters.WideRuns.Add(1)
	}
	defer func() {
		w.took = cores.Release()
		counters.BusyNanos.Add(int64(w.took))
	}()
	w.failDropped()
	if len(w.batch) == 1 && !w.batch[0].prepare() {
		w.batch = w.batch[:0]
	}
	if len(w.batch) > 0 {
		counters.countWaits(w.batch, cores.since)
		var thread int
		if w.short > 0 {
			thread = threadID()
		}
		w.outcome = runner.Run(w.batch)
		w.moved = w.short > 0 && thread != threadID()
		clear(w.batch)
	}
}

// learn follows a run, under the queue's lock.
func (w *Worker) learn() {
	w.took -= w.outcome.Preparing
	if w.cohort != nil {
		w.endSteps()
	}
	if !w.wide && w.outcome.Fault != nil {
		w.fault = w.outcome.Fault
	}
	if !w.wide && w.outcome.Typical {
		w.runs++
		w.Costs.record(w.size, w.took, w.bytes+w.outcome.ResultBytes)
	}
	if w.moved {
		w.queue.shortRuns.begin(Now(), w.short)
	}
	if w.Wide != nil {
		w.Wide.ran(w)
	}
	w.job = job{batch: w.batch[:0], dropped: w.dropped}
}

// failDropped may be called again after it has panicked, and then goes on with the next.
func (w *Worker) failDropped() {
	for i, d := range w.dropped {
		w.dropped[i] = drop{}
		if d.request != nil {
			d.request.fail(d.err)
		}
	}
	w.dropped = w.dropped[:0]
}

// gather sorts the inbox, and lets runnable callers add their requests while the queue grows. Go
// runs a woken worker ahead of them, so without a yield every batch would hold one request.
// A worker that has just answered yields even before a full batch, or its callers would wait for that too.
func (w *Worker) gather(answered bool) {
	q := w.queue
	q.sortInbox()
	w.setBounds()
	for g := q.pending.choose(); g != nil; g = q.pending.choose() {
		mayGrow := !w.full(g) && q.pending.count < maxGathered*q.MaxRows
		if !mayGrow && !answered || w.yield() == 0 {
			return
		}
		answered = false
	}
}

// yield returns the number of requests that arrived meanwhile. Beside goroutines that never block
// it takes 10 ms or more, so the time that it wastes is rationed.
func (w *Worker) yield() (arrivals uint64) {
	q := w.queue
	start, before := Now(), q.pending.turns
	if !w.yields.allows(start) {
		return 0
	}
	q.mu.Unlock()
	runtime.Gosched()
	q.mu.Lock()
	q.sortInbox()
	arrivals = q.pending.turns - before
	w.yields.spend(start, Now()-start-slowYield-time.Duration(arrivals)*(w.Costs.shortest()+handOff))
	return arrivals
}

// due returns the group to run now. If there is none, it returns how long the
// next one still waits for company, or 0 if nothing waits.
func (w *Worker) due() (*group, time.Duration) {
	q := w.queue
	g := q.pending.choose()
	if g == nil || q.MaxDelay == 0 && g.head.Patience == 0 && g.head.cohort == nil {
		return g, 0
	}
	now, wait := Now(), time.Duration(unbounded)
	isDue := func(g *group) bool {
		wait = min(wait, w.delay(g, now))
		return wait <= 0
	}
	if !isDue(g) {
		g = q.pending.find(isDue)
	}
	if wait == unbounded { // Whoever ends that wait wakes a worker.
		return nil, 0
	}
	return g, wait
}

// delay returns how much longer g waits before this worker may take it.
func (w *Worker) delay(g *group, now time.Duration) time.Duration {
	q, company := w.queue, time.Duration(0)
	if !q.admission.full() && !w.full(g) {
		company = max(q.MaxDelay, g.head.Patience) - (now - g.head.arrived)
	}
	if g.head.cohort != nil {
		return w.stepDelay(g, now, company)
	}
	return company
}

func (w *Worker) acquireCores(ctx context.Context, g *group) bool {
	predicted := w.Costs.predict(w.expectedRows(g) * g.head.rowSize)
	if w.Cores.TryAcquire(predicted) {
		return true
	}
	q := w.queue
	q.stopSeeking() // A lane of another device may be free.
	q.mu.Unlock()
	err := w.Cores.Acquire(ctx, predicted)
	q.mu.Lock()
	q.startSeeking()
	q.sortInbox()
	return err == nil
}

// formOrRelease takes a batch for the cores that the worker holds, or gives those back.
func (w *Worker) formOrRelease() (formed bool) {
	defer func() {
		if !formed {
			w.Cores.Release()
		}
	}()
	g, _ := w.due()
	if g != nil {
		w.form(g)
	}
	return g != nil
}

// sleep waits until the worker is woken or, if limit is not 0, that long.
func (w *Worker) sleep(limit time.Duration) {
	q := w.queue
	if w.woken {
		w.woken = false
		return
	}
	q.seekers--
	q.sleepers = append(q.sleepers, w)
	if q.publishWake() && !q.inbox.empty() {
		q.wake(w)
	}
	q.mu.Unlock()
	defer q.mu.Lock()
	if limit > 0 {
		defer time.AfterFunc(limit, w.interrupt).Stop()
	}
	<-w.alarm
}

// interrupt wakes the worker, or keeps it from its next sleep.
func (w *Worker) interrupt() {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if slices.Contains(q.sleepers, w) {
		q.wake(w)
	} else {
		w.woken = true
	}
}
