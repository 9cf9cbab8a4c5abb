package nats

import (
	"context"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// carrier keeps the propagator's lower case. NATS's headers are case-sensitive, and
// [propagation.HeaderCarrier] would write "Traceparent".
type carrier struct{ nats.Header }

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c.Header)) }

func propagatorOr(given propagation.TextMapPropagator) propagation.TextMapPropagator {
	if given == nil {
		return propagation.TraceContext{}
	}
	return given
}

// traced returns ctx with the trace context of a request or a job.
func (w *Worker) traced(ctx context.Context, header nats.Header) context.Context {
	return w.cfg.Propagator.Extract(ctx, carrier{header})
}

// encoder makes a client's requests and jobs.
type encoder struct {
	outputs    []string // those wanted; none means all
	propagator propagation.TextMapPropagator
}

func (e encoder) request(ctx context.Context, inputs tensor.List) (wire.Message, error) {
	m, err := wire.EncodeRequest(inputs, e.outputs...)
	if err == nil {
		e.propagator.Inject(ctx, carrier{m.Header})
	}
	return m, err
}
