package loadgen

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type inferer func(context.Context) error

func (f inferer) Infer(ctx context.Context, _ ...tensor.Tensor) (tensor.List, error) {
	return nil, f(ctx)
}

func loadOf(f inferer) Load { return Load{f, make([]tensor.List, 3)} }

func TestClosedLoopOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Of 1,000 calls, 980 take 1 ms, 15 take 10 ms and 5 take 100 ms.
		calls := 0
		got, err := loadOf(func(context.Context) error {
			calls++
			switch {
			case calls <= 5:
				time.Sleep(100 * time.Millisecond)
			case calls <= 20:
				time.Sleep(10 * time.Millisecond)
			default:
				time.Sleep(time.Millisecond)
			}
			return nil
		}).Closed(t.Context(), 1, 1630*time.Millisecond)
		near := func(got, want time.Duration) bool { return got >= want && got <= want+want/1000 }
		if err != nil || got.Answered != 1000 || got.Elapsed != 1630*time.Millisecond ||
			!near(got.P50, time.Millisecond) || !near(got.P99, 10*time.Millisecond) || !near(got.P999, 100*time.Millisecond) {
			t.Errorf("got %+v, %v", got, err)
		}
		got, err = loadOf(func(context.Context) error { time.Sleep(time.Millisecond); return nil }).Closed(t.Context(), 8, time.Second)
		if err != nil || got.Throughput() != 8000 {
			t.Errorf("8 callers of 1 ms: got %+v, %v", got, err)
		}
	})
}

func TestArrivalsArePoisson(t *testing.T) {
	var last time.Duration
	var count, longGaps int
	for _, due := range arrivals(1000, 100*time.Second) {
		if due < last || due > 100*time.Second {
			t.Fatalf("%v follows %v", due, last)
		}
		count++
		if due-last > time.Millisecond {
			longGaps++
		}
		last = due
	}
	if share := float64(longGaps) / float64(count); count != 100_000 || math.Abs(share-1/math.E) > 0.01 {
		t.Errorf("%d arrivals, %.3f of them after more than the mean gap; want 100000 and 1/e", count, share)
	}
}

func TestOpenLoopDoesNotWaitForAnswers(t *testing.T) {
	var calls atomic.Int64
	allSent := make(chan struct{})
	got, err := loadOf(func(context.Context) error {
		if calls.Add(1) == 100 {
			close(allSent)
		}
		<-allSent
		return nil
	}).Open(t.Context(), 2000, 50*time.Millisecond, time.Hour)
	if err != nil || got.Answered != 100 || got.Unanswered != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOpenLoopCountsWhatAStalledModelNeverAnswers(t *testing.T) {
	const grace = 20 * time.Millisecond
	got, err := loadOf(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }).Open(t.Context(), 4e6, 10*time.Millisecond, grace)
	if err != nil || got.Answered != 0 || got.Unanswered != 40_000 || got.P50 < grace {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAFailureOrACancellationEndsALoop(t *testing.T) {
	failure := errors.New("refused")
	for _, want := range []error{failure, context.Canceled} {
		for _, open := range []bool{false, true} {
			ctx, cancel := context.WithCancel(t.Context())
			load := loadOf(func(context.Context) error {
				if !errors.Is(want, failure) {
					cancel()
				}
				return want
			})
			_, err := load.Closed(ctx, 4, time.Hour)
			if open {
				_, err = load.Open(ctx, 1000, time.Hour, time.Hour)
			}
			cancel()
			if !errors.Is(err, want) {
				t.Errorf("open %t: got %v, want %v", open, err, want)
			}
		}
	}
}
