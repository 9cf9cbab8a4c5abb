package alloc

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Buffer is a block of memory that is freed exactly once, by whatever allocated it. Its
// methods are safe for concurrent use, and after Close give [cgo.ErrClosed].
type Buffer struct {
	size   int
	memory Memory

	mu    sync.RWMutex
	block block // nil once closed
}

// block is a *cgo.Allocation or a *hostBlock.
type block interface {
	Pointer() unsafe.Pointer
	Len() int
	MemoryInfo() Memory
	NewValue(typ tensor.Type, shape ...int) (*cgo.Value, error)
	Close()
}

func newBuffer(b block) *Buffer { return &Buffer{size: b.Len(), memory: b.MemoryInfo(), block: b} }

var errBufferClosed = fmt.Errorf("buffer: %w", cgo.ErrClosed)

// Len returns the buffer's size in bytes.
func (b *Buffer) Len() int { return b.size }

// Memory describes where the buffer lives.
func (b *Buffer) Memory() Memory { return b.memory }

// Pointer returns the buffer's address for other native code, such as CUDA kernels, or
// nil once it is closed. Go must not follow an address in device memory.
func (b *Buffer) Pointer() unsafe.Pointer {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.block == nil {
		return nil
	}
	return b.block.Pointer()
}

// Bytes returns the buffer's memory without copying it. Device memory is refused. Unless
// the buffer is from [NewHostBuffer], the slice must not be used after Close.
func (b *Buffer) Bytes() ([]byte, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	switch {
	case b.block == nil:
		return nil, errBufferClosed
	case !b.memory.HostAccessible():
		return nil, fmt.Errorf("the buffer is in %v, which the host cannot read; give its Pointer to that device's own calls", b.memory)
	}
	return unsafe.Slice((*byte)(b.block.Pointer()), b.size), nil
}

// Tensor views the start of the buffer as a tensor, on the terms of [Buffer.Bytes].
func (b *Buffer) Tensor(name string, typ tensor.Type, shape ...int) (tensor.Tensor, error) {
	data, err := b.Bytes()
	if err != nil {
		return tensor.Tensor{}, err
	}
	count, err := tensor.Count(shape)
	if err != nil {
		return tensor.Tensor{}, err
	}
	// FromBytes reports a tensor that does not fit.
	t := tensor.FromBytes(name, typ, data[:min(typ.ByteSize(count), len(data))], shape...)
	return t, t.Err()
}

// NewValue returns a tensor over the start of the buffer, ready to be bound. The memory
// stays valid for the value and its bindings, even if the buffer is closed first.
func (b *Buffer) NewValue(typ tensor.Type, shape ...int) (*cgo.Value, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.block == nil {
		return nil, errBufferClosed
	}
	return b.block.NewValue(typ, shape...)
}

// Close frees the buffer once the values over it are released. It may be repeated.
func (b *Buffer) Close() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.block != nil {
		b.block.Close()
		b.block = nil
	}
}
