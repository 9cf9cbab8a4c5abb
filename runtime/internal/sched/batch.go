package sched

import (
	"context"
	"fmt"
	"time"
)

var errWouldBeLate = fmt.Errorf("%w: the queue is too long for this request to be answered in time", context.DeadlineExceeded)

// drop is a request that left the queue without a run.
type drop struct {
	request *Request
	err     error
}

// full reports whether waiting could not add to g's next batch.
func (s *Seat) full(g *group) bool {
	return g.rows >= s.limits.Rows || s.alone(g.head) || s.exceedsPositions(g)
}

// load is a batch in the making.
type load struct {
	maxRows      int
	rows, length int
	padded       bool // its requests differ in length
	freed        charge
	now          time.Time // zero until it is needed
}

// take moves the oldest requests of g that fit into the seat's batch, and then g's neighbours.
func (s *Seat) take(g *group) {
	q := s.queue
	s.batch = s.batch[:0]
	l := load{maxRows: s.share(g)}
	if s.lulled = !s.jostled() && q.brisk.Load() && s.limits.Lendable && q.lull.steer(s.displaced, &s.pace) > 0; s.lulled {
		l.maxRows = min(l.maxRows, q.lull.rows)
	}
	rows := s.rowsWithLarge(g)
	if s.sharesLarge = rows > g.head.Rows; s.sharesLarge {
		l.maxRows = min(l.maxRows, rows)
	}
	if s.takeFrom(g, &l); g.bucket > 0 && g.head == nil {
		s.takeNeighbours(g, &l)
	}
	q.pending.served(g.priority)
	q.room.release(l.freed)
	company := max(len(s.batch), l.freed.requests())
	q.noteCompany(company > 1 || q.pending.count > 0)
	s.noteBatch(company)
}

func (s *Seat) takeFrom(g *group, l *load) {
	q := s.queue
	for r := g.head; r != nil; r = g.head {
		length := max(l.length, r.Length)
		if l.rows > 0 && (!s.fits(l, r.Rows, length) && !s.fitsUnpadded(l, r) || !s.joins(r)) {
			break
		}
		backlog := g.whole && g.rows > 1 || !g.whole && g.rows > l.maxRows-l.rows
		if r.bundle != nil && !s.runsWhole(r.bundle, l.maxRows, backlog, &l.now) {
			q.unpackWaiting(r.bundle)
			continue
		}
		q.pending.unlink(r)
		l.freed += r.charge
		if !r.move(queued, held) {
			continue // Its caller is finishing it.
		}
		if s.admit(r, backlog, &l.now) {
			l.padded = l.padded || l.rows > 0 && r.Length != l.length
			l.rows, l.length = l.rows+r.Rows, length
		}
	}
	q.pending.settle(g)
}

// fits reports whether l has room for more rows, if all are padded to length.
func (s *Seat) fits(l *load, rows, length int) bool {
	return l.rows+rows <= l.maxRows && (l.rows+rows)*length <= s.limits.Positions
}

// admit adds a held request to the batch, or else to the dropped. now caches the time.
func (s *Seat) admit(r *Request, backlog bool, now *time.Time) bool {
	if r.Cancellable() {
		if err := s.checkLive(r.Ctx, backlog, now); err != nil {
			s.dropped = append(s.dropped, drop{r, err})
			return false
		}
	}
	s.batch = append(s.batch, r)
	return true
}

// checkLive refuses a request that has ended. Under a backlog it also refuses one that
// would expire during the run: the oldest always would, and no answer would be in time.
func (s *Seat) checkLive(ctx context.Context, backlog bool, now *time.Time) error {
	deadline, ok, err := inspect(ctx)
	if err != nil || !ok {
		return err
	}
	if now.IsZero() {
		*now = time.Now()
	}
	switch left := deadline.Sub(*now); {
	case left <= 0: // The context's timer is late.
		return context.DeadlineExceeded
	case backlog && left < s.pace.margin():
		return errWouldBeLate
	}
	return nil
}

// inspect reads a caller's context, which is code that may panic.
func inspect(ctx context.Context) (deadline time.Time, ok bool, err error) {
	err = contain(func() error {
		deadline, ok = ctx.Deadline()
		return ctx.Err()
	})
	return deadline, ok, err
}

// worthSharing is the shortest run that pays for a lane of its own. Under a crowd it is
// longer, since the lanes that look idle are about to find requests in their own trays.
const worthSharing, worthSharingInACrowd = 20 * time.Microsecond, 200 * time.Microsecond

// share returns how many rows to take from g, leaving some to idle lanes if that is faster.
func (s *Seat) share(g *group) int {
	if takers := s.takers(g.positions); takers > 1 && g.rows == s.queue.pending.rows {
		return min(s.limits.Rows, (g.rows+takers-1)/takers)
	}
	return s.limits.Rows
}

// takers returns among how many lanes, this one and idle ones, so many positions are best divided.
func (s *Seat) takers(positions int) int {
	q := s.queue
	lanes := q.seekers + len(q.sleepers)
	if lanes == 1 || s.jostled() || q.MaxDelay > 0 || q.Layout.FixedRows > 0 {
		return 1
	}
	shortest := worthSharing
	if q.brisk.Load() {
		shortest = worthSharingInACrowd
	}
	return max(1, min(lanes, s.cores.Total(), int(s.pace.predict(positions)/shortest)))
}
