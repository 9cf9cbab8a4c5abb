package sched

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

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
	s := p.of
	switch {
	case p.all:
		s.finish(outputs, err)
		return
	case errors.Is(err, ErrRunWhole):
		s.runWhole.Store(true)
		err = nil
	case err == nil:
		err = p.checkSize(outputs)
	}
	if err == nil {
		p.outputs = outputs
	} else {
		s.fail(err)
	}
	switch {
	case s.rowsLeft.Add(-int64(p.Rows)) > 0:
	case s.err.Load() != nil:
		s.finish(nil, *s.err.Load())
	case s.runWhole.Load():
		s.queueWhole()
	default:
		err = contain(func() (err error) {
			outputs, err = s.join()
			return err
		})
		s.finish(outputs, err)
	}
}

// fail keeps the first error, and ends the other parts.
func (s *split) fail(err error) {
	s.err.CompareAndSwap(nil, &err)
	s.cancel()
}

func (s *split) finish(outputs tensor.List, err error) {
	if s.inPlace && errors.Is(err, ErrInvalidInput) {
		err = fmt.Errorf("%w (in one part of the request, whose %d rows were split)", err, s.whole.Rows)
	}
	if err != nil {
		err = cmp.Or(s.whole.contextError(), err)
	}
	s.unwatch()
	s.cancel()
	s.queue.Counters.ended(err)
	s.whole.Owner.Finish(outputs, err)
}

// queueWhole queues one more part, which holds all rows.
func (s *split) queueWhole() {
	p := s.newPart(0, s.whole.Rows)
	p.Inputs, p.Into, p.Whole, p.cut, p.all = s.whole.Inputs, s.whole.Into, true, true, true
	p.Length, p.rowSize, p.size = s.whole.Length, s.whole.rowSize, s.whole.size // It is not trimmed.
	p.setState(held)
	s.queue.Return(&p.Request, nil)
	context.AfterFunc(s.ctx, func() { s.queue.Cancel(&p.Request) })
}

// checkSize refuses a request as soon as one part's outputs show that all would be too large.
func (p *part) checkSize(outputs tensor.List) error {
	s, bytes := p.of, layout.Size(outputs...)
	if limit := s.queue.ResultBytes; limit > 0 && !s.inPlace && bytes > limit/(s.whole.Rows/p.Rows) {
		return fmt.Errorf("%w: %d of its %d rows gave %d bytes, and all may give %d; send fewer rows at once, or raise the arena's cap",
			ErrTooLarge, p.Rows, s.whole.Rows, bytes, limit)
	}
	return nil
}

func (s *split) join() (tensor.List, error) {
	if s.inPlace {
		return nil, nil
	}
	parts := slices.Concat(s.parts, []*part{s.rest})
	joined := make(tensor.List, len(s.queue.Layout.Outputs))
	for i := range joined {
		var err error
		if joined[i], err = s.joinOutput(parts, i); err != nil {
			return nil, cannotJoin(err)
		}
	}
	if len(s.whole.Into) > 0 {
		return nil, CopyInto(s.whole.Into, joined)
	}
	return joined, nil
}

func (s *split) joinOutput(parts []*part, output int) (_ tensor.Tensor, err error) {
	axes, pieces := s.queue.Layout.Outputs[output], make(tensor.List, len(parts))
	for j, p := range parts {
		pieces[j] = p.outputs[output]
		if !axes.Holds(pieces[j], p.Rows, 0) {
			return tensor.Tensor{}, fmt.Errorf("%v does not have one row for each row given", pieces[j])
		}
	}
	if s.order != nil && axes.Batch != layout.Shared {
		if pieces, err = s.inCallersOrder(parts, pieces, axes); err != nil {
			return tensor.Tensor{}, err
		}
	}
	return layout.Join(pieces, axes, s.whole.Rows, 0)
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
