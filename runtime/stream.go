package runtime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/runtime/internal/sched"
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
	// have not been read. 0 means 256, or two full batches per lane if that is more; twice
	// that for a model with small outputs; and fewer when the inputs exceed 64 MiB. The
	// limit is 1,048,576. Another Inferer may raise the 256, with a method StreamWindow() int.
	Window int
}

const (
	defaultWindow      = 256
	defaultWindowBytes = 64 << 20
	maxWindow          = 1 << 20
	smallResult        = 4096 // elements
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
	if ctx == nil {
		ctx, m = context.Background(), failing{errNilContext}
	} else if m == nil {
		m = failing{errNotLoaded}
	}
	s := &stream[T]{ctx: ctx, inferer: m, in: in, unordered: cfg.Unordered, runway: &runway[T]{bell: make(chan struct{}, 1)}}
	if model, ok := m.(*Model); ok && model.loaded() {
		s.model = model
	}
	out := make(chan Result[T], s.planWindow(cfg.Window))
	s.out = out
	go s.run()
	return out
}

// planWindow shares the window between the requests under way and the results that wait in
// the stream's channel, whose number it returns.
func (s *stream[T]) planWindow(chosen int) (buffered int) {
	batches, smallResults := 0, false
	if s.minFlights = 2; s.model != nil {
		v := s.model.current.Load()
		s.minFlights *= v.lanes
		batches, smallResults = s.minFlights*v.queue.MaxRows, v.hasSmallResults()
	} else if wide, ok := s.inferer.(interface{ StreamWindow() int }); ok {
		batches = wide.StreamWindow()
	}
	if s.window = chosen; chosen <= 0 {
		s.window, s.maxBytes = max(defaultWindow, batches), defaultWindowBytes
		if smallResults {
			s.window *= 2
		}
	}
	// Without a buffer each result costs two switches of goroutine, which only a light model notices.
	if s.window = min(s.window, maxWindow); smallResults && s.window >= defaultWindow {
		buffered = s.window / 4
	}
	s.window -= buffered
	return buffered
}

// hasSmallResults reports whether the outputs of the sample request had few elements.
func (v *version) hasSmallResults() bool {
	elements := 0
	for _, shape := range v.sampleShapes {
		count, _ := tensor.Count(shape)
		elements += count
	}
	return v.sampleShapes != nil && !v.layout.ExpectsPadding() && elements <= smallResult
}

type failing struct{ err error }

func (f failing) Infer(context.Context, ...tensor.Tensor) (tensor.List, error) { return nil, f.err }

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
	bundled                      int // requests in bundles that have not landed
	runway                       *runway[T]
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
	for f := s.runway.clear(); f != nil; f = f.below {
		s.arrive(f)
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
	case <-s.runway.bell:
	case <-s.admitted:
		s.admitted = nil
	case <-s.ctx.Done():
	}
}

func (s *stream[T]) hasRoom() bool {
	return s.in != nil && s.admitted == nil && s.flying < s.window && (s.maxBytes == 0 || s.bytes < s.maxBytes || s.flying < s.minFlights) && !s.awaitsFullBundle()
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
	if f := s.openBundle(request.Inputs); f != nil {
		s.fillBundle(f, request)
		return
	}
	s.takeAlone(request)
}

func (s *stream[T]) takeAlone(request Request[T]) {
	f := s.newFlight()
	f.result.Tag, f.bytes = request.Tag, 0
	for i := range request.Inputs {
		f.bytes += sched.SizeAt(&request.Inputs[i])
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
	switch err := f.call.start(s.ctx, inputs, onlyIfRoom); {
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
		if err := f.call.start(s.ctx, inputs, alwaysWait); err != nil {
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
	f := &flight[T]{runway: s.runway}
	s.all = append(s.all, f)
	return f
}

func (s *stream[T]) arrive(f *flight[T]) {
	if f.queued, f.ready = false, true; f.bundle != nil {
		s.bundled -= len(f.tags)
		f.load()
	}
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
	s.flying--
	s.bytes -= f.bytes
	if f.bundle != nil {
		if f.place++; f.place < len(f.tags) {
			f.load()
			return
		}
		clear(f.tags)
		f.bundle, f.version, f.tags, f.place = nil, nil, f.tags[:0], 0
	}
	s.head = f.next
	f.result, f.ready, f.next = Result[T]{}, false, nil
	if f.call != nil {
		f.call.forget()
	}
	s.spare = append(s.spare, f)
}

// abandon waits until nothing reads the requests' inputs any more.
func (s *stream[T]) abandon() {
	s.callers.Wait()
	s.collect() // A call that failed to start must not be cancelled.
	for _, f := range s.all {
		if f.queued {
			f.cancel()
		}
	}
	for _, f := range s.all {
		for f.queued && f.bundle == nil { // A bundle lets go at once.
			<-s.runway.bell
			s.collect()
		}
	}
}
