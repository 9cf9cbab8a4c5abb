package sched_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

const briskRun = 100 * time.Microsecond

// brisk returns a queue whose lane has just taken a full batch, and is running it.
func brisk(t *testing.T, cfg sched.Config, lanes int) *rig {
	cfg.MaxRows = 32
	r := newRig(t, cfg)
	r.runTime = briskRun
	for id := range cfg.MaxRows {
		r.sendOne(context.Background(), id)
	}
	r.serve(lanes)
	synctest.Wait()
	return r
}

// offer sends k as the front door does, and reports whether a tray took it.
func (r *rig) offer(k *ticket) bool {
	if r.Brisk(&k.Request) && r.Offer(&k.Request) {
		return true
	}
	r.send(k)
	return false
}

func TestTraysKeepTheQueuesBoundsExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 300
		r := brisk(t, sched.Config{Size: size}, 1)
		var tickets []*ticket
		inTrays := 0
		for id := range size {
			tickets = append(tickets, r.request(t.Context(), id, 1, 1))
			if r.offer(tickets[id]) {
				inTrays++
			}
			if id == 10 {
				if requests, bytes := r.Depth(); requests != 11 || bytes != 44 {
					t.Errorf("the depth is %d requests and %d bytes, want 11 and 44", requests, bytes)
				}
			}
		}
		extra := r.request(t.Context(), size, 1, 1)
		if r.Offer(&extra.Request) || !errors.Is(r.Admit(&extra.Request, false), sched.ErrQueueFull) {
			t.Error("a full queue took one more")
		}
		if len(r.order()) != r.MaxRows || inTrays == 0 {
			t.Errorf("%d requests have run and trays took %d; want no wait for room, and some in trays", len(r.order()), inTrays)
		}
		r.mustAwait(tickets...)
	})
}

func TestARequestInATrayIsCancelledOrFailedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := brisk(t, sched.Config{}, 1)
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, failed := r.request(ctx, 100, 1, 1), r.request(t.Context(), 101, 1, 1)
		if !r.offer(cancelled) || !r.offer(failed) {
			t.Fatal("no tray took the requests")
		}
		start := time.Now()
		cancel()
		if err := r.await(cancelled); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the cancellation", err)
		}
		r.Fail(sched.ErrUnavailable)
		if err := r.await(failed); !errors.Is(err, sched.ErrUnavailable) || time.Since(start) != 0 {
			t.Errorf("got %v after %v, want the failure at once", err, time.Since(start))
		}
		if late := r.request(t.Context(), 102, 1, 1); r.offer(late) || !errors.Is(late.err, sched.ErrClosed) {
			t.Errorf("a request after the failure got %v, want ErrClosed", late.err)
		}
	})
}

func TestTrayPropertyEveryRequestEndsSoon(t *testing.T) {
	var inTrays atomic.Int64
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) {
			const callers = 150
			r := brisk(t, sched.Config{Size: 120 << seed}, 1+int(seed%3))
			var wg sync.WaitGroup
			for caller := range uint64(callers) {
				wg.Go(func() {
					rng := rand.New(rand.NewPCG(seed, caller))
					for id := range 40 {
						ctx, cancel := context.WithCancel(t.Context())
						k, start := r.request(ctx, id, 1+rng.IntN(12)/11, 1+rng.IntN(50)/49), time.Now()
						if r.offer(k) {
							inTrays.Add(1)
						}
						if rng.IntN(20) == 0 {
							cancel()
						}
						if err := r.await(k); err != nil && ctx.Err() == nil || time.Since(start) > callers*briskRun {
							t.Errorf("seed %d: a request ended with %v after %v", seed, err, time.Since(start))
						}
						cancel()
					}
				})
			}
			wg.Wait()
			if requests, bytes := r.Depth(); requests != 0 || bytes != 0 {
				t.Errorf("seed %d: an idle queue holds %d requests and %d bytes", seed, requests, bytes)
			}
		})
	}
	if inTrays.Load() == 0 {
		t.Error("no request went through a tray")
	}
}

func TestARequestTooWideForTheRestOfABatchLeavesItsTray(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // The lane stays by the one tray.
	synctest.Test(t, func(t *testing.T) {
		r := brisk(t, sched.Config{}, 1)
		wide := r.request(t.Context(), 1000, 20, 1)
		if !r.offer(wide) {
			t.Fatal("no tray took the request")
		}
		// These bypass the trays, and make each batch good enough with 6 rows to spare.
		time.Sleep(briskRun / 2)
		for range 20 {
			for id := range 26 {
				urgent := r.request(t.Context(), id, 1, 1)
				urgent.Priority = sched.High
				r.send(urgent)
			}
			time.Sleep(briskRun)
		}
		if !slices.Contains(r.order(), 1000) {
			t.Error("it was overtaken by 20 batches")
		}
	})
}

func TestALullShortensBatchesAndEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := brisk(t, sched.Config{}, 1)
		r.BeginLull(5, 3*briskRun+briskRun/2)
		var tickets []*ticket
		for id := range 3*5 + 2*32 {
			// Through a tray, the sizes would depend on which processor the lane is on.
			tickets = append(tickets, r.sendOne(t.Context(), id))
		}
		r.mustAwait(tickets...)
		var sizes []int
		for _, batch := range r.batches {
			sizes = append(sizes, len(batch))
		}
		if want := []int{32, 5, 5, 5, 32, 32}; !slices.Equal(sizes, want) {
			t.Errorf("the batches had %d requests, want %d", sizes, want)
		}
	})
}
