package device

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/kvcache"
	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// ErrStopped is the answer of a supervisor that has stopped.
var ErrStopped = errors.New("the device's supervisor has stopped")

// Supervisor owns a device's native objects and lane goroutines. It is exported for package
// runtime; programs need only [Config].
//
// It is an actor: its goroutine alone adopts, replaces and releases the device's environment
// handle, arena, sessions and lanes, on messages from its mailbox. Requests do not pass through it.
type Supervisor struct {
	config  Config
	logger  *slog.Logger
	cores   *sched.Cores
	mailbox chan message
	stopped chan struct{}
	lost    atomic.Pointer[error]
	cuda    *cgo.CUDA // nil on the CPU
	// The supervisor's goroutine opens and closes the arena; any may read its counters.
	arena      *alloc.SharedArena
	arenaLimit int64
	sequences  *kvcache.Budget

	// Owned by the supervisor's goroutine.
	env        *cgo.Env
	placements map[*Placement]struct{}
	children   conc.WaitGroup // lanes, and sessions being built
	widened    []*Placement   // those that have a wide lane, or are building one
	idle       idleWatch
	stopping   bool
}

// message is work for the supervisor's goroutine. It must not wait for a run or a load, except
// for a GPU's locks.
type message struct {
	handle func() error
	reply  chan<- error
}

// Start starts the supervisor of a valid device.
func Start(library *cgo.Library, cfg Config, logger *slog.Logger) (*Supervisor, error) {
	cores := runtime.GOMAXPROCS(0)
	if cfg.Kind == KindCUDA {
		cores = gpuRuns
	}
	cfg.Options = maps.Clone(cfg.Options)
	s := &Supervisor{
		config:     cfg,
		logger:     logger.With("device", cfg.Name()),
		cores:      sched.NewCores(cmp.Or(cfg.Cores, cores)),
		mailbox:    make(chan message),
		stopped:    make(chan struct{}),
		placements: map[*Placement]struct{}{},
	}
	go s.run()
	if err := s.ask(func() error { return s.open(library) }); err != nil {
		s.Stop()
		return nil, fmt.Errorf("device %s: %w", cfg.Name(), err)
	}
	return s, nil
}

func (s *Supervisor) run() {
	defer close(s.stopped)
	var ticks <-chan time.Time
	if period := cmp.Or(s.config.ShrinkAfter, defaultShrinkAfter); period > 0 {
		ticker := time.NewTicker(max(period, time.Millisecond))
		defer ticker.Stop()
		ticks = ticker.C
	}
	for !s.stopping {
		select {
		case m := <-s.mailbox:
			m.reply <- catch.Error(m.handle)
		case <-ticks:
			s.shrinkIfIdle()
		}
	}
	s.children.Wait()
	if s.arena != nil {
		s.release(s.arena.Close)
	}
	s.env.Close()
	cgo.TrimHeap()
}

// ask runs handle on the supervisor's goroutine, and waits for it.
func (s *Supervisor) ask(handle func() error) error {
	reply := make(chan error, 1)
	select {
	case s.mailbox <- message{handle, reply}:
		return <-reply
	case <-s.stopped:
		return ErrStopped
	}
}

// tell is ask for a message that cannot fail, about a placement that is not yet
// released: the supervisor outlives those.
func (s *Supervisor) tell(handle func()) {
	if err := s.ask(func() error { handle(); return nil }); errors.Is(err, catch.ErrPanic) {
		s.logger.Error("the supervisor panicked", "error", err)
	}
}

func (s *Supervisor) open(library *cgo.Library) (err error) {
	if s.env, err = library.NewEnv(s.logger); err != nil {
		return err
	}
	if s.OnGPU() {
		err = s.openGPU(library)
	} else {
		s.arena, err = alloc.Register(s.env, alloc.CPU(), s.config.Arena)
	}
	if err != nil {
		return err
	}
	stats, err := s.arena.Stats()
	s.arenaLimit, s.sequences = stats.Limit, kvcache.NewBudget(stats.Limit)
	return err
}

// Stop releases the device. Every placement must have been unloaded, and every lane checked in.
func (s *Supervisor) Stop() {
	s.tell(func() { s.stopping = true })
	<-s.stopped
}

// Name returns the device's name.
func (s *Supervisor) Name() string { return s.config.Name() }

// Err says why the device is out of service, or returns nil.
func (s *Supervisor) Err() error {
	select {
	case <-s.stopped:
		return ErrStopped
	default:
		return load(&s.lost)
	}
}

// takeOutOfService stops all of the device's lanes, which leaves their queues to other devices.
func (s *Supervisor) takeOutOfService(cause error) {
	if !s.lost.CompareAndSwap(nil, &cause) {
		return
	}
	s.logger.Error("device taken out of service", "error", cause)
	for p := range s.placements {
		p.fault.Store(&cause)
		p.stopServing()
	}
}

func load(p *atomic.Pointer[error]) error {
	if err := p.Load(); err != nil {
		return *err
	}
	return nil
}
