package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/integrations/nats/internal/wire"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Model is what a worker serves: a [*runtime.Model], or a wrapper around one. If it has
// that type's Health method too, the worker pulls no jobs while the model is not ready.
type Model interface {
	runtime.Inferer
	Name() string
	Inputs() []tensor.Spec
	Outputs() []tensor.Spec
}

// Worker serves one model on NATS. Any number of workers may serve the same name.
type Worker struct {
	*link
	model Model
	cfg   WorkerConfig
	log   *slog.Logger

	// taking ends when no more work is to be taken, and working when that in hand is given up.
	taking, working context.Context
	stopTaking      context.CancelCauseFunc
	stopWorking     context.CancelFunc

	requests      room
	subscriptions []*subscription
	answering     sync.WaitGroup
	done          chan struct{}
}

var errShutdown = errors.New("shut down")

// Serve starts a worker for model, and returns once it takes requests and jobs. It creates the
// model's streams if they do not exist. ctx governs only the start.
//
// It is an error if a running worker serves a model with other inputs or outputs under the
// same name. Shut the worker down before closing the model or the connection.
func Serve(ctx context.Context, conn *nats.Conn, model Model, cfg WorkerConfig) (*Worker, error) {
	if local, ok := model.(*runtime.Model); model == nil || ok && local == nil {
		return nil, errors.New("the model is nil")
	}
	cfg, err := cfg.withDefaults(model)
	if err != nil {
		return nil, err
	}
	l, err := newLink(conn, cfg.Name, cfg.APIPrefix)
	if err != nil {
		return nil, err
	}
	w := &Worker{link: l, model: model, cfg: cfg, log: cfg.Logger.With("model", cfg.Name), done: make(chan struct{})}
	w.taking, w.stopTaking = context.WithCancelCause(context.Background())
	w.working, w.stopWorking = context.WithCancel(context.Background())
	jobs, err := w.start(ctx)
	if err != nil {
		w.stopTaking(err)
		w.run(nil)
		return nil, fmt.Errorf("serve %q: %w", cfg.Name, cmp.Or(ctx.Err(), err))
	}
	go w.run(jobs)
	return w, nil
}

// Name returns the name under which the model is served.
func (w *Worker) Name() string { return w.name }

// Ready returns nil while the worker takes work, and otherwise why it does not.
func (w *Worker) Ready() error {
	switch {
	case w.taking.Err() != nil:
		return fmt.Errorf("the worker takes no more work: %w", context.Cause(w.taking))
	case !w.conn.IsConnected():
		return errors.New("the worker is not connected to NATS")
	case !w.modelReady():
		return errors.New("the model is not ready")
	}
	return nil
}

func (w *Worker) modelReady() bool {
	model, ok := w.model.(interface{ Health() runtime.ModelHealth })
	return !ok || model.Health().Ready
}

func (w *Worker) signature() wire.Signature {
	return wire.Signature{Name: w.name, Inputs: w.model.Inputs(), Outputs: w.model.Outputs()}
}

func (w *Worker) start(ctx context.Context) (jobs *puller, err error) {
	if err := w.connected(ctx); err != nil {
		return nil, err
	}
	if err := w.checkPeers(ctx); err != nil {
		return nil, err
	}
	if !w.cfg.RequestsOnly {
		if jobs, err = newPuller(ctx, w); err != nil {
			return nil, err
		}
	}
	for subject, handler := range map[string]nats.MsgHandler{w.names.Infer: w.takeRequest, w.names.Metadata: w.describe} {
		s, err := w.subscribe(subject, wire.Group, handler)
		if err != nil {
			return nil, err
		}
		w.subscriptions = append(w.subscriptions, s)
	}
	return jobs, w.flush(ctx)
}

// checkPeers catches two different files that are both called model.onnx, say.
func (w *Worker) checkPeers(ctx context.Context) error {
	theirs, err := w.askWorker(ctx)
	if errors.Is(err, runtime.ErrUnavailable) {
		return nil
	} else if err != nil {
		return err
	}
	ours := w.signature()
	if !slices.EqualFunc(theirs.Inputs, ours.Inputs, sameSpec) || !slices.EqualFunc(theirs.Outputs, ours.Outputs, sameSpec) {
		return fmt.Errorf("a running worker serves another model under this name, from %v to %v; choose another name, or stop that worker", theirs.Inputs, theirs.Outputs)
	}
	return nil
}

