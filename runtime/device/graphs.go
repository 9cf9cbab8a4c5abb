package device

import (
	"context"
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
)

// graphs is the session that a placement's lanes replay CUDA graphs on. A graph keeps the addresses of
// scratch memory that its arena counts as free, so the session has its own, and runs nothing else.
// The lanes can share that memory, since they compute in turn.
type graphs struct {
	session *session.Session
	count   int
	refusal error
}

// Graphs returns the number of CUDA graphs on the placement's lanes or, if the device should have some, why there are none.
func (p *Placement) Graphs() (count int, whyNone string) {
	switch {
	case !p.supervisor.config.Graphs || p.graphs.count > 0:
		return p.graphs.count, ""
	case p.graphs.refusal == nil:
		return 0, p.Device() + ": no request could be run while loading; set Example to a valid one"
	}
	return 0, fmt.Sprintf("%s: %v", p.Device(), p.graphs.refusal)
}

// captureGraphs leaves the warmed lanes as they were if the model cannot be captured.
func (p *Placement) captureGraphs(ctx context.Context, w Warming, buckets []bucket) error {
	err := p.tryGraphs(ctx, w, buckets)
	if err == nil {
		return nil
	}
	for _, l := range p.warmed {
		l.DropGraphs()
	}
	p.closeGraphs()
	p.graphs = graphs{refusal: err}
	if IsDeviceFault(err) || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	p.logger.Warn("the model runs without CUDA graphs", "reason", err)
	return nil
}

func (p *Placement) tryGraphs(ctx context.Context, w Warming, buckets []bucket) (err error) {
	if p.graphs.session, err = p.newSession(ctx, p.fallback.model, p.graphOptions()); err != nil {
		return err
	}
	for _, l := range p.warmed {
		// A buffer that grew during the warm-up has retired the bindings before it.
		for _, b := range buckets {
			if err := p.warm(ctx, l, w, b); err != nil {
				return err
			}
		}
		count, err := l.Capture(p.graphs.session.Session)
		if err != nil {
			return err
		}
		p.graphs.count += count
	}
	for _, l := range p.warmed {
		for _, b := range buckets {
			if err := checkReplay(ctx, l, w, b); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Placement) graphOptions() session.Options {
	options := p.sessionOptions(p.config.Threads)
	options.Configure = func(o *cgo.SessionOptions) error {
		if err := p.config.Configure(o); err != nil {
			return err
		}
		if len(o.Providers) > 1 {
			return errors.New("the model has other providers than CUDA")
		}
		o.Providers[0].Options["enable_cuda_graph"] = "1"
		delete(o.Config, cgo.UseSharedArenas)
		o.ProfilePrefix = "" // A device has one profile.
		return nil
	}
	return options
}

// checkReplay compares a graph's answer with that of a plain run, on other inputs than it was captured on.
func checkReplay(ctx context.Context, l *lane.Lane, w Warming, b bucket) error {
	staged, err := w.stage(l, b)
	if err != nil {
		return err
	}
	if err := l.Run(ctx); err != nil {
		return err
	}
	replayed := l.TakeOutputs()
	plain, err := l.RunOn(ctx, staged.Clone(), nil)
	if err != nil {
		return err
	}
	// Both use the same kernels, of which a few add in no fixed order.
	if err := compare.Lists(replayed, plain, 1e-3, 1e-3); err != nil {
		return fmt.Errorf("a replayed graph gave another answer than a plain run: %w", err)
	}
	return nil
}

func (p *Placement) closeGraphs() {
	if p.graphs.session != nil {
		p.supervisor.release(p.graphs.session.Close)
	}
}
