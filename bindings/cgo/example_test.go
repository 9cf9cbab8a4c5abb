package cgo_test

import (
	"context"
	"fmt"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// In these examples the library is loaded, and must panics on an error.
// model negates x, a float32[n], into y.
var model = neg("n").Bytes()

func newSession() *cgo.Session {
	env := must(cgo.Loaded().NewEnv(nil))
	defer env.Close() // The session keeps it alive.
	return must(env.NewSessionFromBytes(context.Background(), model, cgo.SessionOptions{IntraOpThreads: 1}))
}

func ExampleSession_Run() {
	ctx := context.Background()
	env := must(cgo.Loaded().NewEnv(nil))
	defer env.Close()
	session := must(env.NewSessionFromBytes(ctx, model, cgo.SessionOptions{IntraOpThreads: 1}))
	defer session.Close()

	outputs := must(session.Run(ctx, tensor.List{tensor.New("x", []float32{1, 2}, 2)}, nil))
	fmt.Println(session.Outputs()[0], must(tensor.Data[float32](outputs.Get("y"))))
	// Output: "y" float32[n] [-1 -2]
}

// Bind once, then write, run and read without a copy.
func ExampleBindOutputSlice() {
	session := newSession()
	defer session.Close()
	binding := must(session.NewIoBinding())
	defer binding.Close()

	in, out := make([]float32, 2), make([]float32, 2)
	x := must(cgo.NewValue(tensor.New("x", in, 2)))
	defer x.Close()
	if err := binding.BindInput("x", x); err != nil {
		panic(err)
	}
	if err := cgo.BindOutputSlice(binding, "y", out, cgo.CPUMemory(), 2); err != nil {
		panic(err)
	}
	for _, row := range [][]float32{{1, 2}, {3, 4}} {
		copy(in, row)
		fmt.Println(session.RunBinding(nil, binding), out)
	}
	// Output:
	// <nil> [-1 -2]
	// <nil> [-3 -4]
}

// Let ONNX Runtime allocate an output whose shape is not known beforehand.
func ExampleIoBinding_BindOutputToDevice() {
	session := newSession()
	defer session.Close()
	binding := must(session.NewIoBinding())
	defer binding.Close()

	x := must(cgo.NewValue(tensor.New("x", []float32{1, 2, 3}, 3)))
	defer x.Close()
	if err := binding.BindInput("x", x); err != nil {
		panic(err)
	}
	if err := binding.BindOutputToDevice("y", cgo.CPUMemory()); err != nil {
		panic(err)
	}
	if err := session.RunBinding(nil, binding); err != nil {
		panic(err)
	}
	y := must(binding.OutputValues())[0]
	defer y.Close()
	fmt.Println(must(y.MemoryInfo()), must(tensor.Data[float32](must(y.View("y")))))
	// Output: Cpu:0 [-1 -2 -3]
}
