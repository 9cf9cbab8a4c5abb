package device

import (
	"context"

	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
)

// maxWideThreads is about where ORT's operators stop gaining from more threads.
const maxWideThreads = 16

// wideLane is a second session with many threads, and one lane on it. It is built only
// once a heavy model has had the device to itself, and shares the first one's weights.
type wideLane struct {
	*sched.Wide
	model   *session.Model
	threads int
	ordered chan struct{}
	stop    context.CancelFunc
	ended   chan struct{}

	// Owned by the supervisor's goroutine.
	session *session.Session
	lane    *lane.Lane
}

// planWide runs on the supervisor's goroutine. Unload undoes it.
func (p *Placement) planWide(model *session.Model) {
	s := p.supervisor
	threads := min(s.cores.Total(), maxWideThreads)
	if !p.config.MayWiden || s.OnGPU() || threads < 2 {
		return
	}
	ctx, stop := context.WithCancel(p.serving)
	w := &wideLane{model: model.Clone(), threads: threads, ordered: make(chan struct{}), stop: stop, ended: make(chan struct{})}
	w.Wide = sched.NewWide(s.cores.Each(threads-1), func() { close(w.ordered) })
	p.wide = w
	s.children.Go(func() {
		defer close(w.ended)
		defer w.model.Close()
		select {
		case <-w.ordered:
			if err := catch.Error(func() error { return p.buildWide(ctx) }); err != nil && ctx.Err() == nil {
				p.logger.Warn("lone requests stay on one core", "error", err)
			}
		case <-ctx.Done():
		}
	})
}

func (p *Placement) buildWide(ctx context.Context) error {
	s, w := p.supervisor, p.wide
	built, err := p.newSession(ctx, w.model, p.sessionOptions(w.threads))
	if err != nil {
		return err
	}
	return s.ask(func() (err error) {
		w.session = built
		if w.lane, err = p.newLaneOn(built); err != nil {
			return err
		}
		runner, _ := p.newRunner(w.lane, s.cores.Each(w.threads))
		w.Provide(runner, func(fault error) {
			p.logger.Error("the wide lane failed; lone requests stay on one core", "error", fault)
		})
		p.logger.Debug("lone requests may use several cores", "threads", w.threads)
		return nil
	})
}

// stopWide waits until no wide lane is being built.
func (p *Placement) stopWide() {
	if p.wide != nil {
		p.wide.stop()
		<-p.wide.ended
	}
}

func (p *Placement) releaseWide() {
	if p.wide == nil || p.wide.session == nil {
		return
	}
	if p.wide.lane != nil {
		p.closeLane(p.wide.lane)
	}
	p.wide.session.Close()
}
