package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// This file holds what the tests of overload, deadlines, faults and shutdown share.

const (
	tokenCount, tokenWidth = 100, 4
	// poisonToken is out of the table's range, and makes ORT fail the run.
	poisonToken = tokenCount
	// foreverTrips keeps loopModel running until it is stopped.
	foreverTrips = 1 << 62
)

// tokenModel computes y = table[ids] + x. Element k of the table's row id is offset + id*tokenWidth + k.
func tokenModel(offset float32) testmodel.Model {
	table := make([]float32, tokenCount*tokenWidth)
	for i := range table {
		table[i] = offset + float32(i)
	}
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       []tensor.Spec{testmodel.Spec("ids", tensor.Int64, "batch", "length"), testmodel.Spec("x", tensor.Float32, "batch", "length", tokenWidth)},
		Outputs:      []tensor.Spec{testmodel.Spec("y", tensor.Float32, "batch", "length", tokenWidth)},
		Initializers: []tensor.Tensor{tensor.New("table", table, tokenCount, tokenWidth)},
		Nodes:        []testmodel.Node{testmodel.Op("Gather", "table ids", "found"), testmodel.Op("Add", "found x", "y")},
	}}
}

// tokenRequest is one row for tokenModel, whose answer differs for each n.
func tokenRequest(n int) tensor.List {
	return tensor.List{
		tensor.New("ids", []int64{int64(n % tokenCount)}, 1, 1),
		tensor.New("x", []float32{float32(n / tokenCount), 0, 0, 0}, 1, 1, tokenWidth),
	}
}

func poisonRequest() tensor.List {
	return tensor.List{tensor.New("ids", []int64{poisonToken}, 1, 1), tokenRequest(0)[1]}
}

// checkToken returns err, or an error unless outputs answer tokenRequest(n) on tokenModel(0).
func checkToken(n int, outputs tensor.List, err error) error {
	if err != nil {
		return err
	}
	got, err := tensor.Data[float32](outputs.Get("y"))
	first := float32(n % tokenCount * tokenWidth)
	if want := [...]float32{first + float32(n/tokenCount), first + 1, first + 2, first + 3}; err == nil && !slices.Equal(got, want[:]) {
		return fmt.Errorf("request %d got a wrong answer: %v", n, got)
	}
	return err
}

func inferToken(ctx context.Context, m *runtime.Model, n int) error {
	outputs, err := m.Infer(ctx, tokenRequest(n)...)
	return checkToken(n, outputs, err)
}

func awaitToken(ctx context.Context, f *runtime.Future, n int) error {
	outputs, err := f.Await(ctx)
	return checkToken(n, outputs, err)
}

// loopModel answers y = trips, after a Loop of as many trips as the largest of them.
func loopModel() testmodel.Model {
	scalar := func(name string, typ tensor.Type) tensor.Spec { return testmodel.Spec(name, typ) }
	body := testmodel.Graph{
		Inputs:  []tensor.Spec{scalar("trip", tensor.Int64), scalar("more", tensor.Bool), scalar("in", tensor.Int64)},
		Outputs: []tensor.Spec{scalar("again", tensor.Bool), scalar("out", tensor.Int64)},
		Nodes:   []testmodel.Node{testmodel.Op("Identity", "more", "again"), testmodel.Op("Neg", "in", "out")},
	}
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       []tensor.Spec{testmodel.Spec("trips", tensor.Int64, "batch")},
		Outputs:      []tensor.Spec{testmodel.Spec("y", tensor.Int64, "batch")},
		Initializers: []tensor.Tensor{tensor.New("zero", []int64{0}), tensor.New("true", []bool{true})},
		Nodes: []testmodel.Node{
			testmodel.Op("ReduceMax", "trips", "most", testmodel.Int("keepdims", 0)),
			testmodel.Op("Loop", "most true zero", "nothing", testmodel.Subgraph("body", body)),
			testmodel.Op("Add", "trips nothing", "y"),
		},
	}}
}

func loopTrips(trips int64) tensor.Tensor { return tensor.New("trips", []int64{trips}, 1) }

// hookedLane calls before ahead of each run. An error takes the run's place.
type hookedLane struct {
	executor.Lane
	before func() error
}

func (l hookedLane) Run(ctx context.Context) error {
	if err := l.before(); err != nil {
		return err
	}
	return l.Lane.Run(ctx)
}

func (l hookedLane) RunOn(ctx context.Context, inputs, outputs tensor.List) (tensor.List, error) {
	if err := l.before(); err != nil {
		return nil, err
	}
	return l.Lane.RunOn(ctx, inputs, outputs)
}

func beforeEachRun(cfg runtime.ModelConfig, before func() error) runtime.ModelConfig {
	return runtime.WrapLanes(cfg, func(l executor.Lane) executor.Lane { return hookedLane{l, before} })
}

// gatedModel has one lane, whose runs wait at a gate as if in a long operator.
type gatedModel struct {
	*runtime.Model
	t       *testing.T
	rt      *runtime.Runtime
	path    string
	arrived atomic.Int64  // runs that have reached the gate
	pass    chan struct{} // lets one run through
	lift    func()        // lets all through
}

func loadGated(t *testing.T, model testmodel.Model, cfg runtime.ModelConfig) *gatedModel {
	t.Helper()
	// The second core is for the lane of a reloaded version.
	return loadGatedOn(t, open(t, device.Config{Cores: 2}), model, cfg)
}

func loadGatedOn(t *testing.T, rt *runtime.Runtime, model testmodel.Model, cfg runtime.ModelConfig) *gatedModel {
	t.Helper()
	g := &gatedModel{t: t, rt: rt, path: model.Write(t), pass: make(chan struct{})}
	g.lift = sync.OnceFunc(func() { close(g.pass) })
	t.Cleanup(g.lift)
	cfg.Lanes, cfg.Threads, cfg.Batching = 1, 1, runtime.BatchOn
	g.Model = loadOn(t, g.rt, g.path, beforeEachRun(cfg, func() error {
		g.arrived.Add(1)
		<-g.pass
		return nil
	}))
	return g
}

// loadBlocked returns tokenModel with request 0 at the gate.
func loadBlocked(t *testing.T, cfg runtime.ModelConfig) (*gatedModel, *runtime.Future) {
	t.Helper()
	g := loadGated(t, tokenModel(0), cfg)
	running := g.submit(t.Context(), tokenRequest(0)...)
	g.awaitRuns(1)
	return g, running
}

func (g *gatedModel) awaitRuns(count int64) {
	g.t.Helper()
	pollUntil(g.t, "a run begins", func() bool { return g.arrived.Load() >= count })
}

func (g *gatedModel) awaitQueued(count int) {
	g.t.Helper()
	pollUntil(g.t, fmt.Sprint(count, " requests wait"), func() bool { return g.Stats().Queued == count })
}

func (g *gatedModel) submit(ctx context.Context, inputs ...tensor.Tensor) *runtime.Future {
	g.t.Helper()
	f, err := g.Submit(ctx, inputs...)
	expectError(g.t, err, nil)
	return f
}

func loadOn(t testing.TB, rt *runtime.Runtime, path string, cfg runtime.ModelConfig) *runtime.Model {
	t.Helper()
	m, err := rt.Load(t.Context(), path, cfg)
	expectError(t, err, nil)
	return m
}

// pollUntil gives up only after so long that it means a hang.
func pollUntil(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(200 * time.Microsecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func expectError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func inBackground(f func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- f() }()
	return outcome
}
