package runtime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Request is one item of a [Stream]. Its Tag comes back with its result. The stream
// reads Inputs until it has sent that result, or closed its channel.
type Request[T any] struct {
	Tag    T
	Inputs tensor.List
}

// Result is the outcome of one [Request].
type Result[T any] struct {
	Tag     T
	Outputs tensor.List
	Err     error
}

// StreamConfig tunes a [Stream].
type StreamConfig struct {
	// Unordered sends each result as soon as it is ready, not in the order of the requests.
	Unordered bool
	// Window bounds the requests that have been taken from the input and whose results
	// have not been sent. 0 means 256, or two full batches per lane if that is more, and
	// fewer when their inputs exceed 64 MiB. The limit is 1,048,576.
	Window int
}

const (
	defaultWindow      = 256
	defaultWindowBytes = 64 << 20
	maxWindow          = 1 << 20
)

// Stream runs the requests from in on m, many at a time, and sends exactly one result for
// each. An error does not end the stream. A request with no inputs passes through in its
// place, as a marker. A stream on a [*Model] waits for room even under RejectWhenFull.
// A panic in another Inferer becomes that request's error, an [ErrUnavailable].
//
// The channel is closed after in is closed and all results are read, or after ctx ends.
// Then the ordered results sent are a prefix of the requests, with no gaps and none failed
// by the cancellation, so it is safe to commit an offset for each. A reader that leaves
// early must end ctx.
func Stream[T any](ctx context.Context, m Inferer, in <-chan Request[T], cfg StreamConfig) <-chan Result[T] {
	out := make(chan Result[T])
	if ctx == nil {
		ctx, m = context.Background(), failing{errNilContext}
	} else if m == nil {
		m = failing{errNotLoaded}
	}
	s := &stream[T]{ctx: ctx, inferer: m, in: in, out: out, unordered: cfg.Unordered, window: min(cfg.Window, maxWindow)}
	if model, ok := m.(*Model); ok && model.loaded() {
		s.model = model
	}
	if s.window <= 0 {
		s.window, s.maxBytes, s.minFlights = defaultWindow, defaultWindowBytes, 2
		if s.model != nil {
			v := s.model.current.Load()
			s.window, s.minFlights = min(max(s.window, 2*v.lanes*v.queue.MaxRows), maxWindow), 2*v.lanes
		}
	}
	s.landed = make(chan *flight[T], s.window)
	go s.run()
	return out
}

type failing struct{ err error }

func (f failing) Infer(context.Context, ...tensor.Tensor) (tensor.List, error) { return nil, f.err }

// flight is one request of a stream, from its start until its result is sent.
type flight[T any] struct {
	result Result[T]
	bytes  int
	landed chan<- *flight[T]
	call   *call // kept from one request to the next
	queued bool  // call was started, and has not been seen to land
	ready  bool
	next   *flight[T]
}

// land implements [listener].
func (f *flight[T]) land(outputs tensor.List, err error) {
	f.result.Outputs, f.result.Err = outputs, err
	f.landed <- f
}

// stream is one goroutine, so its state needs no lock. For a *Model it queues the
// requests itself; for another Inferer it starts a goroutine for each.
type stream[T any] struct {
	ctx       context.Context
	inferer   Inferer
	model     *Model
	in        <-chan Request[T]
	out       chan<- Result[T]
	unordered bool

	window, maxBytes, minFlights int
	flying, bytes                int
	landed                       chan *flight[T]
	all, spare                   []*flight[T]
	head, tail                   *flight[T] // in the order of sending
	callers                      sync.WaitGroup
	admitted                     chan struct{} // not nil while a request waits for room in the model's queue
}

func (s *stream[T]) run() {
	defer close(s.out)
	defer s.abandon()
	for s.ctx.Err() == nil && (s.in != nil || s.flying > 0) {
		if !s.poll() {
			s.wait()
		}
	}
}

// poll does what it can without blocking, which is several times cheaper than a full select.
func (s *stream[T]) poll() (progressed bool) {
	s.collect()
	if s.admitted != nil {
		select {
		case <-s.admitted:
			s.admitted = nil
		default:
		}
	}
	for s.sendable() && s.trySend() {
		progressed = true
	}
	for s.hasRoom() && s.ctx.Err() == nil {
		select {
		case request, ok := <-s.in:
			s.take(request, ok)
			progressed = true
		default:
			return progressed
		}
	}
	return progressed
}

func (s *stream[T]) collect() {
	for range len(s.landed) {
		s.arrive(<-s.landed)
	}
}

func (s *stream[T]) trySend() bool {
	select {
	case s.out <- s.head.result:
		s.sent()
		return true
	default:
		return false
	}
}

