package runtime

import (
	"sync/atomic"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// flight is one request of a stream, or a bundle of them, from its start until the last result is sent.
type flight[T any] struct {
	result Result[T] // the next to send
	bytes  int       // of one request
	runway *runway[T]
	call   *call // kept from one request to the next
	queued bool  // call was started, and has not been seen to land
	ready  bool
	next   *flight[T] // in the order of sending
	below  *flight[T] // on the runway

	bundle  *sched.Bundle // or nil
	version *version      // that the bundle went to
	tags    []T           // of its members
	place   int           // of result
}

// load puts the next result of a bundle that has landed in f.result.
func (f *flight[T]) load() {
	outputs, err := f.bundle.Result(f.place)
	if err != nil {
		err = f.version.inputs.explainMismatch(err, f.bundle.Mould().Forms())
	}
	f.result = Result[T]{f.tags[f.place], outputs, err}
}

// cancel follows the end of the stream's context.
func (f *flight[T]) cancel() {
	if f.bundle == nil {
		f.call.cancel()
		return
	}
	for place := range f.tags {
		f.bundle.Leave(place)
	}
}

// runway is where flights land. It costs a lane less than a channel would, since only the
// first of a batch rings the bell.
type runway[T any] struct {
	top  atomic.Pointer[flight[T]]
	bell chan struct{} // has room for one ring
}

// land implements [listener].
func (f *flight[T]) land(outputs tensor.List, err error) {
	f.result.Outputs, f.result.Err = outputs, err
	f.Landed()
}

// Landed implements [sched.Listener].
func (f *flight[T]) Landed() {
	r := f.runway
	for {
		below := r.top.Load()
		if f.below = below; !r.top.CompareAndSwap(below, f) {
			continue
		}
		if below == nil {
			select {
			case r.bell <- struct{}{}:
			default:
			}
		}
		return
	}
}

// clear returns the flights that have landed, linked by below, the earliest first.
func (r *runway[T]) clear() (first *flight[T]) {
	if r.top.Load() == nil {
		return nil
	}
	for f := r.top.Swap(nil); f != nil; {
		f.below, first, f = first, f, f.below
	}
	return first
}
