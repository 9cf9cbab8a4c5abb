package alloc_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"strings"
	"sync"
	"testing"
	"weak"

	"pgregory.net/rapid"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) {
	must(orttest.Load())
	orttest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func expect(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestDescriptionsAreOnnxRuntimesOwn(t *testing.T) {
	for _, want := range []alloc.Memory{alloc.CPU(), alloc.CUDA(3), alloc.CUDAPinned(3)} {
		if got := must(alloc.Named(want.Name, want.DeviceID, want.MemoryType, want.AllocatorType)); got != want {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
	expect(t, errOf(alloc.Named("Cpu\x00", 0, 0, 0)), "NUL")
	expect(t, errOf(alloc.Named("Cuda", -1, 0, 0)), "device id")
	expect(t, errOf(alloc.Named("Abacus", 0, 0, 0)), "onnxruntime")
}

func TestHostBuffers(t *testing.T) {
	must(0, flag.Set("rapid.seed", "3"))
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 100_000).Draw(t, "size")
		b := must(alloc.NewHostBuffer(size))
		stale := must(b.Bytes())
		if uintptr(b.Pointer())%64 != 0 || len(stale) != size || cap(stale) != size {
			t.Fatalf("got %d of %d bytes at %p", len(stale), cap(stale), b.Pointer())
		}
		v := must(b.NewValue(tensor.Uint8, size))
		defer v.Close()
		b.Close()
		b.Close()
		stale[size-1] = 7
		if must(v.Tensor("")).Bytes()[size-1] != 7 || b.Pointer() != nil || !errors.Is(errOf(b.Bytes()), cgo.ErrClosed) {
			t.Fatal("a closed buffer must refuse, while its views and values stay valid")
		}
	})
	b := must(alloc.NewHostBuffer(8))
	defer b.Close()
	expect(t, errOf(b.Tensor("x", tensor.Float32, 3)), "needs 12 bytes")
	expect(t, errOf(b.NewValue(tensor.Float32, 3)), "needs 12 bytes")
	expect(t, errOf(alloc.NewHostBuffer(-1)), "256 GiB")
	expect(t, errOf(alloc.NewHostBuffer(1<<50)), "256 GiB")
}

func TestForgottenHostBufferIsCollected(t *testing.T) {
	watch := weak.Make(&must(must(alloc.NewHostBuffer(4096)).Bytes())[0])
	for tries := 1000; watch.Value() != nil; tries-- {
		runtime.GC()
		if tries == 0 {
			t.Fatal("it is still pinned")
		}
	}
}

func TestAllocationIsFreedOnceAndLast(t *testing.T) {
	session := must(orttest.Env(t).NewSessionFromBytes(t.Context(), testmodel.Tiny().Bytes(), cgo.SessionOptions{IntraOpThreads: 1}))
	a, watcher := must(alloc.ForSession(session, alloc.CPU())), must(alloc.ForSession(session, alloc.CPU()))
	defer watcher.Close()
	expect(t, errOf(alloc.ForSession(session, alloc.CUDA(0))), "Cuda:0")
	expect(t, errOf(a.Alloc(-1)), "size must be")
	before := must(watcher.Stats())
	b := must(a.Alloc(4096))
	v := must(b.NewValue(tensor.Int32, 1024))
	for _, closer := range []func(){session.Close, a.Close, b.Close, b.Close} {
		closer()
		if got := must(watcher.Stats()).Diff(before)["InUse"]; got != 4096 {
			t.Errorf("%d bytes in use while a value needs 4096", got)
		}
	}
	v.Close()
	if got := must(watcher.Stats()).InUse; got != before.InUse {
		t.Errorf("%d bytes in use, want %d", got, before.InUse)
	}
}

func TestDefaultAllocatorIsNeverReleased(t *testing.T) {
	a := must(alloc.Default())
	a.Close()
	empty := must(a.Alloc(0))
	defer empty.Close()
	if stats := must(a.Stats()); len(stats.Counters) != 0 || len(must(empty.Bytes())) != 0 || a.Memory() != alloc.CPU() {
		t.Errorf("got %+v from %#v", stats, a.Memory())
	}
}

func TestDiffListsSharedIntegersThatChanged(t *testing.T) {
	earlier := alloc.Stats{Counters: map[string]string{"up": "1", "down": "9", "same": "4", "gone": "1", "word": "a"}}
	later := alloc.Stats{Counters: map[string]string{"up": "3", "down": "2", "same": "4", "new": "1", "word": "5"}}
	if got := later.Diff(earlier); !maps.Equal(got, map[string]int64{"up": 2, "down": -7}) {
		t.Errorf("got %v", got)
	}
}

func TestArenaSettings(t *testing.T) {
	for want, arena := range map[string]alloc.Arena{
		"unknown arena key": {Options: map[string]int{"max_memory": 0}},
		"NUL":               {Options: map[string]int{"max_mem\x00": 1}},
		"give it once":      {MaxBytes: 1, Options: map[string]int{"max_mem": 2}},
		"not -1":            {MaxBytes: -1},
		"0 to 1,":           {Growth: 2},
		"0 to 2147483647":   {FirstChunkBytes: 1 << 31},
	} {
		expect(t, errOf(alloc.Register(orttest.Env(t), alloc.CPU(), arena)), want)
	}
	capped := alloc.Arena{MaxBytes: 1 << 40}
	if !capped.Equal(alloc.Arena{Options: map[string]int{"max_mem": 1 << 40}}) || capped.Equal(alloc.Arena{}) || capped.Validate() != nil {
		t.Errorf("%v is misjudged", capped)
	}
}

func TestArenaIsSharedCappedAndCounted(t *testing.T) {
	env, settings := orttest.Env(t), alloc.Arena{MaxBytes: 8 << 20, FirstChunkBytes: 2 << 20}
	first, second := must(alloc.Register(env, alloc.CPU(), settings)), must(alloc.Register(orttest.Env(t), alloc.CPU(), alloc.Arena{}))
	first.Close()
	first.Close()
	expect(t, first.Shrink(), "closed")
	expect(t, errOf(alloc.Register(env, alloc.CPU(), alloc.Arena{MaxBytes: 1})), "is in use")
	a := must(second.NewAllocator())
	defer a.Close()
	must(a.Alloc(100)).Close()
	expect(t, errOf(a.Alloc(9<<20)), "9437184")
	if stats := must(second.Stats()); stats.Limit != 8<<20 || stats.TotalAllocated != 2<<20 || stats.NumAllocs != 1 {
		t.Errorf("got %+v", stats)
	}
	second.Close()
	third := must(alloc.Register(env, alloc.CPU(), alloc.Arena{MaxBytes: 1 << 20}))
	defer third.Close()
	if stats := must(third.Stats()); stats.Limit != 1<<20 || stats.NumAllocs != 0 {
		t.Errorf("got %+v from a new arena", stats)
	}
}

func TestShrinkWhileSessionsRun(t *testing.T) {
	env, model := orttest.Env(t), testmodel.Tiny()
	arena := must(alloc.Register(env, alloc.CPU(), alloc.Arena{Growth: alloc.GrowAsRequested}))
	defer arena.Close()
	opts := cgo.SessionOptions{IntraOpThreads: 1, Config: map[string]string{cgo.UseSharedArenas: "1"}}
	session := must(env.NewSessionFromBytes(t.Context(), model.Bytes(), opts))
	var wg sync.WaitGroup
	for worker := range 3 {
		wg.Go(func() {
			for rows := 1; rows < 60; rows++ {
				x := testmodel.Random(uint64(worker), "x", rows, 64)
				want := tensor.New("y", testmodel.EvalMLP(model, must(tensor.Data[float32](x))), rows, 1)
				got, err := session.Run(t.Context(), tensor.List{x}, nil)
				if err = errors.Join(err, arena.Shrink(), orttest.Compare(got, tensor.List{want}, 1e-5, 1e-4)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	session.Close()
	must(0, arena.Shrink())
	if stats := must(arena.Stats()); stats.TotalAllocated != 0 || stats.NumArenaShrinkages == 0 {
		t.Errorf("got %+v, want all given back", stats)
	}
}

func TestALargeFirstAllocationCanBeGivenBack(t *testing.T) {
	arena := must(alloc.Register(orttest.Env(t), alloc.CPU(), alloc.Arena{}))
	defer arena.Close()
	a := must(arena.NewAllocator())
	defer a.Close()
	before := must(a.Stats())
	must(a.Alloc(64 << 20)).Close()
	if changes := must(a.Stats()).Diff(before); changes["NumAllocs"] != 1 || changes["TotalAllocated"] != 64<<20 {
		t.Errorf("the allocation changed %v", changes)
	}
	if err := arena.Shrink(); err != nil || must(a.Stats()).TotalAllocated != 1<<20 {
		t.Errorf("shrunk to %+v: %v", must(a.Stats()), err)
	}
}
