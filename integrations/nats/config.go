package nats

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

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
	// RequestsOnly serves no durable jobs, and so needs no JetStream.
	RequestsOnly bool
	// Queue holds the settings that all of a model's workers share.
	Queue QueueConfig
	// Logger receives the worker's messages. Nil means [slog.Default].
	Logger *slog.Logger
}

// QueueConfig describes a model's streams. The first worker creates them. For later workers
// 0 accepts what is there, and a value that differs from it is an error.
type QueueConfig struct {
	// Size bounds the jobs without a result. Senders wait for room. 0 means 1,048,576.
	Size int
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
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, cmp.Or(
		atLeast("MaxJobs", c.MaxJobs, 1),
		atLeast("MaxRequests", c.MaxRequests, 1),
		atLeast("MaxBytes", c.MaxBytes, wire.MinLimit),
		atLeast("Queue.Size", c.Queue.Size, 1),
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
