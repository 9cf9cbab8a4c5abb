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
	"github.com/ortlane/ortlane/runtime/tensor"
)

// member is a request in a bundle, whose one element is its id.
type member struct {
	ctx    context.Context
	cancel context.CancelFunc
	bundle *sched.Bundle
	place  int
	id     int32
}

func row(id int) tensor.List { return tensor.List{tensor.New("x", []int32{int32(id)}, 1, 1)} }

// join sends a request as the front door does, or returns nil if no bundle takes it.
func (r *rig) join(id int) *member {
	mould := r.Mould()
	if mould == nil || !mould.Fits(row(id)) {
		return nil
	}
	m := &member{id: int32(id)}
	m.ctx, m.cancel = context.WithCancel(r.t.Context())
	if m.bundle, m.place = mould.Join(m.ctx, row(id)); m.bundle == nil {
		return nil
	}
	return m
}

func (m *member) await(t *testing.T) error {
	t.Helper()
	if m.bundle.WaitOrLeave(m.ctx.Done(), m.place) {
		return m.ctx.Err()
	}
	outputs, err := m.bundle.Result(m.place)
	if err != nil {
		return err
	}
	if got, _ := tensor.Data[int32](outputs[0]); !slices.Equal(got, []int32{m.id}) || !slices.Equal(outputs[0].Shape(), []int{1, 1}) || cap(outputs) != 1 {
		t.Errorf("member %d got %v holding %d", m.id, outputs, got)
	}
	return nil
}

// withBundle runs test while the only lane is busy, and a bundle of the requests 100 to 107 waits.
func withBundle(t *testing.T, test func(t *testing.T, r *rig, members []*member)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // There is one tray.
	synctest.Test(t, func(t *testing.T) {
		r := brisk(t, sched.Config{Bundles: true}, 1)
		members := make([]*member, 8)
		for i := range members {
			if members[i] = r.join(100 + i); members[i] == nil || members[i].bundle != members[0].bundle {
				t.Fatalf("request %d did not join the bundle", i)
			}
		}
		test(t, r, members)
	})
}

func (r *rig) mustAnswer(members ...*member) {
	r.t.Helper()
	for _, m := range members {
		if err := m.await(r.t); err != nil {
			r.t.Error(err)
		}
	}
}

// expectLater checks the runs after the first, by the first id of each request, and the counts without that run.
func (r *rig) expectLater(succeeded, cancelled int64, runs ...[]int32) {
	r.t.Helper()
	time.Sleep(time.Second)
	synctest.Wait() // Unlike a sleep, it orders the lane's writes for the race detector.
	if got := r.batches[1:]; !slices.EqualFunc(got, runs, slices.Equal) {
		r.t.Errorf("the lane ran %d, want %d", got, runs)
	}
	if s, c := r.Counters.Succeeded.Load()-int64(r.MaxRows), r.Counters.Cancelled.Load(); s != succeeded || c != cancelled {
		r.t.Errorf("%d requests succeeded and %d were cancelled, want %d and %d", s, c, succeeded, cancelled)
	}
	r.expectDepth(0)
}

func (r *rig) expectDepth(want int) {
	r.t.Helper()
	if requests, bytes := r.Depth(); requests != want || bytes != 4*want {
		r.t.Errorf("the depth is %d requests and %d bytes, want %d and %d", requests, bytes, want, 4*want)
	}
}

func TestABundleIsOneRequestToTheLaneAndManyToTheCounts(t *testing.T) {
	withBundle(t, func(_ *testing.T, r *rig, members []*member) {
		r.expectDepth(8)
		r.mustAnswer(members...)
		r.expectLater(8, 0, []int32{100})
	})
}

func TestAMemberLeavesAWaitingBundleAtOnceAndNeverRuns(t *testing.T) {
	withBundle(t, func(t *testing.T, r *rig, members []*member) {
		start := time.Now()
		members[2].cancel()
		if err := members[2].await(t); !errors.Is(err, context.Canceled) || time.Since(start) != 0 {
			t.Errorf("got %v after %v, want the cancellation at once", err, time.Since(start))
		}
		r.expectDepth(7)
		r.mustAnswer(slices.Delete(members, 2, 3)...)
		r.expectLater(7, 1, []int32{100, 101, 103, 104, 105, 106, 107})
	})
}

