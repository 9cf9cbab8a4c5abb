package cgo

// #include "native.h"
import "C"

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// RunConfig holds the settings of [RunOptions].
type RunConfig struct {
	// LogLevel set to LogFatal keeps an error that is returned from also being logged.
	LogLevel LogLevel
	// Config holds ORT's run configuration entries, such as "gpu_graph_id".
	Config map[string]string
	// ShrinkArenas lists the arenas that give back their idle regions after each run.
	// A run fails if its session has no such arena.
	ShrinkArenas []MemoryInfo
}

// cacheLine pads a handle that every run writes, to keep it apart from its neighbours.
type cacheLine [128]byte

// RunOptions carries a run's settings and its stop flag. It is safe for concurrent use.
type RunOptions struct {
	lifetime
	ptr *C.OrtRunOptions
	_   cacheLine
}

// NewRunOptions returns options for any number of runs.
func NewRunOptions(cfg RunConfig) (*RunOptions, error) {
	var (
		c   calls
		ptr *C.OrtRunOptions
	)
	defer c.free()
	if !c.ok(requireLibrary()) || !c.do(C.ort_CreateRunOptions(&ptr)) {
		return nil, c.err
	}
	c.do(C.ort_RunOptionsSetRunLogSeverityLevel(ptr, cfg.LogLevel.native()))
	keys, values := c.pairs("run config entry", cfg.Config)
	if len(cfg.ShrinkArenas) > 0 {
		keys = append(keys, c.text("key", "memory.enable_memory_arena_shrinkage"))
		values = append(values, c.text("arena list", shrinkList(cfg.ShrinkArenas)))
	}
	for i := range keys {
		c.do(C.ort_AddRunConfigEntry(ptr, keys[i], values[i]))
	}
	if c.err != nil {
		C.ort_ReleaseRunOptions(ptr)
		return nil, c.err
	}
	o := &RunOptions{ptr: ptr}
	o.begin(func() { C.ort_ReleaseRunOptions(ptr) })
	return o, nil
}

func shrinkList(arenas []MemoryInfo) string {
	devices := make([]string, len(arenas))
	for i, memory := range arenas {
		devices[i] = fmt.Sprintf("gpu:%d", memory.DeviceID)
		if memory.DeviceType == DeviceCPU {
			devices[i] = fmt.Sprintf("cpu:%d", memory.DeviceID)
		}
	}
	return strings.Join(devices, ";")
}

// Terminate makes every run with these options fail before its next operator, those in
// progress included, until [RunOptions.Unset]. It does nothing after Close.
func (o *RunOptions) Terminate() {
	if acquire(o) == nil {
		defer o.release()
		_ = check(C.ort_RunOptionsSetTerminate(o.ptr)) // It only sets a flag.
	}
}

// Unset undoes [RunOptions.Terminate].
func (o *RunOptions) Unset() {
	if acquire(o) == nil {
		defer o.release()
		_ = check(C.ort_RunOptionsUnsetTerminate(o.ptr)) // It only clears a flag.
	}
}

// Close releases the options once their runs have ended.
func (o *RunOptions) Close() { closeHandle(o) }

// RunBinding runs the model on what b binds; opts may be nil. It makes one call into C,
// allocates nothing, and writes to nothing but b and opts.
func (s *Session) RunBinding(opts *RunOptions, b *IoBinding) error {
	if s == nil || !s.open() {
		return closedError(s)
	}
	if opts == nil {
		return s.runBinding(nil, b)
	}
	if !opts.enter() {
		return closedError(opts)
	}
	defer opts.release()
	return s.runBinding(opts.ptr, b)
}

func (s *Session) runBinding(options *C.OrtRunOptions, b *IoBinding) error {
	if err := b.lock(); err != nil {
		return err
	}
	defer b.mu.Unlock()
	if b.session != s {
		return errForeignBinding
	}
	if len(b.allocated) == 0 {
		return check(C.ortlane_run(address(unsafe.Pointer(s.ptr)), address(unsafe.Pointer(options)), address(unsafe.Pointer(b.ptr))))
	}
	return check(C.ortlane_run_allocating(s.ptr, options, b.ptr, unsafe.SliceData(b.allocated), C.size_t(len(b.allocated))))
}