func (s *stream[T]) wait() {
	var in <-chan Request[T]
	var out chan<- Result[T]
	var next Result[T]
	if s.hasRoom() {
		in = s.in
	}
	if s.sendable() {
		out, next = s.out, s.head.result
	}
	select {
	case request, ok := <-in:
		s.take(request, ok)
	case out <- next:
		s.sent()
	case f := <-s.landed:
		s.arrive(f)
	case <-s.admitted:
		s.admitted = nil
	case <-s.ctx.Done():
	}
}

func (s *stream[T]) hasRoom() bool {
	return s.in != nil && s.admitted == nil && s.flying < s.window && (s.maxBytes == 0 || s.bytes < s.maxBytes || s.flying < s.minFlights)
}

// sendable holds back an error that the stream's own end may have caused.
func (s *stream[T]) sendable() bool {
	return s.head != nil && s.head.ready && (s.head.result.Err == nil || !s.endedBy(s.head.result.Err))
}

// endedBy reports whether err may come from the stream's context. A model refuses
// what it cannot answer in time a little before that context ends.
func (s *stream[T]) endedBy(err error) bool {
	deadline, ok := s.ctx.Deadline()
	return s.ctx.Err() != nil || ok && errors.Is(err, context.DeadlineExceeded) && (s.model != nil || !time.Now().Before(deadline))
}

func (s *stream[T]) take(request Request[T], ok bool) {
	if !ok {
		s.in = nil
		return
	}
	f := s.newFlight()
	f.result.Tag, f.bytes = request.Tag, 0
	for i := range request.Inputs {
		f.bytes += sched.Size(request.Inputs[i])
	}
	s.flying++
	s.bytes += f.bytes
	if !s.unordered {
		s.append(f)
	}
	switch {
	case len(request.Inputs) == 0:
		s.arrive(f)
	case s.model == nil:
		s.callers.Go(func() { s.infer(f, request.Inputs) })
	default:
		s.enqueue(f, request.Inputs)
	}
}

var errInfererExited = fmt.Errorf("%w: the Inferer ended its goroutine without an answer", ErrUnavailable)

// infer lands f however the user's Inferer ends.
func (s *stream[T]) infer(f *flight[T], inputs tensor.List) {
	var outputs tensor.List
	err := errInfererExited
	defer func() { f.land(outputs, err) }()
	if recovered := panics.Try(func() { outputs, err = s.inferer.Infer(s.ctx, inputs...) }); recovered != nil {
		err = fmt.Errorf("%w: the Inferer panicked: %w", ErrUnavailable, recovered.AsError())
	}
}

func (s *stream[T]) enqueue(f *flight[T], inputs tensor.List) {
	if f.call == nil {
		f.call = s.model.newCall()
		f.call.listener = f
	}
	f.queued = true
	switch err := f.call.start(s.ctx, inputs, nil, onlyIfRoom); {
	case err == nil:
	case errors.Is(err, ErrQueueFull):
		s.waitForRoom(f, inputs)
	default:
		f.result.Err = err
		s.arrive(f)
	}
}

// waitForRoom waits on another goroutine, so that finished results are sent meanwhile.
func (s *stream[T]) waitForRoom(f *flight[T], inputs tensor.List) {
	admitted := make(chan struct{})
	s.admitted = admitted
	s.callers.Go(func() {
		defer close(admitted)
		if err := f.call.start(s.ctx, inputs, nil, alwaysWait); err != nil {
			f.land(nil, err)
		}
	})
}

func (s *stream[T]) newFlight() *flight[T] {
	if last := len(s.spare) - 1; last >= 0 {
		f := s.spare[last]
		s.spare = s.spare[:last]
		return f
	}
	f := &flight[T]{landed: s.landed}
	s.all = append(s.all, f)
	return f
}

func (s *stream[T]) arrive(f *flight[T]) {
	f.queued, f.ready = false, true
	if s.unordered {
		s.append(f)
	}
}

func (s *stream[T]) append(f *flight[T]) {
	if s.head == nil {
		s.head = f
	} else {
		s.tail.next = f
	}
	s.tail = f
}

func (s *stream[T]) sent() {
	f := s.head
	s.head = f.next
	s.flying--
	s.bytes -= f.bytes
	f.result, f.ready, f.next = Result[T]{}, false, nil
	if f.call != nil {
		f.call.Forget()
	}
	s.spare = append(s.spare, f)
}

// abandon waits until nothing reads the requests' inputs any more.
func (s *stream[T]) abandon() {
	s.callers.Wait()
	s.collect() // A call that failed to start must not be cancelled.
	queued := 0
	for _, f := range s.all {
		if f.queued {
			f.call.cancel()
			queued++
		}
	}
	for range queued {
		<-s.landed
	}
}
