package sched

import (
	"runtime"
	"time"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Beside goroutines that never block, every yield and every 61st goroutine that is woken
// waits for one of their time slices, of 10 ms. But a goroutine inherits the slice of one that
// wakes it and then blocks. So a lane that finds its yields slow yields only once a slice, and
// its callers wake each other in a relay, the last of them the lane.
const (
	slowYield = 4 * time.Millisecond
	// callerTime is allowed for each request by which the queue grows during a yield: a flood of callers makes yields slow too.
	callerTime = 10 * time.Microsecond
	// jostledAfter slow yields in a row are no accident, such as a garbage collection.
	jostledAfter = 2
	// ownSlice is a little less than Go lets the relay run. A lane that is preempted in ORT
	// wakes Go's monitor thread, which then takes the other lanes' processors too.
	ownSlice  = 17 * time.Millisecond
	maxSpared = 4
)

var gosched = runtime.Gosched

// ReplaceYield lets a test choose how long a yield takes. No lane may be serving, now or on restore.
func ReplaceYield(yield func()) (restore func()) {
	gosched = yield
	return func() { gosched = runtime.Gosched }
}

func (s *Seat) jostled() bool { return s.slowYields >= jostledAfter }

// yield lets other goroutines run, unless that would cost more than it gains.
func (s *Seat) yield() {
	start := Now()
	if s.jostled() && s.hasSliceLeft(start) {
		return
	}
	before := s.queue.room.load().requests()
	s.queue.mu.Unlock()
	gosched()
	now := Now()
	s.queue.mu.Lock()
	s.resumed, s.looked, s.spared = now, now, 0
	waiting := s.queue.room.load().requests()
	s.noteFlood(waiting, start, now)
	if s.slowYields++; now-start < slowYield+time.Duration(max(waiting-before, 0))*callerTime {
		s.slowYields = 0
	}
}

// hasSliceLeft takes a long absence for the start of a new slice, unless that happens again
// and again: runs or pauses may simply be long, and only a yield shows that the jostling is over.
func (s *Seat) hasSliceLeft(now time.Duration) bool {
	if now-s.looked >= slowYield && s.spared < maxSpared {
		s.resumed = now
		s.spared++
	}
	s.looked = now
	return now-s.resumed < ownSlice
}

// relay holds a batch's answers. It belongs to whoever was woken last.
type relay struct {
	legs []leg
	next int
	back chan struct{}
}

type leg struct {
	request *Request
	outputs tensor.List
}

// Succeed ends a request that the lane holds, at the latest just after the runner returns.
func (r *Request) Succeed(outputs tensor.List) {
	if r.relay == nil {
		r.Finish(outputs, nil)
		return
	}
	r.relay.legs = append(r.relay.legs, leg{r, outputs})
}

// SkipRelay makes Succeed end a held request at once, for a runner that may go on for long after it.
func (r *Request) SkipRelay() { r.relay = nil }

// PassOn must be the first thing that the caller of a request with Relays does once it has finished.
func (r *Request) PassOn() {
	if baton := r.baton; baton != nil {
		r.baton = nil
		baton.pass()
	}
}

func (l *relay) pass() {
	if l.next == len(l.legs) {
		l.back <- struct{}{}
		return
	}
	next := l.legs[l.next]
	l.next++
	next.request.baton = l
	next.request.Finish(next.outputs, nil)
}

// run answers the callers, and returns when the last has woken.
func (l *relay) run() {
	if len(l.legs) == 0 {
		return
	}
	l.pass()
	<-l.back
	clear(l.legs)
	l.legs, l.next = l.legs[:0], 0
}

// planRelay follows take, on the lane's own goroutine.
func (s *Seat) planRelay() {
	if !s.jostled() {
		return
	}
	for _, r := range s.batch {
		if r.Relays {
			r.relay = &s.relay
		}
	}
}
