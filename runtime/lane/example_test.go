package lane_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// negator returns a session that negates "x", float32[n]. A program would call cgo.Load
// with the path of ONNX Runtime, and Env.NewSession with that of its model.
func negator() *cgo.Session {
	env := must(must(orttest.Load()).NewEnv(slog.Default()))
	defer env.Close()
	model := testmodel.Unary("Neg", tensor.Float32, "n").Bytes()
	return must(env.NewSessionFromBytes(context.Background(), model, cgo.SessionOptions{IntraOpThreads: 1}))
}

// Stage once, then write, run and read as often as needed.
func Example() {
	session := negator()
	defer session.Close()
	l := must(lane.New(session, lane.Config{}))
	defer l.Close()

	x := must(tensor.Data[float32](must(l.Stage([]int{2}))[0]))
	for i := range 3 {
		x[0], x[1] = float32(i+1), 10
		if err := l.Run(context.Background()); err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(must(tensor.Data[float32](l.Outputs()[0])))
	}
	// Output:
	// [-1 -10]
	// [-2 -10]
	// [-3 -10]
}

func ExampleLane_RunOn() {
	session := negator()
	defer session.Close()
	l := must(lane.New(session, lane.Config{}))
	defer l.Close()

	x, y := []float32{1, 2, 3}, make([]float32, 3)
	must(l.RunOn(context.Background(), tensor.List{tensor.New("x", x, 3)}, tensor.List{tensor.New("y", y, 3)}))
	fmt.Println(y)
	// Output: [-1 -2 -3]
}
