package cudasim_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const illegalAddress = 700 // a sticky cudaError_t

// The stand-in counts it as a misuse to touch a failed run's buffers before a wait.
func TestFailedRunLeavesTheLaneUsable(t *testing.T) {
	audit(t)
	model := graph([]tensor.Spec{floats("x", 6), tm.Spec("host_shape", tensor.Int64, 2)}, []tensor.Spec{floats("y", "a", "b")},
		tm.Op("Neg", "x", "minus"), tm.Op("Reshape", "minus host_shape", "y"))
	s := serve(t, model, runtime.ModelConfig{Batching: runtime.BatchOff, Lanes: 1}, gpu)
	for i := range uint64(5) {
		succeeds(t, s.check(t.Context(), tm.Random(i, "x", 6), tensor.New("host_shape", []int64{2, 3}, 2)))
		fails(t, s.check(t.Context(), tm.Random(i, "x", 6), tensor.New("host_shape", []int64{5, 5}, 2)), runtime.ErrRunFailed, "Reshape")
	}
	if !s.rt.Health().Ready || s.Stats().Restarts != 0 {
		t.Errorf("a bad request harmed the device: %+v", s.rt.Health())
	}
}

func TestOutOfMemorySplitsTheBatch(t *testing.T) {
	t.Run("arena", func(t *testing.T) { testOutOfMemory(t, 0) })
	t.Run("cuBLAS", func(t *testing.T) { testOutOfMemory(t, 1) })
}

func testOutOfMemory(t *testing.T, inCuBLAS int64) {
	auditStandIn(t)
	set("CuBLASOutOfMemory", gpu, inCuBLAS)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpu)
	const rowBytes = 64 * 4
	set("MaxRunBytes", gpu, 8*rowBytes)
	release := hold(t, gpu)
	collect := s.submit(t, 100)
	release()
	collect()
	if stats := s.Stats(); stats.FailedRuns == 0 || stats.Failed != 0 || stats.Restarts != 0 {
		t.Errorf("want batches that failed and were split, got %+v", stats)
	}
	fails(t, s.check(t.Context(), tm.Random(0, "x", 9, 64)), runtime.ErrTooLarge, "out of memory")
	succeeds(t, s.check(t.Context(), row(0)))
}

// Rounding up must not turn a request that fits into one that does not.
func TestRequestThatFitsOnlyWithoutFiller(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpu)
	set("MaxRunBytes", gpu, 10*64*4)
	succeeds(t, s.check(t.Context(), tm.Random(0, "x", 9, 64)))
}

func TestArenaCapFailsOnlyWhatCannotFit(t *testing.T) {
	audit(t)
	capped := gpu
	capped.Arena.MaxBytes = 16 << 20
	s := serve(t, tm.Unary("Neg", tensor.Float32, "n"), runtime.ModelConfig{Batching: runtime.BatchOff, Lanes: 1}, capped)
	small := tm.Random(0, "x", 1000)
	for range 2 {
		fails(t, s.check(t.Context(), tensor.Zeros("x", tensor.Float32, 5<<20)), runtime.ErrTooLarge, "raise the arena's cap")
		for range 3 {
			succeeds(t, s.check(t.Context(), small))
		}
	}
}

func TestFailedRequestsBuffersLeaveRoomForTheNext(t *testing.T) {
	auditStandIn(t)
	capped := gpu
	capped.Arena.MaxBytes = 16 << 10
	s := serve(t, tm.Unary("Neg", tensor.Float32, "n"), runtime.ModelConfig{Batching: runtime.BatchOff, Lanes: 1}, capped)
	set("MaxRunBytes", gpu, 8<<10)
	fails(t, s.check(t.Context(), tm.Random(0, "x", 3<<10)), runtime.ErrTooLarge)
	for i := range uint64(3) {
		succeeds(t, s.check(t.Context(), tm.Random(i, "x", 2<<10))) // With its output, this is the whole cap.
	}
}

