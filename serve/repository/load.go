package repository

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ortlane/ortlane/runtime"
)

const (
	leastBytes = 1 << 20 // for a model's lanes and sessions
	memoryWait = 10 * time.Second
)

// load is one attempt to load a version, which any number of requests wait for.
type load struct {
	done chan struct{}
	err  error // a passing one; a fault of the files is the version's failure
}

// awaitLoad starts v's load if need be, and lets go of the mutex until that ends. The caller
// counts as a user meanwhile, so that v is not evicted before it has been used.
func (r *Repository) awaitLoad(ctx context.Context, v *version) (err error) {
	l := r.startLoad(v)
	if l == nil {
		return nil
	}
	v.users++
	r.mu.Unlock()
	select {
	case <-l.done:
		err = l.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	r.mu.Lock()
	r.leave(v)
	return err
}

// startLoad returns nil if there is nothing to wait for.
func (r *Repository) startLoad(v *version) *load {
	if v.loading != nil || v.loaded != nil || v.failure != nil || r.life.Err() != nil {
		return v.loading
	}
	l := &load{done: make(chan struct{})}
	v.loading = l
	r.work.Go(func() {
		defer close(l.done)
		r.mu.Lock()
		defer r.mu.Unlock()
		l.err = r.makeRoom(v)
		if l.err == nil {
			l.err = r.load(v)
		}
		v.loading = nil
		r.promote(v.model)
		r.tidy()
		r.announce()
	})
	return l
}

// load lets go of the mutex while it works.
func (r *Repository) load(v *version) error {
	r.held[v], v.replaced = struct{}{}, false
	r.mu.Unlock()
	loaded, err := v.loadUnchanged(r.life, r.rt)
	r.mu.Lock()
	log := r.cfg.Logger.With("model", v.model.name, "version", v.label)
	if err == nil {
		v.loaded, v.cost = loaded, max(int(loaded.Stats().WeightBytes), leastBytes)
		v.proved = true
		r.touch(v)
		log.Info("loaded")
		return nil
	}
	delete(r.held, v)
	switch {
	case r.life.Err() != nil:
		return errClosed
	case errors.Is(err, errChanged) && !v.proved:
		// An older version answers meanwhile. Without a stamp, v is replaced once its files have settled.
		v.failure, v.stamp = err, ""
		return nil
	case errors.Is(err, errChanged) || errors.Is(err, runtime.ErrClosed):
		return err
	case v.proved: // The files are good, and an older version must not take their place.
		log.Error("not loaded this time", "error", err)
		return v.unavailable(err)
	}
	r.fail(v, err)
	return nil
}

// fail keeps v from being tried again, until its files change or Load asks for it.
func (r *Repository) fail(v *version, err error) {
	v.failure = v.unavailable(err)
	r.cfg.Logger.Error("not loaded", "model", v.model.name, "version", v.label, "error", err)
}

// unavailable drops the kind of err, which is not the fault of the request that meets it.
func (v *version) unavailable(err error) error {
	return fmt.Errorf("%w: version %s of model %q cannot be loaded: %s", runtime.ErrUnavailable, v.label, v.name, err.Error())
}

var errChanged = fmt.Errorf("%w: the model's files are being changed", runtime.ErrUnavailable)

// loadUnchanged loads the files only as they were when they had stopped changing.
func (v *version) loadUnchanged(ctx context.Context, rt *runtime.Runtime) (*runtime.Model, error) {
	if v.changed() {
		return nil, errChanged
	}
	loaded, err := rt.Load(ctx, v.path, v.config)
	if v.changed() {
		return nil, errors.Join(errChanged, loaded.Close())
	}
	return loaded, err
}

// promote makes m's best version the default if it is loaded.
func (r *Repository) promote(m *model) {
	switch best := m.best(); {
	case best == nil || m.disabled:
		m.serving = nil
	case best.loaded != nil && best != m.serving:
		if m.serving != nil {
			m.serving.replaced = true
		}
		m.serving, best.replaced = best, false
	}
}

// used returns the bytes of the held versions, but for the one that v replaces.
func (r *Repository) used(v *version) (bytes int) {
	for other := range r.held {
		if !v.replaces(other) {
			bytes += other.cost
		}
	}
	return bytes
}

func (v *version) replaces(other *version) bool {
	return other == v.model.serving && v == v.model.best()
}

func (r *Repository) fits(v *version) bool {
	used := r.used(v)
	return !v.unloading && (used == 0 || used+v.cost <= r.cfg.MaxBytes)
}

// makeRoom evicts until v fits. It lets go of the mutex while it waits.
func (r *Repository) makeRoom(v *version) error {
	ctx, cancel := context.WithTimeout(r.life, memoryWait)
	defer cancel()
	for !r.fits(v) && ctx.Err() == nil {
		r.evictOne(v)
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	switch {
	case r.life.Err() != nil:
		return errClosed
	case !r.fits(v):
		return fmt.Errorf("%w: model %q does not fit beside the models in use; try again, or allow the models more memory", runtime.ErrUnavailable, v.model.name)
	}
	return nil
}

// evictOne unloads the least recently used idle version, unless an unload under way may suffice for v.
func (r *Repository) evictOne(v *version) {
	var oldest *version
	for other := range r.held {
		switch {
		case other.unloading:
			return
		case other.loaded == nil || other.users > 0 || v.replaces(other):
		case oldest == nil || other.lastUse < oldest.lastUse:
			oldest = other
		}
	}
	if oldest != nil {
		r.unload(oldest)
	}
}

// announce wakes the loads that wait for memory.
func (r *Repository) announce() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// unload frees v in the background, if it is loaded.
func (r *Repository) unload(v *version) {
	loaded := v.loaded
	if loaded == nil {
		return
	}
	v.loaded, v.unloading = nil, true
	if v.model.serving == v {
		v.model.serving = nil
	}
	r.work.Go(func() {
		_ = loaded.Close() // It cannot fail.
		r.cfg.Logger.Info("unloaded", "model", v.model.name, "version", v.label)
		r.mu.Lock()
		defer r.mu.Unlock()
		v.unloading = false
		delete(r.held, v)
		r.announce()
	})
}

// tidy unloads what no request can be given any more.
func (r *Repository) tidy() {
	for v := range r.held {
		if r.life.Err() != nil || v.users == 0 && !v.wanted() {
			r.unload(v)
		}
	}
}
