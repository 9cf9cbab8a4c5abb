package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Lease is a lane of the caller's own: write to its inputs, run, and read its outputs,
// with no copy and no allocation. It is apart from the lanes that serve the queue, and
// holds a core only during Run. One goroutine at a time may use it.
//
// Its buffers are Go memory that no other lease ever has, so a view that outlives the lease
// is harmless. Closing the model or the runtime revokes the lease, and leaves its views as they are.
type Lease struct {
	model     *Model
	placement *device.Placement
	cores     *sched.Share
	signature *ports
	arranged  tensor.List // the inputs' views in the model's order, None where left out
	views     tensor.List // the same without those left out
	inputs    tensor.List // the caller's copy of views

	mu      sync.Mutex // keeps Close from freeing the lane during a Run
	lane    *lane.Lane // nil once released
	outputs tensor.List
	broken  bool
	lastRun time.Duration // predicts the next

	needsFallback bool // an input is empty
}

const (
	// maxLeases turns a leak of leases into an error, long before memory runs out.
	maxLeases        = 4096
	stringHeaderSize = int(unsafe.Sizeof(""))
)

var errReleased = fmt.Errorf("%w: the lease has been released, or its model closed", ErrClosed)

// Lease checks out a lane whose inputs have the given shapes, by name. An input whose
// shape is fixed may be left out, so nil will do if all are. An optional input takes
// part only if it is named. Sequences and maps cannot be leased.
//
// With several devices, the lease is on the ready one that has the fewest. A model
// lends 4,096 at once, and then returns [ErrQueueFull].
func (m *Model) Lease(ctx context.Context, shapes map[string][]int) (*Lease, error) {
	switch {
	case !m.loaded():
		return nil, errNotLoaded
	case ctx == nil:
		return nil, errNilContext
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	l, ordered, err := m.checkOut(shapes)
	if err != nil {
		return nil, err
	}
	if err := l.stage(ordered); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

func (m *Model) checkOut(shapes map[string][]int) (*Lease, [][]int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.current.Load()
	if v.queue.Closed() {
		return nil, nil, m.refusal(v)
	}
	ordered, err := v.leaseShapes(shapes)
	if err != nil {
		return nil, nil, err
	}
	if len(m.leases) >= maxLeases {
		return nil, nil, fmt.Errorf("%w: model %q has %d leases out, the most it lends; release those that are done", ErrQueueFull, m.config.Name, maxLeases)
	}
	p := slices.MinFunc(v.placements, device.ByLeases)
	l := &Lease{model: m, signature: &v.inputs, placement: p, cores: p.NewShare()}
	if l.lane, err = p.CheckOut(); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	m.leases[l] = struct{}{}
	return l, ordered, nil
}

func (l *Lease) stage(shapes [][]int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lane == nil {
		return errReleased
	}
	staged, err := l.lane.Stage(shapes...)
	if err != nil {
		return executor.Blame(err)
	}
	l.arranged = slices.Clone(staged)
	l.needsFallback = l.placement.Fallback().Needed(l.arranged)
	l.views = slices.DeleteFunc(slices.Clone(staged), tensor.Tensor.IsNone)
	l.inputs = slices.Clip(slices.Clone(l.views))
	return nil
}

// leaseShapes puts shapes in the model's order. The lane checks them against the model.
func (v *version) leaseShapes(shapes map[string][]int) ([][]int, error) {
	ordered := make([][]int, len(v.inputs.specs))
	for name, shape := range shapes {
		at := v.inputs.index(name)
		if at < 0 {
			return nil, v.inputs.unknown(name)
		}
		if ordered[at] != nil {
			return nil, invalid("input %q is given twice", v.inputs.specs[at].Name)
		}
		ordered[at] = append([]int{}, shape...)
	}
	bytes := 0
	for i, spec := range v.inputs.specs {
		switch {
		case ordered[i] == nil && spec.Optional:
			continue
		case spec.Type == tensor.SequenceType || spec.Type == tensor.MapType:
			return nil, invalid("input %v cannot lie in a lease's buffer; use Infer", spec)
		case ordered[i] != nil:
		case spec.AnyRank || slices.Contains(spec.Shape, -1):
			return nil, invalid("input %v has a dynamic shape; give its shape to Lease", spec)
		default:
			ordered[i] = append([]int{}, spec.Shape...)
		}
		count, err := tensor.Count(ordered[i])
		if err != nil {
			return nil, invalid("input %q: %w", spec.Name, err)
		}
		bytes += spec.Type.ByteSize(count)
		if spec.Type == tensor.String {
			bytes += count * stringHeaderSize
		}
		if bytes > v.queue.Bytes {
			return nil, fmt.Errorf("%w: the lease's inputs take at least %d bytes, and a request may take %d; ask for a smaller shape, or raise QueueBytes",
				ErrTooLarge, bytes, v.queue.Bytes)
		}
	}
	return ordered, nil
}

// Inputs returns views of the lease's own buffers, which start as zeros: write to the
// slices that [tensor.Data] gives for them. They serve any number of runs.
func (l *Lease) Inputs() tensor.List {
	if l == nil {
		return nil
	}
	return l.inputs
}

// Run runs the model on what the inputs hold, as soon as a core is free. When ctx ends,
// it returns once ORT's current operator ends.
func (l *Lease) Run(ctx context.Context) error {
	if l == nil {
		return errReleased
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outputs = nil
	if l.lane == nil || ctx == nil || l.broken || !slices.Equal(l.inputs, l.views) {
		return l.refusal(ctx)
	}
	if !l.cores.TryAcquire(l.lastRun) {
		if err := l.waitForCores(ctx); err != nil {
			return err
		}
	}
	var err error
	recovered := catch.Panic(func() { l.outputs, err = l.run(ctx) })
	l.lastRun = l.cores.Release()
	if recovered != nil || err != nil {
		return l.failure(recovered, err)
	}
	return nil
}

func (l *Lease) run(ctx context.Context) (tensor.List, error) {
	if !l.needsFallback {
		switch err := l.lane.Run(ctx); {
		case err == nil:
			return l.lane.Outputs(), nil
		case !errors.Is(err, guard.ErrTripped):
			return nil, err
		}
	}
	fallback := l.placement.Fallback()
	if !fallback.Ready() {
		l.cores.Without(func() { fallback.Await(ctx) })
	}
	return fallback.Run(ctx, l.arranged)
}

func (l *Lease) refusal(ctx context.Context) error {
	switch {
	case l.lane == nil:
		return errReleased
	case ctx == nil:
		return errNilContext
	case l.broken:
		return fmt.Errorf("%w: the lease's lane is broken; release it and take another", ErrUnavailable)
	}
	// Running would answer for what the buffers held before.
	copy(l.inputs, l.views)
	return invalid("a tensor in the list from Lease.Inputs was replaced; copy its elements into the slice from tensor.Data instead")
}

func (l *Lease) failure(recovered *panics.Recovered, err error) error {
	if recovered != nil {
		l.broken = true
		return fmt.Errorf("%w: the lane panicked: %w", ErrUnavailable, recovered.AsError())
	}
	l.broken = errors.Is(err, lane.ErrDeviceLost)
	if l.broken {
		l.placement.ReportLost(err)
	}
	return l.signature.explainMismatch(executor.Blame(err), l.arranged)
}

func (l *Lease) waitForCores(ctx context.Context) error {
	either, stop := untilEither(ctx, l.model.wanted)
	defer stop()
	switch {
	case l.cores.Acquire(either, l.lastRun) == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return errReleased
}

// Outputs returns views of the last Run's outputs, good until the next Run or Release.
// It is empty unless that Run succeeded.
func (l *Lease) Outputs() tensor.List {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.outputs
}

// Release gives the lane back. It may be called more than once.
func (l *Lease) Release() {
	if l == nil {
		return
	}
	l.revoke()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outputs = nil
}

// revoke takes the lane back but leaves the outputs, which the holder may be about to read.
func (l *Lease) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lane == nil {
		return
	}
	l.placement.CheckIn(l.lane, !l.broken)
	l.lane = nil
	l.model.mu.Lock()
	defer l.model.mu.Unlock()
	delete(l.model.leases, l)
}
