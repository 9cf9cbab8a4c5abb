package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"
)

func TestSchedulesArePoisson(t *testing.T) {
	for seed := range uint64(5) {
		schedule := turn{load{rate: 20_000, duration: time.Second}, seed}.schedule()
		if len(schedule) != 20_000 || !slices.IsSorted(schedule) || schedule[len(schedule)-1] > time.Second {
			t.Fatalf("seed %d: %d arrivals, or not in order within the turn", seed, len(schedule))
		}
		for _, means := range []float64{0.5, 1, 3} {
			var longer float64
			for i := 1; i < len(schedule); i++ {
				if (schedule[i] - schedule[i-1]).Seconds() > means/20_000 {
					longer += 1.0 / 20_000
				}
			}
			if want := math.Exp(-means); math.Abs(longer-want) > 0.015 {
				t.Errorf("seed %d: %.3f of the gaps exceed %v means, want %.3f", seed, longer, means, want)
			}
		}
	}
}

func TestLatencyCountsFromTheIntendedSendTime(t *testing.T) {
	open, due := turn{load: load{duration: 100, deadline: 50}}, []time.Duration{10, 20, 90}
	if s := (arrivals{due: due, answered: []time.Duration{60, 61, 119}}).judge(open); !slices.Equal(s.latencies, []time.Duration{50, 41, 29}) || s.behind || s.work != 3 {
		t.Errorf("all in time: %+v", s)
	}
	if s := (arrivals{due: due, answered: []time.Duration{60, 0, 141}}).judge(open); !slices.Equal(s.latencies, []time.Duration{50}) || !s.behind || s.work != 1 {
		t.Errorf("one lost and one late: %+v", s)
	}
}

func TestTheSearchClosesInOnTheHighestRate(t *testing.T) {
	const limit = 1000
	for _, start := range []float64{50, 700, 1000, 1400, 20_000} {
		found, step, offers := start, firstStep, 0
		for range 4 {
			var err error
			_, found, err = climb(found, step, func(rate float64) (sample, error) {
				offers++
				return sample{behind: rate > limit || offers == 2}, nil // The second offer meets a stall.
			})
			if err != nil || found > limit {
				t.Fatalf("from %v: found %v, %v", start, found, err)
			}
			step = laterStep
		}
		if found < 0.94*limit {
			t.Errorf("from %v: found only %v", start, found)
		}
	}
	s, found, _ := climb(limit, firstStep, func(float64) (sample, error) { return sample{work: 1, behind: true}, nil })
	if found != 0 || s.work != 0 || !s.behind {
		t.Errorf("with no rate met: found %v and %+v", found, s)
	}
}

// waiting answers nothing until the request's context ends.
type waiting struct{ fake }

func (waiting) infer(ctx context.Context, _ []float32) ([]float32, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestDeadlinesReachTheServerBehindHTTP(t *testing.T) {
	front, err := openMiniature(t, miniatures()[0]).serveHTTP(t.Context(), waiting{})
	if err != nil {
		t.Fatal(err)
	}
	defer front.close()
	for range 2 { // The connection outlives a late request.
		deadline := time.Now().Add(20 * time.Millisecond)
		_, err := front.connections[0].post(front.Request(0)[0].Bytes(), deadline)
		if !errors.Is(err, context.DeadlineExceeded) || time.Now().Before(deadline) {
			t.Errorf("got %v, %v before the deadline", err, time.Until(deadline))
		}
	}
}

func TestTheBatcherDropsOnlyEndedRequests(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	replies := make(chan answer, 2)
	live := dropEnded([]job{{ctx: ended, request: 1, reply: replies}, {ctx: t.Context(), request: 2, reply: replies}})
	if len(live) != 1 || live[0].request != 2 || len(replies) != 1 {
		t.Fatalf("%d answered, and left %+v", len(replies), live)
	}
	if a := <-replies; a.request != 1 || !errors.Is(a.err, context.Canceled) {
		t.Errorf("answered %+v", a)
	}
}
