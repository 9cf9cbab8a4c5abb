package runtime_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	goruntime "runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Without the flag the soaks run in miniature, and check counts but not memory. At full size:
//
//	go test ./runtime -run TestSoak -soak -v -timeout 30m
//
// LeakSanitizer needs the C++ library linked in, or it stops at ORT's first exception. It holds freed
// memory back, so resident memory means nothing under it:
//
//	go test ./runtime -run TestSoak -soak-shrink 100 -asan -ldflags='-extldflags "-Wl,--no-as-needed -lstdc++"'
var (
	soak       = flag.Bool("soak", false, "run the TestSoak tests at full size, and check memory and threads")
	soakShrink = flag.Int("soak-shrink", 0, "run the TestSoak tests at full size divided by this, as for a leak checker")
)

func soakSize(full, miniature int) int {
	switch {
	case *soak:
		return full
	case *soakShrink > 0:
		return max(full / *soakShrink, miniature)
	}
	return miniature
}

// procStatus returns a number from the kernel's account of this process. Sizes are in KiB.
func procStatus(t testing.TB, field string) (value int) {
	status, err := os.ReadFile("/proc/self/status")
	if _, rest, _ := strings.Cut(string(status), "\n"+field+":"); err == nil {
		_, err = fmt.Sscan(rest, &value)
	}
	if err != nil {
		t.Errorf("reading %s: %v", field, err)
	}
	return value
}

func TestSoakRequests(t *testing.T) {
	const samples = 500
	requests, callers := soakSize(10_000_000, 10_000), soakSize(10_000, 200)
	m := loadOn(t, open(t), tokenModel(0).Write(t), runtime.ModelConfig{Batching: runtime.BatchOn})
	var next, answered, failed, cancelled atomic.Int64
	resident, threads := make([]int, samples), make([]int, samples)
	var group errgroup.Group
	for caller := range callers {
		group.Go(func() error {
			rng := rand.New(rand.NewPCG(uint64(caller), 0))
			for n := int(next.Add(1) - 1); n < requests; n = int(next.Add(1) - 1) {
				if every := requests / samples; n%every == 0 && n/every < samples {
					resident[n/every], threads[n/every] = procStatus(t, "VmRSS"), procStatus(t, "Threads")
				}
				poisoned, cancels := rng.IntN(100) == 0, rng.IntN(10) == 0
				switch err := soakCall(m, rng, n, poisoned, cancels); {
				case err == nil && !poisoned:
					answered.Add(1)
				case poisoned && errors.Is(err, runtime.ErrRunFailed):
					failed.Add(1)
				case cancels && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)):
					cancelled.Add(1)
				default:
					return errors.Join(fmt.Errorf("request %d ended wrongly; poisoned: %v", n, poisoned), err)
				}
			}
			return nil
		})
	}
	expectError(t, group.Wait(), nil)
	expectError(t, m.Close(), nil)

	s := m.Stats()
	t.Logf("%d requests from %d callers: %d answered, %d failed, %d cancelled; mean batch %.1f",
		requests, callers, answered.Load(), failed.Load(), cancelled.Load(), s.MeanBatch())
	if s.Succeeded != answered.Load() || s.Failed != failed.Load() || s.Cancelled+s.Rejected != cancelled.Load() || s.Requests+s.Rejected != int64(requests) {
		t.Errorf("the model counted otherwise: %+v", s)
	}
	// Each figure is the median over a twentieth of the run, which spans many garbage collections.
	around := func(end int) float64 {
		return float64(slices.Sorted(slices.Values(resident[end-samples/20 : end]))[samples/40]) / 1024
	}
	first, last := around(samples/10), around(samples)
	most, allowed := slices.Max(threads), goruntime.GOMAXPROCS(0)+s.Lanes+16
	t.Logf("resident: %.1f MiB after the first tenth, %.1f MiB at the end (%+.1f%%); at most %d threads, of %d allowed",
		first, last, 100*(last/first-1), most, allowed)
	if *soak && (last > 1.05*first || most > allowed) {
		t.Error("memory grew by more than 5%, or there were too many threads")
	}
}

