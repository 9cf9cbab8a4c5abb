package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var errEmptyPath = errors.New("the model's path is empty; give the path of an .onnx file")

// Reload replaces the model by the file at path, with the same settings. It loads,
// checks and warms the new version beside the old, switches, and returns when the old one
// has finished its requests. No request fails or sees a mix of versions. A [Lease] or
// a [Sequence] keeps its version until it ends.
//
// The new version must take every request that the old one takes, and give outputs of
// the same names, types and shapes. After an error the old version goes on serving.
func (m *Model) Reload(ctx context.Context, path string) error {
	switch {
	case !m.loaded():
		return errNotLoaded
	case ctx == nil:
		return errNilContext
	case path == "":
		return errEmptyPath
	}
	ctx, stop := untilEither(ctx, m.open)
	defer stop()
	err := m.replace(ctx, session.Source{Path: path})
	switch {
	case err == nil:
		m.logger.Info("model reloaded", "path", path)
		return nil
	case m.open.Err() != nil:
		return m.refusal(m.current.Load())
	}
	return fmt.Errorf("reloading model %q, whose old version still serves: %w", m.config.Name, err)
}

func (m *Model) replace(ctx context.Context, source session.Source) error {
	if err := m.reloading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.reloading.Release(1)
	if err := m.open.Err(); err != nil {
		return err
	}
	old := m.current.Load()
	next, err := m.loadVersion(ctx, source, old)
	if err != nil {
		return err
	}
	m.mu.Lock()
	if err = m.open.Err(); err == nil {
		m.current.Store(next)
		m.reloads.Add(1)
	} else {
		old = next
	}
	inUse := old.sequences.Load() > 0 // The last to close retires it.
	m.mu.Unlock()
	if !inUse {
		old.retire()
	}
	return err
}

// untilEither returns a context like ctx that also ends with other.
func untilEither(ctx, other context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(other, cancel)
	return ctx, func() { unwatch(); cancel() }
}

const incompatibleCure = "load it as a new model instead"

// checkOutputsRemain refuses a new version that lacks one of v's outputs.
func (v *version) checkOutputsRemain(next []tensor.Spec) error {
	for _, was := range v.outputs.specs {
		if !slices.ContainsFunc(next, func(is tensor.Spec) bool { return is.Name == was.Name }) {
			return fmt.Errorf("the new version lacks output %v; %s", was, incompatibleCure)
		}
	}
	return nil
}

// checkReplaces refuses a version that would break a caller of old.
func (v *version) checkReplaces(old *version) error {
	for i, was := range old.inputs.specs {
		if was.Name == decoder.FirstLogit {
			continue
		}
		at := v.inputs.index(was.Name)
		if at < 0 {
			return fmt.Errorf("the new version lacks input %v; %s", was, incompatibleCure)
		}
		is := v.inputs.specs[at]
		if was.Optional && !is.Optional || !covers(v.inputs.accepted(at), old.inputs.accepted(i)) {
			return fmt.Errorf("input %v has become %v; %s", was, is, incompatibleCure)
		}
	}
	for _, is := range v.inputs.specs {
		if !is.Optional && old.inputs.index(is.Name) < 0 {
			return fmt.Errorf("the new version needs a further input, %v; %s", is, incompatibleCure)
		}
	}
	for i, was := range old.outputs.specs {
		if is := v.outputs.specs[i]; is.Optional && !was.Optional || !covers(is, was) && !covers(was, is) {
			return fmt.Errorf("output %v has become %v; %s", was, is, incompatibleCure)
		}
	}
	return nil
}

// accepted returns what port i takes, which is more than it declares under a fixed batch.
func (p *ports) accepted(i int) tensor.Spec {
	spec := p.specs[i].Clone()
	if p.freeAxes != nil && p.freeAxes[i].Batch >= 0 && p.freeAxes[i].Batch < len(spec.Shape) {
		spec.Shape[p.freeAxes[i].Batch] = -1
	}
	return spec
}

// covers reports whether every value that fits narrow also fits wide.
func covers(wide, narrow tensor.Spec) bool {
	switch {
	case wide.Type != narrow.Type || wide.Key != narrow.Key:
		return false
	case wide.Elem != nil && narrow.Elem != nil:
		return covers(*wide.Elem, *narrow.Elem)
	}
	return wide.AnyRank || !narrow.AnyRank && slices.EqualFunc(wide.Shape, narrow.Shape, func(w, n int) bool { return w < 0 || w == n })
}
