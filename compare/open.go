package main

import (
	"cmp"
	"context"
	"errors"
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
	// lateShare is the part of the requests that may miss their deadline at a rate that counts as met.
	lateShare = 0.01
)

// schedule draws the intended send times of Poisson arrivals: at least one.
func (t turn) schedule() []time.Duration {
	random := rand.New(rand.NewPCG(t.seed, 0))
	// Drawing the gaps and then fitting them to the turn makes the offered rate exact.
	times := make([]float64, max(1, int(t.rate*t.duration.Seconds()+0.5))+1)
	var end float64
	for i := range times {
		end += random.ExpFloat64()
		times[i] = end
	}
	schedule := make([]time.Duration, len(times)-1)
	for i := range schedule {
		schedule[i] = time.Duration(times[i] / end * float64(t.duration))
	}
	return schedule
}

// arrivals is the record of an open loop. Times count from its start.
type arrivals struct {
	due      []time.Duration
	answered []time.Duration // 0 for never
	lags     []time.Duration
	kept     []answer
	cpu      time.Duration
}

// openLoop starts a goroutine for each request at its time, as a server does, with a context that ends at
// the request's deadline. A search for a rate stops sending once too many have been late.
func (m *model) openLoop(ctx context.Context, c caller, t turn) (a arrivals, _ error) {
	clock, err := alarm.New()
	if err != nil {
		return a, err
	}
	defer clock.Close()
	a.due = t.schedule()
	total := len(a.due)
	a.answered, a.lags = make([]time.Duration, total), make([]time.Duration, 0, total)
	var (
		calls       sync.WaitGroup
		ended, late atomic.Int64
		mu          sync.Mutex
		failure     error
	)
	cpu, start := processorTime(), time.Now()
	call := func(request int) {
		defer calls.Done()
		defer ended.Add(1)
		deadline, keep := a.due[request]+t.deadline, m.keeps(request)
		// A common parent that can be cancelled would have all requests contend for its lock.
		ctx, cancel := context.WithDeadline(context.Background(), start.Add(deadline))
		defer cancel()
		output, err := c.call(ctx, request, keep)
		now := max(time.Since(start), 1)
		if err == nil {
			a.answered[request] = now
		}
		if err != nil || now > deadline {
			late.Add(1)
		}
		if err == nil && !keep || errors.Is(err, context.DeadlineExceeded) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		failure = cmp.Or(failure, err)
		a.kept = append(a.kept, answer{request: request, output: output})
	}

	hopeless := func() bool { return t.kind == inTime && float64(late.Load()) > lateShare*float64(total) }
	for next := 0; next < total && err == nil && ctx.Err() == nil && !hopeless(); {
		now := time.Since(start)
		for limit := min(total, int(ended.Load())+maxBacklog); next < limit && a.due[next] <= now; next++ {
			a.lags = append(a.lags, now-a.due[next])
			calls.Add(1)
			go call(next)
		}
		if next < total {
			err = clock.Sleep(max(a.due[next]-time.Since(start), shortestSleep))
		}
	}
	calls.Wait()
	a.cpu = processorTime() - cpu
	return a, cmp.Or(ctx.Err(), err, failure)
}

// judge counts the requests that were answered in time. Only those have a latency.
func (a arrivals) judge(t turn) sample {
	s := sample{elapsed: t.duration, kept: a.kept, lags: a.lags}
	for request, at := range a.answered {
		if latency := at - a.due[request]; at > 0 && latency <= t.deadline {
			s.latencies = append(s.latencies, latency)
		}
	}
	s.work = float64(len(s.latencies))
	s.behind = s.work < (1-lateShare)*float64(len(a.due))
	s.CPU = a.cpu.Seconds() / max(s.work, 1)
	return s
}

func (m *model) steadyArrivals(ctx context.Context, c caller, t turn) (sample, error) {
	a, err := m.openLoop(ctx, c, t)
	return a.judge(t), err
}
