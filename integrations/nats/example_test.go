package nats_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// startServer stands for "nats-server -js".
func startServer() (url string, stop func()) {
	dir, err := os.MkdirTemp("", "ortlane-example")
	exitOn(err)
	server, err := newServer(serverSpec{Dir: dir})
	exitOn(err)
	return server.ClientURL(), func() {
		server.Shutdown()
		exitOn(os.RemoveAll(dir))
	}
}

var sqrtModel = testmodel.Unary("Sqrt", tensor.Float32, "batch", 1).Bytes()

// startSqrtWorker stands for "ortlane worker sqrt.onnx --embedded", and connects to it.
func startSqrtWorker(ctx context.Context) (conn *nats.Conn, stop func()) {
	url, stopServer := startServer()
	conn, err := nats.Connect(url)
	exitOn(err)
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	exitOn(err)
	model, err := rt.LoadBytes(ctx, sqrtModel, runtime.ModelConfig{Name: "sqrt"})
	exitOn(err)
	worker, err := ortnats.Serve(ctx, conn, model, ortnats.WorkerConfig{})
	exitOn(err)
	return conn, func() {
		exitOn(worker.Close())
		exitOn(rt.Close())
		conn.Close()
		stopServer()
	}
}

// A worker and a client, which are usually different programs.
func Example() {
	ctx := context.Background()
	url, stop := startServer()
	defer stop()
	conn, err := nats.Connect(url, nats.MaxReconnects(-1)) // and nats.UserCredentials, nats.RootCAs...
	exitOn(err)
	defer conn.Close()

	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	exitOn(err)
	defer rt.Close()
	model, err := rt.LoadBytes(ctx, sqrtModel, runtime.ModelConfig{})
	exitOn(err)
	worker, err := ortnats.Serve(ctx, conn, model, ortnats.WorkerConfig{Name: "sqrt"})
	exitOn(err)
	defer worker.Close()

	client, err := ortnats.Connect(ctx, conn, "sqrt", ortnats.ClientConfig{})
	exitOn(err)
	defer client.Close()
	outputs, err := client.Infer(ctx, tensor.New("x", []float32{4, 9}, 2, 1))
	exitOn(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))
	// Output: [2 3] <nil>
}

// A stream runs on a client as it does on a model, here through durable jobs.
func ExampleConnect_stream() {
	ctx := context.Background()
	conn, stop := startSqrtWorker(ctx)
	defer stop()
	client, err := ortnats.Connect(ctx, conn, "sqrt", ortnats.ClientConfig{Durable: true})
	exitOn(err)
	defer client.Close()

	in := make(chan runtime.Request[float32])
	go func() {
		defer close(in)
		for _, x := range []float32{1, 16, 81} {
			in <- runtime.Request[float32]{Tag: x, Inputs: tensor.List{tensor.New("x", []float32{x}, 1, 1)}}
		}
	}()
	for result := range runtime.Stream(ctx, client, in, runtime.StreamConfig{}) {
		exitOn(result.Err)
		y, err := tensor.Data[float32](result.Outputs.Get("y"))
		exitOn(err)
		fmt.Println(result.Tag, y)
	}
	// Output:
	// 1 [1]
	// 16 [4]
	// 81 [9]
}

// One client stores a job, and another reads its result later.
func ExampleClient_Enqueue() {
	ctx := context.Background()
	conn, stop := startSqrtWorker(ctx)
	defer stop()

	sender, err := ortnats.Connect(ctx, conn, "sqrt", ortnats.ClientConfig{Durable: true})
	exitOn(err)
	exitOn(sender.Enqueue(ctx, "order-17", tensor.New("x", []float32{25}, 1, 1)))
	exitOn(sender.Close())

	reader, err := ortnats.Connect(ctx, conn, "sqrt", ortnats.ClientConfig{Durable: true})
	exitOn(err)
	defer reader.Close()
	outputs, err := reader.Result(ctx, "order-17")
	exitOn(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))
	// Output: [5] <nil>
}
