package alloc_test

import (
	"context"
	"fmt"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func ExampleMemory() {
	for _, memory := range []alloc.Memory{alloc.CPU(), alloc.CUDA(1), alloc.CUDAPinned(1)} {
		fmt.Println(memory, memory.HostAccessible())
	}
	// Output:
	// Cpu:0 true
	// Cuda:1 false
	// CudaPinned:1 true
}

func ExampleArena() {
	cpu := device.CPU()
	cpu.Arena = alloc.Arena{MaxBytes: 512 << 20, Growth: alloc.GrowAsRequested}
	rt, err := runtime.Open(context.Background(), runtime.Config{Download: true, Devices: []device.Config{cpu}})
	if err != nil {
		panic(err)
	}
	defer rt.Close()

	stats, err := rt.ArenaStats("cpu")
	fmt.Println(stats.Limit>>20, "MiB", err)
	// Output: 512 MiB <nil>
}

func ExampleAllocator_NewTensor() {
	rt, err := runtime.Open(context.Background(), runtime.Config{Download: true}) // loads ONNX Runtime
	if err != nil {
		panic(err)
	}
	defer rt.Close()

	allocator, err := alloc.Default()
	if err != nil {
		panic(err)
	}
	value, err := allocator.NewTensor(tensor.Float32, 2, 3)
	if err != nil {
		panic(err)
	}
	defer value.Close()
	fmt.Println(value.View("x"))
	fmt.Println(alloc.MemoryOf(value))
	// Output:
	// "x" float32[2 3] <nil>
	// Cpu:0 <nil>
}

func ExampleForSession() {
	ctx := context.Background()
	library, err := cgo.Load("/opt/onnxruntime/lib/libonnxruntime.so")
	if err != nil {
		panic(err)
	}
	env, err := library.NewEnv(nil)
	if err != nil {
		panic(err)
	}
	defer env.Close()
	session, err := env.NewSession(ctx, "model.onnx", cgo.SessionOptions{IntraOpThreads: 1})
	if err != nil {
		panic(err)
	}
	defer session.Close()

	allocator, err := alloc.ForSession(session, alloc.CPU())
	if err != nil {
		panic(err)
	}
	defer allocator.Close()
	fmt.Println(allocator.Stats())
}

// One buffer serves every batch size that fits.
func ExampleNewHostBuffer() {
	buffer, err := alloc.NewHostBuffer(1024)
	if err != nil {
		panic(err)
	}
	defer buffer.Close()

	for _, rows := range []int{1, 2} {
		view, err := buffer.Tensor("ids", tensor.Int64, rows, 2)
		if err != nil {
			panic(err)
		}
		ids, err := tensor.Data[int64](view)
		if err != nil {
			panic(err)
		}
		ids[len(ids)-1] = 42
		fmt.Println(ids)
	}
	// Output:
	// [0 42]
	// [0 42 0 42]
}

// Register without settings joins the arena that a runtime's sessions draw from.
func ExampleRegister() {
	rt, err := runtime.Open(context.Background(), runtime.Config{Download: true})
	if err != nil {
		panic(err)
	}
	defer rt.Close()
	env, err := cgo.Loaded().NewEnv(nil)
	if err != nil {
		panic(err)
	}
	defer env.Close()

	arena, err := alloc.Register(env, alloc.CPU(), alloc.Arena{})
	if err != nil {
		panic(err)
	}
	defer arena.Close()
	allocator, err := arena.NewAllocator()
	if err != nil {
		panic(err)
	}
	defer allocator.Close()
	buffer, err := allocator.Alloc(4096)
	if err != nil {
		panic(err)
	}
	defer buffer.Close()

	stats, err := rt.ArenaStats("cpu")
	fmt.Println(stats.InUse, err)
	// Output: 4096 <nil>
}

func ExampleStats_Diff() {
	// Snapshots come from Allocator.Stats, SharedArena.Stats or Runtime.ArenaStats.
	before := alloc.Stats{Counters: map[string]string{"InUse": "0", "NumAllocs": "7", "Limit": "-1"}}
	after := alloc.Stats{Counters: map[string]string{"InUse": "4096", "NumAllocs": "8", "Limit": "-1"}}
	fmt.Println(after.Diff(before))
	// Output: map[InUse:4096 NumAllocs:1]
}
