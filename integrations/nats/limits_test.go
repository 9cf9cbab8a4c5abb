package nats_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// configuredSite starts a server in this process, with settings for its jetstream block and others.
func configuredSite(t *testing.T, dir, jetStream, others string) *site {
	path := filepath.Join(t.TempDir(), "server.conf")
	check(t, os.WriteFile(path, fmt.Appendf(nil, "listen: \"127.0.0.1:-1\"\njetstream {\nstore_dir: %q\n%s\n}\n%s\n", dir, jetStream, others), 0o600))
	options := must(server.ProcessConfigFile(path))(t)
	options.NoSigs, options.NoLog = true, true
	srv := must(server.NewServer(options))(t)
	srv.Start()
	t.Cleanup(func() {
		srv.Shutdown()
		srv.WaitForShutdown()
	})
	if !srv.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	s := &site{tb: t, spec: serverSpec{Port: srv.Addr().(*net.TCPAddr).Port}, inProcess: srv}
	s.conn = s.dial()
	s.js = must(jetstream.New(s.conn))(t)
	return s
}

func plainSite(t *testing.T) *site { return configuredSite(t, t.TempDir(), "", "") }

// account gives every connection an account with these limits.
func account(limits string) string {
	return "accounts { A { jetstream { " + limits + " }, users: [{user: a, password: a}] } }\nno_auth_user: a"
}

func (s *site) connect(cfg ortnats.ClientConfig) *ortnats.Client {
	c := must(ortnats.Connect(s.tb.Context(), s.conn, "model", cfg))(s.tb)
	s.tb.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *site) editStream(name string, edit func(*jetstream.StreamConfig)) {
	cfg := s.stream(name).CachedInfo().Config
	edit(&cfg)
	must(s.js.UpdateStream(s.tb.Context(), cfg))(s.tb)
}

// echo answers with the first element of x, and needs no ONNX Runtime.
type echo struct{}

func (echo) Name() string           { return "model" }
func (echo) Inputs() []tensor.Spec  { return []tensor.Spec{tm.Spec("x", tensor.Float32, "n")} }
func (echo) Outputs() []tensor.Spec { return []tensor.Spec{tm.Spec("y", tensor.Float32, "n")} }
func (echo) Infer(_ context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	return tensor.List{tensor.New("y", floats(inputs[0])[:1], 1)}, nil
}

// number is an input of so many elements that echo answers with i.
func number(i, elements int) tensor.Tensor {
	x := make([]float32, elements)
	x[0] = float32(i)
	return tensor.New("x", x, elements)
}

func wantEchoes(t *testing.T, c *ortnats.Client, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		if got := first(must(c.Result(t.Context(), fmt.Sprint(i)))(t)); got != float32(i) {
			t.Errorf("job %d has the result %v", i, got)
		}
	}
}

func TestJobsLeaveRoomForResults(t *testing.T) {
	for name, c := range map[string]struct{ jetStream, others string }{
		"server":             {jetStream: "max_file_store: 1MB"},
		"account":            {others: account("max_file: 1MB")},
		"max_bytes_required": {others: account("max_file: 2MB, max_bytes_required: true")},
		"stream size":        {others: account("max_bytes_required: true, disk_max_stream_bytes: 1MB")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const jobs = 40 // of 32 KiB, which is more than the store holds
			s := configuredSite(t, t.TempDir(), c.jetStream, c.others)
			client := idleQueue(s, echo{}, ortnats.QueueConfig{})
			if size := s.stream(jobStream).CachedInfo().Config.MaxBytes; size != 256<<10 {
				t.Fatalf("jobs may take %d bytes", size)
			}
			wantError(t, client.Enqueue(t.Context(), "huge", number(0, 64<<10)), runtime.ErrTooLarge, "raise its max_bytes")
			sent := inBackground(func() (err error) {
				for i := 0; i < jobs && err == nil; i++ {
					err = client.Enqueue(t.Context(), fmt.Sprint(i), number(i, 8<<10))
				}
				return err
			})
			eventually(t, "a full queue", func() bool { return s.messages(jobStream) == 7 })
			s.serve(echo{}, ortnats.WorkerConfig{})
			check(t, <-sent)
			wantEchoes(t, client, 0, jobs)
		})
	}
}

func TestChosenSizes(t *testing.T) {
	s := configuredSite(t, t.TempDir(), "", account("max_file: 1MB, max_bytes_required: true"))
	_, err := ortnats.Serve(t.Context(), s.conn, echo{}, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{ResultBytes: 2 << 20}})
	wantError(t, err, nil, "lower JobBytes or ResultBytes")
	idleQueue(s, echo{}, ortnats.QueueConfig{JobBytes: 100_000, ResultBytes: 200_000})
	jobs, results := s.stream(jobStream).CachedInfo().Config.MaxBytes, s.stream(resultStream).CachedInfo().Config.MaxBytes
	if jobs != 100_000 || results != 200_000 {
		t.Errorf("the streams hold %d and %d bytes", jobs, results)
	}
}

