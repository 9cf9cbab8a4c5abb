package alloc

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	hostAlignment = 64 // a cache line, and the widest vector
	maxHostBytes  = 1 << 38
)

// NewHostBuffer returns size bytes of zeros, at most 256 GiB, in pinned Go memory that
// starts at a multiple of 64. A view that outlives Close is harmless: it keeps the memory,
// which nothing else will use.
func NewHostBuffer(size int) (*Buffer, error) {
	if size < 0 || size > maxHostBytes {
		return nil, fmt.Errorf("a host buffer has from 0 bytes to 256 GiB, not %d bytes", size)
	}
	room := make([]byte, size+hostAlignment)
	skip := -uintptr(unsafe.Pointer(&room[0])) % hostAlignment
	b := &hostBlock{data: unsafe.Pointer(&room[skip]), size: size, pinner: new(runtime.Pinner)}
	b.pinner.Pin(b.data)
	// Without this, a forgotten Close would panic the process when the Pinner is collected.
	b.cleanup = runtime.AddCleanup(b, (*runtime.Pinner).Unpin, b.pinner)
	return newBuffer(b), nil
}

type hostBlock struct {
	data    unsafe.Pointer
	size    int
	pinner  *runtime.Pinner
	cleanup runtime.Cleanup
}

func (b *hostBlock) Pointer() unsafe.Pointer { return b.data }

func (b *hostBlock) Len() int { return b.size }

func (b *hostBlock) MemoryInfo() Memory { return CPU() }

func (b *hostBlock) NewValue(typ tensor.Type, shape ...int) (*cgo.Value, error) {
	return cgo.NewValueAt(b.data, b.size, CPU(), typ, shape...)
}

func (b *hostBlock) Close() {
	b.cleanup.Stop()
	b.pinner.Unpin()
	runtime.KeepAlive(b)
}
