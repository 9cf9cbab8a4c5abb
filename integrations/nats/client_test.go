package nats_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func bothWays(t *testing.T, s *site, name string, test func(*testing.T, *ortnats.Client)) {
	t.Run("requests", func(t *testing.T) { test(t, s.client(name, false)) })
	t.Run("jobs", func(t *testing.T) { test(t, s.client(name, true)) })
}

func TestStreamOverTwoWorkers(t *testing.T) {
	s, path := newSite(t), mlp.Write(t)
	s.startWorker(workerSpec{Path: path})
	s.startWorker(workerSpec{Path: path})
	bothWays(t, s, "model", func(t *testing.T, c *ortnats.Client) {
		const rows, bad = 400, 77
		in := make(chan runtime.Request[int], rows)
		for i := range rows {
			inputs := tensor.List{row(i)}
			if i == bad {
				inputs[0] = inputs[0].WithName("z")
			}
			in <- runtime.Request[int]{Tag: i, Inputs: inputs}
		}
		close(in)
		next := 0
		for r := range runtime.Stream(t.Context(), c, in, runtime.StreamConfig{}) {
			if next == bad {
				wantError(t, r.Err, runtime.ErrInvalidInput, `"z"`)
			} else {
				check(t, wrong(next, r.Outputs, r.Err))
			}
			next++
		}
		if next != rows {
			t.Errorf("got %d results, want %d", next, rows)
		}
	})
}

func TestSameAsLocal(t *testing.T) {
	score := tm.Spec("", tensor.Float32)
	path := tm.Model{Opsets: map[string]int{"ai.onnx.ml": 3}, Graph: tm.Graph{
		Inputs: []tensor.Spec{tm.Spec("x", tensor.Float32, "batch", 2), tm.Spec("text", tensor.String, "n"), tm.Spec("at", tensor.Int64, 1)},
		Outputs: []tensor.Spec{
			tm.SequenceOf("scores", tm.MapOf("", tensor.String, score)),
			tm.SequenceOf("columns", tm.Spec("", tensor.Float32, "batch", 1)),
			tm.Spec("word", tensor.String, 1),
		},
		Nodes: []tm.Node{
			tm.Op("ai.onnx.ml.ZipMap", "x", "scores", tm.Strings("classlabels_strings", "no", "yes")),
			tm.Op("SplitToSequence", "x", "columns", tm.Int("axis", 1)),
			tm.Op("Gather", "text at", "word"),
		},
	}}.Write(t)
	const name = "Iris v1.2/*> é\r\n"
	s, local := newSite(t), load(t, path, runtime.ModelConfig{})
	s.startWorker(workerSpec{Path: path, Config: ortnats.WorkerConfig{Name: name}})
	x, text := tm.Random(1, "x", 3, 2), tensor.New("text", []string{"", "naïve"}, 2)
	at := func(i int64) tensor.Tensor { return tensor.New("at", []int64{i}, 1) }
	want := must(orttest.Plain(t, path).Run(x, text, at(1)))(t)

	bothWays(t, s, name, func(t *testing.T, c *ortnats.Client) {
		if c.Name() != name || !reflect.DeepEqual(c.Inputs(), local.Inputs()) || fmt.Sprint(c.Outputs()) != fmt.Sprint(local.Outputs()) {
			t.Errorf("got %q from %v to %v", c.Name(), c.Inputs(), c.Outputs())
		}
		check(t, compare.Lists(must(c.Infer(t.Context(), x, text, at(1)))(t), want, 0, 0))
		for _, bad := range []struct {
			inputs tensor.List
			kind   error
		}{
			{nil, runtime.ErrInvalidInput},
			{tensor.List{tm.Random(1, "x", 3, 5), text, at(1)}, runtime.ErrInvalidInput},
			{tensor.List{x, text, at(9)}, runtime.ErrRunFailed},
		} {
			_, localErr := local.Infer(t.Context(), bad.inputs...)
			_, err := c.Infer(t.Context(), bad.inputs...)
			wantError(t, err, bad.kind, localErr.Error())
		}
		_, err := c.Infer(t.Context(), tensor.New("x", []float32{1}, 2))
		wantError(t, err, runtime.ErrInvalidInput, "needs 2 elements")
	})

	for _, durable := range []bool{false, true} {
		c := must(ortnats.Connect(t.Context(), s.conn, name, ortnats.ClientConfig{Durable: durable, Outputs: []string{"word", "scores"}}))(t)
		if got := c.Outputs(); len(got) != 2 || got[0].Name != "word" {
			t.Errorf("the outputs are %v", got)
		}
		check(t, compare.Lists(must(c.Infer(t.Context(), x, text, at(1)))(t), tensor.List{want[2], want[0]}, 0, 0))
		check(t, c.Close())
		_, err := ortnats.Connect(t.Context(), s.conn, name, ortnats.ClientConfig{Durable: durable, Outputs: []string{"words"}})
		wantError(t, err, nil, `no output "words"`)
	}
}

