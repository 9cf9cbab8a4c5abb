package cgo

// #include "native.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Allocator hands out native memory. It is safe for concurrent use.
type Allocator struct {
	lifetime
	ptr       *C.OrtAllocator
	memory    MemoryInfo
	permanent bool
}

// DefaultAllocator returns ONNX Runtime's process-wide allocator of host memory.
// It is never released: its Close does nothing.
func DefaultAllocator() (*Allocator, error) {
	if err := requireLibrary(); err != nil {
		return nil, err
	}
	return Loaded().allocator, nil
}

func defaultAllocator() *C.OrtAllocator { return Loaded().allocator.ptr }

// NewAllocator returns the allocator that the session uses for the given memory.
// It keeps the session alive.
func (s *Session) NewAllocator(memory MemoryInfo) (*Allocator, error) {
	if err := acquire(s); err != nil {
		return nil, err
	}
	defer s.release()
	var (
		c    calls
		ptr  *C.OrtAllocator
		info *C.OrtMemoryInfo
	)
	wanted, err := memory.native()
	if !c.ok(err) || !c.do(C.ort_CreateAllocator(s.ptr, wanted, &ptr)) {
		return nil, fmt.Errorf("allocator for %v: %w", memory, c.err)
	}
	a := &Allocator{ptr: ptr}
	a.begin(func() { C.ort_ReleaseAllocator(ptr) }, &s.lifetime)
	if c.do(C.ort_AllocatorGetInfo(ptr, &info)) {
		a.memory, c.err = describeMemory(info)
	}
	if c.err != nil {
		a.Close()
		return nil, c.err
	}
	return a, nil
}

// MemoryInfo describes the memory that a hands out.
func (a *Allocator) MemoryInfo() MemoryInfo { return a.memory }

// Stats returns the allocator's counters by ORT's names, such as "InUse". There are
// none where it keeps none.
func (a *Allocator) Stats() (map[string]string, error) {
	if err := acquire(a); err != nil {
		return nil, err
	}
	defer a.release()
	var pairs *C.OrtKeyValuePairs
	if err := check(C.ort_AllocatorGetStats(a.ptr, &pairs)); err != nil {
		return nil, err
	}
	defer C.ort_ReleaseKeyValuePairs(pairs)
	var (
		keys, values **C.char
		count        C.size_t
	)
	C.ort_GetKeyValuePairs(pairs, &keys, &values, &count)
	stats := make(map[string]string, count)
	for i, key := range unsafe.Slice(keys, count) {
		stats[C.GoString(key)] = C.GoString(unsafe.Slice(values, count)[i])
	}
	return stats, nil
}

// NewValue allocates a tensor. Its elements are not initialised, except for strings.
func (a *Allocator) NewValue(typ tensor.Type, shape ...int) (*Value, error) {
	if err := acquire(a); err != nil {
		return nil, err
	}
	defer a.release()
	ptr, err := a.newTensor(typ, shape)
	if err != nil {
		return nil, err
	}
	return adopt(ptr, &a.lifetime), nil
}

func (a *Allocator) newTensor(typ tensor.Type, shape []int) (*C.OrtValue, error) {
	if _, err := byteSize(typ, shape); err != nil {
		return nil, err
	}
	if typ == tensor.String && !a.memory.HostAccessible() {
		return nil, fmt.Errorf("strings cannot live in %v: they need host memory", a.memory)
	}
	var ptr *C.OrtValue
	err := check(C.ort_CreateTensorAsOrtValue(a.ptr, nativeShape(shape), C.size_t(len(shape)), nativeType(typ), &ptr))
	return ptr, err
}

// Close releases the allocator once all that it allocated is released.
func (a *Allocator) Close() {
	if a != nil && !a.permanent {
		a.close()
	}
}

// Allocation is a block of native memory, freed exactly once by its allocator.
type Allocation struct {
	lifetime
	data   unsafe.Pointer
	size   int
	memory MemoryInfo
}

// Alloc allocates size bytes, which are not initialised.
func (a *Allocator) Alloc(size int) (*Allocation, error) {
	if err := acquire(a); err != nil {
		return nil, err
	}
	defer a.release()
	if size < 0 || size > maxBytes {
		return nil, fmt.Errorf("cannot allocate %d bytes: the size must be from 0 to %d", size, maxBytes)
	}
	var data unsafe.Pointer
	if size > 0 {
		if err := check(C.ort_AllocatorAlloc(a.ptr, C.size_t(size), &data)); err != nil {
			return nil, fmt.Errorf("allocate %d bytes of %v: %w", size, a.memory, err)
		}
		if data == nil {
			return nil, fmt.Errorf("allocate %d bytes of %v: out of memory", size, a.memory)
		}
	}
	block := &Allocation{data: data, size: size, memory: a.memory}
	block.begin(func() {
		if data != nil {
			_ = check(C.ort_AllocatorFree(a.ptr, data)) // Close has nobody to tell.
		}
	}, &a.lifetime)
	return block, nil
}

// Pointer returns the block's address, or nil if it is empty or closed. Go must not
// follow an address in device memory.
func (b *Allocation) Pointer() unsafe.Pointer {
	if !b.open() {
		return nil
	}
	return b.data
}

// Len returns the block's size in bytes.
func (b *Allocation) Len() int { return b.size }

// MemoryInfo describes where the block lives.
func (b *Allocation) MemoryInfo() MemoryInfo { return b.memory }

// NewValue returns a tensor over the start of the block, which it keeps alive.
func (b *Allocation) NewValue(typ tensor.Type, shape ...int) (*Value, error) {
	return b.NewValueAt(0, typ, shape...)
}

// NewValueAt is [Allocation.NewValue] for the block's bytes from offset on.
func (b *Allocation) NewValueAt(offset int, typ tensor.Type, shape ...int) (*Value, error) {
	if err := acquire(b); err != nil {
		return nil, err
	}
	defer b.release()
	if offset < 0 || offset > b.size {
		return nil, fmt.Errorf("offset %d lies outside the block's %d bytes", offset, b.size)
	}
	return wrap(unsafe.Add(b.data, offset), b.size-offset, b.memory, typ, shape, &b.lifetime)
}

// Close frees the block once the values over it are released.
func (b *Allocation) Close() { closeHandle(b) }
