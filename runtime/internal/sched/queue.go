package sched

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
)

// Config describes a queue. All fields but MaxDelay, Bundles, Overdraft, BriskRun and ResultBytes must be set.
type Config struct {
	Layout   *layout.Layout
	Size     int // requests, at most MaxQueueSize
	Bytes    int // their inputs, at most MaxQueueBytes
	MaxRows  int // above this, a request is split
	MaxDelay time.Duration
	// Bundles may be set if every input and output has a fixed width and its rows on the first
	// axis, and if requests need no attention one by one.
	Bundles bool
	// Overdraft is the number of requests up to which callers join bundles, whatever Size is. Without one they would
	// wait for room, which takes more memory and three times the work, just when the cores are short.
	Overdraft int
	BriskRun  time.Duration // lets a test replace the longest run with which trays are used
	Counters  *Counters
	// ResultBytes bounds the outputs of a request that is split. 0 means no bound.
	ResultBytes int
}

// Queue holds the requests of one version of a model, for the lanes of all its devices.
//
// A caller takes room and sends to the inbox, or puts its request in a [tray], and takes
// the lock only to wake a lane. Lanes, under the lock, sort the requests into groups and
// take their batches.
type Queue struct {
	Config
	inbox chan *Request // never full: it has a slot for every request that Admit lets in
	trays []tray

	brisk     atomic.Bool           // callers should use the trays
	mould     atomic.Pointer[Mould] // nil while callers should form bundles only in a surge
	needsWake atomic.Bool           // a lane sleeps and none is looking for work
	watchable atomic.Bool           // some request has had a Watcher
	failure   atomic.Pointer[error] // set once no lane will take another request

	_      cacheLinePad
	room   room
	filled atomic.Uint64 // a bit for each tray that is not empty
	_      cacheLinePad

	mu        sync.Mutex
	pending   pending
	seekers   int     // lanes that are awake and will look at the inbox
	sleepers  []*Seat // a stack, so the lane with the warmest caches runs next
	borrowed  int     // lanes that are running on a caller's goroutine
	solitude  uint64  // how many requests in a row met no other
	watched   uint64  // the last arrival that watchWaiting has seen
	deadlines deadlines
	lull      lull
	moulder   moulder
	batches   uint64           // taken so far
	sortedAt  [maxTrays]uint64 // the batch at which each tray was last taken from
}

type cacheLinePad [64]byte

// NewQueue returns an empty queue.
func NewQueue(cfg Config) *Queue {
	q := &Queue{Config: cfg, inbox: make(chan *Request, cfg.Size), trays: make([]tray, trayCount())}
	q.BriskRun = cmp.Or(cfg.BriskRun, trayRunTime)
	q.room.maxRequests, q.room.maxBytes = cfg.Size, cfg.Bytes
	return q
}

// CheckSize refuses a classified request that could never be admitted.
func (q *Queue) CheckSize(r *Request) error {
	if r.Bytes > q.Bytes {
		return fmt.Errorf("%w: its inputs take %d bytes and the queue holds %d; send fewer rows at once, or raise QueueBytes",
			ErrTooLarge, r.Bytes, q.Bytes)
	}
	if r.Rows > q.MaxRows && (r.Rows-1)/q.MaxRows >= maxParts {
		return fmt.Errorf("%w: its %d rows would take more than %d runs; send fewer rows at once, or raise MaxBatch",
			ErrTooLarge, r.Rows, maxParts)
	}
	return nil
}

// Admit reserves room for a request that passed CheckSize. If it returns nil, Push
// must follow. It returns ErrClosed after Close or Fail, and ErrQueueFull, both unwrapped.
func (q *Queue) Admit(r *Request, wait bool) error {
	r.arrive()
	q.noteWatcher(r)
	r.charge = oneRequest | charge(r.Bytes)
	if r.crowded = !q.room.tryInTurn(r.charge); !r.crowded {
		return nil
	}
	q.watchWaiting()
	return q.room.acquire(r.Ctx, r.charge, wait)
}

func (q *Queue) noteWatcher(r *Request) {
	if r.Watcher != nil && !q.watchable.Load() {
		q.watchable.Store(true)
	}
}

// watchWaiting makes sure that no request keeps its room after its context has ended.
// A watch costs allocations, so it is set only once room is short. Trays give back their spare room too.
func (q *Queue) watchWaiting() {
	if !q.watchable.Load() && q.filled.Load() == 0 {
		return // A flood of callers at the lock would keep the lanes from it.
	}
	var watchers []Watcher
	q.mu.Lock()
	if q.sortInbox(); q.watched != q.pending.arrivals {
		for r := range q.pending.since(q.watched) {
			if r.Watcher != nil {
				watchers = append(watchers, r.Watcher)
			}
		}
		q.watched = q.pending.arrivals
	}
	q.mu.Unlock()
	for _, w := range watchers {
		w.Watch()
	}
}

