package main

import (
	"cmp"
	"context"
	"errors"
	goruntime "runtime"
	"slices"
	"time"
)

// player is a contender at one setting, ready to take turns.
type player struct {
	play  func(context.Context, turn) (sample, error)
	close func()
}

// sample is what happened in a turn.
type sample struct {
	work      float64 // requests answered, by weight
	elapsed   time.Duration
	latencies []time.Duration
	lags      []time.Duration // of the sends behind their schedule
	behind    bool
	kept      []answer // to be checked once the clock has stopped
	pooled    bool
	details
}

// warmUp has p answer a few requests, in a closed loop unless its turns are of a kind that needs none.
func (m *model) warmUp(ctx context.Context, p player, t turn) error {
	warm := load{callers: cmp.Or(t.callers, saturating), http: t.http, duration: 5 * time.Millisecond}
	switch t.kind {
	case oneStream:
		warm.kind = oneStream
	case behindLarge, keptCalls, keptStream, manyModels, intoBuffers:
		return nil
	}
	if m.heavy {
		warm.count = 2 * cores()
		warm.callers = min(warm.callers, warm.count)
	}
	_, err := p.play(ctx, turn{load: warm})
	return err
}

// take plays one turn on a quiet machine, and checks its answers.
func (m *model) take(ctx context.Context, p player, t turn) (round, error) {
	settle()
	before := processorTime()
	s, err := p.play(ctx, t)
	if s.CPU == 0 && s.work > 0 {
		s.CPU = (processorTime() - before).Seconds() / s.work
	}
	if m.bench.alone { // Checking opens a session, so it comes afterwards.
		s.Peak = peakResident(m.children)
	}
	if err := cmp.Or(ctx.Err(), err, m.check(ctx, s.kept, s.pooled)); err != nil {
		return round{}, err
	}
	if s.work == 0 && !s.behind {
		return round{}, errors.New("it answered nothing")
	}
	slices.Sort(s.latencies)
	slices.Sort(s.lags)
	return round{
		Rate: s.work / s.elapsed.Seconds(), P50: quantile(s.latencies, 0.5), P99: quantile(s.latencies, 0.99),
		Timed: len(s.latencies), Checked: len(s.kept), LagP99: quantile(s.lags, 0.99), Behind: s.behind, details: s.details,
	}, nil
}

// settle collects the last turn's garbage, and waits until ORT's threads have stopped spinning.
func settle() {
	const window = 8 * time.Millisecond // longer than the tick at which Linux counts other threads' time
	goruntime.GC()
	for range 2 * time.Second / window {
		before := processorTime()
		time.Sleep(window)
		if processorTime()-before < window/4 {
			return
		}
	}
}