func TestStickyErrorMovesWorkToOtherDevices(t *testing.T) {
	for name, others := range map[string]device.Config{"GPU": device.CUDA(0), "CPU": device.CPU()} {
		t.Run(name, func(t *testing.T) {
			auditStandIn(t)
			s := serve(t, tm.Tiny(), runtime.ModelConfig{MaxBatch: 4}, gpu, others)
			release := hold(t, gpu)
			var collectors []func()
			uploads := count("Uploads", gpu)
			eventually(t, "both of its lanes hold a batch", func() bool {
				collectors = append(collectors, s.submit(t, 40))
				return count("Running", gpu) == 1 && count("Uploads", gpu) == uploads+2
			})
			set("StickyInRun", gpu, illegalAddress)
			release()
			for _, collect := range collectors {
				collect()
			}
			eventually(t, "its lanes have ended", func() bool { return count("Streams", gpu) == 0 })
			if h := s.rt.Health(); !h.Ready || h.Devices[0].Ready || !h.Devices[1].Ready || !strings.Contains(h.Devices[0].Reason, "illegal memory access") {
				t.Errorf("health: %+v", h)
			}

			runs := count("Runs", gpu)
			lease, err := s.Lease(t.Context(), map[string][]int{"x": {1, 64}})
			succeeds(t, err)
			succeeds(t, lease.Run(t.Context()))
			succeeds(t, s.Reload(t.Context(), s.path))
			s.submit(t, 40)()
			if count("Runs", gpu) != runs {
				t.Error("the lost device was used again")
			}
		})
	}
}

func TestACrowdOutlivesALostDevice(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpus...)
	var callers errgroup.Group
	for caller := range 256 {
		callers.Go(func() error {
			results := make([]tensor.List, 12)
			for i := range results {
				if caller == 0 && i == len(results)/2 {
					set("StickyInRun", gpu, illegalAddress)
				}
				var err error
				if results[i], err = s.Infer(t.Context(), row(caller+i)); err != nil {
					return err
				}
			}
			for i, got := range results {
				if err := s.judge(got, row(caller+i)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	succeeds(t, callers.Wait())
	if stats := s.Stats(); stats.Succeeded != 256*12 || stats.Queued != 0 {
		t.Errorf("stats: %+v", stats)
	}
}

func TestLosingTheLastDeviceEndsEveryRequest(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{MaxBatch: 2}, gpu)
	release := hold(t, gpu)
	var futures []*runtime.Future
	for i := range 30 {
		future, err := s.Submit(t.Context(), row(i))
		succeeds(t, err)
		futures = append(futures, future)
	}
	set("Sticky", gpu, illegalAddress)
	release()
	for _, future := range futures {
		_, err := future.Await(t.Context())
		fails(t, err, runtime.ErrUnavailable, "until the process restarts")
	}
	fails(t, s.check(t.Context(), row(0)), runtime.ErrUnavailable)
	_, err := s.rt.Load(t.Context(), s.path, runtime.ModelConfig{})
	fails(t, err, runtime.ErrUnavailable, "until the process restarts")
	if s.rt.Health().Ready {
		t.Error("the runtime is ready without a device")
	}
}

func TestRequestThatLosesTwoDevicesIsNotQueuedAgain(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpus...)
	for _, d := range gpus {
		set("StickyInRun", d, illegalAddress)
	}
	err := s.check(t.Context(), row(0))
	fails(t, err, runtime.ErrUnavailable, "device is lost")
	// Only the queue says that no device is left.
	if strings.Contains(err.Error(), "no device left") || count("Sticky", gpus[0]) == 0 || count("Sticky", gpus[1]) == 0 {
		t.Errorf("want the error of its second run, got %v", err)
	}
}

func TestLoadReportsALostDevice(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{}, gpu)
	set("Sticky", gpu, illegalAddress)
	_, err := s.rt.Load(t.Context(), s.path, runtime.ModelConfig{})
	fails(t, err, nil, "device is lost")
	if h := s.rt.Health(); h.Ready || h.Devices[0].Ready {
		t.Errorf("health: %+v", h)
	}
	fails(t, s.check(t.Context(), row(0)), runtime.ErrUnavailable)
}

func TestLeaseReportsALostDevice(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{}, gpu)
	lease, err := s.Lease(t.Context(), map[string][]int{"x": {1, 64}})
	succeeds(t, err)
	set("Sticky", gpu, illegalAddress)
	fails(t, lease.Run(t.Context()), runtime.ErrUnavailable, "device is lost")
	if len(lease.Outputs()) != 0 || s.rt.Health().Devices[0].Ready {
		t.Errorf("outputs %v, health %+v", lease.Outputs(), s.rt.Health())
	}
}

