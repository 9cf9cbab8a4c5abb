package sched

import (
	"context"
	"math"
	"math/bits"
	"runtime"
	"sync"
	"time"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// When many callers run a light model, a request costs little but its cache misses.
// The queue then takes requests in a tray for each processor, and a lane prefers the
// tray of the processor that it is on. So a request, its caller's goroutine and its
// result stay in one core's caches, and callers share no memory that they write.
const (
	maxTrays = 64 // the bits of Queue.filled

	// Trays are in use while batches have this many requests and run this briefly. They
	// give up the exact order of arrival, for a few such runs.
	trayCompany = 8
	trayRunTime = time.Millisecond

	// nearbyYields allows for a lane that resumes on a processor whose tray is only part full.
	nearbyYields = 3

	maxTrayBytes = 64 << 10 // of a request
	trayCredit   = 64       // requests for which a tray takes room at once
)

// tray is a list of admitted requests, oldest first.
type tray struct {
	mu         sync.Mutex
	head, tail *Request
	credit     charge // room that no request has used yet; 0 in an empty tray
	overdrawn  bool   // the credit is for bundles only
	rows       int
	open       *Bundle // the one in the list that still takes members, or nil
	filling    int     // rows since the last full batch
	_          [2]cacheLinePad
}

func (t *tray) waitingRows() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rows
}

func (q *Queue) nearbyTray() int { return processor() & (len(q.trays) - 1) }

func trayCount() int { return min(1<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)), maxTrays) }

// Brisk reports whether Offer is worth trying for a request that passed CheckSize.
func (q *Queue) Brisk(r *Request) bool {
	return q.brisk.Load() && r.Priority == Normal && r.Rows < q.MaxRows && r.Bytes <= maxTrayBytes
}

// Offer is Admit and Push in one, for a request for which the queue is Brisk. It returns
// false, with r not admitted, unless room is plentiful.
func (q *Queue) Offer(r *Request) bool {
	r.arrive()
	q.noteWatcher(r)
	r.charge, r.crowded = oneRequest|charge(r.Bytes), false
	i := q.nearbyTray()
	t := &q.trays[i]
	t.mu.Lock()
	if t.overdrawn || !t.draw(&q.room, r.charge, 0) {
		t.mu.Unlock()
		return false
	}
	r.begin(queued)
	q.appendTo(i, r)
	t.grow(r.Rows, q.MaxRows)
	t.mu.Unlock()
	q.announce()
	return true
}

// Join is Offer for inputs that fit the mould, and a context that has not ended. It adds
// them to the nearby tray's bundle, and returns that, or nil. The caller then waits for [Bundle.Done].
func (m *Mould) Join(ctx context.Context, inputs []tensor.Tensor) (b *Bundle, place int) {
	q, cancellable := m.queue, ctx.Done() != nil // A context is the caller's code, so it is not called under the lock.
	i := q.nearbyTray()
	t := &q.trays[i]
	t.mu.Lock()
	if !t.draw(&q.room, m.charge(), q.Overdraft) {
		t.mu.Unlock()
		return nil, 0
	}
	if b = t.open; b == nil || b.mould != m || b.Full() {
		b = m.openIn(i)
	}
	place = b.add(ctx, cancellable, inputs)
	t.grow(m.rows, q.MaxRows)
	t.mu.Unlock()
	q.announce()
	return b, place
}

func (m *Mould) openIn(tray int) *Bundle {
	b := m.newBundle(m.capacity)
	b.done, m.queue.trays[tray].open = make(chan struct{}), b
	m.queue.appendTo(tray, &b.request)
	return b
}

// draw takes a request's room from the tray's credit, which may bring the queue up to overdraft requests.
func (t *tray) draw(room *room, need charge, overdraft int) bool {
	if t.credit.requests() == 0 || t.credit.bytes() < need.bytes() {
		spare := room.trySpare(trayCredit * need)
		if !spare && !room.tryUpTo(trayCredit*need, overdraft) {
			return false
		}
		t.overdrawn = !spare
		t.credit += trayCredit * need
	}
	t.credit -= need
	return true
}

