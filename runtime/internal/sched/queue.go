package sched

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Config describes a queue. All fields but MaxDelay, ResultBytes and MayTrim must be set.
type Config struct {
	Layout   *layout.Layout
	Size     int // requests, at most MaxQueueSize
	Bytes    int // their inputs, at most MaxQueueBytes
	MaxRows  int // of a run
	MaxDelay time.Duration
	Counters *Counters
	// ResultBytes bounds the outputs of a request that is split. 0 means no bound.
	ResultBytes int
	// MayTrim is needed if the layout trims. It is false for inputs whose padding may fail a run.
	MayTrim func(inputs tensor.List) bool
}

// Queue holds the requests of one version of a model, for the lanes of all its devices.
//
// A caller is admitted and sends to the inbox, and takes the lock only to wake a worker.
// Workers, under the lock, sort the inbox into groups and take their batches.
type Queue struct {
	Config

	splitSize atomic.Int64          // above this, a request would take too long in one run
	overhead  atomic.Int64          // the size that costs as much as one more run
	needsWake atomic.Bool           // a worker sleeps and none is looking for work
	watchable atomic.Bool           // some request has had a Watcher
	failure   atomic.Pointer[error] // set once no worker will take another request

	_ [64]byte // Callers read the fields above, and write the next two. Workers write the rest.

	admission  admission
	inbox      inbox
	_          [64]byte
	mu         sync.Mutex
	pending    pending
	seekers    int       // workers that are awake and will look at the inbox
	sleepers   []*Worker // a stack, so the lane with the warmest caches runs next
	shortRuns  shortRuns
	solitude   uint64                              // how many requests in a row met no other
	inlineTime time.Duration                       // since a request last looked for company
	workers    map[*Costs]int                      // that serve, by their device
	lastStep   struct{ took, ended time.Duration } // of the latest run that steps could share
	watched    uint64                              // the last turn that watchWaiting has seen
}

// NewQueue returns an empty queue.
func NewQueue(cfg Config) *Queue {
	q := &Queue{Config: cfg, workers: map[*Costs]int{}, shortRuns: shortRuns{until: Now(), ration: newRation()}}
	q.admission.init(cfg.Size, cfg.Bytes)
	q.splitSize.Store(unbounded)
	return q
}

// CheckSize refuses a classified request that could never be admitted.
func (q *Queue) CheckSize(r *Request) error {
	if r.Bytes > q.Bytes {
		return fmt.Errorf("%w: its inputs take %d bytes and the queue holds %d; send fewer rows at once, or raise QueueBytes",
			ErrTooLarge, r.Bytes, q.Bytes)
	}
	if !r.Whole && r.Rows > q.MaxRows && (r.Rows-1)/q.MaxRows >= maxParts {
		return fmt.Errorf("%w: its %d rows would take more than %d runs; send fewer rows at once, or raise MaxBatch",
			ErrTooLarge, r.Rows, maxParts)
	}
	return nil
}

// Admit reserves room for a request that passed CheckSize. If it returns nil, Push
// must follow. It returns ErrClosed after Close or Fail, and ErrQueueFull, both unwrapped.
func (q *Queue) Admit(r *Request, wait bool) error {
	r.arrive(q)
	if r.Watcher != nil && !q.watchable.Load() {
		q.watchable.Store(true)
	}
	r.charge = oneRequest | charge(r.Bytes)
	r.waited = !q.admission.try(r.charge)
	if !r.waited {
		return nil
	}
	q.watchWaiting()
	switch {
	case q.admission.try(r.charge):
		return nil
	case q.Closed():
		return ErrClosed
	case !wait:
		return ErrQueueFull
	}
	return q.admission.wait(r.Ctx, r.charge)
}

// watchWaiting has the queued requests give up their room when their contexts end.
// A watch costs allocations, so it is set only once room is short.
func (q *Queue) watchWaiting() {
	if !q.watchable.Load() {
		return
	}
	var watchers []Watcher
	q.mu.Lock()
	q.sortInbox()
	for r := range q.pending.since(q.watched) {
		if r.Watcher != nil {
			watchers = append(watchers, r.Watcher)
		}
	}
	q.watched = q.pending.turns
	q.mu.Unlock()
	for _, w := range watchers {
		w.Watch()
	}
}