// soakCall makes request n by Infer or Submit. Its cancellation falls anywhere in its life.
func soakCall(m *runtime.Model, rng *rand.Rand, n int, poisoned, cancels bool) error {
	inputs, ctx := tokenRequest(n), context.Background()
	if poisoned {
		inputs = poisonRequest()
	}
	if cancels {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(time.Microsecond<<rng.IntN(16), cancel).Stop()
	}
	if n%2 == 0 {
		outputs, err := m.Infer(ctx, inputs...)
		return checkToken(n, outputs, err)
	}
	future, err := m.Submit(ctx, inputs...)
	if err != nil {
		return err
	}
	return awaitToken(context.Background(), future, n)
}

// footprint is what a process holds besides Go's own memory.
type footprint struct {
	descriptors, fileMappings int
	handles                   int64
}

func measureFootprint(t *testing.T) (held footprint, nativeKiB int) {
	descriptors, err := os.ReadDir("/proc/self/fd")
	expectError(t, err, nil)
	mappings, err := os.ReadFile("/proc/self/maps")
	expectError(t, err, nil)
	held = footprint{len(descriptors), strings.Count(string(mappings), " /"), int64(cgo.LiveHandles())}
	debug.FreeOSMemory()
	var heap goruntime.MemStats
	goruntime.ReadMemStats(&heap)
	return held, procStatus(t, "RssAnon") - int(heap.HeapSys-heap.HeapReleased+heap.StackSys)>>10
}

func TestSoakReloads(t *testing.T) {
	// Each version has a MiB of weights, so keeping even one in ten would show.
	const width, callers, allowedKiB, allowedThreads = 512, 16, 8192, 4
	reloads, path := soakSize(500, 10), filepath.Join(t.TempDir(), "model.onnx")
	// Version n answers n in every element.
	write := func(version int) {
		weights := tensor.New("w", slices.Repeat([]float32{float32(version)}, width*width), width, width)
		modelOf(specList{floatSpec("x", "batch", width)}, specList{floatSpec("y", "batch", width)},
			tensor.List{weights}, testmodel.Op("MatMul", "x w", "y")).WriteFile(t, path)
	}
	write(0)
	m := loadOn(t, open(t), path, runtime.ModelConfig{})
	x := tensor.New("x", slices.Repeat([]float32{1.0 / width}, 3*width), 3, width)
	var current atomic.Int64
	var stopped atomic.Bool
	var group errgroup.Group
	for range callers {
		group.Go(func() error {
			for !stopped.Load() {
				least := float32(current.Load())
				got, err := m.Infer(t.Context(), x)
				if err != nil {
					return err
				}
				if y, _ := tensor.Data[float32](got[0]); y[0] < least || slices.Min(y) != slices.Max(y) {
					return fmt.Errorf("answers from %v to %v under version %v", slices.Min(y), slices.Max(y), least)
				}
			}
			return nil
		})
	}
	type level struct{ descriptors, fileMappings, threads, nativeKiB int }
	var levels []level
	for version := 1; version <= reloads && !t.Failed(); version++ {
		write(version)
		if err := m.Reload(t.Context(), path); err != nil {
			t.Error(err)
		}
		current.Store(int64(version))
		if version == reloads/5 || version == reloads {
			held, nativeKiB := measureFootprint(t)
			levels = append(levels, level{held.descriptors, held.fileMappings, procStatus(t, "Threads"), nativeKiB})
		}
	}
	stopped.Store(true)
	expectError(t, group.Wait(), nil)
	if t.Failed() {
		return
	}
	s, early, late := m.Stats(), levels[0], levels[1]
	t.Logf("%d reloads, %d answers, %d failed; after a fifth %+v, at the end %+v", s.Reloads, s.Succeeded, s.Failed+s.Rejected, early, late)
	if late.descriptors != early.descriptors || late.fileMappings != early.fileMappings ||
		*soak && (late.nativeKiB > early.nativeKiB+allowedKiB || late.threads > early.threads+allowedThreads) {
		t.Error("something did not level off")
	}
}

