package tune

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/loadgen"
)

// queue is an M/M/1 queue, whose 99th percentile is ln(100) / (capacity - rate).
type queue struct {
	capacity float64
	lucky    bool // short trials look perfect
	open     *int
}

func (q queue) Close() error { *q.open--; return nil }

func (q queue) Closed(ctx context.Context, _ int, _ time.Duration) (loadgen.Result, error) {
	return loadgen.Result{Answered: int64(q.capacity), Elapsed: time.Second, P50: time.Duration(1e9 / q.capacity)}, ctx.Err()
}

func (q queue) Open(_ context.Context, rate float64, duration, _ time.Duration) (loadgen.Result, error) {
	if q.lucky && duration <= time.Second {
		return loadgen.Result{}, nil
	}
	return loadgen.Result{P99: time.Duration(1e9 * math.Log(100) / max(q.capacity-rate, 1e-3))}, nil
}

func TestSearch(t *testing.T) {
	standard, peak := Setting{4, 1, 64}, Setting{2, 2, 16}
	for _, c := range []struct {
		name   string
		target time.Duration
		queue  func(Setting) queue
		want   Setting
	}{
		{"a peak", 5 * time.Millisecond, func(s Setting) queue {
			return queue{capacity: 10_000 / float64(1+abs(s.Threads-peak.Threads)) / (1 + float64(abs(s.MaxBatch-peak.MaxBatch))/100)}
		}, peak},
		{"a plateau", 5 * time.Millisecond, func(s Setting) queue { return queue{capacity: 10_000 + 50*float64(s.Threads)} }, standard},
		{"a lucky trial", time.Millisecond, func(s Setting) queue {
			if s.Threads == 4 {
				return queue{capacity: 7000, lucky: true}
			}
			return queue{capacity: 10_000}
		}, standard},
		{"out of reach", 50 * time.Microsecond, func(Setting) queue { return queue{capacity: 10_000} }, Setting{}},
	} {
		t.Run(c.name, func(t *testing.T) {
			open := 0
			search := Search{c.target, time.Second, Layouts(4), []int{64, 1, 16}, func(s Setting) (Subject, error) {
				q := c.queue(s)
				q.open = &open
				open++
				return q, nil
			}}
			tried, best, err := search.Run(t.Context())
			if err != nil || open != 0 || (best < 0) != (c.want == Setting{}) {
				t.Fatalf("best %d, %d left open, %v", best, open, err)
			}
			if best >= 0 {
				capacity := c.queue(c.want).capacity
				limit := capacity - math.Log(100)/c.target.Seconds()
				if got := tried[best]; got.Setting != c.want || got.Best.Rate > limit || got.Best.Rate < limit-0.04*capacity {
					t.Errorf("got %v at %.0f a second, want %v at just under %.0f", got.Setting, got.Best.Rate, c.want, limit)
				}
			}
			cancelled, cancel := context.WithCancel(t.Context())
			cancel()
			if _, _, err := search.Run(cancelled); !errors.Is(err, context.Canceled) || open != 0 {
				t.Errorf("cancelled: %v, with %d left open", err, open)
			}
		})
	}
}

func abs(n int) int { return max(n, -n) }

func TestLayoutsAreDistinctAndFitTheCores(t *testing.T) {
	for cores := 1; cores <= 200; cores++ {
		layouts := Layouts(cores)
		for i, l := range layouts {
			if l.Lanes < 1 || l.Lanes*l.Threads > cores || slices.Contains(layouts[:i], l) || layouts[0] != (Setting{cores, 1, 0}) {
				t.Fatalf("%d cores: %v", cores, layouts)
			}
		}
	}
}
