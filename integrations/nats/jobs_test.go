package nats_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// idleQueue returns a client of a queue that has no worker.
func idleQueue(s *site, model ortnats.Model, queue ortnats.QueueConfig) *ortnats.Client {
	check(s.tb, s.serve(model, ortnats.WorkerConfig{Queue: queue}).Close())
	return s.client("model", true)
}

// publish stores a job as a client in another language might, without a message id.
func (s *site) publish(id string, m wire.Message) {
	must(s.js.PublishMsg(s.tb.Context(), &nats.Msg{Subject: "ortlane.v1.model.jobs." + id, Header: m.Header, Data: m.Body}))(s.tb)
}

func TestPullsOnlyWhatFits(t *testing.T) {
	big := tensor.Zeros("x", tensor.Float32, 3<<10, 4) // 48 KiB
	for name, c := range map[string]struct {
		cfg  ortnats.WorkerConfig
		want int64
	}{
		"jobs":  {ortnats.WorkerConfig{MaxJobs: 5}, 5},
		"bytes": {ortnats.WorkerConfig{MaxBytes: 170 << 10}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSiteWith(t, serverSpec{Dir: t.TempDir(), MaxPayload: 64 << 10})
			g, model := newGate(loadMLP(t))
			client := idleQueue(s, model, ortnats.QueueConfig{})
			for i := range 12 {
				check(t, client.Enqueue(t.Context(), fmt.Sprint(i), big))
			}
			s.serve(model, c.cfg)
			g.await(t, c.want)
			time.Sleep(100 * time.Millisecond) // in which a greedy worker would pull more
			if info := s.consumer(); int64(info.NumAckPending) != c.want || s.messages(resultStream) != 0 {
				t.Errorf("the worker holds %d jobs, want %d", info.NumAckPending, c.want)
			}
			close(g.opened)
			s.awaitEmptyQueue()
		})
	}
}

// TestBacklogFitsTheServersBuffer starts a worker on more bytes than the server will hold for a connection.
func TestBacklogFitsTheServersBuffer(t *testing.T) {
	const jobs = 40
	path := tm.Model{Graph: tm.Graph{
		Inputs:  []tensor.Spec{tm.Spec("x", tensor.Float32, "n")},
		Outputs: []tensor.Spec{tm.Spec("y", tensor.Int64, 1)},
		Nodes:   []tm.Node{tm.Op("Shape", "x", "y")},
	}}.Write(t)
	s, model := newSiteWith(t, serverSpec{Dir: t.TempDir(), MaxPending: 10 << 20}), load(t, path, runtime.ModelConfig{})
	c := idleQueue(s, model, ortnats.QueueConfig{AckWait: time.Minute})
	for i := range jobs {
		check(t, c.Enqueue(t.Context(), fmt.Sprint(i), tensor.Zeros("x", tensor.Float32, 250_000)))
	}
	conn := s.dial()
	w := must(ortnats.Serve(t.Context(), conn, model, ortnats.WorkerConfig{Logger: quiet}))(t)
	eventually(t, "an empty queue", func() bool { return s.messages(jobStream) == 0 || conn.Stats().Reconnects > 0 })
	check(t, w.Close())
	if conn.Stats().Reconnects > 0 {
		t.Error("the server cut the worker off")
	}
}

func TestLongRunIsNotRedelivered(t *testing.T) {
	t.Parallel()
	const ackWait = 1500 * time.Millisecond
	s := newSite(t)
	g, model := newGate(loadMLP(t))
	s.serve(model, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{AckWait: ackWait}})
	c := s.client("model", true)
	enqueueRows(t, c, 0, 1)
	g.await(t, 1)
	time.Sleep(2 * ackWait)
	close(g.opened)
	checkResults(t, c, 0, 1)
	if n := s.consumer().Delivered.Consumer; n != 1 {
		t.Errorf("the job was delivered %d times", n)
	}
}

func TestOneResultForAnID(t *testing.T) {
	s := newSite(t)
	s.serve(loadMLP(t), ortnats.WorkerConfig{})
	c := s.client("model", true)
	enqueueRows(t, c, 0, 1)
	enqueueRows(t, c, 0, 1)
	checkResults(t, c, 0, 1)
	s.awaitEmptyQueue()
	s.server.kill() // The server must remember the ids.
	s.start()
	eventually(t, "the server", func() bool { return s.messages(jobStream) == 0 })
	s.publish("0", must(wire.EncodeRequest(tensor.List{row(1)}))(t))
	s.awaitEmptyQueue()
	checkResults(t, c, 0, 1)
	if jobs, results := s.stream(jobStream).CachedInfo().State.LastSeq, s.messages(resultStream); jobs != 2 || results != 1 {
		t.Errorf("%d jobs and %d results were stored, want 2 and 1", jobs, results)
	}
}

