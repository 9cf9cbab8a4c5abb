package cgo

// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

var errForeignBinding = errors.New("the binding belongs to another session")

// IoBinding ties a session's inputs and outputs to memory, for [Session.RunBinding]. It
// keeps its session and all that is bound alive and pinned, so a Value may be closed as
// soon as it is bound. Calls on one binding, runs included, take turns.
type IoBinding struct {
	lifetime
	mu        sync.Mutex
	ptr       *C.OrtIoBinding
	session   *Session
	inputs    []bound
	outputs   []bound                   // in ORT's order: as first bound
	allocated []C.ortlane_device_output // the outputs that have no value
	_         cacheLine
}

// bound is a port with a value, or an output with the memory that ORT allocates it in.
type bound struct {
	port   *port
	value  *Value
	memory *C.OrtMemoryInfo
}

// NewIoBinding returns a binding with nothing bound.
func (s *Session) NewIoBinding() (*IoBinding, error) {
	if err := acquire(s); err != nil {
		return nil, err
	}
	defer s.release()
	var ptr *C.OrtIoBinding
	if err := check(C.ort_CreateIoBinding(s.ptr, &ptr)); err != nil {
		return nil, err
	}
	b := &IoBinding{ptr: ptr, session: s}
	b.begin(b.free, &s.lifetime)
	return b, nil
}

func (b *IoBinding) free() {
	C.ort_ReleaseIoBinding(b.ptr)
	forget(&b.inputs)
	forget(&b.outputs)
}

func (b *IoBinding) lock() error {
	if b == nil {
		return closedError(b)
	}
	b.mu.Lock()
	if !b.open() {
		b.mu.Unlock()
		return closedError(b)
	}
	return nil
}

// locked makes a call while b is open and nobody else uses it.
func (b *IoBinding) locked(call func() error) error {
	if err := b.lock(); err != nil {
		return err
	}
	defer b.mu.Unlock()
	return call()
}

func indexOf(list []bound, p *port) int {
	return slices.IndexFunc(list, func(entry bound) bool { return entry.port == p })
}

// record keeps entry's value alive, in place of any that its port had.
func record(list *[]bound, entry bound) {
	if entry.value != nil {
		entry.value.retain()
	}
	i := indexOf(*list, entry.port)
	if i < 0 {
		*list = append(*list, entry)
		return
	}
	(*list)[i].drop()
	(*list)[i] = entry
}

func forget(list *[]bound) {
	for _, entry := range *list {
		entry.drop()
	}
	*list = nil
}

func (e bound) drop() {
	if e.value != nil {
		e.value.release()
	}
}

// BindInput binds an input or overridable initializer; a None leaves it unbound. Runs
// see later writes to v only if it lies where [Session.InputMemory] says. Replacing an
// input discards the outputs of the last run, unless [IoBinding.OutputValues] has them.
func (b *IoBinding) BindInput(name string, v *Value) error {
	return b.locked(func() error {
		p, err := b.session.input(name)
		if err != nil {
			return err
		}
		if err := acquire(v); err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
		defer v.release()
		if !v.emptySequence {
			return b.bindInput(p, v)
		}
		made, err := b.session.newEmptySequence(p)
		if err != nil {
			return err
		}
		defer made.Close()
		return b.bindInput(p, made)
	})
}

func (b *IoBinding) bindInput(p *port, v *Value) error {
	if indexOf(b.inputs, p) >= 0 {
		if v.ptr == nil {
			return fmt.Errorf("input %q is bound, and only ClearInputs can unbind it", p.Name)
		}
		if err := b.resetOutputs(); err != nil {
			return err
		}
	}
	if v.ptr == nil {
		return nil
	}
	if err := check(C.ort_BindInput(b.ptr, p.name, v.ptr)); err != nil {
		return fmt.Errorf("bind input %q: %w", p.Name, err)
	}
	record(&b.inputs, bound{port: p, value: v})
	return nil
}

