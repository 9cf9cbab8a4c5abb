package executor_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echoLane answers with its input, if run lets it.
type echoLane struct {
	executor.Lane
	staged []int32
	run    func(ctx context.Context, ids []int32) error
}

func (l *echoLane) Stage(shapes ...[]int) (tensor.List, error) {
	l.staged = make([]int32, shapes[0][0])
	return l.Outputs(), nil
}
func (l *echoLane) Run(ctx context.Context) error { return l.run(ctx, l.staged) }
func (l *echoLane) Stats() lane.Stats             { return lane.Stats{} }
func (l *echoLane) TakeOutputs() tensor.List      { return l.Outputs().Clone() }
func (l *echoLane) Outputs() tensor.List {
	return tensor.List{tensor.New("x", l.staged, len(l.staged))}
}

// noFallback is that of a model without checks.
type noFallback struct{ executor.Fallback }

func (noFallback) Needed(tensor.List) bool { return false }

type caller struct {
	sched.Request
	outcome chan error // has room for a second, wrong one
	at      time.Time
}

func (c *caller) Finish(outputs tensor.List, err error) {
	if err == nil && !slices.Equal(outputs[0].Bytes(), c.Inputs[0].Bytes()) {
		err = errors.New("another's answer")
	}
	c.at = time.Now()
	c.outcome <- err
}

func newQueue(maxRows int) *sched.Queue {
	shape := &layout.Layout{Batched: true, WantsFullRuns: true, Inputs: make([]layout.Axes, 1), Outputs: make([]layout.Axes, 1)}
	return sched.NewQueue(sched.Config{Layout: shape, Size: 64, Bytes: 1 << 20, MaxRows: maxRows, Counters: &sched.Counters{}})
}

func send(ctx context.Context, t *testing.T, q *sched.Queue, id int) *caller {
	c := &caller{outcome: make(chan error, 2)}
	c.Ctx, c.Owner, c.Inputs = ctx, c, tensor.List{tensor.New("x", []int32{int32(id)}, 1)}
	c.Classify(q.Layout, false)
	if err := q.Admit(&c.Request, false); err != nil {
		t.Fatal(err)
	}
	q.Push(&c.Request)
	return c
}

// serve returns the fault of one lane, or nil once q is closed and empty.
func serve(t *testing.T, q *sched.Queue, cores *sched.Cores, run func(context.Context, []int32) error) error {
	share := cores.NewAccount().NewShare(1)
	arena := executor.NewArena(arenaLimit, heldByNeighbour.Load)
	e := executor.New(&echoLane{run: run}, executor.Config{Layout: q.Layout, Counters: q.Counters, Cores: share, Arena: arena, Fallback: noFallback{}, DirectBytes: 1 << 20})
	return q.NewWorker(sched.Lane{Runner: e, Cores: share, Costs: &sched.Costs{}}).Serve(t.Context())
}

// runBatch runs one batch, whose request i has id i and contexts[i], on a device with these
// cores. It returns each caller's error and time of return, and the lane's fault.
func runBatch(t *testing.T, cores *sched.Cores, contexts []context.Context, run func(context.Context, []int32) error) ([]error, []time.Duration, error) {
	t.Helper()
	q := newQueue(len(contexts))
	start, callers := time.Now(), make([]*caller, len(contexts))
	for i, ctx := range contexts {
		callers[i] = send(ctx, t, q, i)
		defer context.AfterFunc(ctx, func() { q.Cancel(&callers[i].Request) })()
	}
	q.Close()
	fault := serve(t, q, cores, run)
	synctest.Wait()
	errs, times := make([]error, len(callers)), make([]time.Duration, len(callers))
	for i, c := range callers {
		if len(c.outcome) != 1 {
			t.Fatalf("request %d ended %d times", i, len(c.outcome))
		}
		errs[i], times[i] = <-c.outcome, c.at.Sub(start)
	}
	return errs, times, fault
}

func patient(count int) []context.Context {
	return slices.Repeat([]context.Context{context.Background()}, count)
}

func cancelledAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

func expect(t *testing.T, got []error, want ...error) {
	t.Helper()
	if !slices.EqualFunc(got, want, errors.Is) {
		t.Errorf("the callers got %v, want %v", got, want)
	}
}

var errBadRow = errors.New("a bad row")

func TestEveryMixOfGuiltyRequestsFailsAlone(t *testing.T) {
	const size = 7
	for guilty := range 1 << size {
		synctest.Test(t, func(t *testing.T) {
			isGuilty := func(id int32) bool { return guilty>>id&1 != 0 }
			errs, _, fault := runBatch(t, sched.NewCores(1), patient(size), func(_ context.Context, ids []int32) error {
				if slices.ContainsFunc(ids, isGuilty) {
					return errBadRow
				}
				return nil
			})
			want := make([]error, size+1)
			for id := range int32(size) {
				if isGuilty(id) {
					want[id] = sched.ErrRunFailed
				}
			}
			expect(t, append(errs, fault), want...)
		})
	}
}