func TestFailedCopyGivesNoStaleAnswer(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpu)
	succeeds(t, s.check(t.Context(), row(0)))
	set("FailCopies", gpu, 1) // The lane's second try hides one.
	succeeds(t, s.check(t.Context(), row(1)))
	set("FailCopies", gpu, 2)
	fails(t, s.check(t.Context(), row(2)), runtime.ErrRunFailed, "cudaError1")
	succeeds(t, s.check(t.Context(), row(3)))
}

func TestSystemThatLocksNoPages(t *testing.T) {
	auditStandIn(t)
	set("RefuseLocks", gpu, 1)
	serve(t, tm.Tiny(), runtime.ModelConfig{}, gpu).submit(t, 50)()
	if count("PageableCopies", gpu) == 0 {
		t.Error("the stand-in did not refuse")
	}
}

func TestCancelledRunLeavesTheLaneUsable(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpu)
	release := hold(t, gpu)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	future, err := s.Submit(ctx, row(0))
	succeeds(t, err)
	eventually(t, "it runs", func() bool { return count("Running", gpu) == 1 })
	cancel()
	_, err = future.Await(t.Context())
	fails(t, err, context.Canceled)
	release()
	s.submit(t, 20)()
}

func TestErrorsNameCauseAndCure(t *testing.T) {
	for _, c := range []struct {
		fault   string
		value   int64
		phrases []string
	}{
		{"DriverMissing", 1, []string{"no NVIDIA driver was found", "install one"}},
		{"DriverError", 35, []string{"only up to 12.4", "update it"}},
		{"DriverError", 100, []string{"sees no GPU", "CUDA_VISIBLE_DEVICES"}},
		{"DriverError", 803, []string{"cannot start", "reboot"}},
		{"CuDNNMissingAtLoad", 1, []string{"libcudnn.so.9", "install cuDNN 9"}},
		{"NoKernelImage", 1, []string{"no code for the GPU", "compute capability"}},
		{"CuDNNMissingAtRun", 1, []string{"cuDNN is unavailable", "install cuDNN 9"}},
	} {
		t.Run(fmt.Sprint(c.fault, c.value), func(t *testing.T) {
			auditStandIn(t)
			_, err := cgo.LoadCUDA()
			succeeds(t, err)
			set(c.fault, gpus[0], c.value)
			// The CPU is listed too, and must not take over in silence.
			rt, err := tryOpen(t, device.CPU(), gpus[0])
			if err == nil {
				_, err = rt.Load(t.Context(), smallResNet.Model(1).Write(t), unbatched) // Nothing warms it.
			}
			fails(t, err, nil, append(c.phrases, "device cuda:0")...)
		})
	}
}

func TestNoSuchOrdinal(t *testing.T) {
	audit(t)
	_, err := tryOpen(t, gpu, device.CUDA(999))
	fails(t, err, nil, "cuda:999", "no such GPU", "device.List")
}

func TestUnknownOptionFailsOpen(t *testing.T) {
	audit(t)
	mistyped := gpu
	mistyped.Options = map[string]string{"use_tf33": "1"}
	_, err := tryOpen(t, mistyped)
	fails(t, err, nil, gpu.Name(), "Unknown provider option")
}

func TestLaneRefusesASessionWithGraphs(t *testing.T) {
	auditStandIn(t)
	options := cgo.SessionOptions{Providers: []cgo.Provider{{Name: cgo.CUDAProvider, Options: map[string]string{"enable_cuda_graph": "1"}}}}
	session, err := orttest.Env(t).NewSession(t.Context(), tm.Tiny().Write(t), options)
	succeeds(t, err)
	defer session.Close()
	_, err = lane.New(session, lane.Config{})
	fails(t, err, nil, "ignores a lane's bindings")
}
