package sched_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// The ids of a backlog's requests.
const (
	calledAgain = iota
	waitedAtFirst
	cameLate
)

// backlog is a queue in which many callers wait, and those who are answered call again.
type backlog struct {
	batches  int // that wait at first
	run      time.Duration
	deadline int        // the waiting batch, from 1, of which one member has one
	futures  bool       // those who call again form no bundles
	late     func(*rig) // comes after the first 20 runs, before those who call again
}

// runs returns the id of each run's first request.
func (b backlog) runs(t *testing.T) (ids []int32) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // There is one tray.
	callAgain := func() {}
	defer sched.ReplaceYield(func() { callAgain() })()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sched.Config{MaxRows: 32, Bundles: true})
		r.ForbidLulls()
		r.runTime = b.run
		for range r.MaxRows {
			r.sendOne(context.Background(), calledAgain)
		}
		answered := 0
		callAgain = func() {
			for ; answered < min(len(r.batches), 20*b.batches); answered++ {
				if answered == 20 && b.late != nil {
					b.late(r)
				}
				for range r.MaxRows {
					if mould := r.Mould(); b.futures || mould == nil {
						r.offer(r.request(context.Background(), calledAgain, 1, 1))
					} else {
						mould.Join(context.Background(), row(calledAgain))
					}
				}
			}
		}
		r.serve(1)
		synctest.Wait()
		for i := range b.batches {
			r.joinBatch(waitedAtFirst, i+1 == b.deadline)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		for _, batch := range r.batches[1:] {
			ids = append(ids, batch[0])
		}
		r.expectDepth(0)
	})
	return ids
}

// joinBatch sends a bundle of a whole batch, whose last member may have a deadline.
func (r *rig) joinBatch(id int, deadline bool) {
	for left := r.MaxRows; left > 0; left-- {
		ctx := context.Background()
		if left == 1 && deadline {
			limited, cancel := context.WithTimeout(ctx, time.Hour)
			r.t.Cleanup(cancel)
			ctx = limited
		}
		r.Mould().Join(ctx, row(id))
	}
}

// overtaken returns, for each batch that waited at first, how many later ones ran just before it.
func (b backlog) overtaken(t *testing.T) (counts []int) {
	later := 0
	for _, id := range b.runs(t) {
		if later++; id == waitedAtFirst {
			counts, later = append(counts, later-1), 0
		}
	}
	if len(counts) != b.batches {
		t.Fatalf("%d of the %d waiting batches ran", len(counts), b.batches)
	}
	return counts
}

func TestEncoresAreBoundedInNumberAndTime(t *testing.T) {
	for run, want := range map[time.Duration]int{100 * time.Microsecond: 9, 10 * time.Microsecond: 15} {
		if counts := (backlog{batches: 70, run: run}).overtaken(t); slices.Max(counts) != want || slices.Min(counts[1:]) != want {
			t.Errorf("with runs of %v the batches were overtaken %v times, want %d", run, counts, want)
		}
	}
}

func TestNoEncoreOvertakesADeadline(t *testing.T) {
	const deadline = 30
	if counts := (backlog{batches: 70, run: briskRun, deadline: deadline}).overtaken(t); slices.Max(counts[:deadline]) != 0 || counts[deadline+1] == 0 {
		t.Errorf("with a deadline in batch %d, the batches were overtaken %v times", deadline, counts)
	}
	ids := backlog{batches: 70, run: briskRun, late: func(r *rig) { r.joinBatch(cameLate, true) }}.runs(t)
	if at := slices.Index(ids, cameLate); at < 20 || at > 20+70 {
		t.Errorf("a deadline that came after 20 runs, with 70 waiting, was met in run %d", at)
	}
}

func TestNoEncoreOvertakesAnotherShape(t *testing.T) {
	ids := backlog{batches: 70, run: briskRun, late: func(r *rig) { r.send(r.request(context.Background(), cameLate, 1, 2)) }}.runs(t)
	if at := slices.Index(ids, cameLate); at < 20 || at > 20+70 {
		t.Errorf("a shape that came after 20 runs, with 70 waiting, ran in run %d", at)
	}
}

func TestOtherQueuesGiveNoEncores(t *testing.T) {
	for name, b := range map[string]backlog{
		"shallow": {batches: 60, run: briskRun},
		"heavier": {batches: 70, run: 2 * briskRun},
		"futures": {batches: 70, run: briskRun, futures: true},
	} {
		if counts := b.overtaken(t); slices.Max(counts) != 0 {
			t.Errorf("%s: the batches were overtaken %v times", name, counts)
		}
	}
}
