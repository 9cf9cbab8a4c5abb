package runtime

import (
	"context"

	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Tracer follows requests and the batches that they run in. Set it in [Config];
// package integrations/otel has one for OpenTelemetry. Runs of a [Lease] are not traced.
//
// Its methods, and those of its spans, are called from many goroutines, lanes among
// them. They must return quickly and must not call the model. A panic in one is logged.
type Tracer interface {
	// StartRequest is called with the caller's context, before the request is checked.
	// It returns nil for a request that is not to be traced.
	StartRequest(ctx context.Context, request TracedRequest) Span
	// StartBatch is called when a lane takes a batch that holds a traced request. It may return nil.
	StartBatch(batch TracedBatch) Span
}

// Span is a request or a batch under way.
type Span interface {
	// End is called exactly once. For a request that is before its caller has the result,
	// and err says why it failed or was refused. For a batch it is after all its requests
	// have been answered, and err is nil unless the lane broke.
	End(err error)
}

// TracedRequest describes a request to a [Tracer].
type TracedRequest struct {
	Model  string
	Method string // "Infer", "InferInto", "Submit", "Stream" or "Step"
}

// TracedBatch describes a batch to a [Tracer]. A request with more than MaxBatch rows
// is in several. A batch includes its retries, if a run fails.
type TracedBatch struct {
	Model, Device  string
	Requests, Rows int
	// Spans holds what StartRequest returned for the traced requests. None of them ends
	// before StartBatch returns.
	Spans []Span
}

// tracedCall is the [sched.Owner] of a call that has a span, so that others pay nothing.
type tracedCall call

// startSpan does nothing for a stream's second try at a full queue.
func (c *call) startSpan(ctx context.Context, how route) {
	if c.span != nil {
		return
	}
	m := c.model
	m.guardTracer(func() { c.span = m.tracer.StartRequest(ctx, TracedRequest{Model: m.config.Name, Method: how.method()}) })
	if c.span != nil {
		c.Owner = (*tracedCall)(c)
	}
}

func (c *call) endSpan(err error) {
	if span := c.span; span != nil {
		c.span = nil
		c.model.guardTracer(func() { span.End(err) })
	}
}

// Finish implements [sched.Owner].
func (t *tracedCall) Finish(outputs tensor.List, err error) {
	c := (*call)(t)
	c.endSpan(err)
	c.Finish(outputs, err)
}

func (how route) method() string {
	switch {
	case how&(onlyIfRoom|alwaysWait) != 0:
		return "Stream"
	case how&inSequence != 0:
		return "Step"
	case how&copyInputs != 0:
		return "Submit"
	case how&fillOutputs != 0:
		return "InferInto"
	}
	return "Infer"
}

// guardTracer keeps a faulty tracer from losing a request.
func (m *Model) guardTracer(hook func()) {
	if recovered := panics.Try(hook); recovered != nil {
		m.logger.Error("the tracer panicked", "error", recovered.AsError())
	}
}

// traceBatches returns runner itself unless the model is traced.
func (m *Model) traceBatches(device string, runner sched.Runner) sched.Runner {
	if m.tracer == nil {
		return runner
	}
	return tracedRunner{m, device, runner}
}

type tracedRunner struct {
	model  *Model
	device string
	runner sched.Runner
}

// Run implements [sched.Runner].
func (t tracedRunner) Run(requests sched.Batch) sched.Outcome {
	m := t.model
	batch := TracedBatch{Model: m.config.Name, Device: t.device, Requests: len(requests)}
	for _, r := range requests {
		batch.Rows += r.Rows
		if c, ok := r.Caller().(*tracedCall); ok && c.span != nil {
			batch.Spans = append(batch.Spans, c.span)
		}
	}
	var span Span
	if len(batch.Spans) > 0 {
		m.guardTracer(func() { span = m.tracer.StartBatch(batch) })
	}
	outcome := t.runner.Run(requests)
	if span != nil {
		m.guardTracer(func() { span.End(outcome.Fault) })
	}
	return outcome
}
