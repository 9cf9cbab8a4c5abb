// Package otel traces a runtime's requests with OpenTelemetry.
//
// Each request gets a span under the one in its context, named after the way it was made,
// such as "ortlane.Infer". Each batch gets a span "ortlane.batch", and links join the two
// in both directions. A batch's parent is its first recorded request, so a sampler that
// follows the parent never drops it; a batch without a recorded request has no span.
//
// Both kinds have the attribute ortlane.model. A batch also has ortlane.device, ortlane.batch.requests
// and ortlane.batch.rows. A span that failed has error.type: invalid_input, too_large, run_failed,
// queue_full, unavailable, closed, deadline_exceeded, cancelled or _OTHER.
package otel

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/ortlane/ortlane/runtime"
)

const (
	modelKey    = attribute.Key("ortlane.model")
	deviceKey   = attribute.Key("ortlane.device")
	requestsKey = attribute.Key("ortlane.batch.requests")
	rowsKey     = attribute.Key("ortlane.batch.rows")
	errorKey    = attribute.Key("error.type")
)

// NewTracer returns a tracer for [runtime.Config]. A nil provider means the global one.
func NewTracer(provider trace.TracerProvider) runtime.Tracer {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	return tracer{provider.Tracer("github.com/ortlane/ortlane/integrations/otel")}
}

type tracer struct{ spans trace.Tracer }

// StartRequest implements [runtime.Tracer].
func (t tracer) StartRequest(ctx context.Context, request runtime.TracedRequest) runtime.Span {
	_, s := t.spans.Start(ctx, "ortlane."+request.Method, trace.WithAttributes(modelKey.String(request.Model)))
	if !s.IsRecording() {
		s.End()
		return nil
	}
	return span{s}
}

// StartBatch implements [runtime.Tracer].
func (t tracer) StartBatch(batch runtime.TracedBatch) runtime.Span {
	var requests []trace.Span
	var links []trace.Link
	var parent trace.SpanContext
	for _, s := range batch.Spans {
		if request, ok := s.(span); ok {
			id := request.span.SpanContext()
			requests, links = append(requests, request.span), append(links, trace.Link{SpanContext: id})
			if !parent.IsValid() || id.IsSampled() && !parent.IsSampled() {
				parent = id
			}
		}
	}
	if len(requests) == 0 {
		return nil
	}
	_, s := t.spans.Start(trace.ContextWithSpanContext(context.Background(), parent), "ortlane.batch", trace.WithLinks(links...),
		trace.WithAttributes(modelKey.String(batch.Model), deviceKey.String(batch.Device), requestsKey.Int(batch.Requests), rowsKey.Int(batch.Rows)))
	for _, request := range requests {
		request.AddLink(trace.Link{SpanContext: s.SpanContext()})
	}
	return span{s}
}

type span struct{ span trace.Span }

// End implements [runtime.Span].
func (s span) End(err error) {
	if err != nil {
		s.span.SetAttributes(errorKey.String(errorType(err)))
		s.span.SetStatus(codes.Error, err.Error())
	}
	s.span.End()
}

var errorTypes = []struct {
	err  error
	name string
}{
	{runtime.ErrInvalidInput, "invalid_input"}, {runtime.ErrTooLarge, "too_large"}, {runtime.ErrRunFailed, "run_failed"},
	{runtime.ErrQueueFull, "queue_full"}, {runtime.ErrUnavailable, "unavailable"}, {runtime.ErrClosed, "closed"},
	{context.DeadlineExceeded, "deadline_exceeded"}, {context.Canceled, "cancelled"},
}

func errorType(err error) string {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	return "_OTHER" // OpenTelemetry's conventions name the fallback.
}
