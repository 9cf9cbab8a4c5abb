package alloc

import (
	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/internal/gpulock"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Allocator hands out ONNX Runtime's memory. It is safe for concurrent use.
type Allocator struct{ native *cgo.Allocator }

func newAllocator(native *cgo.Allocator, err error) (*Allocator, error) {
	if err != nil {
		return nil, err
	}
	return &Allocator{native}, nil
}

// Default returns the process-wide allocator of host memory. It is never released:
// its Close does nothing.
func Default() (*Allocator, error) { return newAllocator(cgo.DefaultAllocator()) }

// ForSession returns the allocator that a session uses for the given memory. Whichever
// is closed first, the allocator is released before the session.
func ForSession(session *cgo.Session, memory Memory) (*Allocator, error) {
	return newAllocator(session.NewAllocator(memory))
}

// Memory describes what a hands out.
func (a *Allocator) Memory() Memory { return a.native.MemoryInfo() }

// inTurn keeps an allocation on a GPU from getting the scratch memory of a lane's run.
func (a *Allocator) inTurn(allocate func() error) error {
	if memory := a.Memory(); memory.Name == CUDA(memory.DeviceID).Name {
		return gpulock.InTurn(memory.DeviceID, allocate)
	}
	return allocate()
}

// Alloc allocates size bytes, which are not initialised. On a GPU it waits for the run under way.
func (a *Allocator) Alloc(size int) (*Buffer, error) {
	var block *cgo.Allocation
	err := a.inTurn(func() (err error) {
		block, err = a.native.Alloc(size)
		return err
	})
	if err != nil {
		return nil, err
	}
	return newBuffer(block), nil
}

// NewTensor allocates a tensor, ready to be bound. Its elements are not initialised,
// except for strings. Its View gives them in host memory, and its Pointer anywhere.
func (a *Allocator) NewTensor(typ tensor.Type, shape ...int) (value *cgo.Value, err error) {
	err = a.inTurn(func() (err error) {
		value, err = a.native.NewValue(typ, shape...)
		return err
	})
	return value, err
}

// Stats returns the allocator's counters: none, and no error, if it keeps none.
func (a *Allocator) Stats() (Stats, error) { return newStats(a.native.Stats()) }

// Close releases the allocator once all that it allocated is freed. It may be repeated.
func (a *Allocator) Close() {
	if a != nil {
		a.native.Close()
	}
}