func TestAMemberThatHasNotNoticedItsCancellationNeverRuns(t *testing.T) {
	withBundle(t, func(t *testing.T, r *rig, members []*member) {
		members[0].cancel()
		r.mustAnswer(members[1:]...)
		if err := members[0].await(t); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the cancellation", err)
		}
		r.expectLater(7, 1, []int32{101, 102, 103, 104, 105, 106, 107})
	})
}

func TestARunningBundleIsWantedUntilItsLastMemberLeaves(t *testing.T) {
	withBundle(t, func(t *testing.T, r *rig, members []*member) {
		time.Sleep(briskRun + briskRun/2)
		for _, m := range members {
			if m.bundle.Context().Err() != nil {
				t.Fatalf("the run was given up while member %d waited", m.id)
			}
			if m.cancel(); !errors.Is(m.await(t), context.Canceled) {
				t.Errorf("member %d did not leave", m.id)
			}
		}
		if members[0].bundle.Context().Err() == nil {
			t.Error("the run is still wanted")
		}
		r.expectLater(0, 8, []int32{100})
	})
}

func TestAFailedQueueFailsEveryMember(t *testing.T) {
	withBundle(t, func(t *testing.T, r *rig, members []*member) {
		r.Fail(sched.ErrUnavailable)
		for _, m := range members {
			if err := m.await(t); !errors.Is(err, sched.ErrUnavailable) {
				t.Errorf("got %v, want the failure", err)
			}
		}
		if r.join(1) != nil || r.Counters.Failed.Load() != 8 {
			t.Errorf("%d requests failed, want 8 and no new member", r.Counters.Failed.Load())
		}
		r.expectLater(0, 0)
	})
}

func TestALullUnpacksABundle(t *testing.T) {
	withBundle(t, func(_ *testing.T, r *rig, members []*member) {
		r.BeginLull(5, time.Hour)
		r.mustAnswer(members...)
		r.expectLater(8, 0, []int32{100, 101, 102, 103, 104}, []int32{105, 106, 107})
	})
}

func TestOnlyBundlesOverdrawTheQueueAndNonePassesAWaiter(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // There is one tray.
	synctest.Test(t, func(t *testing.T) {
		const size, overdraft, joined = 128, 512, 300
		r := brisk(t, sched.Config{Bundles: true, Size: size, Overdraft: overdraft}, 1)
		var members []*member
		for id := range joined {
			if members = append(members, r.join(100+id)); members[id] == nil {
				t.Fatalf("request %d did not join a bundle", id)
			}
		}
		other := r.request(t.Context(), 99, 1, 1)
		if r.Offer(&other.Request) {
			t.Fatal("a request outside a bundle used the overdraft")
		}
		if requests, _ := r.Depth(); requests != size {
			t.Errorf("the depth is %d, want the queue's size", requests)
		}
		go r.send(other)
		synctest.Wait()
		if r.join(98) != nil {
			t.Error("a bundle passed a request that waits for room")
		}
		r.mustAnswer(members...)
		r.mustAwait(other)
		r.expectDepth(0)
	})
}

func TestASurgeFormsBundlesWhileTheLaneIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const surge = 512
		r := brisk(t, sched.Config{Bundles: true}, 1)
		r.sendOne(t.Context(), 99) // A batch of one ends the bundles, and keeps the lane away.
		time.Sleep(briskRun)
		synctest.Wait()
		var singles []*ticket
		for id := range surge {
			if r.Mould() != nil {
				t.Fatalf("bundles began with %d requests waiting", id)
			}
			singles = append(singles, r.sendOne(t.Context(), 100+id))
		}
		last := r.join(1000)
		if last == nil {
			t.Fatal("a request did not join a bundle in a surge")
		}
		r.mustAwait(singles...)
		r.mustAnswer(last)
		if order := r.order(); order[len(order)-1] != 1000 {
			t.Errorf("the bundle ran as request %d of %d", slices.Index(order, 1000), len(order))
		}
	})
}

