package sched

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ortlane/ortlane/internal/form"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	// MinBundle is the number of members from which a bundle costs less than their requests would.
	MinBundle = 4
	// mouldPatience is how many batches a mould lasts without a bundle, before another form may have it.
	mouldPatience = 16
	// sparsePause is how many batches go without bundles, once a batch has held sparseBundles or more with too few members.
	sparsePause, sparseBundles = 64, 4
	// From so many waiting requests, callers form bundles unasked. Beside busy goroutines a relay is faster for longer.
	surge, jostledSurge = 512, 4096
)

// Mould is the form of the requests that may join a [Bundle]: that of one which has passed
// the model's checks. It never changes.
type Mould struct {
	queue    *Queue
	inputs   tensor.List // without their elements
	sizes    []int       // of the inputs, in bytes
	key      []byte
	rows     int
	length   int // a bundle is never padded
	bytes    int
	capacity int // members of a bundle
	rosters  sync.Pool
}

// newMould returns the form of a held request, or nil if that cannot be bundled.
func (q *Queue) newMould(r *Request) *Mould {
	if r.Whole || r.part || r.Bytes == 0 {
		return nil
	}
	capacity := min(q.MaxRows/r.Rows, maxTrayBytes/r.Bytes)
	if capacity < 2*MinBundle {
		return nil
	}
	for i := range r.Inputs {
		if !form.Plain(&r.Inputs[i]) {
			return nil
		}
	}
	m := &Mould{queue: q, inputs: slices.Clone(r.Inputs), key: r.unpaddedKey(), rows: r.Rows, length: r.Length, bytes: r.Bytes, capacity: capacity}
	for i := range m.inputs {
		m.sizes = append(m.sizes, SizeAt(&m.inputs[i]))
		form.Detach(&m.inputs[i])
	}
	return m
}

// Mould returns the form that may be bundled now, or nil.
func (q *Queue) Mould() *Mould {
	if m := q.mould.Load(); m != nil {
		return m
	}
	return q.mouldInASurge()
}

// mouldInASurge lets callers turn to bundles themselves: the lanes that would decide it may be waiting behind them.
func (q *Queue) mouldInASurge() *Mould {
	m := q.moulder.latest.Load()
	if m == nil {
		return nil
	}
	if used := q.room.load(); used&flagClosed != 0 || used.requests() < int(q.moulder.surge.Load()) {
		return nil
	}
	return m
}

// Forms returns the mould's inputs, in the model's order. Their elements must not be read.
func (m *Mould) Forms() tensor.List { return m.inputs }

// Bytes returns the size of one member's inputs.
func (m *Mould) Bytes() int { return m.bytes }

// Capacity returns the most members of a bundle.
func (m *Mould) Capacity() int { return m.capacity }

// Fits reports whether inputs, in any order, have the mould's names, types and shapes.
func (m *Mould) Fits(inputs []tensor.Tensor) bool {
	if len(inputs) != len(m.inputs) {
		return false
	}
	if len(inputs) == 1 {
		name := form.Name(&inputs[0])
		return form.Alike(&m.inputs[0], &inputs[0]) && (name == "" || name == form.Name(&m.inputs[0]))
	}
	for i := range m.inputs {
		if at := m.find(i, inputs); at < 0 || !form.Alike(&m.inputs[i], &inputs[at]) {
			return false
		}
	}
	return true
}

// find returns where inputs has the mould's input i, or -1.
func (m *Mould) find(i int, inputs []tensor.Tensor) int {
	name := form.Name(&m.inputs[i])
	if len(inputs) == 1 || form.Name(&inputs[i]) == name {
		return i
	}
	for at := range inputs {
		if form.Name(&inputs[at]) == name {
			return at
		}
	}
	return -1
}

func (m *Mould) charge() charge { return oneRequest | charge(m.bytes) }

// moulder decides what may be bundled. It is changed under the queue's lock.
type moulder struct {
	latest      atomic.Pointer[Mould]
	surge       atomic.Int64 // the one that applies while there is no mould
	usedAt      uint64       // the last batch that had a bundle of it
	pausedUntil uint64
}

// chooseMould follows the taking of a batch.
func (s *Seat) chooseMould() {
	q, m := s.queue, &s.queue.moulder
	bundles, members := 0, 0
	for _, r := range s.batch {
		if r.bundle != nil {
			bundles, members, m.usedAt = bundles+1, members+r.bundle.members, q.batches
		}
	}
	if bundles >= sparseBundles && members < MinBundle*bundles {
		m.pausedUntil = q.batches + sparsePause
	}
	// A lull needs short batches, and a relay wakes callers one by one.
	if !q.Bundles || !q.brisk.Load() || s.lulled || s.jostled() || q.batches < m.pausedUntil {
		s.suspendMould()
		return
	}
	if len(s.batch) > 0 && (m.usedAt == 0 || q.batches-m.usedAt > mouldPatience) {
		if r, latest := s.batch[len(s.batch)/2], m.latest.Load(); latest == nil || !latest.Fits(r.Inputs) {
			m.latest.Store(q.newMould(r))
		}
		m.usedAt = q.batches
	}
	q.setMould(m.latest.Load())
}

func (s *Seat) suspendMould() {
	from := int64(surge)
	if s.jostled() {
		from = jostledSurge
	}
	if m := &s.queue.moulder; from != m.surge.Load() {
		m.surge.Store(from)
	}
	s.queue.setMould(nil)
}

func (q *Queue) setMould(m *Mould) {
	if m != q.mould.Load() {
		q.mould.Store(m)
	}
}
