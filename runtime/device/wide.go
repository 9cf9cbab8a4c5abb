package device

import (
	"context"
	"slices"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
)

const (
	// maxWideThreads is about where ORT's operators stop gaining from more threads.
	maxWideThreads = 16
	// maxDeviceThreads bounds the threads of all wide sessions, since each has a pool of its own.
	maxDeviceThreads = 48
	// wideIdle is how long a model must have been idle to lose its wide lane to another.
	wideIdle = 10 * time.Second
)

// wideLane is a second session with many threads, and one lane on it. It is built only
// once a model has had the device to itself, and shares the first one's weights.
type wideLane struct {
	*sched.Wide // nil until the placement serves
	model       *session.Model
	threads     int
	cores       *sched.Share
	stop        context.CancelFunc
	builder     conc.WaitGroup

	// Owned by the supervisor's goroutine.
	session *session.Session
	lane    *lane.Lane
}

// planWide runs on the supervisor's goroutine. Unload undoes it.
func (p *Placement) planWide(model *session.Model) {
	s := p.supervisor
	if threads := min(s.cores.Total(), maxWideThreads); p.config.MayWiden && !s.OnGPU() && threads > 1 {
		p.wide = &wideLane{model: model.Clone(), threads: threads, cores: p.account.NewShare(threads), stop: func() {}}
	}
}

// startWide starts the goroutine that builds the wide lane whenever the scheduler orders it.
func (p *Placement) startWide() {
	w := p.wide
	if w == nil {
		return
	}
	ctx, stop := context.WithCancel(p.serving)
	orders := make(chan struct{})
	w.stop, w.Wide = stop, p.service.Queue.NewWide(w.cores, func() {
		select {
		case orders <- struct{}{}:
		default:
		}
	})
	w.builder.Go(func() {
		for {
			select {
			case <-orders:
			case <-ctx.Done():
				return
			}
			if err := catch.Error(func() error { return p.buildWide(ctx) }); err != nil {
				p.supervisor.tell(p.releaseWide)
				if ctx.Err() == nil {
					p.logger.Warn("lone requests stay on one core", "error", err)
				}
				return
			}
		}
	})
}

func (p *Placement) buildWide(ctx context.Context) error {
	s, w := p.supervisor, p.wide
	var allowed bool
	s.tell(func() { allowed = s.allowWide(p) })
	if !allowed {
		return nil
	}
	built, err := p.newSession(ctx, w.model, p.sessionOptions(w.threads))
	if err != nil {
		return err
	}
	return s.ask(func() (err error) {
		w.session = built
		if w.lane, err = p.newLaneOn(built); err != nil {
			return err
		}
		w.Provide(p.newRunner(w.lane, w.cores), func(fault error) {
			p.logger.Error("the wide lane failed; lone requests stay on one core", "error", fault)
		})
		p.logger.Debug("lone requests may use several cores", "threads", w.threads)
		return nil
	})
}

// allowWide finds the threads for p's wide lane, if need be by closing that of an idle model.
func (s *Supervisor) allowWide(p *Placement) bool {
	if slices.Contains(s.widened, p) {
		return false
	}
	if (len(s.widened)+1)*p.wide.threads > maxDeviceThreads {
		idle := slices.IndexFunc(s.widened, func(other *Placement) bool { return other.wide.lane != nil && other.wide.Withdraw(wideIdle) })
		if idle < 0 {
			return false
		}
		s.widened[idle].releaseWide()
	}
	s.widened = append(s.widened, p)
	return true
}

// stopWide waits until no wide lane is being built, or will be.
func (p *Placement) stopWide() {
	if w := p.wide; w != nil {
		w.stop()
		w.builder.Wait()
		w.model.Close()
	}
}

func (p *Placement) releaseWide() {
	s, w := p.supervisor, p.wide
	if w == nil {
		return
	}
	s.widened = slices.DeleteFunc(s.widened, func(other *Placement) bool { return other == p })
	if w.lane != nil {
		p.closeLane(w.lane)
	}
	if w.session != nil {
		w.session.Close()
	}
	w.lane, w.session = nil, nil
}
