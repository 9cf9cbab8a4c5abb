package runtime_test

import (
	"context"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestRejectWhenFull(t *testing.T) {
	const requestBytes = 8 + 4*tokenWidth
	for _, cfg := range []runtime.ModelConfig{{QueueSize: 2}, {QueueBytes: 3*requestBytes - 1}} {
		cfg.RejectWhenFull = true
		g, _ := loadBlocked(t, cfg)
		g.submit(t.Context(), tokenRequest(1)...)
		last := g.submit(t.Context(), tokenRequest(2)...)
		expectError(t, errorOf(g.Submit(t.Context(), tokenRequest(3)...)), runtime.ErrQueueFull)
		err := inferToken(t.Context(), g.Model, 3)
		expectError(t, err, runtime.ErrQueueFull)
		if !strings.Contains(err.Error(), "QueueSize") {
			t.Errorf("%q names no cure", err)
		}
		if s := g.Stats(); s.Queued != 2 || s.QueuedBytes != 2*requestBytes || s.Rejected != 2 {
			t.Errorf("stats: %+v", s)
		}
		g.lift()
		expectError(t, awaitToken(t.Context(), last, 2), nil)
	}
}

func TestWhatCanNeverFitIsRefusedWithoutWaiting(t *testing.T) {
	g, _ := loadBlocked(t, runtime.ModelConfig{QueueBytes: 1000})
	inputs := tensor.List{tensor.Zeros("ids", tensor.Int64, 50, 1), tensor.Zeros("x", tensor.Float32, 50, 1, tokenWidth)}
	expectError(t, errorOf(g.Infer(t.Context(), inputs...)), runtime.ErrTooLarge)
	expectError(t, errorOf(g.Submit(t.Context(), inputs...)), runtime.ErrTooLarge)
}

func TestCancelledFuturesGiveUpTheirRoomUnobserved(t *testing.T) {
	t.Run("before the next caller comes", func(t *testing.T) {
		g, _ := loadBlocked(t, runtime.ModelConfig{QueueSize: 2, RejectWhenFull: true})
		ctx, cancel := context.WithCancel(t.Context())
		g.submit(ctx, tokenRequest(1)...)
		g.submit(ctx, tokenRequest(2)...)
		cancel()
		g.submit(t.Context(), tokenRequest(3)...)
		g.submit(t.Context(), tokenRequest(4)...)
	})
	t.Run("while others wait", func(t *testing.T) {
		g, _ := loadBlocked(t, runtime.ModelConfig{QueueSize: 1})
		const callers = 20
		admitted := make(chan context.CancelFunc)
		for range callers {
			go func() {
				ctx, cancel := context.WithCancel(t.Context())
				if _, err := g.Submit(ctx, tokenRequest(1)...); err != nil {
					t.Error(err)
				}
				admitted <- cancel
			}()
		}
		for range callers {
			(<-admitted)()
		}
	})
}

func TestWaitersForRoomSurviveAReload(t *testing.T) {
	g, running := loadBlocked(t, runtime.ModelConfig{QueueSize: 1, MaxBatch: 1})
	var waiters []<-chan error
	for n := range 20 {
		waiters = append(waiters, inBackground(func() error { return inferToken(t.Context(), g.Model, n) }))
	}
	g.awaitQueued(1)
	reloaded := inBackground(func() error { return g.Reload(t.Context(), g.path) })
	g.awaitRuns(2) // Only the new version's lane can begin one.
	g.lift()
	for _, outcome := range append(waiters, reloaded) {
		expectError(t, <-outcome, nil)
	}
	expectError(t, awaitToken(t.Context(), running, 0), nil)
	if g.Stats().Rejected != 0 {
		t.Errorf("stats: %+v", g.Stats())
	}
}

func TestPrioritiesOrderTheQueue(t *testing.T) {
	g, _ := loadBlocked(t, runtime.ModelConfig{MaxBatch: 1})
	low := g.submit(runtime.WithPriority(t.Context(), runtime.PriorityLow-5), tokenRequest(2)...)
	normal := g.submit(t.Context(), tokenRequest(1)...)
	high := g.submit(runtime.WithPriority(t.Context(), runtime.PriorityHigh), tokenRequest(0)...)
	g.pass <- struct{}{}
	for n, f := range []*runtime.Future{high, normal, low} {
		g.pass <- struct{}{}
		expectError(t, awaitToken(t.Context(), f, n), nil)
	}
}

func TestModelsTakeTurnsOnADevice(t *testing.T) {
	rt, path := open(t, device.Config{Cores: 1}), tokenModel(0).Write(t)
	quiet := loadOn(t, rt, path, runtime.ModelConfig{})
	// Each run of the flood queues another, so its lane never runs out of work.
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var flooded *runtime.Model
	more := func() error { return errorOf(flooded.Submit(ctx, tokenRequest(0)...)) }
	flooded = loadOn(t, rt, path, beforeEachRun(runtime.ModelConfig{Batching: runtime.BatchOff}, more))
	for range 100 {
		expectError(t, more(), nil)
	}
	pollUntil(t, "the flood runs", func() bool { return flooded.Stats().Succeeded > 0 })
	for n := range 100 {
		expectError(t, inferToken(t.Context(), quiet, n), nil)
	}
	if s := flooded.Stats(); s.Queued < 90 {
		t.Errorf("the flood did not last: %+v", s)
	}
}
