package lane

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// stopper terminates a lane's run when its context ends, its time is up, or the lane is
// closed. Every trigger checks under the lock that its run is still the current one, so
// a late one never hits the next.
type stopper struct {
	options *cgo.RunOptions
	limit   time.Duration

	// Only the lane's user touches these.
	armed    bool
	lastDone <-chan struct{} // of the last cancellable run
	unwatch  func() bool     // set while lastDone is watched
	keep     bool
	timer    *time.Timer

	mu       sync.Mutex
	done     <-chan struct{} // of the current run
	deadline time.Time       // of the current run
	stopped  bool
	timedOut bool
	aborted  bool
}

func newStopper(limit time.Duration) (*stopper, error) {
	// A failure is returned to the caller, so it need not be logged too.
	options, err := cgo.NewRunOptions(cgo.RunConfig{LogLevel: cgo.LogFatal})
	return &stopper{options: options, limit: limit}, err
}

// begin starts watching over a run. If it returns nil, end must follow.
func (s *stopper) begin(ctx context.Context) error {
	done := ctx.Done()
	s.armed = done != nil || s.limit > 0
	if !s.armed {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	s.done = done
	if done != nil {
		s.watch(ctx, done)
	}
	if s.limit > 0 {
		s.deadline = time.Now().Add(s.limit)
		if s.timer == nil {
			s.timer = time.AfterFunc(s.limit, s.onTimer)
		} else {
			s.timer.Reset(s.limit)
		}
	}
	return nil
}

// watch keeps the watch on a context that comes twice in a row, so that further runs
// allocate nothing. Keeping it on any other would start a goroutine for each cancel.
func (s *stopper) watch(ctx context.Context, done <-chan struct{}) {
	s.keep = done == s.lastDone
	if !s.keep {
		s.dropWatch()
	}
	s.lastDone = done
	if s.unwatch == nil {
		s.unwatch = context.AfterFunc(ctx, func() { s.onDone(done) })
	}
}

func (s *stopper) dropWatch() {
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
}

func (s *stopper) end() {
	if !s.armed {
		return
	}
	if !s.keep {
		s.dropWatch()
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped && !s.aborted {
		s.options.Unset()
	}
	s.done, s.deadline, s.stopped, s.timedOut = nil, time.Time{}, false, false
}

// restartClock gives the run its whole time limit again, after a wait that was none of its doing.
func (s *stopper) restartClock() {
	if s.limit == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.done:
		return
	default:
	}
	if s.timedOut && !s.aborted {
		s.stopped, s.timedOut = false, false
		s.options.Unset()
	}
	s.deadline = time.Now().Add(s.limit)
	s.timer.Reset(s.limit)
}

func (s *stopper) onDone(done <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done == done {
		s.stopped = true
		s.options.Terminate()
	}
}

func (s *stopper) onTimer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.deadline.IsZero() && !time.Now().Before(s.deadline) {
		s.stopped, s.timedOut = true, true
		s.options.Terminate()
	}
}

// abort stops the current run and all later ones.
func (s *stopper) abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aborted = true
	s.options.Terminate()
}

// tripped reports whether the current run has been told to stop.
func (s *stopper) tripped() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped || s.aborted
}

// cause says why the current run was told to stop, or returns nil.
func (s *stopper) cause(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.aborted:
		return ErrClosed
	case s.timedOut:
		return fmt.Errorf("%w of %v; raise MaxRunTime if the model needs longer", ErrTimeLimit, s.limit)
	case s.stopped:
		return ctx.Err()
	}
	return nil
}

func (s *stopper) close() {
	s.dropWatch()
	s.options.Close()
}
