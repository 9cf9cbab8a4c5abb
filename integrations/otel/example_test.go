package otel_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"

	ortotel "github.com/ortlane/ortlane/integrations/otel"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func ExampleNewTracer() {
	provider := otel.GetTracerProvider() // A service sets this up with the SDK and an exporter.

	ctx := context.Background()
	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Tracer: ortotel.NewTracer(provider)})
	if err != nil {
		log.Fatal(err)
	}
	model, err := rt.LoadBytes(ctx, testmodel.Tiny().Bytes(), runtime.ModelConfig{})
	if err != nil {
		log.Fatal(err)
	}
	// This makes the spans ortlane.Infer and ortlane.batch, under any span in ctx.
	outputs, err := model.Infer(ctx, tensor.New("x", make([]float32, 64), 1, 64))
	if err != nil {
		log.Fatal(err)
	}
	rt.Close()

	fmt.Println(outputs[0].Shape())
	// Output: [1 1]
}
