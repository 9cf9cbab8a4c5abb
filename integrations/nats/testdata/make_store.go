//go:build ignore

// This wrote store-b2acf22.zip's files. README.md says how to run it.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// echo answers y = x, and from 3 on never finishes.
type echo struct{ held *atomic.Int64 }

func spec(name string) []tensor.Spec {
	return []tensor.Spec{{Name: name, Type: tensor.Float32, Shape: []int{-1}, Axes: []string{"n"}}}
}

func (echo) Name() string           { return "model" }
func (echo) Inputs() []tensor.Spec  { return spec("x") }
func (echo) Outputs() []tensor.Spec { return spec("y") }

func (e echo) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	switch x := must(tensor.Data[float32](inputs[0]))[0]; {
	case x < 0:
		return nil, fmt.Errorf("%w: negative", runtime.ErrInvalidInput)
	case x >= 3:
		e.held.Add(1)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return tensor.List{inputs[0].WithName("y")}, nil
}

func main() {
	ctx := context.Background()
	s := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: must(filepath.Abs(os.Args[1]))}))
	s.Start()
	s.ReadyForConnections(time.Minute)
	conn, model := must(nats.Connect(s.ClientURL())), echo{new(atomic.Int64)}
	const century = 100 * 365 * 24 * time.Hour
	worker := must(ortnats.Serve(ctx, conn, model, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{ResultTTL: century}}))
	client := must(ortnats.Connect(ctx, conn, "model", ortnats.ClientConfig{Durable: true}))
	enqueue := func(values ...int) {
		for _, i := range values {
			check(client.Enqueue(ctx, fmt.Sprint(i), tensor.New("x", []float32{float32(i)}, 1)))
		}
	}
	for i := -1; i < 3; i++ {
		enqueue(i)
		_, _ = client.Result(ctx, fmt.Sprint(i))
	}
	enqueue(3, 4)
	for model.held.Load() < 2 {
		time.Sleep(time.Millisecond)
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_ = worker.Shutdown(ended)
	enqueue(5, 6, 7)
	conn.Close()
	s.Shutdown()
	s.WaitForShutdown()
}
