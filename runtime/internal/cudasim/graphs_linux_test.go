package cudasim_test

import (
	"strings"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func withGraphs() device.Config {
	d := gpu
	d.Graphs = true
	return d
}

func TestEachBucketOfEachLaneHasAGraph(t *testing.T) {
	audit(t)
	s := serve(t, tm.Tiny(), runtime.ModelConfig{}, withGraphs())
	if stats := s.Stats(); stats.Graphs != 2*9 || stats.NoGraphs != "" {
		t.Fatalf("%d graphs: %s", stats.Graphs, stats.NoGraphs)
	}
	var replays, captures int64
	if sim != nil {
		replays, captures = count("Replays", gpu), count("Captures", gpu)
	}
	s.submit(t, 500)()
	if sim != nil && (count("Replays", gpu)-replays != s.Stats().Runs || count("Captures", gpu) != captures) {
		t.Errorf("%d runs made %d replays and %d captures", s.Stats().Runs, count("Replays", gpu)-replays, count("Captures", gpu)-captures)
	}
}

func TestGraphOutlivesTheGrowthOfBuffers(t *testing.T) {
	audit(t)
	cfg := runtime.ModelConfig{Batching: runtime.BatchOff, Lanes: 1, Example: tensor.List{tm.Random(0, "x", 10)}}
	s := serve(t, tm.Unary("Neg", tensor.Float32, "n"), cfg, withGraphs())
	var replays int64
	if sim != nil {
		replays = count("Replays", gpu)
	}
	for i, n := range []int{10, 100_000, 10, 100_000, 100_000, 7, 10, 10} {
		succeeds(t, s.check(t.Context(), tm.Random(uint64(i), "x", n)))
	}
	if s.Stats().Graphs != 1 || sim != nil && count("Replays", gpu)-replays != 4 {
		t.Errorf("want 4 replays of 1 graph, got %+v", s.Stats())
	}
}

func TestModelThatCannotBeCapturedRunsWithout(t *testing.T) {
	x, y := floats("x", 4), floats("y", 4)
	branch := func(op string) tm.Graph {
		return tm.Graph{Outputs: []tensor.Spec{floats(op, 4)}, Nodes: []tm.Node{tm.Op(op, "x", op)}}
	}
	branching := graph([]tensor.Spec{x}, []tensor.Spec{y}, tm.Op("ReduceSum", "x", "sum"), tm.Op("Greater", "sum zero", "positive"),
		tm.Op("If", "positive", "y", tm.Subgraph("then_branch", branch("Neg")), tm.Subgraph("else_branch", branch("Abs"))))
	branching.Initializers = tensor.List{tensor.New("zero", []float32{0})}
	neg := tm.Unary("Neg", tensor.Float32, 4)
	for name, c := range map[string]struct {
		model     tm.Model
		noExample bool
		fault     string
		value     int64
		reason    string
	}{
		"control flow":        {model: branching, reason: "control flow"},
		"input as output":     {model: graph([]tensor.Spec{x}, []tensor.Spec{y, x}, tm.Op("Neg", "x", "y")), reason: "fixed buffer"},
		"no sample":           {model: neg, noExample: true, reason: "set Example"},
		"second lane's fails": {model: neg, fault: "FailCapture", value: 2, reason: "stream is capturing"},
		"wrong replay":        {model: neg, fault: "StaleReplay", value: 1, reason: "another answer"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.fault == "" {
				audit(t)
			} else {
				auditStandIn(t)
			}
			if c.fault != "" {
				set(c.fault, gpu, c.value)
			}
			cfg := unbatched
			if !c.noExample {
				cfg.Example = tensor.List{tm.Random(0, "x", 4)}
			}
			s := serve(t, c.model, cfg, withGraphs())
			if stats := s.Stats(); stats.Graphs != 0 || !strings.Contains(stats.NoGraphs, c.reason) {
				t.Errorf("%d graphs, and the reason %q", stats.Graphs, stats.NoGraphs)
			}
			for i := range uint64(20) {
				succeeds(t, s.check(t.Context(), tm.Random(i, "x", 4)))
			}
		})
	}
}

func TestGraphsAndACapExcludeEachOther(t *testing.T) {
	audit(t)
	d := withGraphs()
	d.Arena.MaxBytes = 1 << 30
	_, err := tryOpen(t, d)
	fails(t, err, nil, "leave out Graphs or the cap")
}
