package cudasim_test

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
)

var unbatched = runtime.ModelConfig{Batching: runtime.BatchOff}

func TestListGivesNameAndMemory(t *testing.T) {
	list, err := device.List()
	succeeds(t, err)
	for _, d := range gpus {
		got := list[d.Ordinal]
		if got.Config.Name() != d.Name() || got.Product == "" || got.MemoryBytes < 1<<28 || got.MemoryBytes > 1<<42 {
			t.Errorf("%s is listed as %+v", d.Name(), got)
		}
	}
	if sim != nil && (len(list) != 2 || list[1].Product != "Stand-in 1" || list[1].MemoryBytes != 16<<30) {
		t.Errorf("got %+v", list)
	}
}

func TestEachDeviceHasItsOwnSettings(t *testing.T) {
	auditStandIn(t)
	plain, tuned := device.CUDA(0), device.CUDA(1)
	tuned.Arena = alloc.Arena{MaxBytes: 1 << 30, Growth: alloc.GrowAsRequested}
	tuned.Options = map[string]string{"use_tf32": "1", "cudnn_conv_algo_search": "EXHAUSTIVE"}
	tuned.Spin = true
	const spin, sleep = 1, 4
	s := serve(t, tm.Tiny(), runtime.ModelConfig{}, plain, tuned)
	succeeds(t, s.rt.ShrinkArena("cuda:1"))
	for row, want := range map[string][2]int64{
		"ArenaCap": {0, 1 << 30}, "ArenaGrowth": {0, 1}, "HeuristicSearch": {1, 0}, "TF32": {0, 1}, "Shrinks": {0, 1}, "Streams": {2, 2},
		"DeviceFlags": {sleep, spin},
	} {
		if got := [2]int64{count(row, plain), count(row, tuned)}; got != want {
			t.Errorf("%s is %v, want %v", row, got, want)
		}
	}
}

func TestArenaCountsTheLanesBuffers(t *testing.T) {
	audit(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{}, gpu)
	loaded, err := s.rt.ArenaStats(gpu.Name())
	succeeds(t, err)
	succeeds(t, s.Close())
	succeeds(t, s.rt.ShrinkArena(gpu.Name()))
	closed, err := s.rt.ArenaStats(gpu.Name())
	succeeds(t, err)
	const twoLanesInputs = 2 * 64 * 64 * 4
	if loaded.InUse-closed.InUse < twoLanesInputs {
		t.Errorf("%d bytes are in use with the model, and %d without", loaded.InUse, closed.InUse)
	}
}

func TestModelRunsOnlyWhereItIsPlaced(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Devices: []string{"cuda:1"}}, device.CPU(), gpus[0], gpus[1])
	set("Runs", gpus[0], 0) // Open has tried an operator.
	before := count("Runs", gpus[1])
	s.submit(t, 50)()
	if first, second := count("Runs", gpus[0]), count("Runs", gpus[1])-before; first != 0 || second != s.Stats().Runs {
		t.Errorf("of %d runs, cuda:0 made %d and cuda:1 made %d", s.Stats().Runs, first, second)
	}
}

func TestFasterDeviceTakesMore(t *testing.T) {
	auditStandIn(t)
	slow, fast := gpus[0], gpus[1]
	s := serve(t, tm.Tiny(), runtime.ModelConfig{MaxBatch: 1}, slow, fast)
	slowBefore, fastBefore := count("Runs", slow), count("Runs", fast)
	slowUploads := count("Uploads", slow)
	releaseSlow, releaseFast := hold(t, slow), hold(t, fast)
	collect := s.submit(t, 100)
	eventually(t, "one lane computes, and the other has copied", func() bool { return count("Running", slow) == 1 && count("Uploads", slow) == slowUploads+2 })
	releaseFast()
	eventually(t, "the fast device has emptied the queue", func() bool { return s.Stats().Succeeded == 98 })
	releaseSlow()
	collect()
	if got := []int64{count("Runs", slow) - slowBefore, count("Runs", fast) - fastBefore}; !slices.Equal(got, []int64{2, 98}) {
		t.Errorf("the devices made %v runs", got)
	}
}

func TestLeasesSpreadOverDevices(t *testing.T) {
	auditStandIn(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{Lanes: 1}, gpus...)
	for range 6 {
		_, err := s.Lease(t.Context(), map[string][]int{"x": {1, 64}})
		succeeds(t, err)
	}
	if first, second := count("Streams", gpus[0]), count("Streams", gpus[1]); first != 4 || second != 4 {
		t.Errorf("the devices have %d and %d streams, want one for the lane and three for leases", first, second)
	}
}

// The stand-in takes SIGUSR1 away as it starts, as it builds a session, and at a thread's first run.
func TestSignalsStillReachGo(t *testing.T) {
	audit(t)
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGUSR1)
	defer signal.Stop(caught)
	expectSignal := func(after string) {
		succeeds(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
		select {
		case <-caught:
		case <-time.After(*patience):
			t.Fatalf("a signal was lost after %s", after)
		}
	}
	rt, err := tryOpen(t, gpu)
	succeeds(t, err)
	expectSignal("Open")
	m, err := rt.Load(t.Context(), tm.Tiny().Write(t), unbatched)
	succeeds(t, err)
	expectSignal("Load")
	_, err = m.Infer(t.Context(), row(0))
	succeeds(t, err)
	expectSignal("a run")

	defer func() {
		if recover() == nil {
			t.Error("following nil did not panic")
		}
	}()
	*nowhere++
}

var nowhere *int

func TestTensorRTAndPluginsGoAheadOfCUDA(t *testing.T) {
	for _, provider := range []cgo.Provider{{Name: "TensorRT"}, {Name: "StandInExecutionProvider", Library: "plugin.so"}} {
		t.Run(provider.Name, func(t *testing.T) {
			auditStandIn(t)
			s := serve(t, tm.Tiny(), runtime.ModelConfig{Session: runtime.SessionConfig{Providers: []cgo.Provider{provider}}}, gpus...)
			s.submit(t, 20)()
			for _, d := range gpus {
				if got := count("AheadOfCUDA", d) - 1; got != int64(d.Ordinal) {
					t.Errorf("on %s, the provider ahead of CUDA has device %d", d.Name(), got)
				}
			}
		})
	}
}

func TestTensorRTIsRefusedOnTheCPU(t *testing.T) {
	audit(t)
	rt, err := tryOpen(t, device.CPU())
	succeeds(t, err)
	_, err = rt.Load(t.Context(), tm.Tiny().Write(t), runtime.ModelConfig{Session: runtime.SessionConfig{Providers: []cgo.Provider{{Name: "TensorRT"}}}})
	fails(t, err, nil, "only GPUs in ModelConfig.Devices")
}
