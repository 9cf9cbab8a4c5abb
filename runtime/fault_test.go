package runtime_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// oneBatchOf64 makes 64 requests of one row share a run.
var oneBatchOf64 = runtime.ModelConfig{Batching: runtime.BatchOn, Lanes: 1, MaxBatch: 64, MaxDelay: time.Hour}

func TestABadTokenFailsOneCallerOf64(t *testing.T) {
	m, _ := load(t, tokenModel(0), oneBatchOf64)
	const guilty = 41
	var callers errgroup.Group
	for n := range 64 {
		if n != guilty {
			callers.Go(func() error { return inferToken(t.Context(), m, n) })
		}
	}
	expectError(t, errorOf(m.Infer(t.Context(), poisonRequest()...)), runtime.ErrRunFailed)
	expectError(t, callers.Wait(), nil)
	if s := m.Stats(); s.Succeeded != 63 || s.Failed != 1 || s.Runs != 6 || s.FailedRuns != 7 || s.Restarts != 0 {
		t.Errorf("stats: %+v", s)
	}
}

func TestNaNAndInfStayInTheirOwnRow(t *testing.T) {
	m, plain := load(t, testmodel.Ranker(), oneBatchOf64)
	var callers errgroup.Group
	for n := range 64 {
		callers.Go(func() error {
			x := testmodel.Random(uint64(n), "x", 1, 256)
			if data, _ := tensor.Data[float32](x); n%8 == 0 {
				data[n] = float32([]float64{math.NaN(), math.Inf(1), math.Inf(-1)}[n%3])
				return errorOf(m.Infer(t.Context(), x))
			}
			got, err := m.Infer(t.Context(), x)
			return errors.Join(err, agreesWithPlain(plain, got, x))
		})
	}
	expectError(t, callers.Wait(), nil)
	if m.Stats().Runs != 1 {
		t.Errorf("stats: %+v", m.Stats())
	}
}

func TestAPanickingLaneIsRebuiltAndAtLastGivenUp(t *testing.T) {
	var log bytes.Buffer
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	expectError(t, err, nil)
	defer rt.Close()
	var broken atomic.Bool
	path := tokenModel(0).Write(t)
	m := loadOn(t, rt, path, beforeEachRun(oneLane, func() error {
		if broken.Load() {
			panic("injected")
		}
		return nil
	}))
	for n := range 10 { // More than a lane may fail in a row.
		broken.Store(true)
		expectError(t, inferToken(t.Context(), m, n), runtime.ErrUnavailable)
		broken.Store(false)
		expectError(t, inferToken(t.Context(), m, n), nil)
	}
	if health := rt.Health(); !health.Ready || m.Stats().Restarts != 10 {
		t.Fatalf("health: %+v, stats: %+v", health, m.Stats())
	}

	broken.Store(true)
	for n := range 20 {
		expectError(t, inferToken(t.Context(), m, n), runtime.ErrUnavailable)
	}
	if health := rt.Health(); health.Ready || !health.Devices[0].Ready || !strings.Contains(health.Models[0].Reason, "injected") {
		t.Errorf("health: %+v", health)
	}
	broken.Store(false)
	expectError(t, inferToken(t.Context(), m, 1), runtime.ErrUnavailable)
	expectError(t, m.Reload(t.Context(), path), nil)
	expectError(t, inferToken(t.Context(), m, 1), nil)
	if !rt.Health().Ready {
		t.Errorf("health after Reload: %+v", rt.Health())
	}

	expectError(t, rt.Close(), nil)
	if text := log.String(); strings.Count(text, "restarting") != 17 || strings.Count(text, "given up") != 1 || rt.Health().Ready {
		t.Errorf("health after Close: %+v; log:\n%s", rt.Health(), text)
	}
}

func TestALostDeviceFailsItsQueueAndItsHealth(t *testing.T) {
	rt, lose := open(t), make(chan struct{})
	m := loadOn(t, rt, tokenModel(0).Write(t), beforeEachRun(runtime.ModelConfig{Batching: runtime.BatchOff}, func() error {
		<-lose
		return lane.ErrDeviceLost
	}))
	futures := make([]*runtime.Future, 200)
	for n := range futures {
		futures[n], _ = m.Submit(t.Context(), tokenRequest(n)...)
	}
	close(lose)
	for n, f := range futures {
		expectError(t, awaitToken(t.Context(), f, n), runtime.ErrUnavailable)
	}
	pollUntil(t, "the device is out of service", func() bool { return !rt.Health().Devices[0].Ready })
	if rt.Health().Ready {
		t.Errorf("health: %+v", rt.Health())
	}
}

// greedyModel takes a MiB of the arena for each row, and answers y = x.
func greedyModel() testmodel.Model {
	m := testmodel.Unary("", tensor.Float32, "batch", 1)
	m.Initializers = []tensor.Tensor{tensor.Zeros("zeros", tensor.Float32, 1<<18), tensor.New("axes", []int64{1}, 1)}
	m.Nodes = []testmodel.Node{testmodel.Op("Add", "x zeros", "wide"), testmodel.Op("ReduceMax", "wide axes", "y")}
	return m
}

func TestTheArenaCapFailsOnlyWhatCannotFitAlone(t *testing.T) {
	const capMiB = 32
	for _, growth := range []alloc.Growth{alloc.GrowPowerOfTwo, alloc.GrowAsRequested} {
		for _, batching := range []runtime.Batching{runtime.BatchOn, runtime.BatchOff} {
			t.Run(fmt.Sprint(growth, batching), func(t *testing.T) {
				rt := open(t, device.Config{Cores: 4, Arena: alloc.Arena{MaxBytes: capMiB << 20, Growth: growth}})
				m := loadOn(t, rt, greedyModel().Write(t), runtime.ModelConfig{Batching: batching})
				// This may be the arena's first region, which ORT does not always give back.
				expectError(t, errorOf(m.Infer(t.Context(), testmodel.Random(0, "x", 12, 1))), nil)
				var callers errgroup.Group
				for caller := range 4 {
					callers.Go(func() error {
						// Growing sizes leave regions behind that are too small for the next.
						for _, rows := range []int{1, 3, 7, 12, 20, capMiB + 1, 28, 2} {
							x := testmodel.Random(uint64(caller), "x", rows, 1)
							got, err := m.Infer(t.Context(), x)
							if rows > capMiB && errors.Is(err, runtime.ErrTooLarge) {
								continue
							}
							// A request that is split, because its run would be long, may fit after all.
							if err != nil || rows > capMiB && batching == runtime.BatchOff || !bytes.Equal(got[0].Bytes(), x.Bytes()) {
								return errors.Join(fmt.Errorf("%d rows got %v", rows, got), err)
							}
						}
						return nil
					})
				}
				expectError(t, callers.Wait(), nil)
			})
		}
	}
}