func TestShortDuplicateWindow(t *testing.T) {
	s := configuredSite(t, t.TempDir(), "limits { duplicate_window: \"1m\" }", "")
	_, err := ortnats.Serve(t.Context(), s.conn, echo{}, ortnats.WorkerConfig{})
	wantError(t, err, nil, "limit of 1m0s; lower ResultTTL from 10m0s")
	s.serve(echo{}, ortnats.WorkerConfig{Queue: ortnats.QueueConfig{ResultTTL: time.Minute}})
	must(s.client("model", true).Infer(t.Context(), number(1, 1)))(t)
}

func TestPullsKeepToTheConsumersLimits(t *testing.T) {
	for name, edit := range map[string]func(*jetstream.ConsumerConfig){
		"the server's":    func(*jetstream.ConsumerConfig) {},
		"expiry":          func(c *jetstream.ConsumerConfig) { c.MaxRequestExpires = time.Second },
		"bytes":           func(c *jetstream.ConsumerConfig) { c.MaxRequestMaxBytes = 2 << 20 },
		"less than a job": func(c *jetstream.ConsumerConfig) { c.MaxRequestMaxBytes = 1 << 10 },
	} {
		t.Run(name, func(t *testing.T) {
			s := configuredSite(t, t.TempDir(), "limits { max_request_batch: 3, max_ack_pending: 5 }", "")
			c := idleQueue(s, echo{}, ortnats.QueueConfig{})
			cfg := s.consumer().Config
			edit(&cfg)
			must(s.js.UpdateConsumer(t.Context(), jobStream, cfg))(t)
			s.serve(echo{}, ortnats.WorkerConfig{})
			for i := range 10 {
				check(t, c.Enqueue(t.Context(), fmt.Sprint(i), number(i, 1<<10)))
			}
			wantEchoes(t, c, 0, 10)
		})
	}
}

func TestOnlyAFullQueueIsWaitedFor(t *testing.T) {
	fill := func(s *site) {
		must(s.js.CreateStream(s.tb.Context(), jetstream.StreamConfig{Name: "other"}))(s.tb)
		for size := 1 << 19; size > 0; {
			_, err := s.js.Publish(s.tb.Context(), "other", make([]byte, size))
			if err != nil {
				size /= 2
			}
		}
	}
	for text, c := range map[string]struct {
		jetStream, others string
		spoil             func(*site)
	}{
		"sealed":                 {spoil: func(s *site) { s.editStream(jobStream, func(c *jetstream.StreamConfig) { c.Sealed = true }) }},
		"does not work":          {spoil: func(s *site) { check(s.tb, s.js.DeleteStream(s.tb.Context(), jobStream)) }},
		"insufficient resources": {jetStream: "max_file_store: 1MB", spoil: fill},
		"exceeded for account":   {others: account("max_file: 1MB"), spoil: fill},
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			s := configuredSite(t, t.TempDir(), c.jetStream, c.others)
			idleQueue(s, echo{}, ortnats.QueueConfig{})
			client := s.connect(ortnats.ClientConfig{Durable: true, Patience: time.Millisecond})
			c.spoil(s)
			wantError(t, client.Enqueue(t.Context(), "1", number(1, 1)), runtime.ErrUnavailable, text)
			_, err := client.Infer(t.Context(), number(1, 1))
			wantError(t, err, runtime.ErrUnavailable, text)
		})
	}
	t.Run("full", func(t *testing.T) {
		s := plainSite(t)
		idleQueue(s, echo{}, ortnats.QueueConfig{Size: 1})
		client := s.connect(ortnats.ClientConfig{Durable: true, Patience: time.Millisecond})
		check(t, client.Enqueue(t.Context(), "0", number(0, 1)))
		tries := must(s.conn.SubscribeSync("ortlane.v1.model.jobs.1"))(t)
		var sender errgroup.Group
		sender.Go(func() error { return client.Enqueue(t.Context(), "1", number(1, 1)) })
		for range 4 {
			must(tries.NextMsgWithContext(t.Context()))(t)
		}
		s.serve(echo{}, ortnats.WorkerConfig{})
		check(t, sender.Wait())
		wantEchoes(t, client, 0, 2)
	})
}

func TestJobsInAnotherDomain(t *testing.T) {
	const prefix = "$JS.hub.API"
	hub := configuredSite(t, t.TempDir(), "domain: hub", `leafnodes { listen: "127.0.0.1:-1" }`)
	port := must(hub.inProcess.Varz(nil))(t).LeafNode.Port
	leaf := configuredSite(t, t.TempDir(), "domain: leaf", fmt.Sprintf(`leafnodes { remotes: [{url: "nats://127.0.0.1:%d"}] }`, port))
	remote := must(jetstream.NewWithDomain(leaf.conn, "hub"))(t)
	eventually(t, "the hub", func() bool {
		_, err := remote.AccountInfo(t.Context())
		return err == nil
	})
	leaf.serve(echo{}, ortnats.WorkerConfig{APIPrefix: prefix})
	c := leaf.connect(ortnats.ClientConfig{Durable: true, APIPrefix: prefix})
	check(t, c.Enqueue(t.Context(), "0", number(0, 1)))
	hub.awaitEmptyQueue()
	wantEchoes(t, c, 0, 1)
	if hub.messages(resultStream) != 1 || leaf.messages(resultStream) != -1 {
		t.Error("the result is not in the hub alone")
	}
}