// Push queues an admitted request.
func (q *Queue) Push(r *Request) {
	r.begin(queued)
	if r.crowded && r.Watcher != nil {
		defer r.Watcher.Watch() // Those who wait behind r have already looked.
	}
	if q.MaxDelay > 0 {
		r.arrived = time.Now()
	}
	if r.Rows > q.MaxRows {
		q.split(r)
	} else {
		q.inbox <- r
	}
	q.announce()
}

// announce follows the arrival of a request.
func (q *Queue) announce() {
	if q.needsWake.Load() {
		q.mu.Lock()
		q.wakeIfNeeded()
		q.mu.Unlock()
	}
	if q.failure.Load() != nil {
		q.flush()
	}
}

// Cancel ends a pushed request whose context has ended. It never blocks: a request
// whose memory a lane is using finishes as soon as the lane lets go.
func (q *Queue) Cancel(r *Request) {
	if r.split != nil {
		r.split.cancel() // The parts' context may lag behind the request's.
		for _, part := range r.split.parts {
			q.Cancel(part)
		}
		return
	}
	for {
		switch state := r.state.Load(); {
		case state == doomed || state == finished, state == held && r.move(held, doomed):
			return
		case state == queued && r.move(queued, finished):
			q.remove(r)
			fallthrough
		case state == running && r.move(running, finished):
			q.Counters.Fail(r, r.Ctx.Err())
			return
		}
	}
}

// remove frees a cancelled request's place at once, unless a lane just did.
func (q *Queue) remove(r *Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sortInbox()
	if g := r.group; g != nil {
		q.pending.unlink(r)
		q.pending.settle(g)
		q.room.release(r.charge)
	}
	q.wakeIfNeeded()
}

// Close admits no more requests. Lanes serve what was admitted and then stop.
func (q *Queue) Close() {
	q.room.close()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setBrisk(false)
	q.setMould(nil)
	q.wakeIfNeeded()
}

// Fail closes the queue and ends with err all requests that no lane has taken.
func (q *Queue) Fail(err error) {
	q.failure.CompareAndSwap(nil, &err)
	q.Close()
	q.flush()
}

// Closed reports whether Close or Fail has been called.
func (q *Queue) Closed() bool { return q.room.closed() }

// Failure returns the error given to Fail, or nil.
func (q *Queue) Failure() error {
	if err := q.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Depth returns the number of waiting requests, at most Size, and the bytes of their inputs.
func (q *Queue) Depth() (requests, bytes int) {
	if q.filled.Load() != 0 { // Trays hold more room than they use.
		q.mu.Lock()
		defer q.mu.Unlock()
		q.sortInbox()
	}
	used := q.room.load()
	return min(used.requests(), q.Size), used.bytes()
}

func (q *Queue) flush() {
	var failed []*Request
	q.mu.Lock()
	q.sortInbox()
	for g := q.pending.choose(); g != nil; g = q.pending.choose() {
		for r := g.head; r != nil; r = g.head {
			q.pending.unlink(r)
			q.room.release(r.charge)
			if r.move(queued, held) {
				failed = append(failed, r)
			}
		}
		q.pending.settle(g)
	}
	q.wakeIfNeeded()
	q.mu.Unlock()
	for _, r := range failed {
		q.Counters.Fail(r, q.Failure())
	}
}

// sortInbox moves all that has arrived to its groups.
func (q *Queue) sortInbox() {
	if !q.brisk.Load() && q.mouldInASurge() != nil {
		q.sortChannel() // Its requests came before the bundles.
	}
	q.sortTrays(0)
	q.sortChannel()
}

func (q *Queue) unsorted() bool { return len(q.inbox) > 0 || q.filled.Load() != 0 }

// sortChannel relies on the lock to make it the only receiver.
func (q *Queue) sortChannel() {
	for range len(q.inbox) {
		q.pending.add(<-q.inbox)
	}
}

// wakeIfNeeded follows every change, under the lock, that may leave work unseen.
func (q *Queue) wakeIfNeeded() {
	// The flag goes up before the inbox is read, and a caller sends before it
	// reads the flag, so one of the two sees the other.
	if q.publishWake() && (q.pending.count > 0 || q.unsorted() || q.ended()) {
		q.wake(len(q.sleepers) - 1)
	}
}

// ended reports whether no lane will get another batch.
func (q *Queue) ended() bool { return q.room.drained() || q.failure.Load() != nil }

func (q *Queue) publishWake() bool {
	needed := q.seekers == 0 && len(q.sleepers) > 0
	if needed != q.needsWake.Load() {
		q.needsWake.Store(needed)
	}
	return needed
}

func (q *Queue) wake(sleeper int) {
	seat := q.takeSleeper(sleeper)
	q.seekers++
	q.publishWake()
	seat.alarm <- struct{}{}
}

func (q *Queue) takeSleeper(i int) *Seat {
	seat := q.sleepers[i]
	q.sleepers = append(q.sleepers[:i], q.sleepers[i+1:]...)
	return seat
}
