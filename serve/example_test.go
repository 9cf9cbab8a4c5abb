package serve_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve"
)

func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	check(err)
	defer rt.Close()
	_, err = rt.LoadBytes(ctx, testmodel.Unary("Relu", tensor.Float32, "batch", 2).Bytes(), runtime.ModelConfig{Name: "relu"})
	check(err)

	server := httptest.NewServer(serve.NewHandler(rt, serve.Config{Key: "secret"}))
	defer server.Close()

	remote, err := serve.Connect(ctx, server.URL, "relu", serve.ClientConfig{Key: "secret"})
	check(err)
	defer remote.Close()
	outputs, err := remote.Infer(ctx, tensor.New("x", []float32{-1, 2}, 1, 2))
	check(err)
	fmt.Println(tensor.Data[float32](outputs.Get("y")))
	// Output: [0 2] <nil>
}
