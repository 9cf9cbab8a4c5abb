package sched

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/catch"
)

// Runner runs batches on one lane.
type Runner interface {
	// Run finishes every request of batch, which are held and may share a run. It may
	// overwrite batch, and if it panics must leave only the unfinished in it. An error
	// means that the lane is broken and must not run again.
	Run(batch []*Request) error
}

// Limits bound the batches of one lane. The first request always fits.
type Limits struct {
	Rows       int
	Positions  int           // rows × length, for requests with a pad axis
	Padding    int           // positions that are worth adding to save a run
	AloneBytes int           // a request of this size is large, and gets a run to itself; 0 for no such size
	LargeRun   time.Duration // the longest run that large requests of a heavy model share all the same
	Lendable   bool          // the lane may run on a caller's goroutine
	Lingers    bool          // the lane may look for work for a while before it sleeps
	Wide       *Wide         // nil if the device has none for the model
}

// Seat is one lane's place at a queue.
type Seat struct {
	queue  *Queue
	runner Runner
	cores  Cores
	limits Limits
	alarm  chan struct{}

	batch       []*Request
	dropped     []drop
	key         []byte // scratch, for finding groups
	pace        pace
	lastLarge   largeRun
	fault       error
	displaced   bool          // the last run ended on another processor than it began on
	lulled      bool          // the batch is short for a lull's sake
	sharesLarge bool          // the batch may hold several large requests
	slowYields  int           // in a row
	resumed     time.Duration // when its time slice began
	relay       relay
	encores     encores
	looked      time.Duration // when the lane last thought of yielding
	spared      int           // slices since the last yield
	catchUpEnd  time.Duration // until then it does not yield; 0 without a flood
	leisure     time.Duration // how long the lane may still linger
	roused      bool          // while it was not asleep; guarded by the queue's lock
}

// Serve feeds runner with batches until the queue is closed and empty, and then
// returns nil. It returns early with the runner's error, or when ctx ends.
func (q *Queue) Serve(ctx context.Context, runner Runner, cores Cores, limits Limits) error {
	s := &Seat{queue: q, runner: runner, cores: cores, limits: limits, alarm: make(chan struct{}, 1)}
	s.relay.back = make(chan struct{}, 1)
	defer context.AfterFunc(ctx, s.rouse)()
	if recovered := catch.Panic(func() { s.serve(ctx) }); recovered != nil {
		s.giveUp(fmt.Errorf("%w: its scheduler panicked (%v); load the model again, and report this bug", ErrUnavailable, recovered.Value))
		return recovered.AsError()
	}
	if s.fault != nil {
		return s.fault
	}
	return context.Cause(ctx)
}

func (s *Seat) serve(ctx context.Context) {
	for s.next(ctx) {
		s.run()
		s.relay.run()
	}
}

// giveUp fails a queue whose state can no longer be trusted, so that no caller waits for ever.
func (s *Seat) giveUp(err error) {
	s.failDropped()
	for _, r := range s.batch {
		if r != nil && r.Seize() {
			s.queue.Counters.Fail(r, err)
		}
	}
	s.relay.run()
	s.queue.Fail(err)
}

// run runs the batch on the cores that were taken for it.
func (s *Seat) run() {
	defer s.cores.Release()
	if s.failDropped(); len(s.batch) == 0 {
		return
	}
	positions := 0
	for _, r := range s.batch {
		positions += r.Positions()
	}
	start := Now()
	s.queue.Counters.countWaits(s.batch, start)
	if s.limits.Wide != nil {
		s.limits.Wide.run(s, positions, start)
	} else {
		s.runNarrow(positions, start)
	}
	clear(s.batch)
}

// failDropped may be called again after it has panicked, and then goes on with the next.
func (s *Seat) failDropped() {
	for i, d := range s.dropped {
		if s.dropped[i] = (drop{}); d.request != nil {
			s.queue.Counters.Fail(d.request, d.err)
		}
	}
	s.dropped = s.dropped[:0]
}

