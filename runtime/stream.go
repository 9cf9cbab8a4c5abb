package runtime

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sourcegraph/conc/panics"

	"github.com/ortlane/ortlane/internal/layout"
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
	// Window bounds the requests that have been taken from the input and whose results have not
	// been read. 0 means 512, or four full batches per lane if that is more, and fewer when their
	// inputs and outputs exceed 64 MiB. The limit is 1,048,576. Another Inferer gets 256, and may
	// raise that with a method StreamWindow() int.
	Window int
}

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
	s := &stream[T]{ctx: ctx, inferer: m, in: in, unordered: cfg.Unordered}
	if model, ok := m.(*Model); ok && model.loaded() {
		s.model = model
	}
	s.window = newWindow(s.inferer, s.model, cfg.Window)
	out := make(chan Result[T], s.window.buffered)
	s.out, s.finished = out, make(chan *job[T], s.window.maxJobs)
	go s.run()
	return out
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

	window     window
	pause      time.Duration // between looks at the channel
	finished   chan *job[T]  // never full: it has a slot for each job
	all, spare []*job[T]
	head, tail *job[T] // in the order of sending
	callers    sync.WaitGroup
	admitted   chan struct{} // not nil while a request waits for room in the model's queue
}

// job is one request of a stream, from its start until its result is sent.
type job[T any] struct {
	result   Result[T]
	finished chan<- *job[T]
	call     *call // kept from one request to the next
	queued   bool  // call was started, and has not been seen to finish
	ready    bool
	bytes    jobBytes
	next     *job[T]
}

// finish implements [listener].
func (j *job[T]) finish(outputs tensor.List, err error) {
	j.result.Outputs, j.result.Err = outputs, err
	j.finished <- j
}

func (s *stream[T]) run() {
	defer close(s.out)
	defer s.abandon()
	for s.ctx.Err() == nil && (s.in != nil || s.window.jobs > 0) {
		if !s.poll() {
			s.wait()
		}
	}
}

// poll does what it can without blocking, which is several times cheaper than a full select.
func (s *stream[T]) poll() (progressed bool) {
	s.collect()
	for s.sendable() && s.trySend() {
		progressed = true
	}
	s.window.forgetRead(len(s.out))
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
	for range len(s.finished) {
		s.arrive(<-s.finished)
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

const firstPause, longestPause = 100 * time.Microsecond, 100 * time.Millisecond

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
	// A channel does not say when it is read, so a stream whose large results fill its window has to look.
	var look <-chan time.Time
	if s.window.waitsForReader() {
		s.pause = min(max(2*s.pause, firstPause), longestPause)
		look = time.After(s.pause)
	}
	select {
	case <-look:
	case request, ok := <-in:
		s.take(request, ok)
	case out <- next:
		s.sent()
	case j := <-s.finished:
		s.arrive(j)
	case <-s.admitted:
		s.admitted = nil
	case <-s.ctx.Done():
	}
}

func (s *stream[T]) hasRoom() bool { return s.in != nil && s.admitted == nil && s.window.hasRoom() }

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
	s.pause = 0
	j := s.newJob()
	j.result.Tag, j.bytes = request.Tag, s.window.open(layout.Size(request.Inputs...))
	if !s.unordered {
		s.append(j)
	}
	switch {
	case len(request.Inputs) == 0:
		s.arrive(j)
	case s.model == nil:
		s.callers.Go(func() { s.infer(j, request.Inputs) })
	default:
		s.enqueue(j, request.Inputs)
	}
}

var errInfererExited = fmt.Errorf("%w: the Inferer ended its goroutine without an answer", ErrUnavailable)

// infer finishes j however the user's Inferer ends.
func (s *stream[T]) infer(j *job[T], inputs tensor.List) {
	var outputs tensor.List
	err := errInfererExited
	defer func() { j.finish(outputs, err) }()
	if recovered := panics.Try(func() { outputs, err = s.inferer.Infer(s.ctx, inputs...) }); recovered != nil {
		err = fmt.Errorf("%w: the Inferer panicked: %w", ErrUnavailable, recovered.AsError())
	}
}

func (s *stream[T]) enqueue(j *job[T], inputs tensor.List) {
	if j.call == nil {
		j.call = s.model.newCall()
		j.call.listener = j
	}
	j.queued = true
	switch err := j.call.start(s.ctx, inputs, onlyIfRoom); {
	case err == nil:
	case errors.Is(err, ErrQueueFull):
		s.waitForRoom(j, inputs)
	default:
		j.result.Err = err
		s.arrive(j)
	}
}

// waitForRoom waits on another goroutine, so that finished results are sent meanwhile.
func (s *stream[T]) waitForRoom(j *job[T], inputs tensor.List) {
	admitted := make(chan struct{})
	s.admitted = admitted
	s.callers.Go(func() {
		defer close(admitted)
		if err := j.call.start(s.ctx, inputs, alwaysWait); err != nil {
			j.finish(nil, err)
		}
	})
}

func (s *stream[T]) newJob() *job[T] {
	if last := len(s.spare) - 1; last >= 0 {
		j := s.spare[last]
		s.spare = s.spare[:last]
		return j
	}
	j := &job[T]{finished: s.finished}
	s.all = append(s.all, j)
	return j
}

func (s *stream[T]) arrive(j *job[T]) {
	j.queued, j.ready = false, true
	s.window.settle(&j.bytes, j.result.Outputs)
	if s.unordered {
		s.append(j)
	}
}

func (s *stream[T]) append(j *job[T]) {
	if s.head == nil {
		s.head = j
	} else {
		s.tail.next = j
	}
	s.tail = j
}

func (s *stream[T]) sent() {
	j := s.head
	s.window.close(j.bytes)
	s.head = j.next
	j.result, j.ready, j.next = Result[T]{}, false, nil
	if j.call != nil {
		j.call.Forget()
	}
	s.spare = append(s.spare, j)
}

// abandon waits until nothing reads the requests' inputs any more.
func (s *stream[T]) abandon() {
	s.callers.Wait()
	s.collect() // A call that failed to start must not be cancelled.
	for _, j := range s.all {
		if j.queued {
			j.call.cancel()
		}
	}
	for _, j := range s.all {
		for j.queued {
			s.arrive(<-s.finished)
		}
	}
}