func TestAcknowledgesOnlyAStoredResult(t *testing.T) {
	s := newSite(t)
	s.serve(loadMLP(t), ortnats.WorkerConfig{})
	c := s.client("model", true)
	enqueueRows(t, c, 0, 1)
	s.awaitEmptyQueue()
	results := s.stream(resultStream).CachedInfo().Config
	results.MaxMsgs = 1
	must(s.js.UpdateStream(t.Context(), results))(t)
	tries := must(s.conn.SubscribeSync("ortlane.v1.model.results.1"))(t)
	enqueueRows(t, c, 1, 2)
	for range 3 {
		must(tries.NextMsgWithContext(t.Context()))(t)
	}
	if jobs, stored := s.messages(jobStream), s.messages(resultStream); jobs != 1 || stored != 1 {
		t.Errorf("%d jobs and %d results, want 1 of each", jobs, stored)
	}
	results.MaxMsgs = -1
	must(s.js.UpdateStream(t.Context(), results))(t)
	checkResults(t, c, 0, 2)
	s.awaitEmptyQueue()
}

func TestFullQueueMakesSendersWait(t *testing.T) {
	s, model := newSite(t), loadMLP(t)
	c := idleQueue(s, model, ortnats.QueueConfig{Size: 2})
	enqueueRows(t, c, 0, 2)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantError(t, c.Enqueue(ctx, "2", row(2)), context.DeadlineExceeded, "")
	waiting := inBackground(func() error { return c.Enqueue(t.Context(), "2", row(2)) })
	s.serve(model, ortnats.WorkerConfig{})
	check(t, <-waiting)
	checkResults(t, c, 0, 3)
}

func TestMalformedJobs(t *testing.T) {
	s := newSite(t)
	s.startWorker(workerSpec{Path: mlp.Write(t)})
	c := s.client("model", true)
	good := func() wire.Message { return must(wire.EncodeRequest(tensor.List{row(0)}))(t) }
	newer, short := good(), good()
	newer.Header[wire.VersionHeader] = []string{"2"}
	short.Body = short.Body[:len(short.Body)-1]
	s.publish(strings.Repeat("x", 3000), good())
	s.publish("empty", wire.Message{})
	s.publish("newer", newer)
	s.publish("short", short)
	s.awaitEmptyQueue()
	for id, text := range map[string]string{"_invalid.1": "job id", "empty": "Ortlane-Version", "newer": "version 2 is newer", "short": "15 bytes left"} {
		_, err := c.Result(t.Context(), id)
		wantError(t, err, runtime.ErrInvalidInput, text)
	}
	if n := s.consumer().Delivered.Consumer; n != 4 {
		t.Errorf("4 jobs took %d deliveries", n)
	}
}

func TestPoisonedJobFailsAlone(t *testing.T) {
	t.Parallel()
	const jobs, poisoned = 12, 5
	s, path := newSite(t), mlp.Write(t)
	c := idleQueue(s, load(t, path, runtime.ModelConfig{}), ortnats.QueueConfig{AckWait: 200 * time.Millisecond})
	enqueueRows(t, c, 0, jobs)
	crashes := 0
	for ; s.messages(jobStream) != 0; crashes++ {
		if crashes > 4 {
			t.Fatal("the job is still retried after", crashes, "crashes")
		}
		w := s.startWorker(workerSpec{Path: path, CrashOn: floats(row(poisoned))[0]})
		exited := inBackground(w.wait)
		eventually(t, "a crash or an empty queue", func() bool { return len(exited) > 0 || s.messages(jobStream) == 0 })
	}
	checkResults(t, c, 0, poisoned)
	checkResults(t, c, poisoned+1, jobs)
	_, err := c.Result(t.Context(), fmt.Sprint(poisoned))
	wantError(t, err, runtime.ErrRunFailed, "given up")
}

func TestFailuresThatAreNotTheJobs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var calls [4]atomic.Int64
	s.serve(hooked{loadMLP(t), func(_ context.Context, inputs tensor.List) error {
		is := func(i int) bool { return first(inputs) == floats(row(i))[0] }
		switch {
		case is(0) && calls[0].Add(1) <= 5:
			return runtime.ErrQueueFull
		case is(1) && calls[1].Add(1) <= 2, is(2) && calls[2].Add(1) > 0:
			return fmt.Errorf("%w: the lane broke", runtime.ErrUnavailable)
		case is(3):
			panic("oops")
		}
		return nil
	}}, ortnats.WorkerConfig{})
	c := s.client("model", true)
	enqueueRows(t, c, 0, 4)
	checkResults(t, c, 0, 2)
	_, err := c.Result(t.Context(), "2")
	wantError(t, err, runtime.ErrUnavailable, "the lane broke")
	_, err = c.Result(t.Context(), "3")
	wantError(t, err, runtime.ErrRunFailed, "oops")
	if n := calls[2].Load(); n != 4 {
		t.Errorf("a job that always fails ran %d times, want 4", n)
	}
}

func TestSIGTERMDrains(t *testing.T) {
	s := newSite(t)
	w := s.startWorker(workerSpec{Path: mlp.Write(t), HoldUntilSIGTERM: true, Config: ortnats.WorkerConfig{MaxJobs: 3}})
	c, direct := s.client("model", true), s.client("model", false)
	enqueueRows(t, c, 0, 3)
	request := inBackground(func() error { return inferRow(t.Context(), direct, 9) })
	for range 4 {
		w.expect(t, "holding")
	}
	if err := w.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Skip("this system has no SIGTERM:", err)
	}
	check(t, errors.Join(w.wait(), <-request))
	if n := s.messages(resultStream); n != 3 {
		t.Errorf("%d results were stored by the exit, want 3", n)
	}
	checkResults(t, c, 0, 3)
	s.awaitEmptyQueue()
}

