// Package lane runs a session on buffers of its own: stage, run, collect.
//
// For each set of input shapes that it meets, a [Lane] makes one IoBinding over the
// same buffers, keeps it in a bounded cache, and never changes it. It has no queue, and
// can be used without package runtime.
//
// For a session on the CUDA provider, a lane also has an OS thread, a stream, and a
// buffer on the device behind each of its own, which are then page-locked. A run copies
// up, computes and copies down. The lanes of one GPU compute in turn, and copy meanwhile.
// That path has been tested against a stand-in for CUDA, and has not run on a GPU.
package lane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Config describes a lane. The zero value is a good default.
type Config struct {
	// Outputs names the outputs wanted, in the order wanted. Nil means all.
	Outputs []string
	// MaxShapes bounds the sets of input shapes that the lane keeps a binding for. The
	// least recently used goes first. 0 means 2,048.
	MaxShapes int
	// MaxOutputBytes is the size above which an output gets no buffer, and ORT
	// allocates it for each run. 0 means 256 MiB.
	MaxOutputBytes int
	// MaxResultBytes bounds the outputs that ORT allocates in one run, which are then copied to
	// Go's heap. A run that gives more fails with [ErrOutOfMemory]. 0 means no limit.
	MaxResultBytes int
	// MaxRunTime ends a run that takes longer, with [ErrTimeLimit]. 0 means no limit.
	MaxRunTime time.Duration
	// Indices bounds, by name, the integer inputs that index a table. A run fails on an element
	// beyond them. The CPU's kernels check that themselves, and CUDA's do not.
	Indices map[string]IndexRange
}

// Stats counts what a lane has made.
type Stats struct {
	Bindings    int64 // all IoBindings so far, those used once included
	Shapes      int   // in the cache now
	BufferBytes int   // held now, on the host
	DeviceBytes int   // held now, on a GPU
}

// Lane owns buffers for a session's inputs and outputs, and the bindings over them.
// One goroutine at a time may use it; any may call Close.
type Lane struct {
	session *cgo.Session
	inputs  []port
	outputs []port
	config  Config
	stopper *stopper
	gpu     *gpu // nil on the CPU
	graphs  *graphs

	mu       sync.Mutex // keeps Close from freeing what a call is using
	closed   bool
	plans    plans
	staged   *plan
	lent     tensor.List
	results  tensor.List
	bindings int64
}

// New returns a lane for session, which many lanes may share.
func New(session *cgo.Session, cfg Config) (*Lane, error) {
	if session == nil {
		return nil, errors.New("a lane needs a session, and got nil")
	}
	if cfg.MaxShapes < 0 || cfg.MaxOutputBytes < 0 || cfg.MaxResultBytes < 0 || cfg.MaxRunTime < 0 {
		return nil, errors.New("a lane's limits cannot be negative; use 0 for the default")
	}
	if cfg.MaxShapes == 0 {
		cfg.MaxShapes = 2048
	}
	if cfg.MaxOutputBytes == 0 {
		cfg.MaxOutputBytes = 256 << 20
	}
	outputs, err := layout.SelectOutputs(session.Outputs(), cfg.Outputs)
	if err != nil {
		return nil, err
	}
	l := &Lane{session: session, config: cfg}
	for _, spec := range slices.Concat(session.Inputs(), session.OverridableInitializers()) {
		l.inputs = append(l.inputs, port{Spec: spec, floating: spec.Type == tensor.String})
	}
	for _, spec := range outputs {
		// ORT leaves the buffer of an output that is itself an input unwritten, with no error.
		isInput := slices.ContainsFunc(l.inputs, func(p port) bool { return p.Name == spec.Name })
		l.outputs = append(l.outputs, port{Spec: spec, floating: isInput || spec.Optional || spec.Type.Bits() == 0})
	}
	if l.stopper, err = newStopper(cfg.MaxRunTime); err != nil {
		return nil, err
	}
	if err := l.place(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Inputs describes what the lane takes, in the order of [Lane.Stage]: the session's
// inputs, and then the initializers that may be overridden.
func (l *Lane) Inputs() []tensor.Spec {
	specs := make([]tensor.Spec, len(l.inputs))
	for i := range l.inputs {
		specs[i] = l.inputs[i].Clone()
	}
	return specs
}

// Stage prepares a run with a shape for each of [Lane.Inputs], and returns a view of
// each input's buffer, holding stale data: write there. A nil shape leaves an optional
// input out, and its view is None.
//
// The views are good until the next Stage or RunOn, and serve any number of runs. They
// are Go memory, so a stale one is harmless.
func (l *Lane) Stage(shapes ...[]int) (tensor.List, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.staged, l.results = nil, l.results[:0]
	if l.closed {
		return nil, ErrClosed
	}
	if len(shapes) != len(l.inputs) {
		return nil, mismatch("the model has %d inputs, and Stage got %d shapes", len(l.inputs), len(shapes))
	}
	l.plans.key = l.plans.key[:0]
	for i, shape := range shapes {
		l.plans.addToKey(shape, shape == nil && l.inputs[i].Optional)
	}
	p := l.plans.find(l.config.MaxShapes)
	if p.inputs == nil {
		if err := l.stageAnew(p, shapes); err != nil {
			return nil, err
		}
	}
	l.staged = p
	l.lent = append(l.lent[:0], p.inputs...) // The caller may change the list.
	return l.lent, nil
}

// Run runs the model on what the staged inputs hold. In the steady state it allocates
// nothing, and on the CPU makes one call into C. When ctx ends, it returns ctx's error
// once ORT's current operator ends.
func (l *Lane) Run(ctx context.Context) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.results = l.results[:0]
	switch {
	case l.closed:
		return ErrClosed
	case l.staged == nil:
		return errors.New("nothing is staged; call Stage before Run")
	}
	if err := l.stopper.begin(ctx); err != nil {
		return err
	}
	defer l.stopper.end()
	if err := l.checkIndices(l.staged.inputs); err != nil {
		return err
	}
	if l.gpu == nil {
		err = l.runStaged()
	} else {
		err = l.onGPU(l.gpu.runStaged)
	}
	if err != nil {
		l.results = l.results[:0]
		return l.explain(ctx, err, l.staged.inputs)
	}
	return nil
}

// Outputs returns views of the outputs of the last Run, good until the next Stage, Run
// or RunOn. It is empty unless that Run succeeded.
func (l *Lane) Outputs() tensor.List { return l.results }

// TakeOutputs is [Lane.Outputs] in memory that is the caller's to keep, and leaves that empty.
// It copies only what lies in the lane's buffers.
func (l *Lane) TakeOutputs() tensor.List {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := slices.Clip(slices.Clone(l.results))
	for i := range taken {
		if l.closed || unsafe.SliceData(taken[i].Bytes()) == unsafe.SliceData(l.outputs[i].host) && !l.outputs[i].floating {
			taken[i] = taken[i].Clone()
		}
	}
	clear(l.results)
	l.results = l.results[:0]
	return taken
}

// Reset gives up the lane's buffers, so that its next user shares no memory with the last.
// The lane still knows the shapes of the outputs that it has met.
func (l *Lane) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.staged, l.lent, l.results = nil, nil, nil
		l.releaseBuffers()
	}
}

