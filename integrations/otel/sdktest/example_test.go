package sdktest

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	ortotel "github.com/ortlane/ortlane/integrations/otel"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func Example() {
	recorder := tracetest.NewSpanRecorder() // A service exports its spans instead.
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))

	ctx := context.Background()
	rt, err := runtime.Open(ctx, runtime.Config{Download: true, Tracer: ortotel.NewTracer(provider)})
	if err != nil {
		log.Fatal(err)
	}
	model, err := rt.LoadBytes(ctx, testmodel.Tiny().Bytes(), runtime.ModelConfig{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := model.Infer(ctx, tensor.New("x", make([]float32, 64), 1, 64)); err != nil {
		log.Fatal(err)
	}
	rt.Close()

	for _, span := range recorder.Ended() {
		fmt.Println(span.Name(), "with", len(span.Links()), "link")
	}
	// Output:
	// ortlane.Infer with 1 link
	// ortlane.batch with 1 link
}
