package main

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"
)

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
	case s.heavy: // Keeping an answer of megabytes costs a fixed session a copy.
		return 1, 1024
	}
	return 64, 1024
}

func (s *spec) keeps(request int) bool {
	first, every := s.checks()
	return request < first || request&(every-1) == 0 // every is a power of two
}

// growStack gives a new goroutine the stack of a caller that has been running for a while.
// Otherwise a short turn with many callers would measure the copying of stacks.
//
//go:noinline
func growStack(i int) byte {
	var frame [4 << 10]byte
	frame[i%len(frame)] = 1
	return frame[0]
}

// together runs so many callers from one moment, which it passes to them, and adds up their samples.
func together(callers int, each func(id int, start time.Time) (sample, error)) (total sample, err error) {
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
			samples[id], errs[id] = each(id, start)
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
func (m *model) timedLoop(c caller, t turn) (sample, error) {
	ctx := context.Background() // No peer waits on a context, and the turn soon ends by itself.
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
			output, err := c.call(ctx, request, keep)
			if err != nil {
				return own, err
			}
			own.work++
			if timed {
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

// countedLoop has the callers share the first so many requests.
func (m *model) countedLoop(ctx context.Context, c caller, t turn) (sample, error) {
	var sent atomic.Int64
	next := func() int { return int(sent.Add(1)) - 1 }
	return together(t.callers, func(_ int, start time.Time) (own sample, _ error) {
		for request := next(); request < t.count; request = next() {
			before, keep := own.elapsed, m.keeps(request)
			output, err := c.call(ctx, request, keep)
			if err != nil {
				return own, err
			}
			own.elapsed = time.Since(start)
			own.work, own.latencies = own.work+m.weight(request), append(own.latencies, own.elapsed-before)
			if keep {
				own.kept = append(own.kept, answer{request: request, output: output})
			}
		}
		return own, nil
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
		total.work++
		if t.count > 0 {
			total.work += m.weight(a.request) - 1
		}
		if a.err != nil {
			err = a.err
		} else if a.output != nil && m.keeps(a.request) {
			total.kept = append(total.kept, a)
		}
		if t.pause > 0 {
			time.Sleep(t.pause)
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