func (q *Queue) appendTo(tray int, r *Request) {
	t := &q.trays[tray]
	if t.head == nil {
		t.head = r
		q.filled.Or(1 << tray)
	} else {
		t.tail.next = r
	}
	t.tail = r
}

// grow counts new rows. A bundle ends where a batch does, so that it and the requests beside it fill one run.
func (t *tray) grow(rows, batch int) {
	t.rows += rows
	if t.filling += rows; t.filling+rows > batch {
		t.open, t.filling = nil, 0
	}
}

// sortTray moves a tray's oldest requests to their groups, until they have so many rows, and gives its credit back.
func (q *Queue) sortTray(i, rows int) {
	q.moveTray(i, func(_ *Request, moved int) bool { return moved < rows }, (*pending).add)
}

// moveTray moves requests for as long as it wants the next, and returns their rows.
func (q *Queue) moveTray(i int, wants func(next *Request, moved int) bool, add func(*pending, *Request)) (moved int) {
	t := &q.trays[i]
	t.mu.Lock()
	for r := t.head; r != nil && wants(r, moved); r = t.head {
		t.head = r.next
		if moved += r.Rows; r.bundle != nil {
			if r.bundle.seal(); r.bundle == t.open {
				t.open = nil
			}
		}
		add(&q.pending, r)
	}
	if t.head == nil {
		t.tail, t.filling = nil, 0
		q.filled.And(^(1 << i))
	}
	q.sortedAt[i] = q.batches
	t.rows -= moved
	credit := t.credit
	t.credit, t.overdrawn = 0, false
	t.mu.Unlock()
	q.room.release(credit)
	return moved
}

// sortTrays empties the trays that no lane has taken from for so many batches.
func (q *Queue) sortTrays(neglected uint64) {
	for filled := q.filled.Load(); filled != 0; filled &= filled - 1 {
		if i := bits.TrailingZeros64(filled); q.batches-q.sortedAt[i] >= neglected {
			q.sortTray(i, math.MaxInt)
		}
	}
}

// gatherNearby finds a good batch without the trays of other processors, or returns false.
func (s *Seat) gatherNearby() bool {
	q := s.queue
	if !q.brisk.Load() {
		return false
	}
	if s.catchesUp() {
		return true
	}
	// The callers that the last batch answered wait on this processor. They go first even if
	// a batch is ready, or Go would start another thread for them during the run.
	for range nearbyYields {
		if s.yield(); s.fillFromTray() {
			return true
		}
		if q.trays[q.nearbyTray()].waitingRows() == 0 {
			break
		}
	}
	return false
}

func (s *Seat) fillFromTray() bool {
	q := s.queue
	q.sortChannel()
	q.sortTrays(2 * uint64(len(q.trays)))
	// Go runs a goroutine that has yielded after 60 others, so a batch of 64 is seldom full.
	enough := s.limits.Rows - s.limits.Rows/4
	i := q.nearbyTray()
	if s.encore(i, enough) {
		return true
	}
	if q.pending.rows < s.limits.Rows && q.pending.rows+q.trays[i].waitingRows() >= enough {
		q.sortTray(i, s.limits.Rows-q.pending.rows)
	}
	g := q.pending.choose()
	return g != nil && g.rows >= enough
}

// noteBatch decides from the batch that s has just taken whether callers should use the trays.
func (s *Seat) noteBatch(company int) {
	q := s.queue
	q.batches++
	q.setBrisk((company >= trayCompany || s.lulled) && s.pace.run <= q.BriskRun && q.MaxDelay == 0 && !q.Layout.ExpectsPadding() && !q.room.closed())
	s.chooseMould()
}

func (q *Queue) setBrisk(brisk bool) {
	if brisk != q.brisk.Load() {
		q.brisk.Store(brisk)
	}
}
