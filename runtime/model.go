package runtime

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Model is a loaded model with its queue and lanes. It lives until its own Close, or its runtime's.
type Model struct {
	runtime *Runtime
	config  ModelConfig
	devices []*device.Supervisor
	logger  *slog.Logger
	tracer  Tracer
	current atomic.Pointer[version]
	calls   sync.Pool // of *call

	open          context.Context // ends when the model stops taking work
	stopTaking    context.CancelFunc
	wanted        context.Context // ends when the accepted work is given up too
	giveUp        context.CancelFunc
	reloading     *semaphore.Weighted
	drained       sync.Once
	sequenceSlots *semaphore.Weighted

	mu        sync.Mutex // orders the end of open against new leases, sequences and versions
	leases    map[*Lease]struct{}
	sequences map[*Sequence]struct{}

	_        [64]byte // Callers read the fields above; lanes write the counters.
	counters sched.Counters
	reloads  atomic.Int64
	service  serviceClock
}

var errNotLoaded = fmt.Errorf("%w: this Model did not come from a successful Load", ErrClosed)

func (m *Model) loaded() bool { return m != nil && m.runtime != nil }

// Name returns the name that the model has in logs and in [Health].
func (m *Model) Name() string {
	if !m.loaded() {
		return ""
	}
	return m.config.Name
}

// Inputs describes the model's inputs. Initializers that a request may override come
// last, and are Optional.
func (m *Model) Inputs() []tensor.Spec {
	if !m.loaded() {
		return nil
	}
	return layout.CloneSpecs(m.current.Load().inputs.shown())
}

// Outputs describes the outputs that a request returns, in their order.
func (m *Model) Outputs() []tensor.Spec {
	if !m.loaded() {
		return nil
	}
	return layout.CloneSpecs(m.current.Load().outputs.specs)
}

// Metadata is what a model's file says about itself.
type Metadata struct {
	Producer, GraphName, Domain   string
	Description, GraphDescription string
	Version                       int64
	Custom                        map[string]string
}

// Metadata returns the model's metadata.
func (m *Model) Metadata() Metadata {
	if !m.loaded() {
		return Metadata{}
	}
	metadata := m.current.Load().metadata
	metadata.Custom = maps.Clone(metadata.Custom)
	return metadata
}

// Close refuses new requests, finishes the accepted ones, revokes leases, ends sequences and frees the
// model. It may be called more than once, and always waits until that is done.
func (m *Model) Close() error {
	if m.loaded() {
		m.refuseWork()
		m.drained.Do(m.drain)
	}
	return nil
}

func (m *Model) refuseWork() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopTaking()
	m.current.Load().queue.Close()
	for s := range m.sequences {
		s.version.queue.Close()
	}
}

func (m *Model) drain() {
	// A Reload under way has been cancelled, or is retiring the old version. This cannot fail.
	_ = m.reloading.Acquire(context.Background(), 1)
	defer m.reloading.Release(1)

	m.mu.Lock()
	leases, sequences := slices.Collect(maps.Keys(m.leases)), slices.Collect(maps.Keys(m.sequences))
	m.mu.Unlock()
	for _, l := range leases {
		l.revoke()
	}
	for _, s := range sequences {
		_ = s.Close() // It cannot fail.
	}
	m.current.Load().retire()
	m.service.stop()
	m.giveUp()
	m.runtime.forget(m)
}

// refusal says why v, the current version, takes no requests.
func (m *Model) refusal(v *version) error {
	if failure := v.queue.Failure(); failure != nil && m.open.Err() == nil {
		return failure
	}
	return fmt.Errorf("%w: model %q takes no more requests", ErrClosed, m.config.Name)
}
