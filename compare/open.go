package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/internal/alarm"
)

const (
	// shortestSleep keeps the generator from spending a core on waking up. At high rates the
	// arrivals within it are sent together, and their wait counts as latency.
	shortestSleep = 50 * time.Microsecond
	// maxBacklog bounds the memory of a contender that cannot keep up.
	maxBacklog = 1 << 15
)

// scheduled draws the intended send times of a Poisson turn: at least one.
func (t turn) scheduled(seed uint64) turn {
	if t.kind != poisson {
		return t
	}
	random := rand.New(rand.NewPCG(seed, 0))
	t.schedule = nil
	// Drawing the gaps and then fitting them to the turn makes the offered rate exact.
	times := make([]float64, max(1, int(t.rate*t.duration.Seconds()+0.5))+1)
	var end float64
	for i := range times {
		end += random.ExpFloat64()
		times[i] = end
	}
	for _, at := range times[:len(times)-1] {
		t.schedule = append(t.schedule, time.Duration(at/end*float64(t.duration)))
	}
	return t
}

// openLoop starts a goroutine for each request at its time, as a server does for a connection.
func (m *model) openLoop(ctx context.Context, s server, t turn) (sample, error) {
	clock, err := alarm.New()
	if err != nil {
		return sample{}, err
	}
	defer clock.Close()
	finished := make([]time.Duration, len(t.schedule))
	lags := make([]time.Duration, 0, len(t.schedule))
	var (
		calls    sync.WaitGroup
		answered atomic.Int64
		mu       sync.Mutex
		kept     []answer
		failure  error
	)
	start := time.Now()
	ctx, abandon := context.WithDeadline(ctx, start.Add(t.duration+t.grace))
	defer abandon()
	if m.heavy() { // A contender must not plan around a deadline that only ends the turn.
		ctx = withoutDeadline{ctx}
	}
	call := func(request int) {
		defer calls.Done()
		keep := m.keeps(request)
		output, err := s.call(ctx, request, keep)
		answered.Add(1)
		if err == nil {
			finished[request] = time.Since(start)
		}
		if err == nil && keep || err != nil && ctx.Err() == nil {
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failure = err
			} else {
				kept = append(kept, answer{request: request, output: output})
			}
		}
	}

	for next := 0; next < len(t.schedule) && err == nil && ctx.Err() == nil; {
		now := time.Since(start)
		room := int(answered.Load()) + maxBacklog
		for ; next < min(len(t.schedule), room) && t.schedule[next] <= now; next++ {
			lags = append(lags, now-t.schedule[next])
			calls.Add(1)
			go call(next)
		}
		if next < len(t.schedule) {
			err = clock.Sleep(max(t.schedule[next]-time.Since(start), shortestSleep))
		}
	}
	calls.Wait()
	if err == nil {
		err = failure
	}
	total := t.judge(finished)
	total.kept, total.lags = kept, lags
	return total, err
}

type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// judge turns the times of the answers, 0 for none, into a sample. A request that
// was not answered in time counts as answered at the end, which flatters it.
func (t turn) judge(finished []time.Duration) sample {
	s, end := sample{elapsed: t.duration}, t.duration+t.grace
	for request, at := range finished {
		if at == 0 || at > end {
			at, s.behind = end, true
		} else {
			s.work++
		}
		s.latencies = append(s.latencies, at-t.schedule[request])
	}
	if s.behind {
		s.elapsed = end
	}
	return s
}
