package repository_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/repository"
)

func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "models")
	check(err)
	defer os.RemoveAll(dir)
	check(os.MkdirAll(filepath.Join(dir, "relu", "1"), 0o750))
	check(os.WriteFile(filepath.Join(dir, "relu", "1", "model.onnx"), testmodel.Unary("Relu", tensor.Float32, "batch").Bytes(), 0o600))

	rt, err := runtime.Open(ctx, runtime.Config{Download: true})
	check(err)
	defer rt.Close()
	models, err := repository.Open(ctx, rt, repository.Config{MaxBytes: 2 << 30, Poll: 100 * time.Millisecond}, dir)
	check(err)
	defer models.Close()

	outputs, err := models.Inferer("relu").Infer(ctx, tensor.New("x", []float32{-1, 2}, 2))
	check(err)
	fmt.Println(tensor.Data[float32](outputs[0]))
	// Output: [0 2] <nil>
}
