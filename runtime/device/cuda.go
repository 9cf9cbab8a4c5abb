package device

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/sched"
)

const (
	// gpuRuns lets one lane copy while another computes.
	gpuRuns = 2
	// gpuTokens is 64 rows of 256 tokens: a GPU needs far more than a core to be busy.
	gpuTokens = 16384
	// gpuDirectBytes is the size from which a lone request is left for ORT to copy, so
	// that one outlier does not leave a lane holding that much locked and device memory.
	gpuDirectBytes = 64 << 20
)

// OnGPU reports whether the device is a GPU.
func (s *Supervisor) OnGPU() bool { return s.config.Kind == KindCUDA }

// openGPU checks, from the ground up, what the device needs, so that the error names the first thing missing.
func (s *Supervisor) openGPU(library *cgo.Library) (err error) {
	if !slices.Contains(library.Providers(), cgo.CUDAProvider) {
		return fmt.Errorf("this process uses a build of ONNX Runtime for the CPU only, %s, and cannot load a second; "+
			"name a GPU build in Config.Library, or set Download and list the GPU in the process's first Open", library.Path())
	}
	if s.cuda, err = cgo.LoadCUDA(); err != nil {
		return err
	}
	defer s.cuda.RestoreSignals()
	devices, err := s.cuda.Devices()
	if err != nil {
		return err
	}
	if s.config.Ordinal >= len(devices) {
		return fmt.Errorf("there is no such GPU: the process sees %d, counted from 0; choose one from device.List, or check CUDA_VISIBLE_DEVICES", len(devices))
	}
	runtime.LockOSThread() // Shrinking the arena is a run, and ORT keeps a stream for each thread that runs.
	if err := s.cuda.SetDevice(s.config.Ordinal); err != nil {
		return fmt.Errorf("the GPU cannot be used (%w); check in nvidia-smi that it has memory free, and that no other process has it exclusively", err)
	}
	if err := s.env.CheckProvider(s.provider()); err != nil {
		return cudalibs.Explain(err)
	}
	s.arena, err = alloc.Register(s.env, alloc.CUDA(s.config.Ordinal), s.config.Arena)
	return err
}

func (s *Supervisor) provider() cgo.Provider {
	options := map[string]string{
		"device_id": strconv.Itoa(s.config.Ordinal),
		// ORT's default times every algorithm of every convolution, at each new shape.
		"cudnn_conv_algo_search": "HEURISTIC",
		// TF32 keeps 10 bits of a float's 23, so an answer would depend on its batch and device.
		"use_tf32": "0",
	}
	maps.Copy(options, s.config.Options)
	return cgo.Provider{Name: cgo.CUDAProvider, Options: options}
}

// onProvider puts the GPU ahead of whatever configure adds.
func (s *Supervisor) onProvider(configure func(*cgo.SessionOptions) error) func(*cgo.SessionOptions) error {
	return func(options *cgo.SessionOptions) error {
		options.Providers = append(options.Providers, s.provider())
		// Host memory comes from the CPU device's arena if there is one, or else from the
		// C heap, and never from an arena of the session's own, which nothing would shrink.
		options.DisableCPUArena = true
		if configure == nil {
			return nil
		}
		return configure(options)
	}
}

// tuneForGPU changes what a lane's executor does by default, which suits the CPU.
func (p *Placement) tuneForGPU(cfg *executor.Config) {
	queue, sizes := p.service.Queue, buckets(p.service.Queue.MaxRows)
	cfg.DirectBytes = gpuDirectBytes
	cfg.RoundRows = func(rows int) int {
		if at, _ := slices.BinarySearch(sizes, rows); at < len(sizes) {
			return sizes[at]
		}
		return rows
	}
	cfg.Rescue = func(r *sched.Request) bool { return queue.Return(r, p.supervisor.cores) }
}

// buckets lists the rows that a GPU's batches are filled up to, since each new shape
// costs it a choice of kernels. From 16 on, at most a third of a batch is filler.
func buckets(maxRows int) []int {
	var sizes []int
	for rows := 1; rows < maxRows; rows *= 2 {
		sizes = append(sizes, rows)
		if between := rows * 3 / 2; rows >= 16 && between < maxRows {
			sizes = append(sizes, between)
		}
	}
	return append(sizes, maxRows)
}
