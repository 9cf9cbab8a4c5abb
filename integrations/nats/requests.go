package nats

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func (w *Worker) describe(msg *nats.Msg) {
	if msg.Reply != "" {
		w.send(address(msg.Reply, "", wire.EncodeSignature(w.signature())))
	}
}

// takeRequest starts or refuses a request. It never waits, so that a refusal is quick.
func (w *Worker) takeRequest(msg *nats.Msg) {
	if msg.Reply == "" {
		return
	}
	// A message above MaxBytes could never enter. The decoder says so.
	subject, header, size := msg.Reply, msg.Header, min(len(msg.Data), w.cfg.MaxBytes)
	if !w.requests.enter(size, w.cfg.MaxRequests, w.cfg.MaxBytes) {
		w.send(w.outcome(subject, "", false, nil, fmt.Errorf("%w: the worker is at its limit of %d requests or %d bytes; try again, or add workers",
			runtime.ErrQueueFull, w.cfg.MaxRequests, w.cfg.MaxBytes)))
		return
	}
	timeout, timeoutErr := contents(msg).Timeout()
	request, err := wire.DecodeRequest(contents(msg), w.cfg.MaxBytes)
	if err == nil {
		err = timeoutErr
	}
	w.answering.Go(func() {
		var outputs tensor.List
		if err == nil {
			outputs, err = w.answer(w.traced(w.working, header), request, cmp.Or(timeout, w.cfg.JobTimeout))
		}
		reply := w.outcome(subject, request.ID, false, outputs, err)
		w.requests.leave(size) // first, so that the caller's next request finds room
		w.send(reply)
	})
}

func (w *Worker) answer(ctx context.Context, request wire.Request, timeout time.Duration) (tensor.List, error) {
	// Someone waits for a request, so it goes ahead of the jobs.
	ctx, cancel := context.WithTimeout(runtime.WithPriority(ctx, runtime.PriorityHigh), timeout)
	defer cancel()
	outputs, err := w.infer(ctx, request)
	if err != nil && w.working.Err() != nil {
		err = fmt.Errorf("%w: the worker was shut down", runtime.ErrUnavailable)
	}
	return outputs, err
}

func (w *Worker) send(reply *nats.Msg) {
	if err := w.conn.PublishMsg(reply); err != nil {
		w.log.Debug("a reply was not sent", "error", err)
	}
}

// room counts the messages in hand, and their bytes.
type room struct {
	mu           sync.Mutex
	count, bytes int
}

// enter adds a message if that stays within the limits.
func (r *room) enter(bytes, maxCount, maxBytes int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count >= maxCount || r.bytes+bytes > maxBytes {
		return false
	}
	r.count, r.bytes = r.count+1, r.bytes+bytes
	return true
}

func (r *room) leave(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count, r.bytes = r.count-1, r.bytes-bytes
}