func TestPayloadLimit(t *testing.T) {
	path := tm.Model{Graph: tm.Graph{
		Inputs:  []tensor.Spec{tm.Spec("x", tensor.Float32, "n")},
		Outputs: []tensor.Spec{tm.Spec("y", tensor.Float32, "m")},
		Nodes:   []tm.Node{tm.Op("Concat", "x x", "y", tm.Int("axis", 0))},
	}}.Write(t)
	s := newSiteWith(t, serverSpec{Dir: t.TempDir(), MaxPayload: 256 << 10})
	model := load(t, path, runtime.ModelConfig{})
	s.serve(model, ortnats.WorkerConfig{})
	s.serve(model, ortnats.WorkerConfig{Name: "small", MaxBytes: 64 << 10})
	kib := func(n int) tensor.Tensor { return tm.Random(1, "x", n<<8) }
	bothWays(t, s, "model", func(t *testing.T, c *ortnats.Client) {
		_, err := c.Infer(t.Context(), kib(256))
		wantError(t, err, runtime.ErrTooLarge, "allows 262144; raise max_payload")
		_, err = c.Infer(t.Context(), kib(128))
		wantError(t, err, runtime.ErrTooLarge, "the outputs cannot be sent")
		must(c.Infer(t.Context(), kib(126)))(t)
	})
	bothWays(t, s, "small", func(t *testing.T, c *ortnats.Client) {
		_, err := c.Infer(t.Context(), kib(100))
		wantError(t, err, runtime.ErrTooLarge, "limit of 65536 bytes")
		must(c.Infer(t.Context(), kib(16)))(t)
	})
}

func TestDeadlineIsPassedAlong(t *testing.T) {
	s, left := newSite(t), make(chan time.Duration, 1)
	s.serve(hooked{loadMLP(t), func(ctx context.Context, _ tensor.List) error {
		deadline, _ := ctx.Deadline()
		left <- time.Until(deadline)
		if time.Until(deadline) < time.Minute {
			return context.DeadlineExceeded // early, as a model does that cannot answer in time
		}
		return nil
	}}, ortnats.WorkerConfig{})
	c := s.client("model", false)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Hour)
	defer cancel()
	check(t, inferRow(ctx, c, 0))
	if got := (<-left).Round(time.Hour); got != 10*time.Hour {
		t.Errorf("the worker had %v", got)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := c.Infer(ctx, row(0)); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() == nil {
		t.Errorf("got %v while the context's error is %v", err, ctx.Err())
	}
}

func TestOverloadIsRefused(t *testing.T) {
	s := newSite(t)
	g, model := newGate(loadMLP(t))
	s.serve(model, ortnats.WorkerConfig{MaxRequests: 1})
	c := s.client("model", false)
	held := inBackground(func() error { return inferRow(t.Context(), c, 0) })
	g.await(t, 1)
	wantError(t, inferRow(t.Context(), c, 1), runtime.ErrQueueFull, "limit of 1 requests")
	close(g.opened)
	check(t, <-held)
	check(t, inferRow(t.Context(), c, 1))
}

func TestRequestToADeadWorker(t *testing.T) {
	s := newSite(t)
	w := s.startWorker(workerSpec{Path: mlp.Write(t), CrashOn: floats(row(0))[0]})
	c := must(ortnats.Connect(t.Context(), s.conn, "model", ortnats.ClientConfig{Timeout: 500 * time.Millisecond}))(t)
	defer c.Close()
	wantError(t, inferRow(t.Context(), c, 0), runtime.ErrUnavailable, "ClientConfig.Timeout")
	w.kill()
	eventually(t, "the server to miss the worker", func() bool {
		_, err := s.conn.Request("ortlane.v1.model.metadata", nil, time.Second)
		return errors.Is(err, nats.ErrNoResponders)
	})
	wantError(t, inferRow(t.Context(), c, 1), runtime.ErrUnavailable, "no worker serves")
}