func (l *Lane) releaseBuffers() {
	_ = l.do(func() error {
		l.plans.retireAll()
		l.eachPort((*port).release)
		return nil
	})
}

// RunOn runs the model on the caller's own memory, through a binding that is used once,
// and so on the CPU copies nothing. It takes any kind of value.
//
// inputs has a tensor for each of [Lane.Inputs], None where an optional one is left out.
// outputs is empty, or has for each output a tensor to fill or None. The result holds
// the filled tensors, and the other outputs in new Go memory.
func (l *Lane) RunOn(ctx context.Context, inputs, outputs tensor.List) (tensor.List, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.staged, l.results = nil, l.results[:0]
	if l.closed {
		return nil, ErrClosed
	}
	if err := checkOrder(l.inputs, inputs); err != nil {
		return nil, err
	}
	if len(outputs) > 0 {
		if err := checkOrder(l.outputs, outputs); err != nil {
			return nil, err
		}
	}
	if err := l.stopper.begin(ctx); err != nil {
		return nil, err
	}
	defer l.stopper.end()
	if err := l.checkIndices(inputs); err != nil {
		return nil, err
	}
	run := l.runDirect
	if l.gpu != nil {
		run = l.runDirectOnGPU
	}
	results, err := run(inputs, outputs)
	if err != nil {
		return nil, l.explain(ctx, err, inputs)
	}
	return results, nil
}

// Stats returns the lane's counters.
func (l *Lane) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := Stats{Bindings: l.bindings, Shapes: len(l.plans.byKey)}
	l.eachPort(func(p *port) {
		stats.BufferBytes += len(p.host)
		stats.DeviceBytes += p.deviceBytes()
	})
	return stats
}

func (l *Lane) eachPort(visit func(*port)) {
	for i := range l.inputs {
		visit(&l.inputs[i])
	}
	for i := range l.outputs {
		visit(&l.outputs[i])
	}
}

// Close stops a run under way, waits for its current operator, and releases the lane's
// bindings and buffers. It may be called more than once.
func (l *Lane) Close() {
	l.stopper.abort()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = true
	l.releaseBuffers()
	l.plans = plans{}
	if l.gpu != nil {
		l.dropGraphs()
		l.gpu.close()
	}
	l.stopper.close()
}

// checkOrder keeps two swapped tensors of one type from giving a wrong answer silently.
func checkOrder(ports []port, tensors tensor.List) error {
	if len(tensors) != len(ports) {
		return mismatch("expected a tensor for each of %d names, got %d", len(ports), len(tensors))
	}
	for i, t := range tensors {
		if err := t.Err(); err != nil {
			return fmt.Errorf("%w: %w", ErrMismatch, err)
		}
		if t.Name() != "" && t.Name() != ports[i].Name {
			return mismatch("expected %q in place %d, got %q", ports[i].Name, i, t.Name())
		}
	}
	return nil
}
