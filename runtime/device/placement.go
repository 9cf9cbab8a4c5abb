package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/cudamodel"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
)

// LoadConfig says how to place a model on a device.
type LoadConfig struct {
	Threads   int         // of a run; 0 for the device's choice
	Lanes     int         // 0 for the device's choice
	FewLanes  bool        // the device's choice is many threads for each run, since a run mostly reads weights
	MayWiden  bool        // a heavy run on an idle device may use more threads, through a second session
	NoSpin    bool        // ORT's threads sleep at once
	Graph     guard.Graph // the main one
	Configure func(*cgo.SessionOptions) error
	Lane      lane.Config
	Logger    *slog.Logger
	// Wanted ends when the model's work is given up: runs then stop at their next operator.
	Wanted context.Context
}

// Placement is one version of a model on one device: a session and the lanes on it.
// The session is released once it is unloaded and its last lane has come back.
type Placement struct {
	supervisor *Supervisor
	session    *session.Session
	config     LoadConfig
	account    *sched.Account
	costs      sched.Costs
	arena      *executor.Arena
	logger     *slog.Logger
	fallback   *Fallback
	wide       *wideLane // nil if the model never gets one

	// On a GPU.
	needs  cudamodel.Needs
	steady steadyRows
	graphs graphs

	serving     context.Context
	stopServing context.CancelFunc
	lanesEnded  chan struct{}
	lanesUp     atomic.Int64
	lent        atomic.Int64
	fault       atomic.Pointer[error] // of the lane that failed last

	// Owned by the supervisor's goroutine.
	service   Service
	slots     int // lanes that serve, or wait to be restarted
	lanes     map[*lane.Lane]func() bool
	warmed    []*lane.Lane // for Serve
	spare     []*lane.Lane // for leases
	unloading bool
}

// Load builds a session for model. The result must be unloaded.
func (s *Supervisor) Load(ctx context.Context, model *session.Model, cfg LoadConfig) (*Placement, error) {
	if cfg.FewLanes && cfg.Threads == 0 && cfg.Lanes == 0 && !s.OnGPU() {
		lanes := (s.cores.Total() + maxWideThreads - 1) / maxWideThreads
		cfg.Threads, cfg.MayWiden = s.cores.Total()/lanes, false
	}
	cfg.Threads = cmp.Or(cfg.Threads, 1)
	var needs cudamodel.Needs
	if s.OnGPU() {
		needs = cudamodel.Read(model.File())
		cfg.Lane.Indices = needs.Indices
	}
	cfg.Configure = s.withProviders(cfg.Configure, needs)
	cfg.Lanes = cmp.Or(cfg.Lanes, max(1, s.cores.Total()/s.coresPerRun(cfg.Threads)))
	cfg.Lane.MaxResultBytes = s.ResultBytes()
	p := &Placement{
		supervisor: s, config: cfg, needs: needs, account: s.cores.NewAccount(), logger: cfg.Logger.With("device", s.Name()),
		arena: executor.NewArena(s.arenaLimit, s.reclaim), lanesEnded: make(chan struct{}), lanes: map[*lane.Lane]func() bool{},
	}
	built := make(chan error, 1)
	// Building takes seconds, so a child does it and the mailbox stays free.
	err := s.ask(func() error {
		if err := load(&s.lost); err != nil {
			return err
		}
		s.children.Go(func() { built <- catch.Error(func() error { return p.build(ctx, model) }) })
		return nil
	})
	if err == nil {
		err = <-built
	}
	if err != nil {
		p.NoteFault(err)
		return nil, err
	}
	return p, nil
}

func (p *Placement) build(ctx context.Context, model *session.Model) (err error) {
	s := p.supervisor
	if p.needs.CuDNN { // ORT loads it only when an operator runs, and a warm-up may not get that far.
		if err := s.tryOperator(ctx, "Conv", "x", "x"); IsDeviceFault(err) {
			return fmt.Errorf("device %s: %w", s.Name(), err)
		}
	}
	if p.session, err = p.newSession(ctx, model, p.sessionOptions(p.config.Threads)); err != nil {
		return err
	}
	p.fallback = &Fallback{placement: p, model: model.Clone(), guardsEmptyInputs: p.session.GuardsEmptyInputs}
	s.tell(func() {
		s.placements[p] = struct{}{}
		p.serving, p.stopServing = context.WithCancel(p.config.Wanted)
		p.planWide(model)
	})
	return nil
}

