package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing/fstest"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// scaler returns the .onnx file of y = factor × x, for rows of two floats.
func scaler(factor float32) []byte {
	model := testmodel.Unary("Mul", tensor.Float32, "batch", 2)
	model.Nodes[0].Inputs, model.Initializers = []string{"x", "factor"}, tensor.List{tensor.New("factor", []float32{factor})}
	model.Metadata = map[string]string{"factor": fmt.Sprint(factor)}
	return model.Bytes()
}

// openDoubler returns a runtime that serves y = 2 × x.
func openDoubler(ctx context.Context, cfg runtime.ModelConfig) (*runtime.Runtime, *runtime.Model) {
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	exitOn(err)
	model, err := rt.LoadBytes(ctx, scaler(2), cfg)
	exitOn(err)
	return rt, model
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	exitOn(err)
	defer rt.Close()
	model, err := rt.LoadBytes(ctx, scaler(2), runtime.ModelConfig{}) // or rt.Load, for a path
	exitOn(err)
	fmt.Println(model.Inputs(), model.Outputs(), "batched:", model.Stats().Batched)

	outputs, err := model.Infer(ctx, tensor.New("x", []float32{1, 2}, 1, 2))
	exitOn(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))
	// Output:
	// ["x" float32[batch 2]] ["y" float32[batch 2]] batched: true
	// [2 4] <nil>
}

func ExampleModel_Infer() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	outputs, err := model.Infer(ctx, tensor.New("x", []float32{1, 2, 3, 4}, 2, 2))
	exitOn(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))

	_, err = model.Infer(ctx, tensor.New("x", []float32{1, 2}, 2)) // The batch axis is missing.
	fmt.Println(errors.Is(err, runtime.ErrInvalidInput), err)
	// Output:
	// [2 4 6 8] <nil>
	// true invalid input: input "x": expected float32[batch 2], got float32[2]
}

func ExampleModel_InferInto() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	x, y := make([]float32, 2), make([]float32, 2)
	input, outputs := tensor.New("x", x, 1, 2), tensor.List{tensor.New("y", y, 1, 2)}
	for i := range 2 {
		x[0], x[1] = float32(i), 10
		exitOn(model.InferInto(ctx, outputs, input))
		fmt.Println(y)
	}
	// Output:
	// [0 20]
	// [2 20]
}

// One goroutine keeps many requests in flight, so that they can share runs.
func ExampleModel_Submit() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	row := make([]float32, 2) // Submit copies it.
	var futures []*runtime.Future
	for i := range 3 {
		row[0] = float32(i)
		future, err := model.Submit(ctx, tensor.New("x", row, 1, 2))
		exitOn(err)
		futures = append(futures, future)
	}
	for _, future := range futures {
		outputs, err := future.Await(ctx)
		exitOn(err)
		fmt.Println(tensor.Data[float32](outputs.Get("y")))
	}
	// Output:
	// [0 0] <nil>
	// [2 0] <nil>
	// [4 0] <nil>
}

func ExampleFuture_Done() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	future, err := model.Submit(ctx, tensor.New("x", []float32{1, 2}, 1, 2))
	exitOn(err)
	select {
	case <-future.Done():
		outputs, err := future.Await(ctx) // It returns at once.
		exitOn(err)
		fmt.Println(tensor.Data[float32](outputs.Get("y")))
	case <-time.After(time.Minute):
		fmt.Println("no answer yet; using a default")
	}
	// Output: [2 4] <nil>
}

func ExampleStream() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	requests := make(chan runtime.Request[int])
	go func() {
		defer close(requests)
		for line, row := range [][]float32{{1, 2}, {3}, {5, 6}} {
			requests <- runtime.Request[int]{Tag: line, Inputs: tensor.List{tensor.New("x", row, 1, len(row))}}
		}
	}()
	for result := range runtime.Stream(ctx, model, requests, runtime.StreamConfig{}) {
		if result.Err != nil { // The stream goes on.
			fmt.Println(result.Tag, result.Err)
			continue
		}
		y, err := tensor.Data[float32](result.Outputs.Get("y"))
		exitOn(err)
		fmt.Println(result.Tag, y)
	}
	// Output:
	// 0 [2 4]
	// 1 invalid input: input "x": expected float32[batch 2], got float32[1 1]
	// 2 [10 12]
}

func ExampleModel_Lease() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	lease, err := model.Lease(ctx, map[string][]int{"x": {1, 2}})
	exitOn(err)
	defer lease.Release()
	x, err := tensor.Data[float32](lease.Inputs().Get("x"))
	exitOn(err)
	for i := range 2 {
		x[0], x[1] = float32(i), 10
		exitOn(lease.Run(ctx))
		fmt.Println(tensor.Data[float32](lease.Outputs().Get("y"))) // Ask again after each Run.
	}
	// Output:
	// [0 20] <nil>
	// [2 20] <nil>
}

