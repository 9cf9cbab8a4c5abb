package main

import (
	"context"
	"sync"
	"time"

	"github.com/ortlane/ortlane/runtime"
)

const overloadFactor = 3

// The moments of an overloaded turn, as parts of its length. Answers count while the queue is full and
// until the stall, and again from a while after it.
const queueFull, stallStart, stallEnd, recovered = 0.05, 0.4, 0.475, 0.55

// atCapacity is the closed loop whose rate an overloaded turn is compared with.
func (t turn) atCapacity() turn {
	return turn{load: load{callers: saturating, duration: t.duration / 3}}
}

// capacities are the closed loops on ortlane and on plain yalue. The faster is the capacity, so that
// ortlane gains nothing by being slow without deadlines too.
func (m *model) capacities() []contender {
	return []contender{
		sole(ortlaneCapacity, "", instead(m.openOrtlane(runtime.ModelConfig{}), turn.atCapacity)),
		sole(yalueCapacity, perCore().String(), instead(m.openDynamic(perCore(), cores()), turn.atCapacity)),
	}
}

// capacity gives each of them a trial, and returns the best rate.
func (m *model) capacity(ctx context.Context, t turn) (best float64, _ error) {
	for _, c := range m.capacities() {
		f, err := m.search(ctx, c, t)
		if err != nil {
			return 0, err
		}
		f.close()
		best = max(best, 1/median(f.costs))
	}
	return best, nil
}

func (m *model) overloaded(ctx context.Context, c caller, t turn) (sample, error) {
	at := func(part float64) time.Duration { return time.Duration(part * float64(t.duration)) }
	var stalling sync.WaitGroup
	stalling.Go(func() {
		time.Sleep(at(stallStart))
		stall(at(stallEnd - stallStart))
	})
	a, err := m.openLoop(ctx, c, t)
	stalling.Wait()

	inTime := func(from, to float64) (n float64) {
		for request, answered := range a.answered {
			if answered > at(from) && answered <= min(at(to), a.due[request]+t.deadline) {
				n++
			}
		}
		return n
	}
	s := a.judge(t)
	before, after := inTime(queueFull, stallStart), inTime(recovered, 1)
	s.work, s.elapsed = before+after, at(stallStart-queueFull+1-recovered)
	s.AfterStall = after / at(1-recovered).Seconds()
	s.behind = s.work == 0 // Most requests are meant to miss their deadline.
	return s, err
}

// stall takes all of Go's time slices for d, so that a run which is under way seems to last that long.
func stall(d time.Duration) {
	var group sync.WaitGroup
	end := time.Now().Add(d)
	for range 32 * cores() {
		group.Go(func() {
			for time.Now().Before(end) {
				// Spinning is the point.
			}
		})
	}
	group.Wait()
}