func sameSpec(a, b tensor.Spec) bool {
	return a.Name == b.Name && a.Type == b.Type && slices.Equal(a.Shape, b.Shape)
}

// run owns the worker's goroutines and subscriptions.
func (w *Worker) run(jobs *puller) {
	defer close(w.done)
	defer w.close()
	defer w.stopWorking()
	var pulling sync.WaitGroup
	if jobs != nil {
		pulling.Go(jobs.run)
	}
	for w.taking.Err() == nil {
		changed := w.changed()
		if w.conn.IsClosed() {
			w.stopTaking(errConnectionClosed)
			w.stopWorking()
		}
		select {
		case <-changed:
		case <-w.taking.Done():
		}
	}
	for _, s := range w.subscriptions {
		s.drain(w.working)
	}
	w.answering.Wait()
	pulling.Wait()
	if w.conn.IsConnected() {
		_ = w.flush(context.Background()) // An acknowledgement that is lost costs only a second run.
	}
}

// Shutdown takes no more work, and waits until the jobs and requests in hand are finished. If
// ctx ends first, those jobs go back to the queue, those requests fail with
// [runtime.ErrUnavailable], and it returns ctx's error. It may be called more than once.
//
// If the worker had stopped by itself, Shutdown returns the reason.
func (w *Worker) Shutdown(ctx context.Context) error {
	w.stopTaking(errShutdown)
	select {
	case <-w.done:
	case <-ctx.Done():
		select {
		case <-w.done:
		default:
			w.stopWorking()
			<-w.done
			return ctx.Err()
		}
	}
	if cause := context.Cause(w.taking); !errors.Is(cause, errShutdown) {
		return fmt.Errorf("the worker for %q stopped: %w", w.name, cause)
	}
	return nil
}

// Close is [Worker.Shutdown] without a deadline. Results cannot be stored while the server
// is away, so it then waits for the server.
func (w *Worker) Close() error { return w.Shutdown(context.Background()) }

// Done returns a channel that is closed once the worker has stopped: after Shutdown, or by
// itself, because its connection was closed or a call found its model closed.
func (w *Worker) Done() <-chan struct{} { return w.done }

// infer runs a request. A panic in a wrapper around the model fails that request alone.
func (w *Worker) infer(ctx context.Context, r wire.Request) (outputs tensor.List, err error) {
	if caught := panics.Try(func() { outputs, err = w.model.Infer(ctx, r.Inputs...) }); caught != nil {
		w.log.Error("the model panicked", "panic", caught.String())
		return nil, fmt.Errorf("%w: panic: %v", runtime.ErrRunFailed, caught.Value)
	}
	if errors.Is(err, runtime.ErrClosed) {
		w.stopTaking(err)
	}
	if err != nil || len(r.Outputs) == 0 {
		return outputs, err
	}
	wanted := make(tensor.List, len(r.Outputs))
	for i, name := range r.Outputs {
		if slices.Contains(r.Outputs[:i], name) {
			return nil, fmt.Errorf("%w: output %q is asked for twice", runtime.ErrInvalidInput, name)
		}
		wanted[i] = outputs.Get(name)
		if wanted[i].Err() != nil {
			return nil, fmt.Errorf("%w: outputs: %w", runtime.ErrInvalidInput, wanted[i].Err())
		}
	}
	return wanted, nil
}

// outcome returns the message that carries outputs, or else err, or else why outputs cannot be sent.
func (w *Worker) outcome(subject, id string, stored bool, outputs tensor.List, err error) *nats.Msg {
	messageID := ""
	if stored {
		messageID = id
	}
	var m wire.Message
	if err == nil {
		m, err = wire.EncodeResponse(w.name, id, outputs)
	}
	if err == nil {
		var msg *nats.Msg
		if msg, err = w.message(subject, messageID, m); err == nil {
			return msg
		}
		err = fmt.Errorf("the outputs cannot be sent: %w", err)
	}
	return address(subject, messageID, wire.EncodeError(id, err))
}
