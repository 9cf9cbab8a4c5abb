package runtime_test

import (
	"context"
	"errors"
	goruntime "runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestACancelledCallerLeavesAndNeverReachesORT(t *testing.T) {
	g, running := loadBlocked(t, runtime.ModelConfig{QueueSize: 3})
	ctx, cancel := context.WithCancel(t.Context())
	future := g.submit(ctx, tokenRequest(1)...)
	callers := []<-chan error{inBackground(func() error { return awaitToken(t.Context(), future, 1) })}
	for n := range 5 { // Some are queued, and the rest wait for room.
		callers = append(callers, inBackground(func() error { return inferToken(ctx, g.Model, n) }))
	}
	g.awaitQueued(3)
	cancel()
	for _, outcome := range callers {
		expectError(t, <-outcome, context.Canceled)
	}
	expectError(t, inferToken(ctx, g.Model, 1), context.Canceled)
	g.lift()
	expectError(t, awaitToken(t.Context(), running, 0), nil)
	expectError(t, g.Close(), nil)
	if s := g.Stats(); g.arrived.Load() != 1 || s.Cancelled+s.Rejected != 7 {
		t.Errorf("%d runs began; stats: %+v", g.arrived.Load(), s)
	}
}

func TestACallerLeavesARunAndItsOutputsStayUntouched(t *testing.T) {
	g, _ := loadBlocked(t, runtime.ModelConfig{MaxBatch: 2})
	ctx, cancel := context.WithCancel(t.Context())
	y := make([]float32, tokenWidth)
	leaver := inBackground(func() error {
		return g.InferInto(ctx, tensor.List{tensor.New("y", y, 1, 1, tokenWidth)}, tokenRequest(1)...)
	})
	stayer := g.submit(t.Context(), tokenRequest(2)...)
	g.awaitQueued(2)
	g.pass <- struct{}{}
	g.awaitRuns(2)
	cancel()
	expectError(t, <-leaver, context.Canceled)
	g.lift()
	expectError(t, awaitToken(t.Context(), stayer, 2), nil)
	if y[1] != 0 {
		t.Errorf("the lane wrote %v after InferInto had returned", y)
	}
}

func TestARunIsTerminatedWhenAllItsCallersHaveGone(t *testing.T) {
	g := loadGated(t, loopModel(), runtime.ModelConfig{MaxBatch: 3, MaxDelay: time.Hour})
	g.lift()
	var cancels []context.CancelFunc
	for range 3 {
		ctx, cancel := context.WithCancel(t.Context())
		g.submit(ctx, loopTrips(foreverTrips))
		cancels = append(cancels, cancel)
	}
	g.awaitRuns(1)
	for _, cancel := range cancels {
		cancel()
	}
	expectError(t, errorOf(g.Infer(t.Context(), tensor.New("trips", []int64{1, 2, 3}, 3))), nil)
	if s := g.Stats(); s.Cancelled != 3 || s.FailedRuns != 1 {
		t.Errorf("stats: %+v", s)
	}
}

func TestADeadlineEndsARunawayOnEveryPath(t *testing.T) {
	m, _ := load(t, loopModel(), runtime.ModelConfig{Batching: runtime.BatchOff})
	uncopied := make([]int64, 1<<16)
	uncopied[0] = foreverTrips
	for _, run := range []func(context.Context) error{
		func(ctx context.Context) error { return errorOf(m.Infer(ctx, loopTrips(foreverTrips))) },
		func(ctx context.Context) error {
			return errorOf(m.Infer(ctx, tensor.New("trips", uncopied, len(uncopied))))
		},
		func(ctx context.Context) error { return runRunawayLease(ctx, m, func() {}) },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		expectError(t, run(ctx), context.DeadlineExceeded)
		cancel()
		expectError(t, errorOf(m.Infer(t.Context(), loopTrips(3))), nil)
	}
}

func runRunawayLease(ctx context.Context, m *runtime.Model, leased func()) error {
	lease, err := m.Lease(ctx, map[string][]int{"trips": {1}})
	leased()
	if err != nil {
		return err
	}
	defer lease.Release()
	copy(lease.Inputs()[0].Bytes(), loopTrips(foreverTrips).Bytes())
	return lease.Run(ctx)
}

// Every cancel falls about when its run ends, and the lane's next run is another caller's.
func TestALateCancelNeverHitsTheNextRun(t *testing.T) {
	m, _ := load(t, loopModel(), runtime.ModelConfig{Batching: runtime.BatchOff, Lanes: 1})
	var callers errgroup.Group
	for range 2 {
		callers.Go(func() error {
			for round := range 1000 {
				ctx, cancel := context.WithCancel(t.Context())
				cancelled := inBackground(func() error {
					for range round % 50 {
						goruntime.Gosched()
					}
					cancel()
					return nil
				})
				// A lane keeps its watch on a context that comes twice.
				for range 1 + round%3 {
					if _, err := m.Infer(ctx, loopTrips(2)); err != nil && !errors.Is(err, context.Canceled) {
						return err
					}
				}
				next := []context.Context{t.Context(), context.Background()}[round%2]
				if err := errors.Join(errorOf(m.Infer(next, loopTrips(30))), <-cancelled); err != nil {
					return err
				}
			}
			return nil
		})
	}
	expectError(t, callers.Wait(), nil)
}

func TestMaxRunTimeFailsOnlyTheRunaway(t *testing.T) {
	g := loadGated(t, loopModel(), runtime.ModelConfig{MaxBatch: 3, MaxDelay: time.Hour, MaxRunTime: 300 * time.Millisecond})
	g.lift()
	runaway := g.submit(t.Context(), loopTrips(foreverTrips))
	for _, innocent := range []*runtime.Future{g.submit(t.Context(), loopTrips(1)), g.submit(t.Context(), loopTrips(2))} {
		expectError(t, errorOf(innocent.Await(t.Context())), nil)
	}
	expectError(t, errorOf(runaway.Await(t.Context())), runtime.ErrRunFailed)
}

func TestAFutureOutlivesAWaitThatEnds(t *testing.T) {
	g, _ := loadBlocked(t, runtime.ModelConfig{})
	inputs := tokenRequest(7)
	future := g.submit(t.Context(), inputs...)
	clear(inputs[0].Bytes()) // Submit has copied it.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	expectError(t, awaitToken(ended, future, 7), context.Canceled)
	var waiters errgroup.Group
	for range 8 {
		waiters.Go(func() error { return awaitToken(t.Context(), future, 7) })
	}
	g.lift()
	<-future.Done()
	expectError(t, errors.Join(waiters.Wait(), awaitToken(ended, future, 7)), nil)
}

func TestDoneClosesWhenTheRequestIsCancelled(t *testing.T) {
	g, _ := loadBlocked(t, runtime.ModelConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	early, late := g.submit(ctx, tokenRequest(1)...), g.submit(ctx, tokenRequest(2)...)
	done := early.Done()
	cancel()
	<-done
	<-late.Done()
	expectError(t, errorOf(early.Await(t.Context())), context.Canceled)
	expectError(t, errorOf(late.Await(t.Context())), context.Canceled)
}
