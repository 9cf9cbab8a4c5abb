package repository

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// model is one name. The repository's mutex guards it and its versions.
type model struct {
	name     string
	versions []*version // those on disk, newest first
	excluded []*version // those on disk that the settings rule out
	serving  *version   // answers by default; it is loaded, and may be gone from the disk
	disabled bool       // by Unload
}

// version is one state of a version's files. If they change, another takes its place.
type version struct {
	files
	plan
	model   *model
	failure error // why these files cannot be served
	proved  bool  // they have been loaded

	loading   *load          // under way
	loaded    *runtime.Model // nil again once the unload starts
	unloading bool
	replaced  bool // as the default, so it goes once it is idle
	cost      int  // in bytes; the size of the files until it has been loaded
	users     int
	lastUse   int64
}

// best returns the newest version that is not known to be bad, or else the newest, or nil.
func (m *model) best() *version {
	if len(m.versions) == 0 {
		return nil
	}
	for _, v := range m.versions {
		if v.failure == nil {
			return v
		}
		if m.serving != nil && m.serving.number == v.number { // Its files went bad after it was loaded.
			return m.serving
		}
	}
	return m.versions[0]
}

// choose returns the version that answers a request for label, where "" is the default.
func (m *model) choose(label string) (*version, error) {
	switch {
	case m == nil || len(m.versions) == 0:
		return nil, ErrNotFound
	case m.disabled:
		return nil, fmt.Errorf("%w; it was unloaded, so ask for it to be loaded", ErrNotFound)
	case m.serving != nil && (label == "" || label == m.serving.label):
		return m.serving, nil
	case label == "":
		return m.best(), nil
	}
	if at := slices.IndexFunc(m.versions, func(v *version) bool { return v.label == label }); at >= 0 {
		return m.versions[at], nil
	}
	return nil, fmt.Errorf("%w in version %.40q; the newest is %s", ErrNotFound, label, m.versions[0].label)
}

// wanted reports whether v should stay loaded when it is idle.
func (v *version) wanted() bool {
	return v == v.model.serving || !v.model.disabled && !v.replaced && slices.Contains(v.model.versions, v)
}

func (m *model) statuses() (all []Status) {
	versions := slices.Clone(m.versions)
	if m.serving != nil {
		versions = append(slices.DeleteFunc(versions, func(v *version) bool { return v.number == m.serving.number }), m.serving)
	}
	slices.SortFunc(versions, func(a, b *version) int { return cmp.Compare(a.number, b.number) })
	for _, v := range versions {
		_, refusal := m.choose(v.label)
		if refusal != nil {
			refusal = fmt.Errorf("model %q was %w", m.name, refusal)
		}
		all = append(all, Status{m.name, v.label, v.loaded != nil, cmp.Or(refusal, v.failure, v.outage())})
	}
	return all
}

// outage says why a version that is loaded cannot serve now, as after a fault of its device.
func (v *version) outage() error {
	if v.loaded == nil {
		return nil
	}
	if health := v.loaded.Health(); !health.Ready {
		return fmt.Errorf("%w: %s", runtime.ErrUnavailable, health.Reason)
	}
	return nil
}

// Handle keeps one version of a model loaded until its Release, even if a newer one takes over.
type Handle struct {
	Model   *runtime.Model
	Version string

	repository *Repository
	held       *version
}

// Acquire returns a version of a model, and loads it if need be. The version "" is the newest
// that loads. If no memory falls idle within 10 s, the error is a [runtime.ErrUnavailable].
func (r *Repository) Acquire(ctx context.Context, name, version string) (Handle, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v, err := r.ready(ctx, name, version)
	if err != nil {
		return Handle{}, err
	}
	v.users++
	return Handle{v.loaded, v.label, r, v}, nil
}

// Release lets the version be unloaded. Further calls do nothing, and nor do those on a Handle
// that did not come from Acquire.
func (h *Handle) Release() {
	if h.held == nil {
		return
	}
	r, v := h.repository, h.held
	h.held = nil
	r.mu.Lock()
	defer r.mu.Unlock()
	r.touch(v)
	r.leave(v)
}

// Inferer returns the default version of a model, whichever that is at each request.
func (r *Repository) Inferer(name string) runtime.Inferer { return inferer{r, name} }

type inferer struct {
	repository *Repository
	name       string
}

func (i inferer) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	h, err := i.repository.Acquire(ctx, i.name, "")
	if err != nil {
		return nil, err
	}
	defer h.Release()
	return h.Model.Infer(ctx, inputs...)
}

// ready returns a loaded version. It lets go of the mutex while it waits.
func (r *Repository) ready(ctx context.Context, name, label string) (*version, error) {
	for {
		v, err := r.models[name].choose(label)
		switch {
		case r.life.Err() != nil:
			return nil, errClosed
		case err != nil:
			return nil, fmt.Errorf("model %.100q was %w", name, err)
		case v.failure != nil:
			return nil, v.failure
		case v.loaded != nil:
			return v, nil
		}
		if err := r.awaitLoad(ctx, v); err != nil {
			return nil, err
		}
	}
}

func (r *Repository) touch(v *version) {
	r.clock++
	v.lastUse = r.clock
}

// leave ends one use of v.
func (r *Repository) leave(v *version) {
	v.users--
	if v.users > 0 {
		return
	}
	if !v.wanted() {
		r.unload(v)
	}
	r.announce()
}
