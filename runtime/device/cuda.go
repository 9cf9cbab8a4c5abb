package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/cudamodel"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/gpulock"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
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
	if err := s.inTurn(func() error { return cmp.Or(s.cuda.SetDevice(s.config.Ordinal), s.cuda.SetSpin(s.config.Spin)) }); err != nil {
		return fmt.Errorf("the GPU cannot be used (%w); check in nvidia-smi that it has memory free, and that no other process has it exclusively", err)
	}
	cgo.LoadCUDAWheels()
	err = s.inTurn(func() (err error) {
		if err := s.env.CheckProvider(s.provider(false)); err != nil {
			return cudalibs.Explain(err)
		}
		s.arena, err = alloc.Register(s.env, alloc.CUDA(s.config.Ordinal), s.config.Arena)
		return err
	})
	if err != nil {
		return err
	}
	// A build without code for this GPU makes sessions, and fails only when it starts a kernel.
	return s.tryOperator(context.Background(), "Neg", "x")
}

// tryOperator runs one operator on the GPU, on a tensor x of one element.
func (s *Supervisor) tryOperator(ctx context.Context, op string, inputs ...string) error {
	const opset = 13
	x := tensor.New("x", []float32{1}, 1, 1, 1, 1)
	graph := onnxfile.Graph{
		Name: op, Nodes: []*onnxfile.Node{{OpType: op, Inputs: inputs, Outputs: []string{"y"}}},
		Inputs: []tensor.Spec{{Name: "x", Type: x.Type(), Shape: x.Shape()}}, Outputs: []tensor.Spec{{Name: "y", Type: x.Type(), Shape: x.Shape()}},
	}
	// Its arena is its own, so that it leaves no region in the device's.
	options := cgo.SessionOptions{IntraOpThreads: 1, Providers: []cgo.Provider{s.provider(false)}, DisableCPUArena: true, LogLevel: cgo.LogFatal}
	var trial *cgo.Session
	err := s.inTurn(func() (err error) {
		trial, err = s.env.NewSessionFromBytes(ctx, graph.Encode(opset), options)
		return err
	})
	s.cuda.RestoreSignals()
	if err != nil {
		return cudalibs.Explain(s.checkForLoss(err))
	}
	defer s.release(trial.Close)
	l, err := lane.New(trial, lane.Config{})
	if err != nil {
		return err
	}
	defer l.Close()
	if _, err := l.RunOn(ctx, tensor.List{x}, nil); err != nil {
		return fmt.Errorf("trying a %s: %w", op, err)
	}
	return nil
}

// inTurn runs job, which may take memory from the device's arena, while no lane computes on a GPU.
func (s *Supervisor) inTurn(job func() error) error {
	if !s.OnGPU() {
		return job()
	}
	return gpulock.InTurn(s.config.Ordinal, job)
}

// release frees something of the device's, while no graph is being captured.
func (s *Supervisor) release(free func()) {
	if s.OnGPU() {
		gpulock.Capture.RLock()
		defer gpulock.Capture.RUnlock()
	}
	free()
}

// checkForLoss adds to a failure outside the lanes that the GPU is lost, if it is.
func (s *Supervisor) checkForLoss(failure error) error {
	if failure == nil {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return s.inTurn(func() error {
		_ = s.cuda.SetDevice(s.config.Ordinal) // Open has done the same.
		// Only a sticky error is reported twice.
		if first, sticky := s.cuda.Synchronize(), s.cuda.Synchronize(); first != nil && sticky != nil {
			return fmt.Errorf("%w until the process restarts: %w, after: %w", lane.ErrDeviceLost, sticky, failure)
		}
		return failure
	})
}

func (s *Supervisor) provider(tf32 bool) cgo.Provider {
	options := map[string]string{
		"device_id": strconv.Itoa(s.config.Ordinal),
		// ORT's default times every algorithm of every convolution, at each new shape.
		"cudnn_conv_algo_search": "HEURISTIC",
		// TF32 keeps 10 bits of a float's 23, so an answer would depend on its batch and device.
		"use_tf32": "0",
	}
	if tf32 {
		options["use_tf32"] = "1"
	}
	maps.Copy(options, s.config.Options)
	return cgo.Provider{Name: cgo.CUDAProvider, Options: options}
}

// withProviders adds the device's provider to those that configure lists. On a GPU, TensorRT and
// plugins go ahead of it, since it would leave them no operator.
func (s *Supervisor) withProviders(configure func(*cgo.SessionOptions) error, needs cudamodel.Needs) func(*cgo.SessionOptions) error {
	return func(options *cgo.SessionOptions) error {
		if configure != nil {
			if err := configure(options); err != nil {
				return err
			}
		}
		var ahead, behind []cgo.Provider
		for _, p := range options.Providers {
			switch isTensorRT := p.FullName() == cgo.TensorRTProvider; {
			case isTensorRT && !s.OnGPU():
				return errors.New("TensorRT cannot run on the CPU; list device.CUDA in Config.Devices, and only GPUs in ModelConfig.Devices")
			case isTensorRT || p.Library != "":
				own := map[string]string{}
				maps.Copy(own, p.Options)
				own["device_id"] = strconv.Itoa(s.config.Ordinal)
				ahead = append(ahead, cgo.Provider{Name: p.Name, Options: own, Library: p.Library})
			default:
				behind = append(behind, p)
			}
		}
		if s.OnGPU() {
			// Without TF32, ORT denies tensor cores to convolutions of every type.
			options.Providers = slices.Concat(ahead, []cgo.Provider{s.provider(needs.Convolves && needs.HalfOnly)}, behind)
			// Host memory comes from the CPU device's arena if there is one, or else from the
			// C heap, and never from an arena of the session's own, which nothing would shrink.
			options.DisableCPUArena = true
			// On CUDA, the fused operator reads beyond its table of positions for a text that is too long.
			const disabled = "optimization.disable_specified_optimizers"
			options.Config[disabled] = strings.TrimPrefix(options.Config[disabled]+";EmbedLayerNormFusion", ";")
		}
		return nil
	}
}

// tuneForGPU changes what a lane's executor does by default, which suits the CPU.
func (p *Placement) tuneForGPU(cfg *executor.Config) {
	queue := p.service.Queue
	cfg.DirectBytes = gpuDirectBytes
	cfg.RoundRows = rowBuckets(queue.MaxRows).round
	if p.needs.Convolves && p.graphs.count == 0 {
		round := cfg.RoundRows
		cfg.RoundRows = func(rows int) int { return p.steady.round(round(rows)) }
	}
	cfg.RoundLength = lengthBuckets(queue.Layout, p.needs.Tables).round
	cfg.Rescue = func(r *sched.Request) bool { return queue.Return(r, p.supervisor.cores) }
}