func TestARunStopsOnlyWhenAllItsCallersHaveGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		want := []time.Duration{2 * time.Second, 3 * time.Second, time.Second}
		contexts := []context.Context{cancelledAfter(t, want[0]), cancelledAfter(t, want[1]), cancelledAfter(t, want[2])}
		errs, times, _ := runBatch(t, sched.NewCores(1), contexts, func(ctx context.Context, _ []int32) error {
			<-ctx.Done()
			return ctx.Err()
		})
		expect(t, errs, context.Canceled, context.Canceled, context.Canceled)
		if !slices.Equal(times, want) || time.Since(start) != 3*time.Second {
			t.Errorf("the callers left after %v, and the run stopped after %v", times, time.Since(start))
		}
	})
}

func TestACallerLeavesWhileTheOtherHalfIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		contexts := append(patient(3), cancelledAfter(t, time.Second))
		errs, times, _ := runBatch(t, sched.NewCores(1), contexts, func(_ context.Context, ids []int32) error {
			if len(ids) == 4 {
				return errBadRow
			}
			time.Sleep(time.Hour)
			if slices.Contains(ids, 3) {
				t.Error("the cancelled request was run again")
			}
			return nil
		})
		expect(t, errs, nil, nil, nil, context.Canceled)
		if times[3] != time.Second {
			t.Errorf("it left after %v", times[3])
		}
	})
}

func TestAPanicInARetryAnswersThoseWhoRemain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		contexts := slices.Repeat([]context.Context{t.Context()}, 4)
		errs, _, fault := runBatch(t, sched.NewCores(1), contexts, func(_ context.Context, ids []int32) error {
			switch {
			case len(ids) > 1:
				return errBadRow
			case ids[0] == 1:
				panic("broken")
			}
			return nil
		})
		expect(t, errs, nil, sched.ErrUnavailable, sched.ErrUnavailable, sched.ErrUnavailable)
		if fault == nil {
			t.Error("the lane was not reported broken")
		}
	})
}

const arenaLimit = 100

var heldByNeighbour atomic.Int64

// neighbour returns two cores, of which another model's run takes one, and so many bytes, for so long.
func neighbour(bytes int64, length time.Duration) *sched.Cores {
	cores := sched.NewCores(2)
	share := cores.NewAccount().NewShare(1)
	share.TryAcquire(0)
	heldByNeighbour.Store(bytes)
	time.AfterFunc(length, func() {
		heldByNeighbour.Store(0)
		share.Release()
	})
	return cores
}

// allocate fails as ORT's arena does, unless all sizes fit beside the neighbour's.
func allocate(sizes ...int64) error {
	available := arenaLimit - heldByNeighbour.Load()
	for _, size := range sizes {
		if size > available {
			return fmt.Errorf("%w: Available memory of %d is smaller than requested bytes of %d", lane.ErrOutOfMemory, available, size)
		}
		available -= size
	}
	return nil
}

func TestARequestWaitsForTheMemoryOfANeighbourWithoutACore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cores := neighbour(60, 5*time.Second)
		time.AfterFunc(2*time.Second+time.Microsecond, func() {
			if third := cores.NewAccount().NewShare(1); third.TryAcquire(0) {
				third.Release()
			} else {
				t.Error("a third model finds no core")
			}
		})
		contexts := append([]context.Context{cancelledAfter(t, time.Second)}, patient(2)...)
		errs, times, _ := runBatch(t, cores, contexts, func(_ context.Context, ids []int32) error {
			if slices.Contains(ids, 2) {
				return allocate(70, 70)
			}
			return allocate(70)
		})
		expect(t, errs, context.Canceled, nil, sched.ErrTooLarge)
		if times[0] != time.Second {
			t.Errorf("the cancelled caller left after %v", times[0])
		}
	})
}

func TestARefusalWaitsOnlyForANeighbourThatMayBeItsCause(t *testing.T) {
	for _, c := range []struct {
		held  int64
		sizes []int64
		want  error
		runs  int
		waits bool
	}{
		{60, []int64{101}, sched.ErrTooLarge, 1, false},
		{5, []int64{70, 70}, sched.ErrTooLarge, 2, false},
		{20, slices.Repeat([]int64{1}, 200), sched.ErrTooLarge, 2, false},
		{60, []int64{70}, sched.ErrUnavailable, 3, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			runs := 0
			errs, times, _ := runBatch(t, neighbour(c.held, time.Hour), patient(1), func(context.Context, []int32) error {
				runs++
				return allocate(c.sizes...)
			})
			expect(t, errs, c.want)
			if runs != c.runs || c.waits != (times[0] > 0) || times[0] > time.Minute {
				t.Errorf("%+v: %d runs in %v", c, runs, times[0])
			}
		})
	}
}