func TestShutdownTakesNoMore(t *testing.T) {
	s := newSite(t)
	g, model := newGate(loadMLP(t))
	w := s.serve(model, ortnats.WorkerConfig{})
	c := s.client("model", true)
	enqueueRows(t, c, 0, 3)
	g.await(t, 3)
	closed := inBackground(w.Close)
	eventually(t, "the pull to end", func() bool { return s.consumer().NumWaiting == 0 })
	enqueueRows(t, c, 3, 10)
	close(g.opened)
	check(t, <-closed)
	checkResults(t, c, 0, 3)
	if info := s.consumer(); info.NumPending != 7 || g.entered.Load() != 3 {
		t.Errorf("%d jobs wait and %d ran, want 7 and 3", info.NumPending, g.entered.Load())
	}
}

func TestShutdownDeadlineHandsJobsBack(t *testing.T) {
	s, plain := newSite(t), loadMLP(t)
	g, model := newGate(plain)
	w := s.serve(model, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{AckWait: time.Hour}})
	c, direct := s.client("model", true), s.client("model", false)
	enqueueRows(t, c, 0, 3)
	request := inBackground(func() error { return inferRow(t.Context(), direct, 9) })
	g.await(t, 4)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, w.Shutdown(ctx), context.Canceled, "")
	wantError(t, <-request, runtime.ErrUnavailable, "shut down")
	s.serve(plain, ortnats.WorkerConfig{})
	checkResults(t, c, 0, 3)
}

func TestWorkerStopsByItself(t *testing.T) {
	s, model := newSite(t), loadMLP(t)
	conn := s.dial()
	w := must(ortnats.Serve(t.Context(), conn, model, ortnats.WorkerConfig{}))(t)
	conn.Close()
	<-w.Done()
	wantError(t, w.Close(), nats.ErrConnectionClosed, "")

	w = s.serve(model, ortnats.WorkerConfig{})
	check(t, model.Close())
	wantError(t, inferRow(t.Context(), s.client("model", false), 0), runtime.ErrClosed, "")
	<-w.Done()
	wantError(t, w.Close(), runtime.ErrClosed, "")
}

func TestCallsOutliveTheServer(t *testing.T) {
	for _, store := range []string{"kept", "lost"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			g, model := newGate(loadMLP(t))
			s.serve(model, ortnats.WorkerConfig{MaxJobs: 1, Queue: ortnats.QueueConfig{AckWait: time.Second}})
			c := s.client("model", true)
			running := inBackground(func() error { return inferRow(t.Context(), c, 0) })
			g.await(t, 1)
			queued := inBackground(func() error { return inferRow(t.Context(), c, 1) })
			eventually(t, "the second job", func() bool { return s.messages(jobStream) == 2 })
			s.server.kill()
			close(g.opened)
			unsent := inBackground(func() error { return inferRow(t.Context(), c, 2) })
			if store == "lost" {
				s.spec.Dir = t.TempDir()
			}
			s.start()
			check(t, errors.Join(<-running, <-queued, <-unsent))
			s.awaitEmptyQueue()
			if n := s.messages(resultStream); n != 3 {
				t.Errorf("%d results, want 3", n)
			}
		})
	}
}

func TestLostAnnouncement(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.serve(loadMLP(t), ortnats.WorkerConfig{})
	results := s.stream(resultStream).CachedInfo().Config
	results.RePublish = nil
	must(s.js.UpdateStream(t.Context(), results))(t)
	check(t, inferRow(t.Context(), s.client("model", true), 0))
}

func TestADefaultStreamFillsEveryWorker(t *testing.T) {
	const jobs, maxJobs = 600, 256
	s, model := newSite(t), loadMLP(t)
	opening := map[float32]bool{} // A stream opens its window once its first requests have finished.
	for i := range 32 {
		opening[floats(row(i))[0]] = true
	}
	var gates []*gate
	for range 2 {
		g, gated := newGate(model)
		s.serve(hooked{model, func(ctx context.Context, inputs tensor.List) error {
			if opening[first(inputs)] {
				return nil
			}
			return gated.before(ctx, inputs)
		}}, ortnats.WorkerConfig{})
		gates = append(gates, g)
	}
	requests := make(chan runtime.Request[int], jobs)
	for i := range jobs {
		requests <- runtime.Request[int]{Tag: i, Inputs: tensor.List{row(i)}}
	}
	close(requests)
	results := runtime.Stream(t.Context(), s.client("model", true), requests, runtime.StreamConfig{})
	for _, g := range gates {
		g.await(t, maxJobs*3/4)
	}
	for _, g := range gates {
		close(g.opened)
	}
	for i := range jobs {
		result := <-results
		check(t, wrong(i, result.Outputs, result.Err))
	}
}