func (p *Placement) newSession(ctx context.Context, model *session.Model, options session.Options) (*session.Session, error) {
	s := p.supervisor
	var built *session.Session
	err := s.inTurn(func() (err error) { // Weights come from the arena too.
		built, err = model.NewSession(ctx, s.env, options)
		return err
	})
	if s.OnGPU() {
		s.cuda.RestoreSignals()
		err = cudalibs.Explain(s.checkForLoss(err))
	}
	if err != nil && strings.Contains(err.Error(), "is smaller than requested bytes") {
		err = fmt.Errorf("%w: %w", errNoRoomForWeights, err)
	}
	if err != nil {
		return nil, err
	}
	if err := s.restoreCap(); err != nil {
		s.release(built.Close)
		return nil, err
	}
	return built, nil
}

func (p *Placement) sessionOptions(threads int) session.Options {
	return session.Options{Graph: p.config.Graph, Threads: threads, NoSpin: p.config.NoSpin, Logger: p.logger, SharedArena: true, Configure: p.config.Configure}
}

// Session returns the session, for reading its signature.
func (p *Placement) Session() *session.Session { return p.session }

// Device returns the name of the device.
func (p *Placement) Device() string { return p.supervisor.Name() }

// OnGPU reports whether the device is a GPU.
func (p *Placement) OnGPU() bool { return p.supervisor.OnGPU() }

// Lanes returns the number of lanes that Serve starts.
func (p *Placement) Lanes() int { return p.config.Lanes }

// NewShare returns one lane's share of the device's cores.
func (p *Placement) NewShare() *sched.Share {
	return p.account.NewShare(p.supervisor.coresPerRun(p.config.Threads))
}

// coresPerRun is 1 on a GPU, whose cores are its runs under way.
func (s *Supervisor) coresPerRun(threads int) int {
	if s.OnGPU() {
		return 1
	}
	return threads
}

// Costs returns the table of the model's runs on this device, which may be seeded until Serve.
func (p *Placement) Costs() *sched.Costs { return &p.costs }

// Health returns the number of lanes that serve now and, if some are missing, why.
func (p *Placement) Health() (lanes int, fault error) {
	lanes = int(p.lanesUp.Load())
	if lanes < p.config.Lanes {
		fault = load(&p.fault)
	}
	return lanes, fault
}

// Unload waits for the lanes to end, for which their queue must be closed. It then
// releases the session, or leaves that to the last CheckIn.
func (p *Placement) Unload() {
	p.supervisor.tell(func() {
		if p.service.Queue == nil {
			close(p.lanesEnded)
		}
	})
	<-p.lanesEnded
	p.stopWide()
	p.supervisor.tell(func() {
		p.releaseWide()
		p.unloading = true
		for _, l := range slices.Concat(p.spare, p.warmed) {
			p.closeLane(l)
		}
		p.spare, p.warmed = nil, nil
		p.releaseIfUnused()
	})
}

func (p *Placement) newLane() (*lane.Lane, error) { return p.newLaneOn(p.session) }

func (p *Placement) newLaneOn(built *session.Session) (*lane.Lane, error) {
	if err := load(&p.supervisor.lost); err != nil {
		return nil, err
	}
	var l *lane.Lane
	err := catch.Error(func() (err error) {
		l, err = lane.New(built.Session, p.config.Lane)
		return err
	})
	if errors.Is(err, lane.ErrDeviceLost) {
		p.supervisor.takeOutOfService(err)
	}
	if err != nil {
		return nil, err
	}
	p.lanes[l] = context.AfterFunc(p.config.Wanted, l.Close)
	return l, nil
}

func (p *Placement) closeLane(l *lane.Lane) {
	p.lanes[l]()
	delete(p.lanes, l)
	l.Close()
}

func (p *Placement) releaseIfUnused() {
	if !p.unloading || len(p.lanes) > 0 {
		return
	}
	p.stopServing()
	p.fallback.close()
	p.closeGraphs()
	p.supervisor.release(p.session.Close)
	delete(p.supervisor.placements, p)
	cgo.TrimHeap()
}
