package runtime_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sourcegraph/conc/panics"
	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// countdown panics at one step of many. Trying every number reaches each step that calls it.
type countdown struct{ left atomic.Int64 }

func (c *countdown) step() {
	if c.left.Add(-1) == 0 {
		panic("injected")
	}
}

// atEveryStep calls try with a countdown of 1, 2 and so on, until one is not reached.
func atEveryStep(t *testing.T, try func(*countdown)) {
	t.Helper()
	for steps := int64(1); ; steps++ {
		c := new(countdown)
		c.left.Store(steps)
		try(c)
		if c.left.Swap(-1) > 0 {
			t.Logf("%d steps", steps-1)
			if steps == 1 {
				t.Error("no panic was injected")
			}
			return
		}
	}
}

type faultyContext struct {
	context.Context
	*countdown
}

func (c faultyContext) Done() <-chan struct{}       { c.step(); return c.Context.Done() }
func (c faultyContext) Err() error                  { c.step(); return c.Context.Err() }
func (c faultyContext) Deadline() (time.Time, bool) { c.step(); return c.Context.Deadline() }

type faultyLane struct {
	executor.Lane
	*countdown
}

func (l faultyLane) Stage(shapes ...[]int) (tensor.List, error) {
	l.step()
	return l.Lane.Stage(shapes...)
}
func (l faultyLane) Run(ctx context.Context) error { l.step(); return l.Lane.Run(ctx) }
func (l faultyLane) Outputs() tensor.List          { l.step(); return l.Lane.Outputs() }
func (l faultyLane) TakeOutputs() tensor.List      { l.step(); return l.Lane.TakeOutputs() }
func (l faultyLane) Stats() lane.Stats             { l.step(); return l.Lane.Stats() }

// The device has one core, so a core that leaked would stop the last request. A hang ends the test at its time limit.
func TestAPanicAtAnyStepOfARequestLeavesNoCallerWaiting(t *testing.T) {
	path := tm.Tiny().Write(t)
	plain, rt := orttest.Plain(t, path), open(t, device.Config{Cores: 1})
	for name, way := range ways {
		for _, rows := range []int{1, 9} { // The larger is split.
			t.Run(name, func(t *testing.T) {
				atEveryStep(t, func(c *countdown) {
					cfg := runtime.ModelConfig{Batching: runtime.BatchOn, MaxBatch: 4, Lanes: 2, QueueSize: 2}
					m := loadOn(t, rt, path, runtime.WrapLanes(cfg, func(l executor.Lane) executor.Lane { return faultyLane{l, c} }))
					x := tm.Random(1, "x", rows, 64)
					call := func(ctx context.Context) (err error) {
						// A panic on the caller's own goroutine is the caller's.
						panics.Try(func() {
							var got tensor.List
							if got, err = way(ctx, m, x); err == nil {
								err = agreesWithPlain(plain, got, x)
							}
						})
						if errors.Is(err, runtime.ErrUnavailable) {
							return nil
						}
						return err
					}
					var callers errgroup.Group
					for range 3 {
						callers.Go(func() error { return call(t.Context()) })
					}
					if name == "Stream" { // Its goroutine is as much the caller's as any other.
						succeeds(t, call(t.Context()))
					} else {
						succeeds(t, call(faultyContext{t.Context(), c}))
					}
					succeeds(t, callers.Wait())
					left := c.left.Swap(-1)
					inferLikePlain(t, m, plain, x)
					succeeds(t, m.Close())
					c.left.Store(left)
				})
			})
		}
	}
}

type faultyFS struct {
	fs.FS
	*countdown
}

type faultyFile struct {
	fs.File
	*countdown
}

func (f faultyFS) Open(name string) (fs.File, error) {
	f.step()
	file, err := f.FS.Open(name)
	return faultyFile{file, f.countdown}, err
}

func (f faultyFile) Stat() (fs.FileInfo, error) { f.step(); return f.File.Stat() }
func (f faultyFile) ReadAt(p []byte, at int64) (int, error) {
	f.step()
	return f.File.(io.ReaderAt).ReadAt(p, at)
}

type faultyHandler struct{ *countdown }

func (h faultyHandler) Enabled(context.Context, slog.Level) bool  { h.step(); return false }
func (h faultyHandler) Handle(context.Context, slog.Record) error { h.step(); return nil }
func (h faultyHandler) WithAttrs([]slog.Attr) slog.Handler        { h.step(); return h }
func (h faultyHandler) WithGroup(string) slog.Handler             { h.step(); return h }

func TestAPanicAtAnyStepOfALoadLeavesNoCallerWaiting(t *testing.T) {
	model := tm.Tiny().WithExternalData("w.bin", 64)
	files := fstest.MapFS{"model.onnx": {Data: model.Bytes()}, "w.bin": {Data: model.Files["w.bin"]}}
	plain, x := orttest.Plain(t, model.Write(t)), tm.Random(1, "x", 1, 64)
	atEveryStep(t, func(c *countdown) {
		rt, err := runtime.Open(t.Context(), runtime.Config{Logger: slog.New(faultyHandler{c})})
		succeeds(t, err)
		cfg := runtime.WrapLanes(runtime.ModelConfig{}, func(l executor.Lane) executor.Lane { c.step(); return l })
		if m, err := rt.LoadFS(t.Context(), faultyFS{files, c}, "model.onnx", cfg); err != nil {
			refusedWith(t, err, nil, "injected")
		} else {
			inferLikePlain(t, m, plain, x)
		}
		succeeds(t, rt.Close())
	})
}

func TestHealthAndStatsDoNotWaitForTheSupervisor(t *testing.T) {
	rt, path := open(t), tm.Tiny().Write(t)
	m := loadOn(t, rt, path, runtime.ModelConfig{})
	// The supervisor's goroutine wraps a new model's lane, and a lease then waits for it.
	busy, free := make(chan struct{}), make(chan struct{})
	loaded := inBackground(func() error {
		return errorOf(rt.Load(t.Context(), path, runtime.WrapLanes(oneLane, func(l executor.Lane) executor.Lane {
			close(busy)
			<-free
			return l
		})))
	})
	<-busy
	leased := inBackground(func() error { return errorOf(m.Lease(t.Context(), map[string][]int{"x": {1, 64}})) })
	for range 20 {
		time.Sleep(time.Millisecond)
		if !rt.Health().Ready || m.Stats().ArenaBytes == 0 {
			t.Errorf("health: %+v, stats: %+v", rt.Health(), m.Stats())
		}
	}
	close(free)
	succeeds(t, errors.Join(<-loaded, <-leased))
}
