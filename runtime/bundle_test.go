package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// loadBundling returns a model whose lane waits at the gate, and for which requests like usual form bundles.
func loadBundling(t *testing.T, model tm.Model, usual tensor.List) *gatedModel {
	t.Helper()
	return loadBundlingWith(t, model, usual, runtime.ModelConfig{})
}

func loadBundlingWith(t *testing.T, model tm.Model, usual tensor.List, cfg runtime.ModelConfig) *gatedModel {
	t.Helper()
	g := loadGated(t, model, runtime.AlwaysBrisk(cfg))
	g.submit(t.Context(), usual...)
	g.awaitRuns(1)
	pollUntil(t, "the model takes bundles", func() bool {
		for range 32 {
			g.submit(t.Context(), usual...)
		}
		runs := g.arrived.Load()
		g.pass <- struct{}{}
		g.awaitRuns(runs + 1)
		return g.Bundling()
	})
	return g
}

// crowd starts count callers, and returns once they all wait.
func (g *gatedModel) crowd(count int, caller func(n int) error) *errgroup.Group {
	var callers errgroup.Group
	waiting := g.Stats().Queued
	for n := range count {
		callers.Go(func() error { return caller(n) })
	}
	g.awaitQueued(waiting + count)
	return &callers
}

func TestBundledCallersGetPlainAnswers(t *testing.T) {
	for _, width := range []int{2, 100} { // The wider outputs are too large to share an allocation.
		row := func(name string) tensor.Spec { return floatSpec(name, "batch", width) }
		model := modelOf(specList{row("a"), row("b")}, specList{row("y"), floatSpec("z", "batch", 4*width)}, nil,
			tm.Op("Sub", "a b", "y"), tm.Op("Concat", "a b y a", "z", tm.Int("axis", 1)))
		request := func(n uint64) tensor.List {
			return tensor.List{tm.Random(n, "a", 2, width), tm.Random(n+1000, "b", 2, width)}
		}
		g := loadBundling(t, model, request(0))
		plain := orttest.Plain(t, g.path)
		callers := g.crowd(100, func(n int) error {
			inputs := request(uint64(n))
			if n%3 == 0 {
				slices.Reverse(inputs)
			}
			got, err := g.Infer(t.Context(), inputs...)
			return errors.Join(err, agreesWithPlain(plain, got, inputs...))
		})
		a, b := request(0)[0], request(0)[1]
		for _, bad := range []tensor.List{{a, a}, {a}, {a.WithName(""), b.WithName("")}, {a, tensor.Zeros("b", tensor.Int32, 2, width)}} {
			expectError(t, errorOf(g.Infer(t.Context(), bad...)), runtime.ErrInvalidInput)
		}
		g.lift()
		succeeds(t, callers.Wait())
	}
}

func TestBundlesCarryEmptyTensorsAndManyAxes(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", 3), floatSpec("none", "batch", 0)},
		specList{floatSpec("deep", "batch", 1, 1, 1, 1, 1, 1, 3), floatSpec("empty", "batch", 0), floatSpec("x", "batch", 3)},
		tensor.List{int64Vector("axes", 1, 2, 3, 4, 5, 6)}, tm.Op("Unsqueeze", "x axes", "deep"), tm.Op("Relu", "none", "empty"))
	request := func(n int) tensor.List {
		return tensor.List{tm.Random(uint64(n), "x", 1, 3), tensor.New("none", []float32(nil), 1, 0)}
	}
	g := loadBundling(t, model, request(0))
	plain := orttest.Plain(t, g.path)
	callers := g.crowd(40, func(n int) error {
		got, err := g.Infer(t.Context(), request(n)...)
		return errors.Join(err, agreesWithPlain(plain, got, request(n)...))
	})
	g.lift()
	succeeds(t, callers.Wait())
}

