package runtime

import (
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// openBundle returns a flight with an empty bundle that inputs fit, if more requests wait
// behind them and the model takes bundles now. Otherwise it returns nil.
func (s *stream[T]) openBundle(inputs tensor.List) *flight[T] {
	if s.model == nil || len(s.in) < sched.MinBundle {
		return nil
	}
	v := s.model.current.Load()
	mould, room := v.mouldFor(s.ctx, inputs), s.window-s.flying
	if mould == nil || room < sched.MinBundle {
		return nil
	}
	f := s.newFlight()
	if f.bundle = mould.Open(room, f); f.bundle == nil {
		s.spare = append(s.spare, f)
		return nil
	}
	f.version, f.bytes, f.queued = v, mould.Bytes(), true
	if !s.unordered {
		s.append(f)
	}
	return f
}

// fillBundle sends f with request and those that wait behind it, as far as they fit.
func (s *stream[T]) fillBundle(f *flight[T], request Request[T]) {
	mould, misfit := f.bundle.Mould(), false
	for more := true; more; {
		f.bundle.Add(s.ctx, request.Inputs)
		f.tags = append(f.tags, request.Tag)
		if f.bundle.Full() {
			break
		}
		select {
		case request, more = <-s.in: // A closed channel is noticed at the next receive.
			if misfit = more && !mould.Fits(request.Inputs); misfit {
				more = false
			}
		default:
			more = false
		}
	}
	s.flying += len(f.tags)
	s.bundled += len(f.tags)
	s.bytes += len(f.tags) * f.bytes
	if f.bundle.Send(); misfit {
		s.takeAlone(request)
	}
}

// awaitsFullBundle reports whether the lanes have enough to do, so that a short bundle would only make a short batch.
func (s *stream[T]) awaitsFullBundle() bool {
	if s.bundled == 0 {
		return false
	}
	v := s.model.current.Load()
	mould := v.queue.Mould()
	if mould == nil || s.bundled < v.lanes*mould.Capacity() {
		return false
	}
	return min(len(s.in), s.window-s.flying) < min(mould.Capacity(), cap(s.in))
}
