// Package loadgen puts a closed or an open loop of requests on a model, and measures their
// latency in constant memory.
package loadgen

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/ortlane/ortlane/internal/alarm"
	"github.com/ortlane/ortlane/internal/clock"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Load is a model and the requests that it is sent in turn.
type Load struct {
	Model    runtime.Inferer
	Requests []tensor.List
}

// Result is what a loop measured. Latencies are rounded up, by less than 0.1%.
type Result struct {
	Answered int64
	// Unanswered counts the requests of an open loop that were given up. Their latency
	// counts as the wait until then, so the percentiles are lower bounds.
	Unanswered          int64
	Elapsed             time.Duration
	P50, P99, P999, Max time.Duration
}

// Throughput returns the answers per second.
func (r Result) Throughput() float64 { return float64(r.Answered) / r.Elapsed.Seconds() }

const longestLatency = 24 * time.Hour

// latencies is a histogram that is safe for concurrent use.
type latencies struct {
	mu        sync.Mutex
	histogram *hdrhistogram.Histogram
}

func newLatencies() *latencies {
	return &latencies{histogram: hdrhistogram.New(1, int64(longestLatency), 3)}
}

func (l *latencies) add(times ...time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range times {
		_ = l.histogram.RecordValue(int64(min(max(d, 0), longestLatency))) // it is in range
	}
}

func (l *latencies) result(elapsed time.Duration, unanswered int64) Result {
	h := l.histogram
	at := func(percentile float64) time.Duration { return time.Duration(h.ValueAtPercentile(percentile)) }
	return Result{h.TotalCount() - unanswered, unanswered, max(elapsed, 1), at(50), at(99), at(99.9), time.Duration(h.Max())}
}

func (l Load) call(ctx context.Context, n int) error {
	n %= len(l.Requests)
	if _, err := l.Model.Infer(ctx, l.Requests[n]...); err != nil {
		return fmt.Errorf("request %d: %w", n+1, err)
	}
	return nil
}

// Closed has each of callers send a request as soon as its last is answered, at least once and
// until duration has passed. The first failure ends it.
func (l Load) Closed(ctx context.Context, callers int, duration time.Duration) (Result, error) {
	all, start := newLatencies(), clock.Now()
	group, ctx := errgroup.WithContext(ctx)
	for caller := range callers {
		group.Go(func() error {
			// Callers would else queue for the histogram's lock.
			own := make([]time.Duration, 0, 64)
			defer func() { all.add(own...) }()
			// Each caller has its own part of the requests to begin with, and then meets them all.
			for n, sent := caller*max(len(l.Requests)/callers, 1), clock.Since(start); ; n++ {
				if err := l.call(ctx, n); err != nil {
					return err
				}
				now := clock.Since(start)
				own = append(own, now-sent)
				if now >= duration {
					return nil
				}
				sent = now
				if len(own) == cap(own) {
					all.add(own...)
					own = own[:0]
				}
			}
		})
	}
	err := group.Wait()
	return all.result(clock.Since(start), 0), err
}

const (
	// shortestSleep keeps the generator from spending a core on waking up. The arrivals
	// within it are sent together, and their wait counts as latency.
	shortestSleep = 50 * time.Microsecond
	longestSleep  = 50 * time.Millisecond // so that a cancellation is seen
	// maxBacklog bounds the goroutines that wait for a model that cannot keep up.
	maxBacklog = 1 << 15
)

var errGaveUp = errors.New("the model did not keep up")

// Open sends rate requests a second at random times, whether or not earlier ones are answered.
// Latency counts from when a request was due. What is unanswered at grace after duration is
// given up. The first failure ends it.
func (l Load) Open(ctx context.Context, rate float64, duration, grace time.Duration) (Result, error) {
	timer, err := alarm.New()
	if err != nil {
		return Result{}, err
	}
	defer timer.Close()
	all, start, backlog := newLatencies(), clock.Now(), semaphore.NewWeighted(maxBacklog)
	// Not a deadline, which a model would plan around.
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer time.AfterFunc(duration+grace, func() { end(errGaveUp) }).Stop()

	var calls sync.WaitGroup
	var unanswered atomic.Int64
	giveUp := func(due time.Duration) {
		unanswered.Add(1)
		all.add(duration + grace - due)
	}
	for n, due := range arrivals(rate, duration) {
		for wait := due - clock.Since(start); wait > 0 && ctx.Err() == nil; wait = due - clock.Since(start) {
			if err := timer.Sleep(min(max(wait, shortestSleep), longestSleep)); err != nil {
				end(err)
			}
		}
		if backlog.Acquire(ctx, 1) != nil {
			if !errors.Is(context.Cause(ctx), errGaveUp) {
				break
			}
			giveUp(due)
			continue
		}
		calls.Go(func() {
			defer backlog.Release(1)
			if err := l.call(ctx, n); err == nil {
				all.add(clock.Since(start) - due)
			} else {
				end(err) // unless something else has ended it
				giveUp(due)
			}
		})
	}
	calls.Wait()
	if err = context.Cause(ctx); errors.Is(err, errGaveUp) {
		err = nil
	}
	return all.result(min(max(clock.Since(start), duration), duration+grace), unanswered.Load()), err
}

// arrivals yields the times of a Poisson process, given that it has just rate × duration
// events, and at least one. So the rate is exact even in a short run.
func arrivals(rate float64, duration time.Duration) iter.Seq2[int, time.Duration] {
	return func(yield func(int, time.Duration) bool) {
		random := rand.New(rand.NewPCG(1, 2))
		count, left := max(int(math.Round(rate*duration.Seconds())), 1), 1.0
		for n := range count {
			// The least of the uniform points that remain.
			left *= math.Exp(-random.ExpFloat64() / float64(count-n))
			if !yield(n, time.Duration((1-left)*float64(duration))) {
				return
			}
		}
	}
}