func TestCallersOverdrawOnlyAQueueWhoseBoundIsNotTheUsers(t *testing.T) {
	const defaultSize, requestBytes = 16384, 8 + 4*tokenWidth
	for name, c := range map[string]struct {
		cfg                   runtime.ModelConfig
		callers, size, joined int
	}{
		"defaults":       {runtime.ModelConfig{}, 17000, defaultSize, 17000},
		"QueueSize":      {runtime.ModelConfig{QueueSize: 1000}, 2000, 1000, 1000},
		"RejectWhenFull": {runtime.ModelConfig{RejectWhenFull: true}, 17000, defaultSize, defaultSize},
	} {
		t.Run(name, func(t *testing.T) {
			g := loadBundlingWith(t, tokenModel(0), tokenRequest(0), c.cfg)
			var crowd errgroup.Group
			var started sync.WaitGroup
			started.Add(c.callers)
			for n := range c.callers {
				crowd.Go(func() error {
					started.Done()
					if err := inferToken(t.Context(), g.Model, n); !c.cfg.RejectWhenFull || !errors.Is(err, runtime.ErrQueueFull) {
						return err
					}
					return nil
				})
			}
			started.Wait()
			// Room that a tray holds can have a few callers refused just short of the bound.
			pollUntil(t, "the queue fills", func() bool {
				s := g.Stats()
				return s.QueuedBytes/requestBytes >= min(c.joined, c.callers-int(s.Rejected))
			})
			s := g.Stats()
			if joined := s.QueuedBytes / requestBytes; s.Queued > c.size || c.joined == c.size && joined > c.size {
				t.Errorf("%d requests joined a queue of %d, and %d count as queued", joined, c.size, s.Queued)
			}
			g.lift()
			succeeds(t, crowd.Wait())
		})
	}
}

func TestABadMemberFailsAloneWhileTheModelCloses(t *testing.T) {
	g := loadBundling(t, tokenModel(0), tokenRequest(0))
	callers := g.crowd(60, func(n int) error {
		if n%20 != 7 {
			return inferToken(t.Context(), g.Model, n)
		}
		if _, err := g.Infer(t.Context(), poisonRequest()...); !errors.Is(err, runtime.ErrRunFailed) {
			return fmt.Errorf("a bad token did not fail its run: %w", err)
		}
		return nil
	})
	closed := inBackground(g.Close)
	pollUntil(t, "the model closes", func() bool { return !g.Bundling() })
	g.lift()
	succeeds(t, errors.Join(callers.Wait(), <-closed))
	if s := g.Stats(); s.Failed != 3 || s.Succeeded != s.Rows {
		t.Errorf("stats: %+v", s)
	}
}

func TestARunawayBundleEndsWhenItsCallersHaveGone(t *testing.T) {
	g := loadBundling(t, loopModel(), tensor.List{loopTrips(1)})
	ctx, cancel := context.WithCancel(t.Context())
	callers := g.crowd(20, func(int) error { return errorOf(g.Infer(ctx, loopTrips(foreverTrips))) })
	runs := g.arrived.Load()
	g.lift()
	g.awaitRuns(runs + 1)
	cancel()
	expectError(t, callers.Wait(), context.Canceled)
	succeeds(t, errorOf(g.Infer(t.Context(), loopTrips(3))))
	if s := g.Stats(); s.Cancelled != 20 || s.Failed != 0 {
		t.Errorf("stats: %+v", s)
	}
}

func TestAStreamsBundlesKeepErrorsAndMarkersInPlace(t *testing.T) {
	const count = 3000
	inputs := func(n int) tensor.List {
		return []tensor.List{nil, poisonRequest(), tokenRequest(n)[:1], tokenRequest(n)}[min(n%151, 3)]
	}
	for _, unordered := range []bool{false, true} {
		g := loadBundling(t, tokenModel(0), tokenRequest(0))
		results := runtime.Stream(t.Context(), g.Model, taggedRequests(count, inputs), runtime.StreamConfig{Unordered: unordered, Window: 200})
		pollUntil(t, "a bundle waits", func() bool { return g.Stats().Queued >= 64 })
		g.lift()
		seen := map[int]bool{}
		for r := range results {
			if seen[r.Tag] || !unordered && r.Tag != len(seen) {
				t.Fatalf("result %d came in place %d", r.Tag, len(seen))
			}
			if seen[r.Tag] = true; r.Tag%151 < 3 {
				expectError(t, r.Err, []error{nil, runtime.ErrRunFailed, runtime.ErrInvalidInput}[r.Tag%151])
			} else {
				succeeds(t, checkToken(r.Tag, r.Outputs, r.Err))
			}
		}
		if len(seen) != count {
			t.Errorf("%d results for %d requests", len(seen), count)
		}
	}
}

func TestACancelledStreamTakesItsBundlesOutOfTheQueue(t *testing.T) {
	g := loadBundling(t, tokenModel(0), tokenRequest(0))
	ctx, cancel := context.WithCancel(t.Context())
	results := runtime.Stream(ctx, g.Model, taggedRequests(500, tokenRequest), runtime.StreamConfig{Window: 150})
	pollUntil(t, "a bundle waits", func() bool { return g.Stats().Queued >= 64 })
	cancel()
	for r := range results {
		t.Errorf("request %d has a result without a run", r.Tag)
	}
	if s := g.Stats(); s.Queued != 0 || s.Cancelled < 64 {
		t.Errorf("stats: %+v", s)
	}
}
