package runtime

import (
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/runtime/internal/kvcache"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Sequence is a series of steps between which the model's state is kept: that of [ModelConfig.State],
// or a decoder's cache. Steps of different sequences share runs, and each gets what it would get alone.
//
// A sequence keeps its version of the model through a [Model.Reload], and ends when it or the model is
// closed. It takes one step at a time, so calls from several goroutines wait for each other.
type Sequence struct {
	model   *Model
	version *version
	budget  *kvcache.Budget

	turn  *semaphore.Weighted // held during a step
	state stepper             // nil once closed
	claim int64               // on the budget
}

// stepper is a sequence's state.
type stepper interface {
	step(ctx context.Context, s *Sequence, inputs []tensor.Tensor) (tensor.List, error)
	close()
}

var errSequenceClosed = fmt.Errorf("%w: the sequence, or its model, has been closed", ErrClosed)

// StepSpecs describes what [Sequence.Step] takes and returns. ok is false for a model that has no sequences.
func (m *Model) StepSpecs() (inputs, outputs []tensor.Spec, ok bool) {
	if !m.loaded() {
		return nil, nil, false
	}
	v := m.current.Load()
	switch {
	case v.notStepped != nil:
		return nil, nil, false
	case v.decoding != nil:
		inputs, outputs = v.decoderSpecs()
	default:
		inputs, outputs = v.specsWithoutState()
	}
	return inputs, outputs, true
}

// OpenSequence starts a sequence, whose state is zeros or empty. It must be closed.
//
// While [ModelConfig.MaxSequences] are open, or the memory for them is taken, it waits until ctx ends, or under
// RejectWhenFull returns [ErrQueueFull]. So does the first step of a decoder, for a prompt of over 512 tokens.
func (m *Model) OpenSequence(ctx context.Context) (*Sequence, error) {
	switch {
	case !m.loaded():
		return nil, errNotLoaded
	case ctx == nil:
		return nil, errNilContext
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	if err := m.takeSequenceSlot(ctx); err != nil {
		return nil, err
	}
	s, claim, err := m.newSequence()
	if err != nil {
		m.sequenceSlots.Release(1)
		return nil, err
	}
	err = s.admit(ctx, claim)
	s.turn.Release(1)
	if err != nil {
		_ = s.Close() // It cannot fail.
		return nil, err
	}
	return s, nil
}

func (m *Model) takeSequenceSlot(ctx context.Context) error {
	if m.sequenceSlots.TryAcquire(1) {
		return nil
	}
	return m.waitForRoom(ctx, func(ctx context.Context) error { return m.sequenceSlots.Acquire(ctx, 1) },
		fmt.Sprintf("has %d sequences open; close those that are done, or raise MaxSequences", m.config.MaxSequences))
}

// waitForRoom calls wait, with a context that also ends with the model, unless the model rejects when it is full.
func (m *Model) waitForRoom(ctx context.Context, wait func(context.Context) error, full string) error {
	if m.config.RejectWhenFull {
		return fmt.Errorf("%w: model %q %s", ErrQueueFull, m.config.Name, full)
	}
	either, stop := untilEither(ctx, m.open)
	defer stop()
	switch {
	case wait(either) == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w: model %q %s", ctx.Err(), m.config.Name, full)
	}
	return m.refusal(m.current.Load())
}

// newSequence returns a sequence on the current version, with its turn taken, and the bytes that it should claim.
func (m *Model) newSequence() (s *Sequence, claim int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.current.Load()
	switch {
	case v.queue.Closed():
		return nil, 0, m.refusal(v)
	case v.notStepped != nil:
		return nil, 0, invalid("model %q has no sequences: %w", m.config.Name, v.notStepped)
	}
	s = &Sequence{model: m, version: v, turn: semaphore.NewWeighted(1)}
	s.turn.TryAcquire(1)
	if v.decoding != nil {
		s.state, s.budget, claim = v.newDecoderState()
	} else {
		s.state, s.budget, claim = v.newFixedState(m)
	}
	v.sequences.Add(1)
	m.sequences[s] = struct{}{}
	return s, claim, nil
}

// admit makes a new sequence's claim, and waits for the room unless MaxSequences stands in for the memory.
func (s *Sequence) admit(ctx context.Context, claim int64) error {
	if s.model.config.MaxSequences > 0 {
		s.setClaim(claim)
		return nil
	}
	s.setClaim(0) // Sequences that wait must not hold what each other wait for.
	if !s.budget.TryClaim(claim) {
		err := s.model.waitForRoom(ctx, func(ctx context.Context) error { return s.budget.Claim(ctx, claim) },
			"has no memory for another sequence; close those that are done, or raise the arena's cap")
		if err != nil {
			return err
		}
	}
	s.claim = claim
	return nil
}

func (s *Sequence) setClaim(bytes int64) {
	if bytes != s.claim {
		s.budget.Add(bytes - s.claim)
		s.claim = bytes
	}
}

// Step is [Model.Infer] without the state among the inputs and outputs. After any error, a cancellation
// included, the state is as it was before, and the step may be tried again.
//
// For a decoder, it takes only the new "input_ids", of shape [1, n], and returns "logits" for the
// last of them, [1, 1, vocabulary]. Beyond the model's context length it returns [ErrTooLarge].
func (s *Sequence) Step(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	switch {
	case s == nil || s.model == nil:
		return nil, errSequenceClosed
	case ctx == nil:
		return nil, errNilContext
	}
	if !s.turn.TryAcquire(1) && s.turn.Acquire(ctx, 1) != nil {
		s.model.counters.Rejected.Add(1)
		return nil, ctx.Err()
	}
	defer s.turn.Release(1)
	if s.state == nil {
		return nil, errSequenceClosed
	}
	return s.state.step(ctx, s, inputs)
}

// newCall returns a call that is bound to the sequence's version.
func (s *Sequence) newCall() *call {
	c := s.model.newCall()
	c.version = s.version
	return c
}

// Close ends the sequence and frees its state, once a step under way has returned. It may be called more than once.
func (s *Sequence) Close() error {
	if s == nil || s.model == nil {
		return nil
	}
	_ = s.turn.Acquire(context.Background(), 1) // That context never ends.
	defer s.turn.Release(1)
	if s.state == nil {
		return nil
	}
	s.state.close()
	s.state = nil
	s.setClaim(0)

	m, v := s.model, s.version
	m.sequenceSlots.Release(1)
	m.mu.Lock()
	wasLast := v.sequences.Add(-1) == 0 && v != m.current.Load()
	m.mu.Unlock()
	if wasLast {
		v.retire()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sequences, s) // Only now, so that closing the model waits for all of this.
	return nil
}
