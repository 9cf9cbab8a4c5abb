package cgo

// #include "cudart_calls.h"
import "C"

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"unsafe"
)

// StagingBuffer is Go memory for copies to and from a GPU. It has whole pages to itself,
// so that they can be locked. One goroutine at a time may use it.
type StagingBuffer struct {
	lifetime
	cuda   *CUDA
	pins   pins
	pages  []byte
	locked bool
}

const maxStagingBytes = 1 << 38

// lockedPages keeps a buffer that is dropped without Close from being used again by Go
// while the driver still takes its pages for locked.
var lockedPages sync.Map

// NewStagingBuffer returns at least size bytes of zeros, at most 256 GiB.
func (c *CUDA) NewStagingBuffer(size int) (*StagingBuffer, error) {
	if err := c.require(); err != nil {
		return nil, err
	}
	if size < 0 || size > maxStagingBytes {
		return nil, fmt.Errorf("a staging buffer has from 0 bytes to 256 GiB, not %d bytes", size)
	}
	page := os.Getpagesize()
	size = (max(size, 1) + page - 1) / page * page
	room := make([]byte, size+page)
	skip := int(-uintptr(unsafe.Pointer(&room[0])) % uintptr(page))
	b := &StagingBuffer{cuda: c, pages: room[skip : skip+size : skip+size]}
	b.pins.add(b.start())
	b.begin(b.free)
	return b, nil
}

func (b *StagingBuffer) start() unsafe.Pointer { return unsafe.Pointer(&b.pages[0]) }

func (b *StagingBuffer) free() {
	if b.locked {
		C.cudart_unlock(b.cuda.table, b.start()) // It fails only if the device is lost.
		lockedPages.Delete(b)
	}
	b.pins.drop()
}

// Lock page-locks ("pins") the buffer for the thread's current device. Copies work
// without it, but are slower, and do not overlap other work.
func (b *StagingBuffer) Lock() error {
	if err := acquire(b); err != nil {
		return err
	}
	defer b.release()
	if b.locked {
		return nil
	}
	if err := b.cuda.check(C.cudart_lock(b.cuda.table, b.start(), C.size_t(len(b.pages)))); err != nil {
		return err
	}
	b.locked = true
	lockedPages.Store(b, nil)
	return nil
}

// Bytes returns the buffer's memory. A slice that outlives Close is harmless.
func (b *StagingBuffer) Bytes() []byte { return b.pages }

// Close unlocks the pages once their copies have been waited for. The thread's current
// device must be the one that they were locked for.
func (b *StagingBuffer) Close() { closeHandle(b) }

// CUDAStream is a queue of copies that runs beside all other work on its device. One
// goroutine at a time may use it, on a thread whose current device is the stream's.
type CUDAStream struct {
	lifetime
	cuda   *CUDA
	ptr    C.cudart_stream
	copied []*lifetime // the memory of the copies under way
}

// NewStream returns a stream on the thread's current device.
func (c *CUDA) NewStream() (*CUDAStream, error) {
	if err := c.require(); err != nil {
		return nil, err
	}
	var ptr C.cudart_stream
	if err := c.check(C.cudart_new_stream(c.table, &ptr)); err != nil {
		return nil, err
	}
	s := &CUDAStream{cuda: c, ptr: ptr}
	s.begin(func() {
		_ = s.wait() // Close has nobody to tell.
		C.cudart_end_stream(c.table, ptr)
	})
	return s, nil
}

// Upload starts a copy of size bytes to the device. Until [CUDAStream.Wait] has returned,
// host must not be written, and a run must not read device: ORT does not wait for it.
func (s *CUDAStream) Upload(device *Allocation, host *StagingBuffer, size int) error {
	return s.copy(device, host, size, C.CUDART_TO_DEVICE)
}

// Download starts a copy of size bytes to the host, where they are after [CUDAStream.Wait].
func (s *CUDAStream) Download(host *StagingBuffer, device *Allocation, size int) error {
	return s.copy(device, host, size, C.CUDART_TO_HOST)
}

func (s *CUDAStream) copy(device *Allocation, host *StagingBuffer, size int, direction C.int) error {
	if err := acquire(s); err != nil {
		return err
	}
	defer s.release()
	to, err := s.hold(device, 0, size)
	if err != nil {
		return err
	}
	if err := acquire(host); err != nil {
		return err
	}
	s.copied = append(s.copied, &host.lifetime)
	switch {
	case size > len(host.pages):
		return fmt.Errorf("cannot copy %d bytes of the %d on the host", size, len(host.pages))
	case size == 0:
		return nil
	}
	from := C.uintptr_t(uintptr(host.start()))
	if direction == C.CUDART_TO_HOST {
		to, from = from, to
	}
	return s.cuda.check(C.cudart_copy(s.cuda.table, to, from, C.size_t(size), direction, s.ptr))
}

// Copy starts a copy of size bytes within the device, between stretches that do not overlap.
func (s *CUDAStream) Copy(to *Allocation, toOffset int, from *Allocation, fromOffset, size int) error {
	if err := acquire(s); err != nil {
		return err
	}
	defer s.release()
	target, toErr := s.hold(to, toOffset, size)
	source, fromErr := s.hold(from, fromOffset, size)
	if err := cmp.Or(toErr, fromErr); err != nil || size == 0 {
		return err
	}
	return s.cuda.check(C.cudart_copy(s.cuda.table, target, source, C.size_t(size), C.CUDART_WITHIN_DEVICE, s.ptr))
}

// Clear starts to set size bytes on the device to zero.
func (s *CUDAStream) Clear(device *Allocation, offset, size int) error {
	if err := acquire(s); err != nil {
		return err
	}
	defer s.release()
	at, err := s.hold(device, offset, size)
	if err != nil || size == 0 {
		return err
	}
	return s.cuda.check(C.cudart_clear(s.cuda.table, at, C.size_t(size), s.ptr))
}

// hold keeps an allocation alive until the next wait, and returns the address of a stretch of it.
func (s *CUDAStream) hold(device *Allocation, offset, size int) (C.uintptr_t, error) {
	if err := acquire(device); err != nil {
		return 0, err
	}
	s.copied = append(s.copied, &device.lifetime)
	switch {
	case device.memory.HostAccessible() || device.memory.VendorID != vendorNVIDIA:
		return 0, fmt.Errorf("the allocation is in %v, and not on a CUDA device", device.memory)
	case offset < 0 || size < 0 || size > device.size-offset:
		return 0, fmt.Errorf("cannot copy %d bytes from %d on, of the %d on the device", size, offset, device.size)
	}
	return C.uintptr_t(uintptr(device.data) + uintptr(offset)), nil
}

// Wait returns when the stream's copies have ended.
func (s *CUDAStream) Wait() error {
	if err := acquire(s); err != nil {
		return err
	}
	defer s.release()
	return s.wait()
}

func (s *CUDAStream) wait() error {
	err := s.cuda.check(C.cudart_wait(s.cuda.table, s.ptr))
	for _, memory := range s.copied {
		memory.release()
	}
	clear(s.copied)
	s.copied = s.copied[:0]
	return err
}

// Close waits for the stream's copies, and releases it.
func (s *CUDAStream) Close() { closeHandle(s) }
