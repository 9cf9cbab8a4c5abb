package nats_test

import (
	"context"
	"flag"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

var (
	trialJobs    = flag.Int("jobs", 1500, "the `number` of jobs in the tests that kill a server")
	trialCluster = flag.Bool("cluster", false, "run the test on a cluster, whose elections take many seconds")
)

// TestKillAWorkerAndTheServer enqueues each job once, so a job that was lost stays lost.
func TestKillAWorkerAndTheServer(t *testing.T) {
	t.Parallel()
	jobs, s := *trialJobs, newSite(t)
	spec := workerSpec{Path: mlp.Write(t), Config: ortnats.WorkerConfig{MaxJobs: 64, Queue: ortnats.QueueConfig{AckWait: 2 * time.Second}}}
	s.startWorker(spec)
	s.startWorker(spec)
	spec.StallAfter = int64(jobs / 20) // so that it surely dies with jobs in hand
	victim := s.startWorker(spec)

	sent := s.sendJobs(jobs)
	victim.expect(t, "stalled")
	t.Logf("SIGKILL to a worker at %d results", s.awaitResults(jobs/3))
	victim.kill()
	t.Logf("SIGKILL to the server at %d results", s.awaitResults(jobs/2))
	s.server.kill()
	s.start()
	check(t, <-sent)
	s.checkOneResultEach(jobs)
}

// TestKillAServerOfThree kills, for good, the server that leads the stream of results.
func TestKillAServerOfThree(t *testing.T) {
	if !*trialCluster {
		t.Skip("needs -cluster")
	}
	routes, sites := []int{freePort(t), freePort(t), freePort(t)}, make([]*site, 3)
	for i := range sites {
		sites[i] = newSiteWith(t, serverSpec{Dir: t.TempDir(), Routes: routes, Member: i})
	}
	jobs, s := *trialJobs, sites[0]
	eventually(t, "the cluster to form", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: 3})
		return err == nil
	})
	spec := workerSpec{Path: mlp.Write(t), Config: ortnats.WorkerConfig{MaxJobs: 64, Queue: ortnats.QueueConfig{AckWait: 5 * time.Second, Replicas: 3}}}
	for _, member := range sites {
		member.startWorker(spec)
	}
	sent := s.sendJobs(jobs)
	results := s.awaitResults(jobs / 3)
	// A worker that ends a pull before all of its jobs have come makes the server deliver those again.
	if delivered := s.consumer().Delivered; delivered.Consumer > delivered.Stream {
		t.Errorf("%d jobs took %d deliveries with nothing amiss", delivered.Stream, delivered.Consumer)
	}
	leader := must(strconv.Atoi(s.stream(resultStream).CachedInfo().Cluster.Leader))(t)
	t.Logf("SIGKILL to server %d at %d results", leader, results)
	sites[leader].server.kill()
	check(t, <-sent)
	s.checkOneResultEach(jobs)
}

func freePort(t *testing.T) int {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func (s *site) sendJobs(jobs int) <-chan error {
	c := s.client("model", true)
	return inBackground(func() error {
		senders, ctx := errgroup.WithContext(s.tb.Context())
		senders.SetLimit(64)
		for i := range jobs {
			senders.Go(func() error { return c.Enqueue(ctx, fmt.Sprint(i), row(i)) })
		}
		return senders.Wait()
	})
}

func (s *site) awaitResults(least int) (results int) {
	eventually(s.tb, "results", func() bool { results = s.messages(resultStream); return results >= least })
	return results
}

// checkOneResultEach reads the whole stream of results, once every job is acknowledged.
func (s *site) checkOneResultEach(jobs int) {
	t := s.tb
	// The queue need not be empty: a server that is killed may have saved an acknowledgement, but not the job's removal.
	eventually(t, "every job to be acknowledged", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c, err := s.js.Consumer(ctx, jobStream, wire.Group)
		return err == nil && c.CachedInfo().NumPending == 0 && c.CachedInfo().NumAckPending == 0
	})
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