func TestAClosedQueueHasNoMouldInASurge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := brisk(t, sched.Config{Bundles: true}, 1)
		for id := range 600 {
			if r.join(100+id) == nil {
				t.Fatalf("request %d did not join a bundle", id)
			}
		}
		if r.Close(); r.join(99) != nil {
			t.Error("a request joined a bundle after Close")
		}
	})
}

func TestAnOverdraftIsBounded(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, c := range []struct{ overdraft, bytes, want int }{{0, 0, 192}, {512, 0, 512}, {1024, 2048, 384}} {
		synctest.Test(t, func(t *testing.T) {
			r := brisk(t, sched.Config{Bundles: true, Size: 256, Bytes: c.bytes, Overdraft: c.overdraft}, 1)
			joined := 0
			for joined <= c.want && r.join(joined) != nil {
				joined++
			}
			if joined != c.want {
				t.Errorf("%+v: %d requests joined", c, joined)
			}
		})
	}
}

func TestAMouldFitsOnlyItsOwnForm(t *testing.T) {
	withBundle(t, func(t *testing.T, r *rig, _ []*member) {
		x := row(1)[0]
		if !r.Mould().Fits(tensor.List{x.WithName("")}) {
			t.Error("a sole input may go unnamed")
		}
		for _, misfit := range []tensor.List{
			nil, {x, x}, {x.WithName("y")}, {tensor.Zeros("x", tensor.Float32, 1, 1)}, {tensor.Zeros("x", tensor.Int32, 2, 1)},
			{tensor.Zeros("x", tensor.Int32, 1)}, {tensor.New("x", []int32{}, 1, 1)},
		} {
			if r.Mould().Fits(misfit) {
				t.Errorf("%v fits %v", misfit, x)
			}
		}
	})
}

func TestBundlePropertyEveryRequestEndsOnceAndSoon(t *testing.T) {
	var bundled atomic.Int64
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			const callers, each = 150, 40
			r := brisk(t, sched.Config{Size: 120 << (seed / 2), Bundles: true, Overdraft: int(seed%2) << 10}, 1+int(seed%3))
			var answered atomic.Int64
			var wg sync.WaitGroup
			for caller := range uint64(callers) {
				wg.Go(func() {
					rng := rand.New(rand.NewPCG(seed, caller))
					for i := range each {
						id, start, err := int(caller)*each+i, time.Now(), error(nil)
						var m *member
						if rng.IntN(10) > 0 {
							m = r.join(id)
						}
						if m == nil {
							k := r.request(t.Context(), id, 1+rng.IntN(12)/11, 1+rng.IntN(50)/49)
							r.offer(k)
							err = r.await(k)
						} else {
							if bundled.Add(1); rng.IntN(50) == 0 {
								time.AfterFunc(time.Duration(rng.IntN(4))*briskRun, m.cancel)
							}
							err = m.await(t)
						}
						if err == nil {
							answered.Add(1)
						} else if m == nil || m.ctx.Err() == nil {
							t.Errorf("seed %d: a request failed with %v", seed, err)
						}
						if time.Since(start) > callers*briskRun {
							t.Errorf("seed %d: a request took %v", seed, time.Since(start))
						}
					}
				})
			}
			wg.Wait()
			time.Sleep(time.Second)
			r.expectDepth(0)
			succeeded, cancelled := r.Counters.Succeeded.Load()-int64(r.MaxRows), r.Counters.Cancelled.Load()
			if succeeded != answered.Load() || succeeded+cancelled != callers*each {
				t.Errorf("seed %d: counted %d answers and %d cancellations, but %d of %d were answered", seed, succeeded, cancelled, answered.Load(), callers*each)
			}
		})
	}
	if bundled.Load() == 0 {
		t.Error("no request joined a bundle")
	}
}
