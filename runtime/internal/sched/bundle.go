package sched

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"unsafe"

	"github.com/ortlane/ortlane/internal/form"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// SlabBytes is the size up to which a batch's results share one allocation, and so
// the most that a caller who keeps one of them keeps alive.
const SlabBytes = 32 << 10

// Bundle carries many light requests of one form, its members, as a single request. It notes
// only where their rows lie, and they all wait on one channel, so the queue and the lane do next
// to nothing for each. Whenever a member needs treatment of its own, the bundle is unpacked.
type Bundle struct {
	mould    *Mould
	roster   *roster // until the bundle has finished
	members  int
	capacity int
	timed    int           // the first place whose wait is timed
	done     chan struct{} // nil if there is a listener
	listener Listener
	request  Request

	stop   context.CancelFunc // ends the run; nil unless every member can leave
	pieces []piece            // if it was unpacked in the queue; guarded by the queue's lock

	mu       sync.Mutex // also keeps a member from leaving while its memory is read
	finished bool
	gone     []bool // by place; nil until a member leaves
	leavers  int
	unknown  int // pieces that have not finished

	// These stay as they are once the bundle has finished.
	outputs tensor.List // of all members, in a row
	width   int         // outputs of one member
	errs    []error     // by place; nil if none failed
}

// Listener hears that a bundle has finished. It must not block.
type Listener interface{ Landed() }

// roster holds what a bundle needs only until it has finished.
type roster struct {
	inputs   []*byte           // the first elements, by place and then in the model's order
	contexts []context.Context // by place, up to the last that can end; nil for one that cannot
}

func (m *Mould) newBundle(capacity int) *Bundle {
	b := &Bundle{mould: m, capacity: capacity, timed: rand.IntN(WaitSampling)}
	if b.roster, _ = m.rosters.Get().(*roster); b.roster == nil {
		b.roster = &roster{inputs: make([]*byte, m.capacity*len(m.inputs))}
	}
	r := &b.request
	r.Length = m.length
	r.Ctx, r.Owner, r.Priority, r.key, r.part, r.bundle = context.Background(), b, Normal, m.key, true, b
	return b
}

// Open returns an empty bundle with room in the queue for at most so many members, or nil
// unless room is plentiful. Send must follow, without delay.
func (m *Mould) Open(most int, listener Listener) *Bundle {
	capacity := min(most, m.capacity)
	if !m.queue.room.trySpare(charge(capacity) * m.charge()) {
		return nil
	}
	b := m.newBundle(capacity)
	b.listener = listener
	return b
}

// Full reports whether the bundle takes no more members.
func (b *Bundle) Full() bool { return b.members == b.capacity }

// Mould returns the form of the bundle's members.
func (b *Bundle) Mould() *Mould { return b.mould }

// Add takes inputs, which fit the mould, into a bundle that is not full, and returns their
// place. They may be read until the bundle has finished or the member has left.
func (b *Bundle) Add(ctx context.Context, inputs []tensor.Tensor) int {
	return b.add(ctx, ctx.Done() != nil, inputs)
}

func (b *Bundle) add(ctx context.Context, cancellable bool, inputs []tensor.Tensor) int {
	m, roster, place := b.mould, b.roster, b.members
	b.members++
	for i := range inputs {
		roster.inputs[place*len(inputs)+i] = form.First(&inputs[m.find(i, inputs)])
	}
	if cancellable {
		for len(roster.contexts) < place {
			roster.contexts = append(roster.contexts, nil)
		}
		roster.contexts = append(roster.contexts, ctx)
	}
	b.request.Rows += m.rows
	if place%WaitSampling == b.timed {
		b.request.wait.start()
	}
	return place
}

// Send queues a bundle from Open that has a member.
func (b *Bundle) Send() {
	q := b.mould.queue
	b.seal()
	q.room.release(charge(b.capacity-b.members) * b.mould.charge())
	q.inbox <- &b.request
	q.announce()
}

// seal makes a request of the members so far.
func (b *Bundle) seal() {
	m, r := b.mould, &b.request
	r.Bytes, r.charge = b.members*m.bytes, charge(b.members)*m.charge()
	r.Inputs = slices.Clone(m.inputs)
	for i := range r.Inputs {
		form.SetRows(&r.Inputs[i], r.Rows)
	}
	if contexts := b.roster.contexts; len(contexts) == b.members && !slices.Contains(contexts, nil) {
		r.Ctx, b.stop = context.WithCancel(context.Background())
		r.done = r.Ctx.Done()
	}
	r.begin(queued)
}

