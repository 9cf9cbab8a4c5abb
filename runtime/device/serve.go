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
	Model       string // names the lanes in profiles
	Queue       *sched.Queue
	MaxTokens   int  // 0 for the device's choice
	RowsChosen  bool // the user set the queue's MaxRows
	WeightBytes int64
	Wrap        func(executor.Lane) executor.Lane // if not nil, stands between each executor and its lane
	// Trace, if not nil, may put a runner of its own before each executor.
	Trace func(device string, executor sched.Runner) sched.Runner
	// Ended is called, on the supervisor's goroutine, when the placement's last lane has
	// ended for good: with the fault that ended it, or nil.
	Ended func(fault error)
}

const (
	// directBytes is the size from which two copies cost more than a binding that is used once.
	directBytes = 128 << 10
	// aloneBytes is the size from which a request seldom gains from company on the CPU.
	aloneBytes = 256 << 10
	// largeRun bounds a run that such requests share, and so its memory, and the wait of an urgent request behind it.
	largeRun = 100 * time.Millisecond

	// A run's activations should stay in the CPU's caches, and a wider model has wider ones.
	heavyTokens      = 512
	heavyWeightBytes = 64 << 20

	// Reading the weights costs a run as much as some tokens do: 14 for MiniLM on an AVX2 core. Starting the
	// operators costs about as much as one token through so many weights, which only a light model notices.
	paddingPerRun    = 8
	startWeightBytes = 8 << 20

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
		for range p.slots {
			p.startLane(&slot{})
		}
	})
}

func (p *Placement) limits() sched.Limits {
	if p.supervisor.OnGPU() {
		return sched.Limits{Rows: p.service.Queue.MaxRows, Positions: cmp.Or(p.service.MaxTokens, gpuTokens), Padding: gpuPadding}
	}
	limits := sched.Limits{Rows: p.service.Queue.MaxRows, Positions: p.service.MaxTokens, Lendable: true, Lingers: !p.config.NoSpin}
	weightBytes := max(p.service.WeightBytes, 64<<10)
	limits.Padding = paddingPerRun + int(startWeightBytes/weightBytes)
	if limits.Positions == 0 {
		limits.Positions = int(heavyTokens * max(1, heavyWeightBytes/weightBytes))
	}
	if !p.service.RowsChosen {
		limits.AloneBytes, limits.LargeRun = aloneBytes, largeRun
		if most := p.config.Lane.MaxRunTime; most > 0 {
			limits.LargeRun = min(largeRun, most/4)
		}
	}
	if p.wide != nil {
		limits.Wide = p.wide.Wide
	}
	return limits
}

func (p *Placement) startLane(slot *slot) {
	s, queue := p.supervisor, p.service.Queue
	l, err := p.takeLane()
	if err != nil {
		p.laneEnded(slot, err)
		return
	}
	var traced sched.Runner
	var runner *executor.Executor
	if recovered := catch.Panic(func() { traced, runner = p.newRunner(l, p.cores) }); recovered != nil {
		p.closeLane(l)
		p.laneEnded(slot, recovered.AsError())
		return
	}
	limits, labels := p.limits(), pprof.Labels("model", p.service.Model, "device", s.Name())
	p.lanesUp.Add(1)
	s.children.Go(func() {
		pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), labels))
		fault := queue.Serve(p.serving, traced, p.cores, limits)
		s.tell(func() {
			p.lanesUp.Add(-1)
			p.closeLane(l)
			if runner.Succeeded() {
				slot.strikes = 0
			}
			p.laneEnded(slot, fault)
		})
	})
}

// newRunner returns what runs batches on l with this share of the cores, and the executor in it.
func (p *Placement) newRunner(l *lane.Lane, cores sched.Cores) (sched.Runner, *executor.Executor) {
	s, queue := p.supervisor, p.service.Queue
	var steps executor.Lane = l
	if p.service.Wrap != nil {
		steps = p.service.Wrap(l)
	}
	cfg := executor.Config{
		Layout: queue.Layout, Counters: queue.Counters, Cores: cores, Arena: p.arena, Fallback: p.fallback, DirectBytes: directBytes,
	}
	if s.OnGPU() {
		p.tuneForGPU(&cfg)
	}
	runner := executor.New(steps, cfg)
	if p.service.Trace == nil {
		return runner, runner
	}
	return p.service.Trace(s.Name(), runner), runner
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
	if slot.strikes++; slot.strikes >= maxStrikes {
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
	if p.slots--; p.slots == 0 {
		defer close(p.lanesEnded)
		p.service.Ended(load(&p.fault))
	}
}
