package runtime_test

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
)

func TestShutdownFinishesAcceptedWork(t *testing.T) {
	g, running := loadBlocked(t, runtime.ModelConfig{MaxBatch: 4})
	futures := []*runtime.Future{running}
	for n := 1; n < 100; n++ {
		futures = append(futures, g.submit(t.Context(), tokenRequest(n)...))
	}
	shutDown := inBackground(func() error { return g.rt.Shutdown(t.Context()) })
	pollUntil(t, "the model refuses work", func() bool { return !g.Health().Ready })
	expectError(t, inferToken(t.Context(), g.Model, 1), runtime.ErrClosed)
	expectError(t, errorOf(g.rt.Load(t.Context(), g.path, runtime.ModelConfig{})), runtime.ErrClosed)
	g.lift()
	expectError(t, <-shutDown, nil)
	if g.Stats().Succeeded != 100 {
		t.Errorf("stats: %+v", g.Stats())
	}
	for n, f := range futures {
		expectError(t, awaitToken(t.Context(), f, n), nil)
	}
}

func TestAnExpiredShutdownFailsWaitingRequestsBeforeTheRunEnds(t *testing.T) {
	g, running := loadBlocked(t, runtime.ModelConfig{QueueSize: 3})
	var callers []<-chan error
	for n := range 6 {
		callers = append(callers, inBackground(func() error { return inferToken(t.Context(), g.Model, n) }))
	}
	g.awaitQueued(3)
	ctx, cancel := context.WithCancel(t.Context())
	shutDown := inBackground(func() error { return g.rt.Shutdown(ctx) })
	cancel()
	for _, outcome := range callers {
		expectError(t, <-outcome, runtime.ErrClosed)
	}
	g.lift()
	expectError(t, <-shutDown, context.Canceled)
	if err := awaitToken(t.Context(), running, 0); err != nil {
		expectError(t, err, runtime.ErrClosed)
	}
	expectError(t, g.rt.Close(), nil)
}

func TestAnExpiredShutdownStopsRunaways(t *testing.T) {
	rt, began := open(t, device.Config{Cores: 3}), make(chan struct{}, 3)
	m := loadOn(t, rt, loopModel().Write(t), beforeEachRun(runtime.ModelConfig{Batching: runtime.BatchOff}, func() error {
		began <- struct{}{}
		return nil
	}))
	future, err := m.Submit(t.Context(), loopTrips(foreverTrips))
	expectError(t, err, nil)
	outcomes := []<-chan error{
		inBackground(func() error { return errorOf(future.Await(t.Context())) }),
		inBackground(func() error { return errorOf(m.Infer(t.Context(), loopTrips(foreverTrips))) }),
		inBackground(func() error { return runRunawayLease(t.Context(), m, func() { began <- struct{}{} }) }),
	}
	for range outcomes {
		<-began
	}
	closed := inBackground(m.Close) // It has no deadline of its own.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expectError(t, rt.Shutdown(ctx), context.Canceled)
	for _, outcome := range outcomes {
		expectError(t, <-outcome, runtime.ErrClosed)
	}
	expectError(t, <-closed, nil)
}

func TestClosingTwiceAndTogetherUnderLoadSparesAnotherRuntime(t *testing.T) {
	path := tokenModel(0).Write(t)
	bystander := loadOn(t, open(t), path, runtime.ModelConfig{})
	for round := range 10 {
		rt := open(t)
		m := loadOn(t, rt, path, runtime.ModelConfig{QueueSize: 4})
		var all errgroup.Group
		untilClosed := func(f func() error) {
			all.Go(func() (err error) {
				for err == nil {
					err = f()
				}
				if errors.Is(err, runtime.ErrClosed) {
					return nil
				}
				return err
			})
		}
		for n := range 2 {
			untilClosed(func() error { return inferToken(t.Context(), m, n) })
			untilClosed(func() error { return errorOf(m.Submit(t.Context(), tokenRequest(n)...)) }) // abandoned
			untilClosed(func() error { return m.Reload(t.Context(), path) })
			untilClosed(func() error {
				other, err := rt.Load(t.Context(), path, runtime.ModelConfig{})
				return errors.Join(err, other.Close())
			})
		}
		pollUntil(t, "the model is busy", func() bool { return m.Stats().Succeeded > int64(20*round) })
		for range 2 {
			all.Go(m.Close)
			all.Go(rt.Close)
			all.Go(func() error { return inferToken(t.Context(), bystander, round) })
		}
		expectError(t, errors.Join(all.Wait(), inferToken(t.Context(), bystander, round)), nil)
		if s := m.Stats(); s.Failed != 0 || s.Queued != 0 {
			t.Errorf("stats: %+v", s)
		}
	}
}