// resetOutputs drops the last run's results, which may be an input's memory.
func (b *IoBinding) resetOutputs() error {
	for _, entry := range b.outputs {
		if err := b.bindNative(entry); err != nil {
			return err
		}
	}
	return nil
}

func (b *IoBinding) bindNative(output bound) error {
	if output.value == nil {
		return check(C.ort_BindOutputToDevice(b.ptr, output.port.name, output.memory))
	}
	return check(C.ort_BindOutput(b.ptr, output.port.name, output.value.ptr))
}

func (b *IoBinding) bindOutput(name string, entry bound) error {
	return b.locked(func() (err error) {
		if entry.port, err = b.session.output(name); err != nil {
			return err
		}
		if err := b.bindNative(entry); err != nil {
			return fmt.Errorf("bind output %q: %w", name, err)
		}
		record(&b.outputs, entry)
		b.allocated = b.allocated[:0]
		for _, output := range b.outputs {
			if output.value == nil {
				b.allocated = append(b.allocated, C.ortlane_device_output{name: output.port.name, memory: output.memory})
			}
		}
		return nil
	})
}

// BindOutput has runs write an output into v, which may be over any memory. The output's
// declared shape may be dynamic: a run that yields another shape than v's fails.
//
// ORT does not write an output that is itself an input of the graph: v stays as it
// was, and [IoBinding.OutputValues] gives the input.
func (b *IoBinding) BindOutput(name string, v *Value) error {
	if err := acquire(v); err != nil {
		return fmt.Errorf("output %q: %w", name, err)
	}
	defer v.release()
	if v.ptr == nil {
		return fmt.Errorf("output %q cannot be written into a None or an empty sequence; use BindOutputToDevice", name)
	}
	return b.bindOutput(name, bound{value: v})
}

// BindOutputToDevice has ORT allocate an output in the given memory, anew for each run:
// its shape may change from run to run, and values read earlier stay intact.
func (b *IoBinding) BindOutputToDevice(name string, memory MemoryInfo) error {
	info, err := memory.native()
	if err != nil {
		return fmt.Errorf("output %q: %w", name, err)
	}
	return b.bindOutput(name, bound{memory: info})
}

// BindOutputSlice has runs write an output straight into data, which lies in the given
// host memory, usually [CPUMemory]. Without a shape it takes the one that the model
// declares. It refuses a shape that is dynamic or does not match, a wrong element type,
// memory that is not the host's, and an output that ORT would leave unwritten.
func BindOutputSlice[T tensor.Element](b *IoBinding, name string, data []T, memory MemoryInfo, shape ...int) error {
	typ := tensor.TypeOf[T]()
	err := b.locked(func() (err error) {
		shape, err = b.session.checkSlice(name, typ, len(data), memory, shape)
		return err
	})
	if err != nil {
		return err
	}
	v, err := wrap(unsafe.Pointer(unsafe.SliceData(data)), typ.ByteSize(len(data)), memory, typ, shape)
	if err != nil {
		return fmt.Errorf("output %q: %w", name, err)
	}
	defer v.Close()
	return b.BindOutput(name, v)
}

// checkSlice returns the shape in which a slice can hold an output.
func (s *Session) checkSlice(name string, typ tensor.Type, length int, memory MemoryInfo, shape []int) ([]int, error) {
	p, err := s.output(name)
	if err != nil {
		return nil, err
	}
	if len(shape) == 0 {
		shape = p.Shape
	}
	count, err := tensor.Count(shape)
	switch {
	case !memory.HostAccessible():
		return nil, fmt.Errorf("output %q: a Go slice is host memory, and %v is not; bind a Value from that device's allocator", name, memory)
	case typ != p.Type:
		return nil, fmt.Errorf("output %q has element type %v, but the slice holds %v", name, p.Type, typ)
	case slices.Contains(shape, -1), p.AnyRank && len(shape) == 0 && length != 1:
		return nil, fmt.Errorf("output %v has a dynamic shape; give the size of every axis, or use BindOutputToDevice", p.Spec)
	case err != nil:
		return nil, fmt.Errorf("output %q: %w", name, err)
	case !p.AnyRank && !slices.EqualFunc(p.Shape, shape, func(declared, dim int) bool { return declared == dim || declared < 0 }):
		return nil, fmt.Errorf("shape %v does not match output %v", shape, p.Spec)
	case count != length:
		return nil, fmt.Errorf("output %q: shape %v does not match the slice, which has %d elements and needs %d", name, shape, length, count)
	case s.feeds[name] != nil:
		return nil, fmt.Errorf("output %q is also an input, so a run would not write it; use BindOutputToDevice", name)
	}
	return shape, nil
}

