package nats

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
)

// WorkerConfig says how a model is served. Its zero value is a good default.
type WorkerConfig struct {
	// Name is the name that clients use: any text that takes at most 230 bytes once escaped,
	// as 76 bytes always do. "" means the model's own.
	Name string
	// MaxJobs bounds the jobs that the worker has pulled and not finished. 0 means 256.
	MaxJobs int
	// MaxRequests bounds the requests that it has not answered. Any more are refused with
	// [runtime.ErrQueueFull]. 0 means 1,024.
	MaxRequests int
	// MaxBytes bounds three things: the messages of those jobs, the messages of those
	// requests, and what decoding any one message allocates. 0 means 256 MiB; the least is 64 KiB.
	MaxBytes int
	// JobTimeout bounds a job's run, and that of a request without a deadline. A job that passes
	// it beside others runs once more, alone, before it gets [runtime.ErrRunFailed]. 0 means 5 minutes.
	JobTimeout time.Duration
	// RequestsOnly serves no durable jobs, and so needs no JetStream.
	RequestsOnly bool
	// Queue holds the settings that all of a model's workers share.
	Queue QueueConfig
	// APIPrefix is where JetStream answers, such as "$JS.hub.API" for the domain hub. "" means
	// the JetStream of the server that the connection is to.
	APIPrefix string
	// Propagator reads the trace context of a request or a job into the context of its run.
	// Nil means W3C Trace Context.
	Propagator propagation.TextMapPropagator
	// Logger receives the worker's messages. Nil means [slog.Default].
	Logger *slog.Logger
}

// QueueConfig describes a model's streams. The first worker creates them. For later workers
// 0 accepts what is there, and a value that differs from it is an error.
type QueueConfig struct {
	// Size bounds the jobs without a result. Senders wait for room. 0 means 1,048,576.
	Size int
	// JobBytes bounds the storage of those jobs, so that their results have room. The server
	// reserves it. 0 means 1 GiB, or at most a quarter of what it can reserve; the least is 16 KiB.
	JobBytes int
	// ResultBytes bounds the storage of results. Workers wait for room. 0 means no bound or, where
	// the account demands one, at most half of what the server can reserve; the least is 16 KiB.
	ResultBytes int
	// AckWait is how long a worker may be silent before its jobs go to another. It does not
	// limit a run. 0 means 30 seconds; the least is 100 ms.
	AckWait time.Duration
	// ResultTTL is how long a result is kept, and for how long a second result for the same
	// id is dropped. 0 means 10 minutes; the least is 100 ms.
	ResultTTL time.Duration
	// Replicas is the number of servers of a cluster that hold each message. 0 means 1.
	Replicas int
}

// ClientConfig says how a [Client] reaches the workers. Its zero value is a good default.
type ClientConfig struct {
	// Durable sends jobs through JetStream, instead of requests straight to a worker.
	Durable bool
	// Outputs names the outputs wanted, in the order wanted. Only those travel. Nil means all.
	Outputs []string
	// Timeout bounds a request whose context has no deadline, since a worker that dies never
	// replies. The error is then [runtime.ErrUnavailable]. It does not apply to durable jobs.
	// 0 means one minute.
	Timeout time.Duration
	// Patience is how long a durable call tries a server that is connected but fails it, as when
	// its store is full. The error is then [runtime.ErrUnavailable], with the cause. It does not
	// bound the wait for room in the queue, for a worker or for the server. 0 means one minute.
	Patience time.Duration
	// APIPrefix is as in [WorkerConfig].
	APIPrefix string
	// Propagator writes the trace context of a call into its message. Nil means W3C Trace Context.
	Propagator propagation.TextMapPropagator
}

const (
	defaultMaxJobs = 256
	shortestWait   = 100 * time.Millisecond
)

func (c WorkerConfig) withDefaults(model Model) (WorkerConfig, error) {
	c.Name = cmp.Or(c.Name, model.Name())
	c.MaxJobs = cmp.Or(c.MaxJobs, defaultMaxJobs)
	c.MaxRequests = cmp.Or(c.MaxRequests, 1024)
	c.MaxBytes = cmp.Or(c.MaxBytes, 256<<20)
	c.JobTimeout = cmp.Or(c.JobTimeout, 5*time.Minute)
	c.Propagator = propagatorOr(c.Propagator)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, cmp.Or(
		atLeast("MaxJobs", c.MaxJobs, 1),
		atLeast("MaxRequests", c.MaxRequests, 1),
		atLeast("MaxBytes", c.MaxBytes, wire.MinLimit),
		atLeast("Queue.Size", c.Queue.Size, 1),
		atLeast("JobTimeout", c.JobTimeout, time.Millisecond),
		atLeast("Queue.JobBytes", c.Queue.JobBytes, leastStreamBytes),
		atLeast("Queue.ResultBytes", c.Queue.ResultBytes, leastStreamBytes),
		atLeast("Queue.AckWait", c.Queue.AckWait, shortestWait),
		atLeast("Queue.ResultTTL", c.Queue.ResultTTL, shortestWait),
		atLeast("Queue.Replicas", c.Queue.Replicas, 1),
	)
}

func atLeast[T int | time.Duration](field string, value, least T) error {
	if value != 0 && value < least {
		return fmt.Errorf("%s is %v; it must be at least %v, or 0 for the default", field, value, least)
	}
	return nil
}