func ExampleModel_Reload() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()
	dir, err := os.MkdirTemp("", "models")
	exitOn(err)
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "scaler.onnx")
	for _, file := range [][]byte{[]byte("not a model"), scaler(3)} {
		exitOn(os.WriteFile(path, file, 0o600))
		reloaded := model.Reload(ctx, path) == nil
		outputs, err := model.Infer(ctx, tensor.New("x", []float32{1, 2}, 1, 2))
		exitOn(err)
		y, err := tensor.Data[float32](outputs.Get("y"))
		exitOn(err)
		fmt.Println("reloaded:", reloaded, y)
	}
	// Output:
	// reloaded: false [2 4]
	// reloaded: true [3 6]
}

func ExampleRuntime_LoadFS() {
	ctx := context.Background()
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	exitOn(err)
	defer rt.Close()

	files := fstest.MapFS{"models/tripler.onnx": {Data: scaler(3)}} // or an embed.FS
	model, err := rt.LoadFS(ctx, files, "models/tripler.onnx", runtime.ModelConfig{})
	exitOn(err)
	fmt.Println(model.Name(), model.Metadata().Custom)
	// Output: tripler map[factor:3]
}

func ExampleRuntime_ArenaStats() {
	ctx := context.Background()
	cpu := device.CPU()
	cpu.Arena = alloc.Arena{MaxBytes: 64 << 20, Growth: alloc.GrowAsRequested}
	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Devices: []device.Config{cpu}})
	exitOn(err)
	defer rt.Close()
	model, err := rt.LoadBytes(ctx, scaler(2), runtime.ModelConfig{Batching: runtime.BatchOff})
	exitOn(err)
	_, err = model.Infer(ctx, tensor.Zeros("x", tensor.Float32, 1<<17, 2))
	exitOn(err)

	busy, err := rt.ArenaStats("cpu")
	exitOn(err)
	exitOn(rt.ShrinkArena("cpu"))
	idle, err := rt.ArenaStats("cpu")
	exitOn(err)
	fmt.Printf("cap %d MiB, held %d MiB, then %d MiB\n", busy.Limit>>20, busy.TotalAllocated>>20, idle.TotalAllocated>>20)
	// Output: cap 64 MiB, held 1 MiB, then 0 MiB
}

func ExampleSessionConfig() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "profiles")
	exitOn(err)
	defer os.RemoveAll(dir)
	rt, model := openDoubler(ctx, runtime.ModelConfig{Session: runtime.SessionConfig{
		Optimization:  cgo.OptimizeBasic,
		Entries:       map[string]string{"session.disable_prepacking": "1"},
		ProfilePrefix: filepath.Join(dir, "doubler"),
	}})
	defer rt.Close()

	_, err = model.Infer(ctx, tensor.New("x", []float32{1, 2}, 1, 2))
	exitOn(err)
	profiles, err := model.EndProfiling()
	exitOn(err)
	fmt.Println(len(profiles), filepath.Ext(profiles[0]))
	// Output: 1 .json
}

func ExampleWithPriority() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	defer rt.Close()

	// A backfill yields to other requests in the queue, and still advances.
	backfill := runtime.WithPriority(ctx, runtime.PriorityLow)
	outputs, err := model.Infer(backfill, tensor.New("x", []float32{1, 2}, 1, 2))
	exitOn(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))
	// Output: [2 4] <nil>
}

func ExampleRuntime_Health() {
	rt, _ := openDoubler(context.Background(), runtime.ModelConfig{Name: "doubler", Lanes: 2})
	fmt.Printf("%+v\n", rt.Health())
	exitOn(rt.Close())
	fmt.Println("ready:", rt.Health().Ready)
	// Output:
	// {Ready:true Devices:[{Name:cpu Ready:true Reason:}] Models:[{Name:doubler Ready:true Lanes:2 WantedLanes:2 Reason:}]}
	// ready: false
}

func ExampleRuntime_Shutdown() {
	ctx := context.Background()
	rt, model := openDoubler(ctx, runtime.ModelConfig{})
	x := tensor.New("x", []float32{1, 2}, 1, 2)
	accepted, err := model.Submit(ctx, x)
	exitOn(err)

	grace, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	exitOn(rt.Shutdown(grace))

	outputs, err := accepted.Await(ctx)
	exitOn(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))
	_, err = model.Infer(ctx, x)
	fmt.Println("closed:", errors.Is(err, runtime.ErrClosed))
	// Output:
	// [2 4] <nil>
	// closed: true
}
