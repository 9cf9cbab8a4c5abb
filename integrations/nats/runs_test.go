package nats_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// watchedEcho calls before ahead of each request, which it may hold up or fail.
type watchedEcho struct {
	echo
	before func(context.Context) error
}

func (w watchedEcho) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	if err := w.before(ctx); err != nil {
		return nil, err
	}
	return w.echo.Infer(ctx, inputs...)
}

func TestHandBacksAreNotCrashes(t *testing.T) {
	for _, crashes := range []int{0, 2} {
		t.Run(fmt.Sprint("after ", crashes, " crashes"), func(t *testing.T) {
			s := plainSite(t)
			c := idleQueue(s, echo{}, ortnats.QueueConfig{AckWait: time.Hour})
			for i := range 2 {
				check(t, c.Enqueue(t.Context(), fmt.Sprint(i), number(i, 1)))
			}
			consumer := must(s.js.Consumer(t.Context(), jobStream, "workers"))(t)
			for range crashes { // A delivery without a record is what a crash leaves.
				a, b := must(consumer.Next())(t), must(consumer.Next())(t)
				check(t, a.Nak())
				check(t, b.Nak())
			}
			together := 2
			if crashes > 0 {
				together = 1
			}
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			for range 7 {
				running := make(chan struct{}, 2)
				w := s.serve(watchedEcho{before: func(ctx context.Context) error {
					running <- struct{}{}
					<-ctx.Done()
					return ctx.Err()
				}}, ortnats.WorkerConfig{})
				eventually(t, "the jobs to run", func() bool { return len(running) == together })
				wantError(t, w.Shutdown(ended), context.Canceled, "")
			}
			s.serve(echo{}, ortnats.WorkerConfig{})
			wantEchoes(t, c, 0, 2)
		})
	}
}

// loop returns its input after as many trips as the largest of it says.
var loop = tm.Model{Graph: tm.Graph{
	Inputs:       []tensor.Spec{tm.Spec("trips", tensor.Int64, "batch")},
	Outputs:      []tensor.Spec{tm.Spec("y", tensor.Int64, "batch")},
	Initializers: tensor.List{tensor.New("zero", []int64{0}), tensor.New("true", []bool{true})},
	Nodes: []tm.Node{
		tm.Op("ReduceMax", "trips", "most", tm.Int("keepdims", 0)),
		tm.Op("Loop", "most true zero", "nothing", tm.Subgraph("body", tm.Graph{
			Inputs:  []tensor.Spec{tm.Spec("trip", tensor.Int64), tm.Spec("more", tensor.Bool), tm.Spec("in", tensor.Int64)},
			Outputs: []tensor.Spec{tm.Spec("again", tensor.Bool), tm.Spec("out", tensor.Int64)},
			Nodes:   []tm.Node{tm.Op("Identity", "more", "again"), tm.Op("Neg", "in", "out")},
		})),
		tm.Op("Add", "trips nothing", "y"),
	},
}}

func TestRunawayLoopFailsAlone(t *testing.T) {
	t.Parallel()
	trips := func(n int64) tensor.Tensor { return tensor.New("trips", []int64{n}, 1) }
	s, model := plainSite(t), load(t, loop.Write(t), runtime.ModelConfig{Lanes: 1, Threads: 1, Batching: runtime.BatchOn})
	c := idleQueue(s, model, ortnats.QueueConfig{})
	check(t, c.Enqueue(t.Context(), "runaway", trips(1<<62)))
	for i := range int64(8) {
		check(t, c.Enqueue(t.Context(), fmt.Sprint(i), trips(i)))
	}
	s.serve(model, ortnats.WorkerConfig{JobTimeout: time.Second})
	_, err := c.Result(t.Context(), "runaway")
	wantError(t, err, runtime.ErrRunFailed, "time limit of 1s")
	for i := range int64(8) {
		if y := must(tensor.Data[int64](must(c.Result(t.Context(), fmt.Sprint(i)))(t)[0]))(t); y[0] != i {
			t.Errorf("job %d has the result %v", i, y)
		}
	}
}

func TestDefaultTimeLimit(t *testing.T) {
	s, left := plainSite(t), make(chan time.Duration, 1)
	s.serve(watchedEcho{before: func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		left <- time.Until(deadline)
		return nil
	}}, ortnats.WorkerConfig{})
	m := must(wire.EncodeRequest(tensor.List{number(0, 1)}))(t) // without a deadline of its own
	must(s.conn.RequestMsgWithContext(t.Context(), &nats.Msg{Subject: "ortlane.v1.model.infer", Header: m.Header, Data: m.Body}))(t)
	if got := (<-left).Round(time.Minute); got != 5*time.Minute {
		t.Errorf("the run had %v", got)
	}
}

func TestTraceContextReachesTheRun(t *testing.T) {
	s, seen := plainSite(t), make(chan trace.SpanContext, 1)
	s.serve(watchedEcho{before: func(ctx context.Context) error {
		seen <- trace.SpanContextFromContext(ctx)
		return nil
	}}, ortnats.WorkerConfig{})
	sent := trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled, TraceState: must(trace.ParseTraceState("a=b"))(t),
	})
	ctx, jobs := trace.ContextWithSpanContext(t.Context(), sent), must(s.conn.SubscribeSync("ortlane.v1.model.jobs.>"))(t)
	must(s.client("model", false).Infer(ctx, number(0, 1)))(t)
	request := <-seen
	must(s.client("model", true).Infer(ctx, number(0, 1)))(t)
	job := <-seen
	check(t, s.client("model", true).Enqueue(ctx, "0", number(0, 1)))
	for _, got := range []trace.SpanContext{request, job, <-seen} {
		if !got.Equal(sent.WithRemote(true)) {
			t.Errorf("the run is in %v", got)
		}
	}
	if header := must(jobs.NextMsgWithContext(ctx))(t).Header; header["traceparent"] == nil {
		t.Errorf("the job's headers are %v", header)
	}
}
