package serve

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/repository"
)

// sequences gives the runtime's sequences the ids that clients chose.
type sequences struct {
	timeout time.Duration
	slots   *semaphore.Weighted // The runtime counts only their states, which may be far smaller than their ids.
	mu      sync.Mutex
	open    map[sequenceKey]*sequence
}

type sequenceKey struct{ model, id string }

// sequence stays with the version that it began on.
type sequence struct {
	key     sequenceKey
	mu      sync.Mutex // held for a step
	held    repository.Handle
	state   *runtime.Sequence // nil once it has ended
	lastUse time.Time
	expiry  *time.Timer
}

// step runs a request of a sequence.
func (h *handler) step(ctx context.Context, r *request) (outputs tensor.List, version string, err error) {
	all := &h.sequences
	s, err := h.sequenceFor(ctx, r)
	if err != nil {
		return nil, "", err
	}
	defer s.mu.Unlock()
	ends := r.start // if the step fails
	if outputs, err = s.run(ctx, r); err == nil {
		ends = r.end
		// The state has moved on, so a corrected request would count twice.
		if outputs, err = r.choose(outputs); err != nil {
			ends, err = true, fmt.Errorf("%w; the state is no output, and sequence %s has ended", err, r.sequence)
		}
	}
	if ends {
		all.end(s)
	} else {
		s.lastUse = time.Now()
		s.expiry.Reset(all.timeout)
	}
	return outputs, s.held.Version, err
}

func (s *sequence) run(ctx context.Context, r *request) (tensor.List, error) {
	if r.version != "" && r.version != s.held.Version {
		return nil, invalid("sequence %s began on version %s, and stays there", r.sequence, s.held.Version)
	}
	if err := unpack(r.inputs, s.held.Model.Inputs); err != nil {
		return nil, invalid("%w", err)
	}
	return s.state.Step(ctx, r.inputs...)
}

// sequenceFor returns the sequence that r begins or continues, locked.
func (h *handler) sequenceFor(ctx context.Context, r *request) (*sequence, error) {
	all, key := &h.sequences, sequenceKey{r.model, r.sequence}
	if !r.start {
		if s := all.lock(key); s != nil {
			return s, nil
		}
		return nil, invalid("model %.100q has no open sequence %s; begin one with sequence_start, and send its next request within %v", r.model, r.sequence, all.timeout)
	}
	all.abandon(key) // As in Triton, a start under an id in use begins again.
	if !all.slots.TryAcquire(1) {
		return nil, fmt.Errorf("%w: the server has %d sequences open; end those that are done, or try again", runtime.ErrQueueFull, h.cfg.MaxSequences)
	}
	s, err := h.startSequence(ctx, key, r.version)
	if err != nil {
		all.slots.Release(1)
	}
	return s, err
}

// startSequence returns a new sequence, locked.
func (h *handler) startSequence(ctx context.Context, key sequenceKey, version string) (*sequence, error) {
	held, err := h.acquire(ctx, key.model, version)
	if err != nil {
		return nil, err
	}
	state, err := held.Model.OpenSequence(ctx)
	if err != nil {
		held.Release()
		return nil, err
	}
	all, s := &h.sequences, &sequence{key: key, held: held, state: state}
	s.mu.Lock()
	s.expiry = time.AfterFunc(all.timeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.state != nil && time.Since(s.lastUse) >= all.timeout {
			all.end(s)
		}
	})
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open[key] = s // One that began meanwhile under this id is left to expire.
	return s, nil
}

// lock returns an open sequence, locked, or nil.
func (all *sequences) lock(key sequenceKey) *sequence {
	all.mu.Lock()
	s := all.open[key]
	all.mu.Unlock()
	if s == nil {
		return nil
	}
	s.mu.Lock()
	if s.state == nil {
		s.mu.Unlock()
		return nil
	}
	return s
}

// abandon ends a sequence, and reports whether it was open.
func (all *sequences) abandon(key sequenceKey) bool {
	s := all.lock(key)
	if s == nil {
		return false
	}
	defer s.mu.Unlock()
	all.end(s)
	return true
}

// end takes a sequence that is locked.
func (all *sequences) end(s *sequence) {
	s.expiry.Stop()
	_ = s.state.Close() // Nothing is left to be done about it.
	s.state = nil
	s.held.Release()
	all.slots.Release(1)
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open[s.key] == s {
		delete(all.open, s.key)
	}
}
