package main

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

// server is a contender in this process. All of them are driven by the same code.
type server interface {
	// call answers a request. Unless keep is set, it may return no output.
	call(ctx context.Context, request int, keep bool) ([]float32, error)
	// stream answers all requests, and hands the answers to sink on the calling goroutine.
	stream(ctx context.Context, requests iter.Seq[int], sink func(answer))
	close()
}

func (m *model) drive(s server) player {
	return player{close: s.close, play: func(ctx context.Context, t turn) (sample, error) {
		switch {
		case t.kind == poisson:
			return m.openLoop(ctx, s, t)
		case t.kind == oneStream:
			return m.streamed(ctx, s, t)
		case t.count > 0:
			return m.countedLoop(ctx, s, t)
		}
		return m.timedLoop(ctx, s, t)
	}}
}

const (
	streamBuffer = 256
	// timedEvery spares most requests of a light model the clock, which costs a tenth of tiny's.
	timedEvery = 61
)

// checks says which answers of a turn are checked: the first so many, and one in every so many.
func (s *spec) checks() (first, every int) {
	switch {
	case s.slow:
		return 4, 16
	case s.heavy(): // Keeping an answer of megabytes costs a fixed session a copy.
		return 1, 1024
	}
	return 64, 1024
}

func (s *spec) keeps(request int) bool {
	first, every := s.checks()
	return request < first || request&(every-1) == 0 // every is a power of two
}

// growStack gives a new goroutine the stack of a caller that has been running for a while.
// Otherwise a short turn with 10,000 callers would measure the copying of stacks.
//
//go:noinline
func growStack(i int) byte {
	var frame [4 << 10]byte
	frame[i%len(frame)] = 1
	return frame[0]
}

// together runs so many callers from one moment, which it passes to them, and adds up their samples.
func together(callers int, caller func(id int, start time.Time) (sample, error)) (total sample, err error) {
	samples, errs := make([]sample, callers), make([]error, callers)
	var ready, done sync.WaitGroup
	var start time.Time
	gate := make(chan struct{})
	ready.Add(callers)
	for id := range callers {
		done.Go(func() {
			growStack(id)
			ready.Done()
			<-gate
			samples[id], errs[id] = caller(id, start)
		})
	}
	ready.Wait()
	start = time.Now()
	close(gate)
	done.Wait()
	for _, s := range samples {
		total.add(s)
	}
	return total, cmp.Or(errs...)
}

// add joins a sample that was taken over the same time.
func (s *sample) add(other sample) {
	s.work, s.elapsed = s.work+other.work, max(s.elapsed, other.elapsed)
	s.latencies, s.kept = append(s.latencies, other.latencies...), append(s.kept, other.kept...)
}

// timedLoop has each caller call again and again until the time is up. The callers
// write to no shared memory, and the clock stops with the last answer.
func (m *model) timedLoop(ctx context.Context, s server, t turn) (sample, error) {
	var over atomic.Bool
	var arm sync.Once
	return together(t.callers, func(id int, start time.Time) (own sample, err error) {
		arm.Do(func() { time.AfterFunc(t.duration, func() { over.Store(true) }) })
		for n := 0; n == 0 || !over.Load(); n++ {
			request := id + n*t.callers
			keep, timed := m.keeps(request), (id+n)%timedEvery == 0
			var sent time.Duration
			if timed && n > 0 { // A first request is due at the start, whenever its caller gets to run.
				sent = time.Since(start)
			}
			output, err := s.call(ctx, request, keep)
			if err != nil {
				return own, err
			}
			if own.work++; timed {
				own.latencies = append(own.latencies, time.Since(start)-sent)
			}
			if keep {
				own.kept = append(own.kept, answer{request: request, output: output})
			}
		}
		own.elapsed = time.Since(start)
		return own, nil
	})
}

// countedLoop has the callers share the first so many requests. With more callers than
// that, they all keep calling, and are cancelled once that many have their answers.
func (m *model) countedLoop(ctx context.Context, s server, t turn) (sample, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var sent, answered atomic.Int64
	return together(t.callers, func(_ int, start time.Time) (own sample, _ error) {
		for ctx.Err() == nil {
			request, before := int(sent.Add(1))-1, own.elapsed
			if request >= t.count && !t.cutOff() {
				break
			}
			output, err := s.call(ctx, request, m.keeps(request))
			if err != nil {
				if ctx.Err() != nil {
					break
				}
				return own, err
			}
			place := int(answered.Add(1))
			if place > t.count {
				break
			}
			own.elapsed = time.Since(start)
			own.work, own.latencies = own.work+m.weight(request), append(own.latencies, own.elapsed-before)
			if first, _ := m.checks(); output != nil && (place <= first || m.keeps(request)) { // The first requests may never be answered.
				own.kept = append(own.kept, answer{request: request, output: output})
			}
			if place == t.count {
				cancel()
			}
		}
		return own, nil //nolint:nilerr // Calls fail when the turn is over.
	})
}

// streamed sends requests down one stream as fast as it takes them.
func (m *model) streamed(ctx context.Context, s server, t turn) (total sample, err error) {
	var over atomic.Bool
	start := time.Now()
	if t.count == 0 {
		defer time.AfterFunc(t.duration, func() { over.Store(true) }).Stop()
	}
	requests := func(yield func(int) bool) {
		for i := 0; (t.count == 0 || i < t.count) && (i == 0 || !over.Load()) && yield(i); i++ { //nolint:revive // yield does the work.
		}
	}
	s.stream(ctx, requests, func(a answer) {
		if total.work++; t.count > 0 {
			total.work += m.weight(a.request) - 1
		}
		if a.err != nil {
			err = a.err
		} else if a.output != nil && m.keeps(a.request) {
			total.kept = append(total.kept, a)
		}
	})
	total.elapsed = time.Since(start)
	return total, err
}

// feed sends what convert makes of each request down a buffered channel, and closes it.
func feed[T any](requests iter.Seq[int], convert func(int) T) <-chan T {
	in := make(chan T, streamBuffer)
	go func() {
		defer close(in)
		for request := range requests {
			in <- convert(request)
		}
	}()
	return in
}

// keepCoresBusy starts a computing goroutine per core. stop ends them, and returns their steps per second.
func keepCoresBusy() (stop func() float64) {
	var over atomic.Bool
	var steps, sink atomic.Uint64
	var group sync.WaitGroup
	start := time.Now()
	for range cores() {
		group.Go(func() {
			var n, x uint64
			for ; !over.Load(); n++ {
				x = x*6364136223846793005 + 1
			}
			steps.Add(n)
			sink.Store(x)
		})
	}
	return func() float64 {
		over.Store(true)
		group.Wait()
		return float64(steps.Load()) / time.Since(start).Seconds()
	}
}