func TestCallsEnd(t *testing.T) {
	s := newSite(t)
	g, model := newGate(loadMLP(t))
	s.serve(model, ortnats.WorkerConfig{})
	for _, durable := range []bool{false, true} {
		for _, how := range []string{"cancel", "client", "connection"} {
			conn := s.dial()
			c := must(ortnats.Connect(t.Context(), conn, "model", ortnats.ClientConfig{Durable: durable}))(t)
			ctx, cancel := context.WithCancel(t.Context())
			before := g.entered.Load()
			call := inBackground(func() error { return inferRow(ctx, c, 0) })
			g.await(t, before+1)
			want := runtime.ErrClosed
			switch how {
			case "cancel":
				cancel()
				want = context.Canceled
			case "client":
				check(t, c.Close())
			case "connection":
				conn.Close()
			}
			wantError(t, <-call, want, "")
			wantError(t, inferRow(ctx, c, 0), want, "")
			cancel()
			check(t, c.Close())
		}
	}
}

func TestNewModelUnderAnOldName(t *testing.T) {
	s := newSite(t)
	idleQueue(s, loadMLP(t), ortnats.QueueConfig{Size: 7})
	next := load(t, tm.Tiny().Write(t), runtime.ModelConfig{})
	if got := idleQueue(s, next, ortnats.QueueConfig{}).Inputs(); !reflect.DeepEqual(got, next.Inputs()) {
		t.Errorf("a client sees the inputs %v", got)
	}
	if size := s.stream(jobStream).CachedInfo().Config.MaxMsgs; size != 7 {
		t.Errorf("the queue's size became %d", size)
	}
}

func TestSetUpMistakes(t *testing.T) {
	ctx, s, model := t.Context(), newSite(t), loadMLP(t)
	serve := func(m ortnats.Model, cfg ortnats.WorkerConfig) error {
		_, err := ortnats.Serve(ctx, s.conn, m, cfg)
		return err
	}
	connect := func(name string, durable bool) error {
		_, err := ortnats.Connect(ctx, s.conn, name, ortnats.ClientConfig{Durable: durable})
		return err
	}
	wantError(t, connect("model", false), runtime.ErrUnavailable, `no worker serves "model"`)
	wantError(t, connect("model", true), runtime.ErrUnavailable, "start a worker first")
	wantError(t, connect("", true), nil, "name")
	wantError(t, serve(nil, ortnats.WorkerConfig{}), nil, "nil")
	wantError(t, serve(model, ortnats.WorkerConfig{MaxJobs: -1}), nil, "MaxJobs is -1")

	s.serve(model, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{AckWait: time.Minute}})
	s.serve(model, ortnats.WorkerConfig{})
	wantError(t, serve(model, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{AckWait: time.Hour}}), nil, "exists with AckWait 1m0s, not 1h0m0s")
	wantError(t, serve(load(t, tm.Tiny().Write(t), runtime.ModelConfig{}), ortnats.WorkerConfig{}), nil, "serves another model under this name")
	wantError(t, s.client("model", false).Enqueue(ctx, "1", row(1)), nil, "Durable")
	c := s.client("model", true)
	for _, id := range []string{"", "a b", "a.", "*", "a\r\nb", "é", string(make([]byte, 300))} {
		wantError(t, c.Enqueue(ctx, id, row(1)), runtime.ErrInvalidInput, "job id")
	}

	newer := s.stream(jobStream).CachedInfo().Config
	newer.Metadata["ortlane.version"] = "2"
	must(s.js.UpdateStream(ctx, newer))(t)
	wantError(t, connect("model", true), nil, "version 2 is newer")
	wantError(t, serve(model, ortnats.WorkerConfig{}), nil, "version 2 is newer")

	s = newSiteWith(t, serverSpec{})
	wantError(t, serve(model, ortnats.WorkerConfig{}), nil, "start the server with -js")
	s.serve(model, ortnats.WorkerConfig{RequestsOnly: true})
	check(t, inferRow(ctx, s.client("model", false), 0))
}
