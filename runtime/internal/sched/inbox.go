package sched

import "sync/atomic"

// inbox takes requests from any number of callers, without a lock. Unlike a channel, it
// gives up all of them in one step.
type inbox struct {
	newest atomic.Pointer[Request] // linked to older ones by next
}

func (in *inbox) send(r *Request) {
	for {
		r.next = in.newest.Load()
		if in.newest.CompareAndSwap(r.next, r) {
			return
		}
	}
}

func (in *inbox) empty() bool { return in.newest.Load() == nil }

// receiveAll returns the oldest request, which is linked to newer ones by next.
func (in *inbox) receiveAll() (oldest *Request) {
	if in.empty() {
		return nil
	}
	for r := in.newest.Swap(nil); r != nil; {
		r.next, oldest, r = oldest, r, r.next
	}
	return oldest
}
