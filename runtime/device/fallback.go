package device

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/session"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Fallback runs single requests on a model's fallback graph: see package guard. Its session is
// built for the first request that needs one, and shares the main one's weights.
type Fallback struct {
	placement         *Placement
	model             *session.Model
	guardsEmptyInputs bool

	mu    sync.Mutex
	build *build // the latest
}

// build is one attempt at a session.
type build struct {
	stop    context.CancelFunc
	done    chan struct{}
	session *session.Session
	err     error
}

// Fallback returns the placement's fallback, which is good until its session is released.
func (p *Placement) Fallback() *Fallback { return p.fallback }

// Needed reports whether inputs must not reach the main session.
func (f *Fallback) Needed(inputs tensor.List) bool {
	if !f.guardsEmptyInputs {
		return false
	}
	return slices.ContainsFunc(inputs, func(t tensor.Tensor) bool { return t.Type() > tensor.Undefined && t.Len() == 0 })
}

// GuardsEmptyInputs reports whether an empty input must not reach the main session.
func (f *Fallback) GuardsEmptyInputs() bool { return f.guardsEmptyInputs }

// Ready reports whether the session has been built.
func (f *Fallback) Ready() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.build != nil && f.build.ended() && f.build.err == nil
}

// Await starts the session's build if need be, and waits until that or ctx ends.
func (f *Fallback) Await(ctx context.Context) { f.latestBuild().await(ctx) }

// Run runs inputs, which are in the model's order. The caller holds a run's cores.
func (f *Fallback) Run(ctx context.Context, inputs tensor.List) (outputs tensor.List, err error) {
	err = f.OnLane(ctx, func(l executor.Lane) (err error) {
		outputs, err = l.RunOn(ctx, inputs, nil)
		return err
	})
	return outputs, err
}

// OnLane calls use with a lane that is used once.
func (f *Fallback) OnLane(ctx context.Context, use func(executor.Lane) error) error {
	p, b := f.placement, f.latestBuild()
	b.await(ctx)
	switch {
	case !b.ended():
		return ctx.Err()
	case b.err != nil && p.config.Wanted.Err() != nil:
		return lane.ErrClosed
	case b.err != nil:
		return fmt.Errorf("building the session for requests with empty tensors or NaN: %w", b.err)
	}
	var l *lane.Lane
	err := p.supervisor.ask(func() (err error) {
		l, err = p.newLaneOn(b.session)
		return err
	})
	if err != nil {
		return err
	}
	defer p.supervisor.tell(func() { p.closeLane(l) })
	return use(l)
}

// latestBuild starts one unless the last is under way or has succeeded. It outlasts a
// caller's deadline, or a model that builds slowly would never get its session.
func (f *Fallback) latestBuild() *build {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.build != nil && (!f.build.ended() || f.build.err == nil) {
		return f.build
	}
	ctx, stop := context.WithCancel(f.placement.config.Wanted)
	b := &build{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(b.done)
		defer stop()
		b.err = catch.Error(func() (err error) {
			b.session, err = f.placement.newSession(ctx, f.model, f.options())
			return err
		})
	}()
	f.build = b
	return b
}

func (b *build) await(ctx context.Context) {
	select {
	case <-b.done:
	case <-ctx.Done():
	}
}

func (b *build) ended() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

func (f *Fallback) options() session.Options {
	options := f.placement.sessionOptions(f.placement.config.Threads)
	options.Graph = guard.Fallback
	if configure := options.Configure; configure != nil {
		options.Configure = func(o *cgo.SessionOptions) error {
			defer func() { o.ProfilePrefix = "" }() // A device has one profile.
			return configure(o)
		}
	}
	return options
}

// close needs every Run to have returned.
func (f *Fallback) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b := f.build; b != nil {
		b.stop()
		<-b.done
		if b.session != nil {
			f.placement.supervisor.release(b.session.Close)
		}
	}
	f.model.Close()
}