func address(native unsafe.Pointer) C.uintptr_t { return C.uintptr_t(uintptr(native)) }

// Run runs the model once and returns the named outputs, or all if none is named, in
// ordinary Go memory. Inputs match by name, though a model's sole input may go unnamed,
// and a [tensor.None] is left out. If ctx ends, the run stops before its next operator.
func (s *Session) Run(ctx context.Context, inputs tensor.List, outputNames []string) (tensor.List, error) {
	return s.run(ctx, RunConfig{LogLevel: LogFatal}, inputs, outputNames)
}

func (s *Session) run(ctx context.Context, cfg RunConfig, inputs tensor.List, outputNames []string) (tensor.List, error) {
	if err := acquire(s); err != nil {
		return nil, err
	}
	defer s.release()
	wanted, err := s.selectOutputs(outputNames)
	if err != nil {
		return nil, err
	}
	var feed feed
	defer feed.close() // An output may be an input's memory, so this comes after the copies.
	for _, t := range inputs {
		if err := feed.add(s, t); err != nil {
			return nil, err
		}
	}
	values, err := s.fetch(ctx, cfg, &feed, wanted)
	defer releaseValues(values)
	if err != nil {
		return nil, err
	}
	return copyOutputs(values, func(i int) string { return wanted[i].Name })
}

func copyOutputs(values []*C.OrtValue, name func(i int) string) (tensor.List, error) {
	outputs := make(tensor.List, len(values))
	for i, value := range values {
		l, err := layoutOf(value)
		if err == nil {
			outputs[i], err = l.copyOut(name(i))
		}
		if err != nil {
			return nil, fmt.Errorf("output %q: %w", name(i), err)
		}
	}
	return outputs, nil
}

func (s *Session) selectOutputs(names []string) (ports []*port, err error) {
	if len(names) == 0 {
		return s.outputs, nil
	}
	ports = make([]*port, len(names))
	for i, name := range names {
		if ports[i], err = s.output(name); err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// fetch returns values for the caller to release, even with an error.
func (s *Session) fetch(ctx context.Context, cfg RunConfig, in *feed, wanted []*port) ([]*C.OrtValue, error) {
	opts, err := NewRunOptions(cfg)
	if err != nil {
		return nil, err
	}
	defer opts.Close()
	names, values := make([]*C.char, len(wanted)), make([]*C.OrtValue, len(wanted))
	for i, p := range wanted {
		names[i] = p.name
	}
	return values, interruptible(ctx, opts.Terminate, func() error {
		return check(C.ort_Run(s.ptr, opts.ptr, unsafe.SliceData(in.names), unsafe.SliceData(in.ptrs), C.size_t(len(in.ptrs)),
			unsafe.SliceData(names), C.size_t(len(names)), unsafe.SliceData(values)))
	})
}

// feed holds the inputs of one plain run.
type feed struct {
	names  []*C.char
	ptrs   []*C.OrtValue
	values []*Value
}

func (f *feed) add(s *Session, t tensor.Tensor) error {
	if t.Err() != nil {
		return t.Err()
	}
	p, err := s.input(t.Name())
	switch {
	case err != nil || t.IsNone():
		return err
	case slices.Contains(f.names, p.name):
		return fmt.Errorf("input %q is given twice", p.Name)
	}
	var v *Value
	if t.Type() == tensor.SequenceType && t.Len() == 0 {
		v, err = s.newEmptySequence(p)
	} else {
		v, err = NewValue(t)
	}
	if err == nil {
		f.names, f.ptrs, f.values = append(f.names, p.name), append(f.ptrs, v.ptr), append(f.values, v)
	}
	return err
}

func (f *feed) close() {
	for _, v := range f.values {
		v.Close()
	}
}
