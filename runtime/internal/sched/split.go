package sched

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxParts bounds the bookkeeping of a request whose rows take few bytes, or none.
const maxParts = 1 << 18

// ErrRunWhole is the error of a part whose answer may depend on the number of rows. The request is then run again in one piece.
var ErrRunWhole = errors.New("the request must not be split")

// split joins the parts of a request that has more rows than one run takes.
type split struct {
	queue    *Queue
	whole    *Request
	parts    []*Request
	cancel   context.CancelFunc // spares the remaining parts a run once one has failed
	inPlace  bool               // the parts write straight into the caller's outputs
	outputs  []tensor.List
	left     atomic.Int64
	ctx      context.Context // of the parts
	runWhole atomic.Bool
	err      atomic.Pointer[error]
}

// part is the Owner of one part.
type part struct {
	Request
	split *split
	index int // -1 for the one that holds all rows
}

// split queues the parts of r.
func (q *Queue) split(r *Request) {
	var parts []*Request
	if err := contain(func() error { parts = q.partsOf(r); return nil }); err != nil {
		r.split = nil
		q.room.release(r.charge)
		q.Counters.Fail(r, err)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sortInbox()
	for _, p := range parts {
		q.pending.add(p)
	}
}

func (q *Queue) partsOf(r *Request) []*Request {
	count := (r.Rows + q.MaxRows - 1) / q.MaxRows
	ctx, cancel := context.WithCancel(r.Ctx)
	s := &split{queue: q, whole: r, ctx: ctx, inPlace: q.fillsInPlace(r), outputs: make([]tensor.List, count)}
	s.cancel = func() { catch.Panic(cancel) } // It calls the caller's context.
	s.left.Store(int64(count))
	r.split, s.parts = s, make([]*Request, count)
	for i := range count {
		start := i * q.MaxRows
		rows := min(q.MaxRows, r.Rows-start)
		p := &part{split: s, index: i}
		p.Ctx, p.done, p.Owner, p.Priority, p.part, p.arrived = ctx, ctx.Done(), p, r.Priority, true, r.arrived
		p.Inputs = someRows(r.Inputs, q.Layout.Inputs, start, rows)
		if s.inPlace {
			p.Into = someRows(r.Into, q.Layout.Outputs, start, rows)
		}
		p.Classify(q.Layout)
		if i > 0 && bytes.Equal(p.key, s.parts[i-1].key) {
			p.key = s.parts[i-1].key // It holds a copy of the shared inputs.
		}
		p.begin(queued)
		s.parts[i] = &p.Request
	}
	s.parts[0].wait = r.wait
	s.parts[count-1].charge, s.parts[count-1].Watcher = r.charge, r.Watcher
	return s.parts
}

func (q *Queue) fillsInPlace(r *Request) bool {
	for i, into := range r.Into {
		if !into.IsNone() && (q.Layout.Outputs[i].Batch != 0 || into.Dim(0) != r.Rows || !layout.Divisible(into.Type())) {
			return false
		}
	}
	return len(r.Into) > 0
}

// someRows returns rows that the tensors are known to have, without a copy where they are contiguous.
func someRows(tensors tensor.List, axes []layout.Axes, start, rows int) tensor.List {
	some := make(tensor.List, len(tensors))
	for i, t := range tensors {
		switch {
		case t.IsNone() || axes[i].Batch == layout.Shared:
			some[i] = t
		case axes[i].Batch == 0:
			some[i] = layout.View(t, start, rows)
		default:
			some[i], _ = layout.Cut(t, axes[i], start, rows, 0)
		}
	}
	return some
}

// Finish records the part's result, and finishes the whole request after the last.
func (p *part) Finish(outputs tensor.List, err error) {
	s := p.split
	switch {
	case p.index < 0:
		if err != nil {
			_, _, ended := inspect(s.whole.Ctx)
			err = cmp.Or(ended, err)
		}
		s.finish(outputs, err)
		return
	case errors.Is(err, ErrRunWhole):
		s.runWhole.Store(true)
		err = nil
	case err == nil:
		err = p.checkSize(outputs)
	}
	if err == nil {
		s.outputs[p.index] = outputs
	}
	if failure := err; err != nil && s.err.CompareAndSwap(nil, &failure) {
		s.cancel()
	}
	if s.left.Add(-1) > 0 {
		return
	}
	if s.runWhole.Load() && s.err.Load() == nil {
		s.queueWhole()
		return
	}
	err = contain(func() (err error) {
		outputs, err = s.join()
		return err
	})
	s.finish(outputs, err)
}

func (s *split) finish(outputs tensor.List, err error) {
	s.cancel()
	s.queue.Counters.Ended(err)
	s.whole.Owner.Finish(outputs, err)
}

// queueWhole queues one more part, which holds all rows.
func (s *split) queueWhole() {
	clear(s.outputs)
	r, p := s.whole, &part{split: s, index: -1}
	p.Ctx, p.done, p.Owner, p.Priority, p.part = s.ctx, s.ctx.Done(), p, r.Priority, true
	p.Inputs, p.Into, p.Bytes, p.Rows, p.Whole = r.Inputs, r.Into, r.Bytes, 1, true
	p.begin(held)
	s.queue.requeue(&p.Request, nil)
	context.AfterFunc(s.ctx, func() { s.queue.Cancel(&p.Request) })
}

// checkSize refuses a request as soon as one part's outputs show that all would be too large.
func (p *part) checkSize(outputs tensor.List) error {
	s, bytes := p.split, 0
	for i := range outputs {
		bytes += SizeAt(&outputs[i])
	}
	if limit := s.queue.ResultBytes; limit > 0 && !s.inPlace && p.Rows == s.queue.MaxRows && bytes > limit/(s.whole.Rows/p.Rows) {
		return fmt.Errorf("%w: %d of its %d rows gave %d bytes, and all may give %d; send fewer rows at once, or raise the arena's cap",
			ErrTooLarge, p.Rows, s.whole.Rows, bytes, limit)
	}
	return nil
}

func (s *split) join() (tensor.List, error) {
	if err := s.err.Load(); err != nil {
		if s.inPlace && errors.Is(*err, ErrInvalidInput) {
			return nil, fmt.Errorf("%w (in one part of the request, whose %d rows were split)", *err, s.whole.Rows)
		}
		return nil, cmp.Or(s.whole.Ctx.Err(), *err)
	}
	if s.inPlace {
		return nil, nil
	}
	q, rows := s.queue, s.whole.Rows
	joined := make(tensor.List, len(q.Layout.Outputs))
	pieces := make(tensor.List, len(s.outputs))
	for i, axes := range q.Layout.Outputs {
		for j, outputs := range s.outputs {
			if pieces[j] = outputs[i]; !axes.Holds(pieces[j], min(q.MaxRows, rows-j*q.MaxRows), 0) {
				return nil, cannotJoin(fmt.Errorf("%v does not have one row for each row given", pieces[j]))
			}
		}
		var err error
		if joined[i], err = layout.Join(pieces, axes, rows, 0); err != nil {
			return nil, cannotJoin(err)
		}
	}
	if len(s.whole.Into) > 0 {
		return nil, CopyInto(s.whole.Into, joined)
	}
	return joined, nil
}

func cannotJoin(err error) error {
	return fmt.Errorf("%w: the request was split, and its outputs cannot be joined: %w; raise MaxBatch, or correct BatchAxes or Batching", ErrRunFailed, err)
}

// CopyInto copies a run's outputs to those of into that are not None.
func CopyInto(into, outputs tensor.List) error {
	for i := range into {
		if into[i].IsNone() {
			continue
		}
		if into[i].Type() != outputs[i].Type() || !layout.SameShape(into[i], outputs[i]) {
			return WrongOutput(into[i], outputs[i].Type(), outputs[i].Shape())
		}
		layout.Copy(into[i], outputs[i])
	}
	return nil
}

// WrongOutput is the error for a caller's output that does not fit the model's answer.
func WrongOutput(into tensor.Tensor, typ tensor.Type, shape []int) error {
	return fmt.Errorf("%w: output %q: for these inputs the model gives %v%v, but the tensor to fill is %v%v",
		ErrInvalidInput, into.Name(), typ, shape, into.Type(), into.Shape())
}