// runNarrow runs the batch on the seat's own lane.
func (s *Seat) runNarrow(positions int, start time.Duration) time.Duration {
	before, large := processor(), s.beginLarge()
	s.fault = s.runner.Run(s.batch)
	s.displaced = processor() != before
	took := s.queue.Counters.busySince(start)
	if s.earnLeisure(took); large {
		s.lastLarge.took = took
	}
	switch {
	case s.lulled, s.sharesLarge && len(s.batch) > 1: // Deadlines are judged by the runs that they get.
	case s.jostled() && s.pace.run > 0: // The time may include a wait for a processor.
		s.pace.record(positions, min(took, 2*max(s.pace.run, s.pace.predict(positions))))
	default:
		s.pace.record(positions, took)
	}
	return took
}

// next waits for work and cores, and takes a batch. It returns false when the lane should stop.
func (s *Seat) next(ctx context.Context) bool {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.seekers++
	q.publishWake()
	defer q.stopSeeking()

	for s.fault == nil && ctx.Err() == nil {
		if !s.gatherNearby() && !s.gather() {
			if q.ended() {
				break
			}
			if !s.linger() {
				s.sleep(0)
			}
			continue
		}
		if g, wait := s.ripe(); g == nil {
			if wait > 0 {
				s.sleep(wait)
			}
			continue
		}
		// The batch is formed only once it can run, so that late arrivals join it.
		if !s.acquireCores(ctx) {
			continue
		}
		if s.form() {
			return true
		}
	}
	return false
}

// form takes a batch for the cores that the lane holds, or gives those back.
func (s *Seat) form() (formed bool) {
	defer func() {
		if !formed {
			s.cores.Release()
		}
	}()
	g, _ := s.ripe()
	if g == nil {
		return false
	}
	s.take(g)
	s.planRelay()
	return true
}

func (q *Queue) stopSeeking() {
	q.seekers--
	q.wakeIfNeeded()
}

// gather lets runnable callers add their requests, and reports whether any wait. Go runs
// a woken lane ahead of the callers, so without a yield every batch would hold one request.
func (s *Seat) gather() bool {
	q := s.queue
	q.sortInbox()
	for g := q.pending.choose(); g != nil && !s.full(g) && q.pending.count < maxGathered*s.limits.Rows; g = q.pending.choose() {
		before := q.pending.arrivals
		s.yield()
		if q.sortInbox(); q.pending.arrivals == before {
			break
		}
	}
	return q.pending.count > 0
}

// maxGathered, in batches, stops a flow of other shapes from keeping a lane yielding.
const maxGathered = 4

// ripe returns the group to run now. If there is none, it returns how long the
// next one still waits for company, or 0 if nothing waits.
func (s *Seat) ripe() (*group, time.Duration) {
	q := s.queue
	g := q.pending.choose()
	if g == nil || q.MaxDelay == 0 || s.full(g) || q.room.packed() {
		return g, 0
	}
	now, wait := time.Now(), q.MaxDelay
	due := func(g *group) bool {
		wait = min(wait, q.MaxDelay-now.Sub(g.head.arrived))
		return wait <= 0 || s.full(g)
	}
	if due(g) {
		return g, 0
	}
	return q.pending.find(due), wait
}

func (s *Seat) acquireCores(ctx context.Context) bool {
	if s.cores.TryAcquire() {
		return true
	}
	q := s.queue
	q.stopSeeking() // A lane of another device may be free.
	q.mu.Unlock()
	err := s.cores.Acquire(ctx)
	q.mu.Lock()
	q.seekers++
	q.publishWake()
	q.sortInbox()
	return err == nil
}

// sleep waits until the lane is woken or, if limit is not 0, that long.
func (s *Seat) sleep(limit time.Duration) {
	q := s.queue
	if s.roused {
		s.roused = false
		return
	}
	q.seekers--
	q.sleepers = append(q.sleepers, s)
	if q.publishWake() && q.unsorted() {
		q.wake(len(q.sleepers) - 1)
	}
	q.mu.Unlock()
	defer q.mu.Lock()
	if limit > 0 {
		defer time.AfterFunc(limit, s.rouse).Stop()
	}
	<-s.alarm
}

// rouse wakes the lane if it sleeps. One that is lent out looks around when it is returned.
func (s *Seat) rouse() {
	q := s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.sleepers, s); i >= 0 {
		q.wake(i)
	} else {
		s.roused = true
	}
}