func TestSoakSequences(t *testing.T) {
	const callers, rounds, allowedKiB = 16, 5, 16384
	if *soak && os.Getenv("MALLOC_ARENA_MAX") != "1" {
		// glibc's heaps for each thread keep tens of MiB of what steps have freed, which would hide a leak.
		cmd := orttest.Self(t.Context(), t, "-test.run=^TestSoakSequences$", "-test.v", "-soak")
		cmd.Env = append(os.Environ(), "MALLOC_ARENA_MAX=1")
		output, err := cmd.CombinedOutput()
		t.Logf("%s", output)
		expectError(t, err, nil)
		return
	}
	eachDecoder(t, 2048, func(t *testing.T, d testmodel.Decoder) {
		path, sequences := d.Model().Write(t), soakSize(100, 1)
		rt := open(t)
		m := loadOn(t, rt, path, runtime.ModelConfig{Lanes: 2})
		var levels []int
		for round := range soakSize(rounds, 1) {
			t.Run(fmt.Sprint(round), func(t *testing.T) {
				plain := orttest.Plain(t, path) // It keeps memory for each shape that it meets, so it ends with the round.
				var group errgroup.Group
				for caller := range callers {
					group.Go(func() error {
						return converse(t.Context(), m, d, plain, rand.New(rand.NewPCG(uint64(round), uint64(caller))), sequences)
					})
				}
				group.Go(func() error { return m.Reload(t.Context(), path) })
				expectError(t, group.Wait(), nil)
			})
			expectError(t, rt.ShrinkArena("cpu"), nil) // Idle regions would blur the count.
			_, nativeKiB := measureFootprint(t)
			levels = append(levels, nativeKiB)
		}
		s := m.Stats()
		t.Logf("%d steps in %d runs, %d failed, %d cancelled; native KiB after each round: %v", s.Succeeded, s.Runs, s.Failed, s.Cancelled, levels)
		if *soak && (levels[rounds-1] > levels[0]+allowedKiB || s.ArenaBytesInUse > 1<<20) {
			t.Errorf("memory did not level off; the arena has %d bytes in use", s.ArenaBytesInUse)
		}
	})
}

func TestSoakCycles(t *testing.T) {
	// The estimate wavers by 2 MiB. Cycles that kept their weights would add 100, and a leak checker finds less.
	const warmUp, allowedKiB = 20, 4096
	cycles, path := soakSize(100, 3), testmodel.Ranker().Write(t)
	cycle := func(n int) {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			m := loadOn(t, open(t), path, runtime.ModelConfig{})
			for _, rows := range []int{1, 1, 1, 200} {
				expectError(t, errorOf(m.Infer(t.Context(), testmodel.Random(0, "x", rows, 256))), nil)
			}
			lease, err := m.Lease(t.Context(), map[string][]int{"x": {1, 256}})
			expectError(t, errors.Join(err, lease.Run(t.Context())), nil) // Close must release it.
		})
	}
	goroutines := goleak.IgnoreCurrent()
	for n := range min(warmUp, cycles) {
		cycle(-1 - n)
	}
	before, nativeBefore := measureFootprint(t)
	for n := range cycles {
		cycle(n)
	}
	goleak.VerifyNone(t, goroutines)
	after, nativeAfter := measureFootprint(t)
	t.Logf("%d cycles: from %+v to %+v; native memory from %d to %d KiB", cycles, before, after, nativeBefore, nativeAfter)
	if after != before || *soak && nativeAfter > nativeBefore+allowedKiB {
		t.Error("something was left behind")
	}
}
