package lane

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/internal/gpulock"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// gpu is what a lane has on a CUDA device. All of it is used on the lane's thread alone.
type gpu struct {
	thread    *thread
	turn      *sync.Mutex
	cuda      *cgo.CUDA
	stream    *cgo.CUDAStream
	allocator *cgo.Allocator // the session's, so the arena's cap covers the lane's buffers
	runStaged func() error   // made once, so that a run allocates nothing
}

func openGPU(session *cgo.Session, ordinal int) (*gpu, error) {
	cuda, err := cgo.LoadCUDA()
	if err != nil {
		return nil, err
	}
	g := &gpu{thread: startThread(), turn: gpulock.Turn(ordinal), cuda: cuda}
	err = g.do(func() (err error) {
		if err := cuda.SetDevice(ordinal); err != nil {
			return err
		}
		if g.stream, err = cuda.NewStream(); err != nil {
			return g.settle(err)
		}
		memory := cgo.CUDAMemory(ordinal)
		memory.AllocatorType = cgo.AllocatorArena
		g.allocator, err = session.NewAllocator(memory)
		return err
	})
	if err != nil {
		g.close()
		return nil, fmt.Errorf("a lane on cuda:%d: %w", ordinal, err)
	}
	return g, nil
}

func (g *gpu) close() {
	_ = g.do(func() error {
		g.stream.Close()
		g.allocator.Close()
		return nil
	})
	g.thread.stop()
}

// do runs job on the lane's thread, while no graph is being captured.
func (g *gpu) do(job func() error) error {
	gpulock.Capture.RLock()
	defer gpulock.Capture.RUnlock()
	return g.thread.do(job)
}

// inTurn runs job, which may take memory from the arena, once the lane's copies have ended
// and the device is its alone. It leaves no kernel running.
func (g *gpu) inTurn(job func() error) error {
	g.turn.Lock()
	defer g.turn.Unlock()
	// This also reports a sticky error of the last turn, on which ORT could end the process.
	err := g.stream.Wait()
	if err == nil {
		err = job()
	}
	return g.settle(err)
}

// settle follows a failure. ORT may leave kernels running on the lane's buffers then, on
// a stream that only it knows, so this waits for the whole device. An error that a second
// wait reports again is sticky: CUDA can do no more on this device in this process.
func (g *gpu) settle(failure error) error {
	if failure == nil || errors.Is(failure, ErrDeviceLost) {
		return failure
	}
	first := g.cuda.Synchronize()
	_ = g.stream.Wait() // It lets go of the buffers of copies that were begun.
	if first == nil {
		return failure
	}
	if sticky := g.cuda.Synchronize(); sticky != nil {
		return fmt.Errorf("%w until the process restarts: %w, after: %w", ErrDeviceLost, sticky, failure)
	}
	return failure
}

// onGPU runs job on the lane's thread, and leaves the device at rest if it fails.
func (l *Lane) onGPU(job func() error) error {
	failure := l.gpu.do(job)
	if failure == nil || errors.Is(failure, ErrMismatch) {
		return failure
	}
	return l.gpu.do(func() error {
		err := l.gpu.settle(failure)
		if isOutOfMemory(err) {
			// What a large batch took must not keep its halves from fitting.
			l.plans.retireOutputs()
			l.eachPort((*port).releaseDevice)
		}
		return err
	})
}

func (l *Lane) runDirectOnGPU(inputs, given tensor.List) (results tensor.List, err error) {
	err = l.onGPU(func() (err error) {
		results, err = l.runDirect(inputs, given)
		return err
	})
	return results, err
}

// mirrored reports whether a run has p in its device buffer. RunOn's inputs and outputs
// lie in the caller's memory instead, and ORT copies them.
func (l *Lane) mirrored(p *port, t tensor.Tensor) bool {
	return p.gpu != nil && l.staged != nil && !t.IsNone()
}

// reserveDevice gives each of views that needs one a device buffer that is large enough.
func (l *Lane) reserveDevice(ports []port, views tensor.List) error {
	for i, view := range views {
		p, need := &ports[i], len(view.Bytes())
		if !l.mirrored(p, view) || p.device != nil && p.device.Len() >= need {
			continue
		}
		// The host's buffer may have grown for a run that did not fit, so its size is only a bound.
		size := min(grow(p.deviceBytes(), need), len(p.host))
		l.plans.retireOutputs()
		p.releaseDevice()
		var err error
		if p.device, err = l.gpu.allocator.Alloc(size); isOutOfMemory(err) {
			p.device, err = l.gpu.allocator.Alloc(need) // Room to grow is not worth failing for.
		}
		if err != nil {
			return fmt.Errorf("the device buffer of %q: %w", p.Name, err)
		}
	}
	return nil
}

// deviceBuffers gives the device's side of each port.
type deviceBuffers func(*port) *cgo.Allocation

func ownBuffer(p *port) *cgo.Allocation { return p.device }

// run is a call of ORT, and the device buffers that its binding lies over.
type run struct {
	session *cgo.Session
	options *cgo.RunOptions
	binding *cgo.IoBinding
	device  deviceBuffers
}

// copyAndRun copies up, runs and copies down. Only the run takes the device's turn, so the copies
// overlap other lanes' runs. ORT has drained its own stream when it returns.
func (l *Lane) copyAndRun(r run, inputs, targets tensor.List) (err error) {
	stream := l.gpu.stream
	for i, view := range inputs {
		if p := &l.inputs[i]; l.mirrored(p, view) {
			err = cmp.Or(err, stream.Upload(r.device(p), p.staging, len(view.Bytes())))
		}
	}
	if err != nil {
		return err
	}
	err = l.gpu.inTurn(func() error {
		l.stopper.restartClock()
		return r.session.RunBinding(r.options, r.binding)
	})
	if err != nil {
		return err
	}
	for i, view := range targets {
		if p := &l.outputs[i]; l.mirrored(p, view) {
			err = cmp.Or(err, stream.Download(p.staging, r.device(p), len(view.Bytes())))
		}
	}
	downloaded := stream.Wait()
	return cmp.Or(err, downloaded)
}
