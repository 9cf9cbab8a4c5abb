package cgo

// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Value is a tensor, sequence, map or empty optional that ONNX Runtime can read or write.
type Value struct {
	lifetime
	pins pins
	ptr  *C.OrtValue // nil for a None and for emptySequence
	// ORT's API cannot make an empty sequence, and its item type is known only once it
	// is given to a session, which then makes it.
	emptySequence bool
}

// adopt takes over a native value whose memory may belong to parents.
func adopt(ptr *C.OrtValue, parents ...*lifetime) *Value {
	v := &Value{ptr: ptr}
	v.begin(v.free, parents...)
	return v
}

func (v *Value) free() {
	C.ort_ReleaseValue(v.ptr)
	v.pins.drop()
}

// NewValue returns a Value over t's own elements, which stay pinned for as long as it
// lives: what either side writes, the other sees. Strings, sequences and maps are
// copied instead. A [tensor.None] gives a Value that leaves its input unbound.
func NewValue(t tensor.Tensor) (*Value, error) {
	if err := errors.Join(requireLibrary(), t.Err()); err != nil {
		return nil, err
	}
	switch {
	case t.Type().Bits() > 0:
		data := t.Bytes()
		return wrap(unsafe.Pointer(unsafe.SliceData(data)), len(data), CPUMemory(), t.Type(), t.Shape())
	case t.IsNone():
		return adopt(nil), nil
	case t.Type() == tensor.SequenceType && t.Len() == 0:
		v := adopt(nil)
		v.emptySequence = true
		return v, nil
	}
	ptr, err := copyIn(t)
	if err != nil {
		return nil, fmt.Errorf("tensor %q: %w", t.Name(), err)
	}
	return adopt(ptr), nil
}

// NewValueAt returns a tensor over the start of size bytes at data, which may be device
// memory. Go memory is pinned; any other must outlive the Value and its bindings.
func NewValueAt(data unsafe.Pointer, size int, memory MemoryInfo, typ tensor.Type, shape ...int) (*Value, error) {
	return wrap(data, size, memory, typ, shape)
}

func wrap(data unsafe.Pointer, size int, memory MemoryInfo, typ tensor.Type, shape []int, parents ...*lifetime) (*Value, error) {
	need, err := byteSize(typ, shape)
	switch {
	case err != nil:
		return nil, err
	case typ == tensor.String:
		return nil, errors.New("strings have no fixed width, so they cannot lie in raw memory")
	case need > size:
		return nil, fmt.Errorf("%v%v needs %d bytes, but the memory has %d", typ, shape, need, size)
	case need > 0 && data == nil:
		return nil, fmt.Errorf("%v%v cannot lie at a nil address", typ, shape)
	}
	info, err := memory.native()
	if err != nil {
		return nil, err
	}
	v := adopt(nil, parents...)
	if need > 0 {
		v.pins.add(data)
	}
	var ptr *C.OrtValue
	if err := check(C.ortlane_wrap(info, C.uintptr_t(uintptr(data)), C.size_t(need), nativeShape(shape), C.size_t(len(shape)), nativeType(typ), &ptr)); err != nil {
		v.Close()
		return nil, err
	}
	v.ptr = ptr
	return v, nil
}

// inspect calls use with v's layout, while v cannot be released.
func inspect[T any](v *Value, use func(*layout) (T, error)) (result T, err error) {
	if err := acquire(v); err != nil {
		return result, err
	}
	defer v.release()
	l, err := layoutOf(v.ptr)
	if err != nil {
		return result, err
	}
	if v.emptySequence {
		l.kind = C.KIND_SEQUENCE
	}
	return use(l)
}

// Type returns a tensor's element type, [tensor.SequenceType], [tensor.MapType], or
// [tensor.Undefined] for an empty optional.
func (v *Value) Type() (tensor.Type, error) { return inspect(v, (*layout).valueType) }

// Shape returns a tensor's dimensions. Other values have none.
func (v *Value) Shape() ([]int, error) {
	return inspect(v, func(l *layout) ([]int, error) {
		shape, err := l.dims()
		return slices.Clone(shape), err
	})
}

// MemoryInfo describes where a tensor lives.
func (v *Value) MemoryInfo() (MemoryInfo, error) {
	return inspect(v, func(l *layout) (MemoryInfo, error) {
		if l.kind != C.KIND_TENSOR {
			return MemoryInfo{}, errors.New("only a tensor has a memory description")
		}
		return describeMemory(l.memory)
	})
}

// Pointer returns the address of a fixed-width tensor's elements, for other native code.
// Go must not follow an address in device memory.
func (v *Value) Pointer() (unsafe.Pointer, error) {
	return inspect(v, func(l *layout) (unsafe.Pointer, error) { return l.data, l.requireFixedWidth() })
}

// View returns a fixed-width tensor's elements without copying them. Unless they are Go
// memory, the view must not be used after Close. Device memory is refused.
func (v *Value) View(name string) (tensor.Tensor, error) {
	return inspect(v, func(l *layout) (tensor.Tensor, error) { return l.view(name) })
}

// Tensor copies any value into ordinary Go memory. Device memory is refused.
func (v *Value) Tensor(name string) (tensor.Tensor, error) {
	return inspect(v, func(l *layout) (tensor.Tensor, error) { return l.copyOut(name) })
}

// Close releases the value, and unpins its memory, once no binding or session uses it.
func (v *Value) Close() { closeHandle(v) }