// Push queues an admitted request.
func (q *Queue) Push(r *Request) {
	if r.waited && r.Watcher != nil {
		defer r.Watcher.Watch() // Those who wait behind r have already looked.
	}
	r.setState(queued)
	if q.mustSplit(r) {
		q.pushInParts(r)
	} else {
		q.inbox.send(r)
	}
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
		r.split.cancel()
		return
	}
	for {
		switch state := r.state.Load(); {
		case state == cancelled || state == finished, state == held && r.move(held, cancelled):
			return
		case state == queued && r.move(queued, finished):
			q.remove(r)
			fallthrough
		case state == running && r.move(running, finished):
			r.fail(r.contextError())
			return
		}
	}
}

// remove frees a cancelled request's place at once, unless a worker just did.
func (q *Queue) remove(r *Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sortInbox()
	if g := r.group; g != nil {
		q.pending.unlink(r)
		q.pending.settle(g)
		q.admission.release(r.charge)
	}
	q.wakeIfNeeded()
}

// Return queues a held request again, because the device that has these cores was lost
// under it. It returns false, with r still held, if r has been cancelled or has met the
// loss of another device: it may be the cause, and must not take them all down. A step has lost its cache.
func (q *Queue) Return(r *Request, lost *Cores) bool {
	if r.lostOn != nil && r.lostOn != lost || r.Step != nil {
		return false
	}
	q.mu.Lock()
	returned := r.move(held, queued)
	if returned {
		r.lostOn, r.charge = lost, 0 // It gave its room back when it was taken.
		q.sortInbox()
		q.pending.add(r)
		q.wakeIfNeeded()
	}
	q.mu.Unlock()
	if q.failure.Load() != nil {
		q.flush()
	}
	return returned
}

// Close admits no more requests. Workers serve what was admitted and then stop.
func (q *Queue) Close() {
	q.admission.close()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wakeIfNeeded()
}

// Fail closes the queue and ends with err all requests that no worker has taken.
func (q *Queue) Fail(err error) {
	q.failure.CompareAndSwap(nil, &err)
	q.Close()
	q.flush()
}

// Closed reports whether Close or Fail has been called.
func (q *Queue) Closed() bool { return q.admission.closed() }

// Failure returns the error given to Fail, or nil.
func (q *Queue) Failure() error {
	if err := q.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Depth returns the number of waiting requests, and the bytes of their inputs.
func (q *Queue) Depth() (requests, bytes int) {
	used := q.admission.load()
	return used.requests(), used.bytes()
}

func (q *Queue) flush() {
	var failed Batch
	q.mu.Lock()
	q.sortInbox()
	for g := q.pending.choose(); g != nil; g = q.pending.choose() {
		for r := g.head; r != nil; r = g.head {
			q.pending.unlink(r)
			q.admission.release(r.charge)
			if r.move(queued, held) {
				failed = append(failed, r)
			}
		}
		q.pending.settle(g)
	}
	q.wakeIfNeeded()
	q.mu.Unlock()
	failed.FailAll(q.Failure())
}

// sortInbox moves all that has arrived to its groups. The lock makes it the only receiver.
func (q *Queue) sortInbox() {
	for r := q.inbox.receiveAll(); r != nil; {
		next := r.next
		q.pending.add(r)
		r = next
	}
}

// ended reports whether no further request will come.
func (q *Queue) ended() bool { return q.admission.load() == flagClosed || q.failure.Load() != nil }

// wakeIfNeeded follows every change, under the lock, that may leave work unseen.
func (q *Queue) wakeIfNeeded() {
	// The flag goes up before the inbox is read, and a caller sends before it
	// reads the flag, so one of the two sees the other.
	if q.publishWake() && (q.pending.count > 0 || !q.inbox.empty() || q.ended()) {
		q.wake(q.sleepers[len(q.sleepers)-1])
	}
}

func (q *Queue) publishWake() bool {
	needed := q.seekers == 0 && len(q.sleepers) > 0
	if needed != q.needsWake.Load() {
		q.needsWake.Store(needed)
	}
	return needed
}

func (q *Queue) wake(w *Worker) {
	q.sleepers = without(q.sleepers, w)
	q.seekers++
	q.publishWake()
	w.alarm <- struct{}{}
}
