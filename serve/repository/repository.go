// Package repository serves the models in folders of Triton's layout, NAME/VERSION/model.onnx.
//
// It watches the folders, and switches to a new version once that has stopped changing and has
// loaded. With more models than memory, they load on demand and the least recently used idle
// one goes. Each model's settings are in NAME/ortlane.json: see [Settings].
package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/ortlane/ortlane/runtime"
)

// ErrNotFound means that there is no model of a name, or no such version of it.
var ErrNotFound = errors.New("not found")

var errClosed = fmt.Errorf("%w: the repository is closed", runtime.ErrClosed)

// Config tunes a Repository. Its zero value is a good default.
type Config struct {
	// Model holds the settings of every model, as far as the files beside it give none.
	Model runtime.ModelConfig
	// MaxBytes bounds the weights of the loaded models, each of which counts as at least 1 MiB.
	// A model that is larger loads alone, and a new version loads beside the one that it replaces.
	// 0 means a third of the memory, since packing can double the weights.
	MaxBytes int
	// Poll is the time between looks at the folders, and so how long a version's files must stay
	// unchanged before it is served. 0 means 2 s.
	Poll time.Duration
	// Logger is told of each change, and of each file that is refused. Nil means [slog.Default].
	Logger *slog.Logger
}

// Repository holds models by name and version. It is safe for concurrent use.
type Repository struct {
	rt    *runtime.Runtime
	cfg   Config
	paths []string

	life context.Context
	end  context.CancelFunc
	work sync.WaitGroup // the watcher, and each load and unload

	looking sync.Mutex // one look at the folders at a time
	seen    listing    // by the last look

	mu      sync.Mutex
	models  map[string]*model
	held    map[*version]struct{} // from the start of a load until the end of the unload
	clock   int64                 // counts uses
	changed chan struct{}         // nil until somebody waits for memory
}

// Open finds the models at paths, and loads as many as fit. A path is a folder of models, or one
// model's file, which is version 1 of the model named after it and is not watched.
//
// A model in a folder that cannot be loaded is logged and listed in [Repository.Index]; a file that
// cannot is an error. ctx governs only the opening. Close the repository before the runtime.
func Open(ctx context.Context, rt *runtime.Runtime, cfg Config, paths ...string) (*Repository, error) {
	if cfg.MaxBytes < 0 || cfg.Poll < 0 {
		return nil, errors.New("the repository's MaxBytes and Poll cannot be negative; 0 gives the default")
	}
	cfg.Poll, cfg.Logger = cmp.Or(cfg.Poll, 2*time.Second), cmp.Or(cfg.Logger, slog.Default())
	if cfg.MaxBytes == 0 {
		memory, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
		if err != nil {
			return nil, fmt.Errorf("the size of the memory is unknown, so set MaxBytes: %w", err)
		}
		cfg.MaxBytes = int(min(memory/3, math.MaxInt))
	}
	r := &Repository{rt: rt, cfg: cfg, paths: slices.Clone(paths), models: map[string]*model{}, held: map[*version]struct{}{}}
	r.life, r.end = context.WithCancel(context.Background())
	err := r.refresh(ctx)
	if err == nil {
		err = r.preload(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.work.Go(r.watch)
	return r, nil
}

// preload loads each model that fits beside those before it.
func (r *Repository) preload(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(r.models)) {
		newest := r.models[name].best()
		if newest == nil || newest.failure == nil && !r.fits(newest) {
			continue
		}
		_, err := r.ready(ctx, name, "")
		if err != nil && (newest.standalone || ctx.Err() != nil) {
			return err
		}
	}
	return nil
}

// Close finishes the requests that the models have accepted, and frees them.
func (r *Repository) Close() error {
	r.mu.Lock()
	r.end()
	for v := range r.held {
		r.unload(v)
	}
	r.mu.Unlock()
	r.work.Wait()
	return nil
}

// Load looks at the folders now, and loads the newest version of a model afresh, even if its files
// have not changed. After an error the old version goes on serving.
func (r *Repository) Load(ctx context.Context, name string) error {
	if err := r.refresh(ctx); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.models[name]
	if m == nil {
		return notFound(name)
	}
	var afresh []*version
	for _, v := range slices.Concat(m.versions, m.excluded) {
		afresh = append(afresh, r.newVersion(m, v.files))
	}
	m.disabled = false
	r.setVersions(m, afresh)
	if len(m.versions) == 0 {
		return notFound(name)
	}
	newest := m.versions[0]
	if err := r.awaitLoad(ctx, newest); err != nil {
		return err
	}
	return newest.failure
}

// Unload frees a model once its requests have ended, and refuses new ones until [Repository.Load].
func (r *Repository) Unload(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.models[name]
	if m == nil {
		return notFound(name)
	}
	m.disabled, m.serving = true, nil
	r.tidy()
	return nil
}

// Status is the state of one version of a model.
type Status struct {
	Name, Version string
	// Loaded is set while the version is in memory.
	Loaded bool
	// Err says why it cannot serve. Without one, it is loaded or loads on demand.
	Err error
}

// Index lists all versions, by name and then from the oldest.
func (r *Repository) Index() []Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	var index []Status
	for _, name := range slices.Sorted(maps.Keys(r.models)) {
		index = append(index, r.models[name].statuses()...)
	}
	return index
}

// Versions is the part of [Repository.Index] for one model.
func (r *Repository) Versions(name string) []Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.models[name]; m != nil {
		return m.statuses()
	}
	return nil
}

// Owns reports whether a model of this name is in the folders, or is still being freed.
func (r *Repository) Owns(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.models[name] != nil
}

func notFound(name string) error { return fmt.Errorf("model %.100q was %w", name, ErrNotFound) }
