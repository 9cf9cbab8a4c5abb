package cudasim_test

import (
	"bytes"
	"errors"
	goruntime "runtime"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

func TestStreamCopiesAndRefuses(t *testing.T) {
	audit(t)
	goruntime.LockOSThread() // The thread ends with the test.
	cuda, err := cgo.LoadCUDA()
	succeeds(t, err)
	if failure, ok := errors.AsType[*cgo.CUDAError](cuda.SetDevice(999)); !ok || failure.Code != 101 {
		t.Errorf("selecting device 999 gave %v, want cudaErrorInvalidDevice", failure)
	}
	succeeds(t, cuda.SetDevice(gpu.Ordinal))
	arena, err := orttest.Env(t).RegisterArena(cgo.CUDAMemory(gpu.Ordinal), nil)
	succeeds(t, err)
	defer cuda.RestoreSignals()
	defer arena.Close()
	allocator, err := arena.NewAllocator()
	succeeds(t, err)
	defer allocator.Close()
	onDevice, err := allocator.Alloc(5)
	succeeds(t, err)
	heap, err := cgo.DefaultAllocator()
	succeeds(t, err)
	onHost, err := heap.Alloc(5)
	succeeds(t, err)
	defer onHost.Close()
	staging, err := cuda.NewStagingBuffer(5)
	succeeds(t, err)
	defer staging.Close()
	succeeds(t, errors.Join(staging.Lock(), staging.Lock()))
	stream, err := cuda.NewStream()
	succeeds(t, err)
	defer stream.Close()

	_, err = cuda.NewStagingBuffer(-1)
	fails(t, err, nil, "not -1 bytes")
	fails(t, stream.Upload(onDevice, staging, 6), nil, "cannot copy 6 bytes")
	fails(t, stream.Upload(onHost, staging, 5), nil, "not on a CUDA device")
	fails(t, stream.Upload(nil, staging, 5), cgo.ErrClosed)

	copy(staging.Bytes(), "hello")
	succeeds(t, errors.Join(stream.Upload(onDevice, staging, 5), stream.Wait()))
	clear(staging.Bytes())
	succeeds(t, stream.Download(staging, onDevice, 5))
	onDevice.Close() // The copy keeps it.
	if sim != nil && staging.Bytes()[0] != 0 {
		t.Error("the stand-in copied before the wait")
	}
	succeeds(t, stream.Wait())
	if !bytes.HasPrefix(staging.Bytes(), []byte("hello")) {
		t.Errorf("got %q back", staging.Bytes()[:5])
	}
	fails(t, stream.Download(staging, onDevice, 5), cgo.ErrClosed)
}
