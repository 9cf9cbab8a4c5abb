package sched

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxParts bounds the bookkeeping of a request whose rows take few bytes, or none.
const maxParts = 1 << 18

// ErrRunWhole is the error of a part whose answer may depend on the number of rows. The request is then run again in one piece.
var ErrRunWhole = errors.New("the request must not be split")

// split is a request that is too large for one run, or is trimmed. Its rows wait in the queue as one part,
// from which workers cut others. After each cut it lets the requests of other groups go first.
type split struct {
	queue   *Queue
	whole   *Request
	inPlace bool  // the parts write straight into the caller's outputs
	order   []int // in which the rows are taken; nil unless they are trimmed

	ctx     context.Context    // of the parts
	cancel  context.CancelFunc // ends them all, also once one has failed
	unwatch func() bool

	rest  *part
	parts []*part // those cut so far; guarded by the queue's lock

	rowsLeft atomic.Int64
	runWhole atomic.Bool
	err      atomic.Pointer[error]
}

// part is some rows of a split request, and their Owner.
type part struct {
	Request
	of      *split
	start   int
	cut     bool // no worker takes further rows from it
	all     bool // it runs the whole request again
	outputs tensor.List
}

func (q *Queue) mustSplit(r *Request) bool {
	return r.lengths != nil || !r.Whole && r.Rows > 1 && (r.Rows > q.MaxRows || int64(r.size) > q.splitSize.Load())
}

// pushInParts queues a part with all rows in the place of r.
func (q *Queue) pushInParts(r *Request) {
	s := &split{queue: q, whole: r, inPlace: r.lengths == nil && q.fillsInPlace(r)}
	if r.lengths != nil {
		s.order = longestFirst(r.lengths)
	}
	var cancel context.CancelFunc
	if err := contain(func() error { s.ctx, cancel = context.WithCancel(r.Ctx); return nil }); err != nil {
		q.admission.release(r.charge)
		r.fail(err)
		return
	}
	s.cancel = func() { catch.Panic(cancel) } // It calls the caller's context.
	s.rowsLeft.Store(int64(r.Rows))
	s.rest = s.newPart(0, r.Rows)
	s.rest.charge, s.rest.timed = r.charge, r.timed
	// Requests of about one size wait in one group, and so end in order of arrival.
	s.rest.key = []byte{splitKey, byte(bits.Len(uint(r.size)) / 2)}
	r.split = s
	q.mu.Lock() // No worker may see the part, nor cancelParts miss it, before both are set.
	defer q.mu.Unlock()
	s.unwatch = context.AfterFunc(s.ctx, s.cancelParts)
	q.inbox.send(&s.rest.Request)
}

// splitKey begins no other key: no input has such a rank.
const splitKey = 0xff

func (s *split) newPart(start, rows int) *part {
	r, p := s.whole, &part{of: s, start: start}
	p.Ctx, p.done, p.deadline, p.Owner, p.Priority, p.arrived = s.ctx, s.ctx.Done(), r.deadline, p, r.Priority, r.arrived
	p.Rows, p.Length, p.rowSize = rows, r.Length, r.rowSize
	p.resize()
	return p
}

func (p *part) resize() {
	whole := p.of.whole
	if p.of.order != nil {
		p.Length = p.of.lengthAt(p.start)
		p.rowSize = max(whole.rowSize/whole.Length, 1) * p.Length
	}
	p.size, p.Bytes = p.Rows*p.rowSize, whole.Bytes/whole.Rows*p.Rows
}

func (s *split) cancelParts() {
	q := s.queue
	q.mu.Lock()
	parts := append(slices.Clone(s.parts), s.rest) // No worker cuts another, now that ctx has ended.
	q.mu.Unlock()
	for _, p := range parts {
		q.Cancel(&p.Request)
	}
}

// uncut returns r as a part, if workers still cut rows from it.
func (r *Request) uncut() *part {
	if p, ok := r.Owner.(*part); ok && !p.cut {
		return p
	}
	return nil
}

// IsPart reports whether r is some of the rows of a caller's request.
func (r *Request) IsPart() bool {
	p, ok := r.Owner.(*part)
	return ok && !p.all
}

// Caller returns the Owner that r's caller gave, also if r is a part.
func (r *Request) Caller() Owner {
	if p, ok := r.Owner.(*part); ok {
		return p.of.whole.Owner
	}
	return r.Owner
}

// partRows returns the rows of the next part of r, so that the parts are about equal.
func (w *Worker) partRows(r *Request) int {
	most := max(1, w.maxRows(r, w.bounds.part))
	runs := (r.Rows + most - 1) / most
	rows := (r.Rows + runs - 1) / runs
	if p := r.uncut(); p.of.order != nil {
		return p.nearRows(rows, w.runOverhead())
	}
	return rows
}

// takePart makes a batch of the next rows of g's oldest request.
func (w *Worker) takePart(d *draft, g *group) {
	q, rest := w.queue, g.head.uncut()
	rows, backlog := w.partRows(g.head), q.pending.count > 1
	runsLeft := (rest.Rows/rows + w.Cores.cores.total - 1) / w.Cores.cores.total
	d.needed = w.Costs.needed(rows*rest.rowSize) * time.Duration(runsLeft)
	hopeless := rest.contextError() != nil || backlog && d.timeLeft(g.head) < d.needed
	if rows == rest.Rows || hopeless {
		q.pending.unlink(g.head)
		q.pending.settle(g)
		d.freed, rest.cut = rest.charge, true
		if rest.move(queued, held) {
			w.add(d, &rest.Request, backlog)
		}
		return
	}
	p := rest.of.newPart(rest.start, rows)
	p.cut, p.timed, rest.timed = true, rest.timed, false
	p.setState(held)
	rest.of.parts = append(rest.of.parts, p)
	q.pending.shorten(g, rows)
	rest.start += rows
	rest.resize()
	w.add(d, &p.Request, false)
}

// prepare gives a part its tensors, which may take a copy and so waits until the queue's lock is
// free. It returns false if the part has failed instead.
func (r *Request) prepare() bool {
	p, ok := r.Owner.(*part)
	if !ok || p.Inputs != nil {
		return true
	}
	s, l := p.of, p.of.queue.Layout
	err := contain(func() (err error) {
		if s.order == nil {
			p.Inputs = someRows(s.whole.Inputs, l.Inputs, p.start, p.Rows)
		} else if p.Inputs, err = p.trimmedInputs(); err != nil {
			return err
		}
		if s.inPlace {
			p.Into = someRows(s.whole.Into, l.Outputs, p.start, p.Rows)
		}
		p.Classify(l, false)
		return nil
	})
	if err != nil {
		p.fail(err)
	}
	return err == nil
}