// OutputNames returns the bound outputs, in the order in which they were first bound.
func (b *IoBinding) OutputNames() (names []string, err error) {
	err = b.locked(func() error {
		for _, output := range b.outputs {
			names = append(names, output.port.Name)
		}
		return nil
	})
	return names, err
}

// OutputValues returns the outputs of the last run without copying them, in the order
// of [IoBinding.OutputNames]. The caller closes each. An output may be the memory of an
// input or an initializer, so each keeps the session and all that is bound alive.
func (b *IoBinding) OutputValues() (values []*Value, err error) {
	err = b.locked(func() error {
		parents := []*lifetime{&b.session.lifetime}
		for _, entry := range slices.Concat(b.inputs, b.outputs) {
			if entry.value != nil {
				parents = append(parents, &entry.value.lifetime)
			}
		}
		ptrs, err := b.nativeOutputs()
		for _, ptr := range ptrs {
			values = append(values, adopt(ptr, parents...))
		}
		return err
	})
	return values, err
}

// Outputs copies the outputs of the last run into ordinary Go memory, in the order of
// [IoBinding.OutputNames]. Device memory is refused.
func (b *IoBinding) Outputs() (outputs tensor.List, err error) {
	err = b.locked(func() error {
		ptrs, err := b.nativeOutputs()
		if err != nil {
			return err
		}
		defer releaseValues(ptrs)
		outputs, err = copyOutputs(ptrs, func(i int) string { return b.outputs[i].port.Name })
		return err
	})
	return outputs, err
}

func (b *IoBinding) nativeOutputs() ([]*C.OrtValue, error) {
	var (
		ptrs  **C.OrtValue
		count C.size_t
	)
	if err := check(C.ort_GetBoundOutputValues(b.ptr, defaultAllocator(), &ptrs, &count)); err != nil {
		return nil, err
	}
	defer freeDefault(unsafe.Pointer(ptrs))
	return slices.Clone(unsafe.Slice(ptrs, count)), nil
}

// SynchronizeInputs waits for the devices that hold bound inputs. On CUDA that is the
// whole device, not one stream.
func (b *IoBinding) SynchronizeInputs() error {
	return b.locked(func() error { return check(C.ort_SynchronizeBoundInputs(b.ptr)) })
}

// SynchronizeOutputs waits for the devices that hold bound outputs.
func (b *IoBinding) SynchronizeOutputs() error {
	return b.locked(func() error { return check(C.ort_SynchronizeBoundOutputs(b.ptr)) })
}

// ClearInputs unbinds every input, and discards the outputs of the last run.
func (b *IoBinding) ClearInputs() error {
	return b.locked(func() error {
		if err := b.resetOutputs(); err != nil {
			return err
		}
		C.ort_ClearBoundInputs(b.ptr)
		forget(&b.inputs)
		return nil
	})
}

// ClearOutputs unbinds every output.
func (b *IoBinding) ClearOutputs() error {
	return b.locked(func() error {
		C.ort_ClearBoundOutputs(b.ptr)
		forget(&b.outputs)
		b.allocated = nil
		return nil
	})
}

// Close waits for a run in progress, then releases the binding and its hold on what is bound.
func (b *IoBinding) Close() {
	if b.lock() == nil {
		defer b.mu.Unlock()
		b.close()
	}
}
