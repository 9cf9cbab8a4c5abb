package nats_test

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

var trialJobs = flag.Int("jobs", 1500, "the `number` of jobs in TestKillAWorkerAndTheServer")

// TestKillAWorkerAndTheServer enqueues each job once, so a job that was lost stays lost.
func TestKillAWorkerAndTheServer(t *testing.T) {
	t.Parallel()
	jobs, s := *trialJobs, newSite(t)
	spec := workerSpec{Path: mlp.Write(t), Config: ortnats.WorkerConfig{MaxJobs: 64, Queue: ortnats.QueueConfig{AckWait: 2 * time.Second}}}
	s.startWorker(spec)
	s.startWorker(spec)
	spec.StallAfter = int64(jobs / 20) // so that it surely dies with jobs in hand
	victim := s.startWorker(spec)

	c := s.client("model", true)
	sent := inBackground(func() error {
		senders, ctx := errgroup.WithContext(t.Context())
		senders.SetLimit(64)
		for i := range jobs {
			senders.Go(func() error { return c.Enqueue(ctx, fmt.Sprint(i), row(i)) })
		}
		return senders.Wait()
	})
	reach := func(share int) (results int) {
		eventually(t, "results", func() bool { results = s.messages(resultStream); return results >= jobs/share })
		return results
	}
	victim.expect(t, "stalled")
	t.Logf("SIGKILL to a worker at %d results", reach(3))
	victim.kill()
	t.Logf("SIGKILL to the server at %d results", reach(2))
	s.server.kill()
	s.start()
	check(t, <-sent)
	s.awaitEmptyQueue()
	t.Logf("%d jobs, %d deliveries", jobs, s.consumer().Delivered.Consumer)

	results := make([]int, jobs)
	reader := must(s.js.OrderedConsumer(t.Context(), resultStream, jetstream.OrderedConsumerConfig{}))(t)
	messages := must(reader.Messages())(t)
	defer messages.Stop()
	for range s.messages(resultStream) {
		msg := must(messages.Next())(t)
		if id, ok := strings.CutPrefix(msg.Subject(), "ortlane.v1.model.results."); ok {
			i := must(strconv.Atoi(id))(t)
			outputs, err := wire.DecodeResponse(wire.Message{Header: msg.Headers(), Body: msg.Data()})
			check(t, wrong(i, outputs, err))
			results[i]++
		}
	}
	for i, n := range results {
		if n != 1 {
			t.Fatalf("job %d has %d stored results", i, n)
		}
	}
}
