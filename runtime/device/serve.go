package device

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"runtime/pprof"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
)

// Service says what a placement's lanes serve.
type Service struct {
	Model string // names the lanes in profiles
	Queue *sched.Queue
	// MaxTokens bounds rows × length. With 0 there is no such bound, except on a GPU if PadAxis is set.
	MaxTokens  int
	PadAxis    bool // the user named one
	RowsChosen bool // the user set the queue's MaxRows
	// NewRunner returns what runs the batches of one lane.
	NewRunner func(device string, l executor.Lane, cfg executor.Config) sched.Runner
	// Ended is called, on the supervisor's goroutine, when the placement's last lane has
	// ended for good: with the fault that ended it, or nil.
	Ended func(fault error)
}

const (
	// directBytes is the size from which two copies cost more than a binding that is used once.
	directBytes = 128 << 10
	// runBudget bounds a run that requests share, or that is part of a large one. So it bounds the
	// run's memory too, and the wait of an urgent request behind it.
	runBudget = 100 * time.Millisecond

	firstBackOff = 5 * time.Millisecond
	// maxStrikes is how often in a row a lane may fail, with no good run between, before it is given up.
	maxStrikes = 8
)

// slot is the place of one lane, which outlives the lanes that fail in it.
type slot struct{ strikes int }

// Serve starts the lanes.
func (p *Placement) Serve(service Service) {
	p.supervisor.tell(func() {
		p.service, p.slots = service, p.config.Lanes
		p.startWide()
		for range p.slots {
			p.startLane(&slot{})
		}
	})
}

func (p *Placement) limits() sched.Limits {
	onCPU := !p.supervisor.OnGPU()
	limits := sched.Limits{Time: runBudget, Positions: p.service.MaxTokens, Frugal: onCPU && !p.service.RowsChosen, Inline: onCPU}
	limits.ShortRuns = limits.Frugal && !p.service.Queue.Layout.WantsFullRuns
	if most := p.config.Lane.MaxRunTime; most > 0 {
		limits.MaxTime = max(most/4, 1)
	}
	if queue := p.service.Queue; !onCPU && queue.Layout.FixedRows == 0 {
		limits.RowBuckets = rowBuckets(queue.MaxRows)
	}
	if !onCPU && p.service.PadAxis {
		limits.Positions = cmp.Or(limits.Positions, gpuTokens)
	}
	return limits
}

func (p *Placement) startLane(slot *slot) {
	s := p.supervisor
	l, err := p.takeLane()
	if err != nil {
		p.laneEnded(slot, err)
		return
	}
	served := sched.Lane{Cores: p.NewShare(), Costs: &p.costs, Limits: p.limits()}
	if p.wide != nil {
		served.Wide = p.wide.Wide
	}
	if recovered := catch.Panic(func() { served.Runner = p.newRunner(l, served.Cores) }); recovered != nil {
		p.closeLane(l)
		p.laneEnded(slot, recovered.AsError())
		return
	}
	worker, labels := p.service.Queue.NewWorker(served), pprof.Labels("model", p.service.Model, "device", s.Name())
	p.lanesUp.Add(1)
	s.children.Go(func() {
		pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), labels))
		fault := worker.Serve(p.serving)
		s.tell(func() {
			p.lanesUp.Add(-1)
			p.closeLane(l)
			if worker.Succeeded() {
				slot.strikes = 0
			}
			p.laneEnded(slot, fault)
		})
	})
}

func (p *Placement) newRunner(l *lane.Lane, cores *sched.Share) sched.Runner {
	queue := p.service.Queue
	cfg := executor.Config{
		Layout: queue.Layout, Counters: queue.Counters, Cores: cores, Costs: &p.costs, Arena: p.arena, Fallback: p.fallback, DirectBytes: directBytes,
	}
	if p.supervisor.OnGPU() {
		p.tuneForGPU(&cfg)
	}
	return p.service.NewRunner(p.Device(), l, cfg)
}

// laneEnded restarts a lane that failed, after a pause that doubles with each strike.
func (p *Placement) laneEnded(slot *slot, fault error) {
	if errors.Is(fault, lane.ErrDeviceLost) {
		p.supervisor.takeOutOfService(fault)
	}
	if fault == nil || p.serving.Err() != nil {
		p.vacate()
		return
	}
	p.fault.Store(&fault)
	slot.strikes++
	if slot.strikes >= maxStrikes {
		p.logger.Error("lane given up", "error", fault, "failures", slot.strikes)
		p.vacate()
		return
	}
	pause := firstBackOff << (slot.strikes - 1)
	pause += rand.N(pause / 2)
	p.logger.Error("lane failed, restarting it", "error", fault, "after", pause)
	p.supervisor.children.Go(func() {
		select {
		case <-time.After(pause):
		case <-p.serving.Done():
		}
		p.supervisor.tell(func() {
			p.service.Queue.Counters.Restarts.Add(1)
			p.startLane(slot)
		})
	})
}

func (p *Placement) vacate() {
	p.slots--
	if p.slots == 0 {
		defer close(p.lanesEnded)
		p.service.Ended(load(&p.fault))
	}
}
