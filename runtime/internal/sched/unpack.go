package sched

import (
	"context"
	"slices"
	"time"

	"github.com/ortlane/ortlane/internal/form"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// piece is the request of one member of an unpacked bundle, on a copy of its inputs: the member may leave at any time.
type piece struct {
	Request
	of    *Bundle
	place int
}

// IsBundle reports whether r holds the rows of many callers.
func (r *Request) IsBundle() bool { return r.bundle != nil }

// Unpack appends to dst a held request for each member of a held bundle, which they replace.
func (r *Request) Unpack(dst []*Request) []*Request {
	pieces := r.bundle.unpack(held)
	for i := range pieces {
		dst = append(dst, &pieces[i].Request)
	}
	return dst
}

func (b *Bundle) unpack(state uint32) []piece {
	b.mu.Lock()
	defer b.mu.Unlock()
	m, count := b.mould, len(b.mould.inputs)
	pieces, inputs := make([]piece, b.members), slices.Repeat(m.inputs, b.members)
	for place := range pieces {
		p := &pieces[place]
		p.of, p.place, p.Owner, p.part = b, place, p, true
		p.Priority, p.Rows, p.Length, p.Bytes, p.key = Normal, m.rows, m.length, m.bytes, m.key
		if p.Ctx = context.Background(); place < len(b.roster.contexts) && b.roster.contexts[place] != nil {
			p.Ctx = b.roster.contexts[place]
			catch.Panic(func() { p.done = p.Ctx.Done() }) // The member itself watches the channel that it first got.
		}
		p.Inputs = inputs[place*count:][:count:count]
		for i := range p.Inputs {
			form.Move(&p.Inputs[i], slices.Clone(b.input(place, i)))
		}
		p.begin(state)
	}
	b.unknown = b.members
	return pieces
}

// unpackWaiting puts a waiting bundle's pieces in its place in the queue. It needs the lock.
func (q *Queue) unpackWaiting(b *Bundle) {
	r := &b.request
	b.pieces = b.unpack(queued)
	b.pieces[0].wait = r.wait
	for i := range b.pieces {
		b.pieces[i].charge = b.mould.charge()
		q.pending.insertBefore(&b.pieces[i].Request, r)
	}
	q.pending.unlink(r)
}

// unpackIfWaiting returns the request of one member, or nil if a lane has taken the bundle whole.
func (q *Queue) unpackIfWaiting(b *Bundle, place int) *Request {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.sortInbox(); b.request.group != nil {
		q.unpackWaiting(b)
	}
	if b.pieces == nil {
		return nil
	}
	return &b.pieces[place].Request
}

// runsWhole reports whether a bundle fits a run of maxRows, and all its members may run.
func (s *Seat) runsWhole(b *Bundle, maxRows int, backlog bool, now *time.Time) bool {
	// A lone request may get outputs that cannot be cut by rows.
	return b.request.Rows <= maxRows && b.members > 1 && !slices.ContainsFunc(b.roster.contexts, func(ctx context.Context) bool {
		return ctx != nil && s.checkLive(ctx, backlog, now) != nil
	})
}

// Finish records the member's result, and ends the bundle after the last.
func (p *piece) Finish(outputs tensor.List, err error) {
	b := p.of
	b.mu.Lock()
	if err != nil {
		if b.errs == nil {
			b.errs = make([]error, b.members)
		}
		b.errs[p.place] = err
	} else {
		if b.outputs == nil {
			b.width, b.outputs = len(outputs), make(tensor.List, b.members*len(outputs))
		}
		copy(b.outputs[p.place*b.width:], outputs)
	}
	b.unknown--
	last := b.unknown == 0
	b.mu.Unlock()
	if last {
		b.end()
	}
}