// Gather copies input i of a held request to the start of buffer, and returns the rest of that.
// For a bundle it is the only way to the elements.
func (r *Request) Gather(i int, buffer []byte) []byte {
	b := r.bundle
	if b == nil {
		return buffer[copy(buffer, form.Bytes(&r.Inputs[i])):]
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for place := range b.members {
		buffer = buffer[copy(buffer, b.input(place, i)):]
	}
	return buffer
}

// input needs the lock.
func (b *Bundle) input(place, i int) []byte {
	return unsafe.Slice(b.roster.inputs[place*len(b.mould.sizes)+i], b.mould.sizes[i])
}

// Done is closed when a bundle from [Mould.Join] has finished.
func (b *Bundle) Done() <-chan struct{} { return b.done }

// WaitOrLeave waits for a bundle from [Mould.Join]. It returns true if the member has left instead, as its context ended.
func (b *Bundle) WaitOrLeave(ended <-chan struct{}, place int) (left bool) {
	select {
	case <-b.done:
		return false
	case <-ended:
		return b.Leave(place)
	}
}

// Result returns how a member of a finished bundle has ended.
func (b *Bundle) Result(place int) (tensor.List, error) {
	if b.errs != nil && b.errs[place] != nil {
		return nil, b.errs[place]
	}
	start, end := place*b.width, (place+1)*b.width
	return b.outputs[start:end:end], nil
}

// Leave ends a member whose context has ended, at most once. It returns false if the
// bundle has finished, and the member has a result after all.
func (b *Bundle) Leave(place int) bool {
	q := b.mould.queue
	own := q.unpackIfWaiting(b, place) // This seals the bundle, so members no longer changes.
	b.mu.Lock()
	if b.finished {
		b.mu.Unlock()
		return false
	}
	if b.gone == nil {
		b.gone = make([]bool, b.members)
	}
	b.gone[place] = true
	for i := range b.mould.sizes { // A lane that has taken the bundle may yet read the row.
		b.roster.inputs[place*len(b.mould.sizes)+i] = unsafe.SliceData(slices.Clone(b.input(place, i)))
	}
	b.leavers++
	deserted := b.leavers == b.members
	q.Counters.Cancelled.Add(1)
	b.mu.Unlock()
	if own != nil {
		q.Cancel(own)
	} else if deserted {
		b.stop()
	}
	return true
}

// Finish implements [Owner]: it cuts the outputs of all rows into those of the members.
func (b *Bundle) Finish(outputs tensor.List, err error) {
	if err == nil {
		err = contain(func() error {
			b.width, b.outputs = len(outputs), make(tensor.List, b.members*len(outputs))
			for i := range outputs {
				b.cut(i, &outputs[i])
			}
			return nil
		})
	}
	if err != nil {
		b.errs = slices.Repeat([]error{err}, b.members)
	}
	b.end()
}

func (b *Bundle) cut(i int, output *tensor.Tensor) {
	data, first := form.Bytes(output), layout.View(*output, 0, b.mould.rows)
	size := len(data) / b.members
	for place := range b.members {
		block := data[place*size:][:size]
		if len(data) > SlabBytes {
			block = slices.Clone(block)
		}
		own := &b.outputs[place*b.width+i]
		*own = first
		form.Move(own, block)
	}
}

// end counts the members that have stayed, and then wakes them.
func (b *Bundle) end() {
	counters := b.mould.queue.Counters
	b.mu.Lock()
	b.finished = true
	if b.errs == nil && b.leavers < b.members {
		counters.Succeeded.Add(int64(b.members - b.leavers))
	}
	for place, err := range b.errs {
		if b.gone == nil || !b.gone[place] {
			counters.Ended(err)
		}
	}
	b.mu.Unlock()
	clear(b.roster.inputs)
	clear(b.roster.contexts)
	b.roster.contexts = b.roster.contexts[:0]
	b.mould.rosters.Put(b.roster)
	if b.listener != nil {
		b.listener.Landed()
	} else {
		close(b.done)
	}
}
