package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Client is a model that workers run. It is safe for concurrent use.
type Client struct {
	link      *link
	signature wire.Signature
	encoder   encoder
	timeout   time.Duration
	jobs      *jobSender // nil unless durable

	open  context.Context
	close func()
}

var (
	// ErrIDInUse means that an id names a job with other inputs or outputs. It is also a
	// [runtime.ErrInvalidInput].
	ErrIDInUse = fmt.Errorf("%w: the id belongs to another job", runtime.ErrInvalidInput)
	// ErrNoJob means that the server has neither a job nor a result under an id.
	ErrNoJob = errors.New("no such job")
)

var (
	errClientClosed = fmt.Errorf("%w: the client has been closed", runtime.ErrClosed)
	errNotDurable   = errors.New("jobs need a client with ClientConfig.Durable set")
	errNilContext   = fmt.Errorf("%w: the context is nil", runtime.ErrInvalidInput)
)

// Connect returns a client of the model that workers serve under name. ctx governs only the
// connecting. The error is [runtime.ErrUnavailable] if no worker runs or, for a durable
// client, if none ever has.
func Connect(ctx context.Context, conn *nats.Conn, name string, cfg ClientConfig) (*Client, error) {
	if err := cmp.Or(atLeast("Timeout", cfg.Timeout, time.Millisecond), atLeast("Patience", cfg.Patience, time.Millisecond)); err != nil {
		return nil, err
	}
	l, err := newLink(conn, name, cfg.APIPrefix)
	if err != nil {
		return nil, err
	}
	c := &Client{link: l, encoder: encoder{slices.Clone(cfg.Outputs), propagatorOr(cfg.Propagator)}, timeout: cmp.Or(cfg.Timeout, time.Minute)}
	if err = l.connected(ctx); err == nil && cfg.Durable {
		c.jobs, c.signature, err = newJobSender(ctx, l, c.encoder, cmp.Or(cfg.Patience, time.Minute))
	} else if err == nil {
		c.signature, err = l.askWorker(ctx)
	}
	if err != nil {
		l.close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	open, end := context.WithCancel(context.Background())
	c.open, c.close = open, sync.OnceFunc(func() {
		end()
		if c.jobs != nil {
			c.jobs.announcements.stop()
		}
		l.close()
	})
	if c.signature.Outputs, err = layout.SelectOutputs(c.signature.Outputs, cfg.Outputs); err != nil {
		c.close()
		return nil, fmt.Errorf("ClientConfig.Outputs: %w", err)
	}
	return c, nil
}

// Name returns the name under which the model is served.
func (c *Client) Name() string { return c.link.name }

// Inputs describes the model's inputs, as they were at Connect.
func (c *Client) Inputs() []tensor.Spec { return layout.CloneSpecs(c.signature.Inputs) }

// Outputs describes the outputs that a call returns, as they were at Connect.
func (c *Client) Outputs() []tensor.Spec { return layout.CloneSpecs(c.signature.Outputs) }

// StreamWindow returns the default window of a [runtime.Stream] on the client: 1,024 jobs, which
// fill four workers, or 256 requests, since a worker refuses those that it has no room for.
func (c *Client) StreamWindow() int {
	if c == nil || c.jobs == nil {
		return defaultMaxJobs
	}
	return 4 * defaultMaxJobs
}

// Close ends the calls under way with [runtime.ErrClosed]. Jobs that have been stored still
// run, and the connection stays open. It may be called more than once.
func (c *Client) Close() error {
	c.close()
	return nil
}

// Infer is [runtime.Model.Infer] on a worker, with the same errors. Inputs or outputs above
// the server's max_payload are [runtime.ErrTooLarge].
//
// A request fails with [runtime.ErrQueueFull] if its worker has no room, and with
// [runtime.ErrUnavailable] if there is no worker or no reply. A durable job waits for room,
// for a worker and for the server until ctx ends; once stored it runs even if ctx has ended.
func (c *Client) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	return c.call(ctx, func(ctx context.Context) (tensor.List, error) {
		if c.jobs != nil {
			return c.jobs.infer(ctx, inputs)
		}
		return c.request(ctx, inputs)
	})
}

// Enqueue returns once the server has stored a job, whose result any durable client can read
// with [Client.Result]. It waits for room in the queue.
//
// An id is up to 256 printable ASCII characters, without spaces, '*' or '>', and with dots
// only between others. It names the job until its result expires. Until then, the same job
// again changes nothing, so it is safe to repeat a call that failed, and another is [ErrIDInUse].
func (c *Client) Enqueue(ctx context.Context, id string, inputs ...tensor.Tensor) error {
	_, err := c.callJob(ctx, id, func(ctx context.Context) (tensor.List, error) {
		return nil, c.jobs.enqueue(ctx, id, inputs)
	})
	return err
}

// Result waits for the outputs or the error of a job. It may be called any number of times
// until [QueueConfig.ResultTTL] has passed. For an id that was never enqueued, or whose result
// has expired, the error is [ErrNoJob]. The outputs are those that the job's sender chose.
func (c *Client) Result(ctx context.Context, id string) (tensor.List, error) {
	return c.callJob(ctx, id, func(ctx context.Context) (tensor.List, error) { return c.jobs.result(ctx, id) })
}

type operation func(context.Context) (tensor.List, error)

func (c *Client) callJob(ctx context.Context, id string, do operation) (tensor.List, error) {
	if c.jobs == nil {
		return nil, errNotDurable
	}
	if err := wire.CheckID(id); err != nil {
		return nil, fmt.Errorf("%w: %w", runtime.ErrInvalidInput, err)
	}
	return c.call(ctx, do)
}

// call runs do until ctx ends or the client is closed.
func (c *Client) call(ctx context.Context, do operation) (tensor.List, error) {
	if ctx == nil {
		return nil, errNilContext
	} else if c.open.Err() != nil {
		return nil, errClientClosed
	}
	bound, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	outputs, err := do(bound)
	if err != nil && bound.Err() != nil {
		return nil, cmp.Or(ctx.Err(), errClientClosed)
	}
	return outputs, err
}

func (c *Client) request(ctx context.Context, inputs tensor.List) (tensor.List, error) {
	m, err := c.encoder.request(ctx, inputs)
	if err != nil {
		return nil, err
	}
	deadline, callers := ctx.Deadline()
	if !callers {
		var cancel context.CancelFunc
		deadline = time.Now().Add(c.timeout)
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	m.SetTimeout(time.Until(deadline))
	msg, err := c.link.message(c.link.names.Infer, "", m)
	if err != nil {
		return nil, err
	}
	var outputs tensor.List
	reply, err := c.link.conn.RequestMsgWithContext(ctx, msg)
	if err == nil {
		outputs, err = wire.DecodeResponse(contents(reply))
	} else {
		err = c.link.unanswered(err)
	}
	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return outputs, err
	case !callers:
		return nil, fmt.Errorf("%w: no answer from a worker for %q within ClientConfig.Timeout, %v", runtime.ErrUnavailable, c.link.name, c.timeout)
	}
	// A model may give up before the deadline. A stream would take that for the request's own failure.
	<-ctx.Done()
	return nil, ctx.Err()
}
