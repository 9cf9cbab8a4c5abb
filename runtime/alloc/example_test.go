package alloc_test

import (
	"context"
	"fmt"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testmodel"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// In these examples ONNX Runtime is loaded, and must panics on an error.
var model = testmodel.Tiny().Bytes()

func ExampleMemory() {
	for _, memory := range []alloc.Memory{alloc.CPU(), alloc.CUDA(1), alloc.CUDAPinned(1)} {
		fmt.Println(memory, memory.HostAccessible())
	}
	// Output:
	// Cpu:0 true
	// Cuda:1 false
	// CudaPinned:1 true
}

func ExampleAllocator_NewTensor() {
	allocator := must(alloc.Default())
	value := must(allocator.NewTensor(tensor.Float32, 2, 3))
	defer value.Close()
	fmt.Println(must(value.View("x")), "in", must(alloc.MemoryOf(value)))
	// Output: "x" float32[2 3] in Cpu:0
}

func ExampleNewHostBuffer() {
	buffer := must(alloc.NewHostBuffer(1024))
	defer buffer.Close()
	// One buffer serves every batch size that fits.
	must(tensor.Data[int64](must(buffer.Tensor("ids", tensor.Int64, 8, 2))))[1] = 42
	fmt.Println(must(tensor.Data[int64](must(buffer.Tensor("ids", tensor.Int64, 1, 2)))))
	// Output: [0 42]
}

func ExampleStats_Diff() {
	env := must(cgo.Loaded().NewEnv(nil))
	defer env.Close()
	session := must(env.NewSessionFromBytes(context.Background(), model, cgo.SessionOptions{IntraOpThreads: 1}))
	defer session.Close()
	allocator := must(alloc.ForSession(session, alloc.CPU()))
	defer allocator.Close()

	before := must(allocator.Stats())
	buffer := must(allocator.Alloc(4096))
	defer buffer.Close()
	changes := must(allocator.Stats()).Diff(before)
	fmt.Println(changes["NumAllocs"], changes["InUse"])
	// Output: 1 4096
}

func ExampleRegister() {
	env := must(cgo.Loaded().NewEnv(nil))
	defer env.Close()
	arena := must(alloc.Register(env, alloc.CPU(), alloc.Arena{MaxBytes: 64 << 20, Growth: alloc.GrowAsRequested}))
	defer arena.Close()
	allocator := must(arena.NewAllocator())
	defer allocator.Close()

	must(allocator.Alloc(1 << 20)).Close()
	fmt.Println("held:", must(arena.Stats()).TotalAllocated)
	if err := arena.Shrink(); err != nil {
		panic(err)
	}
	fmt.Println("held:", must(arena.Stats()).TotalAllocated)
	// Output:
	// held: 1048576
	// held: 0
}
