package runtime_test

import (
	"bytes"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// logLines collects what a logger of the default level shows.
type logLines struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// with returns the lines so far that hold a phrase.
func (l *logLines) with(phrase string) (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range strings.Lines(l.text.String()) {
		if strings.Contains(line, phrase) {
			lines = append(lines, line)
		}
	}
	return lines
}

func openWithLogLines(t *testing.T) (*runtime.Runtime, *logLines) {
	t.Helper()
	log := &logLines{}
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.NewTextHandler(log, nil))})
	succeeds(t, err)
	t.Cleanup(func() { succeeds(t, rt.Close()) })
	return rt, log
}

// oneLabelModel declares one label for any number of rows, as LightGBM's exports do.
func oneLabelModel() tm.Model {
	return modelOf(specList{floatSpec("x", "batch", 2)}, specList{tm.Spec("label", tensor.Int64, 1), floatSpec("scores", "batch", 2)}, nil,
		tm.Op("ai.onnx.ml.LinearClassifier", "x", "label scores",
			tm.Floats("coefficients", 1, 0, 0, 1), tm.Floats("intercepts", 0, 0), tm.Ints("classlabels_ints", 10, 20)))
}

func TestALabelDeclaredAsOneIsBatched(t *testing.T) {
	var requests []tensor.List
	for i, rows := range []int{1, 1, 3, 1, 2} {
		requests = append(requests, tensor.List{tm.Random(uint64(i), "x", rows, 2)})
	}
	for _, batching := range []runtime.Batching{runtime.BatchAuto, runtime.BatchOn} {
		expectRuns(t, serveTogether(t, oneLabelModel(), runtime.ModelConfig{Batching: batching}, requests...), 1)
	}
	shared := runtime.ModelConfig{BatchAxes: map[string]int{"label": -1}}
	expectRuns(t, serveTogether(t, oneLabelModel(), shared, requests...), 5)
	shared.Batching = runtime.BatchOn
	refusedWith(t, errorOf(open(t).Load(t.Context(), oneLabelModel().Write(t), shared)), nil, `"label"`, "remove the entry")
}

// ORT refuses a buffer that contradicts the declaration, and warns at each run without one.
func TestAWrongDeclarationCostsNoSecondRunAndNoWarning(t *testing.T) {
	model := tm.Tiny()
	model.Outputs = specList{floatSpec("y", 1, 1)}
	path := model.Write(t)
	rt, log := openWithLogLines(t)
	// Each lane learns for itself, so there must be no second one, wide or not.
	m, plain := loadOn(t, rt, path, runtime.ModelConfig{Lanes: 1, Threads: 1, MaxBatch: 1024}), orttest.Plain(t, path)
	for name, way := range ways {
		for i, rows := range []int{1, 3, 3, 3, 1, 1, 600, 600, 1030, 1030} { // 600 rows are not copied, and 1,030 are split.
			x, before := tm.Random(uint64(i), "x", rows, 64), m.Stats()
			got, err := way(t.Context(), m, x)
			succeeds(t, err)
			succeeds(t, agreesWithPlain(plain, got, x))
			if after := m.Stats(); after.Bindings-before.Bindings > after.Runs-before.Runs {
				t.Errorf("%s of %d rows took %d bindings for %d runs", name, rows, after.Bindings-before.Bindings, after.Runs-before.Runs)
			}
		}
	}
	lease := leaseRows(t, m, 3, 64)
	for seed := range uint64(3) {
		x := tm.Random(seed, "x", 3, 64)
		succeeds(t, agreesWithPlain(plain, runLease(t, lease, x), x))
	}
	if stats, warnings := m.Stats(), log.with("level=WARN"); !stats.Batched || stats.FailedRuns > 0 || len(warnings) > 0 {
		t.Errorf("got %+v and the warnings %q", stats, warnings)
	}
}

// squeezeModel makes z, which is x without its last axis if that has the size 1, and goes on with nodes.
func squeezeModel(nodes ...tm.Node) tm.Model {
	branch := func(name string, node tm.Node) tm.Attribute {
		return tm.Subgraph(name, tm.Graph{Outputs: specList{tm.AnyRank(node.Outputs[0], tensor.Float32)}, Nodes: []tm.Node{node}})
	}
	return modelOf(specList{floatSpec("x", "batch", 3, "frames")}, specList{tm.AnyRank("y", tensor.Float32)},
		tensor.List{int64Vector("one", 1), int64Vector("two", 2)}, append([]tm.Node{
			tm.Op("Shape", "x", "frames", tm.Int("start", 2)), tm.Op("Equal", "frames one", "single"),
			tm.Op("If", "single", "z", branch("then_branch", tm.Op("Squeeze", "x two", "squeezed")), branch("else_branch", tm.Op("Identity", "x", "same"))),
		}, nodes...)...)
}

// A Transpose of three axes cannot run on two, but ORT removes it, and what follows then mixes the rows.
func TestATransposeOfTheWrongRankEndsNoPath(t *testing.T) {
	swap := tm.Ints("perm", 0, 2, 1)
	for _, model := range []tm.Model{
		squeezeModel(tm.Op("Transpose", "z", "t", swap), tm.Op("Transpose", "t", "u", swap), tm.Op("Softmax", "u", "y", tm.Int("axis", -2))),
		squeezeModel(tm.Op("Transpose", "z", "t", swap), tm.Op("MatMul", "t z", "y")),
	} {
		x := func(seed uint64, rows int) tensor.List { return tensor.List{tm.Random(seed, "x", rows, 3, 1)} }
		serveTogether(t, model, runtime.ModelConfig{MaxBatch: 3}, x(1, 1), x(2, 1), x(3, 1), x(4, 5))
	}
}

// Such a model answers a request only if some row is selected, so company would hide its failure, and a split cause one.
func TestWorkThatFailsOnNoRowsGetsPlainAnswers(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", 2)}, specList{floatSpec("y", "batch", 2)},
		tensor.List{tensor.New("first", []int64{0}), tensor.New("zero", []float32{0}), int64Vector("shape", 0, -1)},
		tm.Op("Gather", "x first", "column", tm.Int("axis", 1)), tm.Op("Greater", "column zero", "selected"),
		tm.Op("NonZero", "selected", "found"), tm.Op("Transpose", "found", "at"), tm.Op("GatherND", "x at", "some"),
		tm.Op("Reshape", "some shape", "flat"), tm.Op("Softmax", "flat", "odds"), tm.Op("ScatterND", "x at odds", "y"))
	serveTogether(t, model, runtime.ModelConfig{MaxBatch: 2}, tensor.List{tensor.New("x", []float32{1, 2, 3, 4, -5, 6, -7, 8}, 4, 2)})
}

// Three rows of three steps have the shape of a batch on either axis.
func TestBatchOnHeedsTheNameOfAnOutputsAxis(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", "time")}, specList{floatSpec("y", "time", "batch")}, nil,
		tm.Op("Shape", "x", "shape"), tm.Op("Neg", "shape", "negated"), tm.Op("Neg", "negated", "same"), // The check loses track here.
		tm.Op("Reshape", "x same", "rows"), tm.Op("Transpose", "rows", "y"))
	cfg := runtime.ModelConfig{Batching: runtime.BatchOn}
	refusedWith(t, errorOf(open(t).Load(t.Context(), model.Write(t), cfg)), nil, `"y"`, "name in BatchAxes the axis")
	cfg.BatchAxes = map[string]int{"y": 1}
	x := func(seed uint64) tensor.List { return tensor.List{tm.Random(seed, "x", 1, 3)} }
	expectRuns(t, serveTogether(t, model, cfg, x(1), x(2), x(3)), 1)
}

func TestOnlyTheLengthsThatMustAgreeAreTied(t *testing.T) {
	model := modelOf(specList{floatSpec("other", "batch", -1), floatSpec("x", "batch", -1), floatSpec("mask", "batch", -1)},
		specList{floatSpec("y", "batch", -1), floatSpec("z", "batch", -1)}, tensor.List{int64Vector("rest", -1)},
		tm.Op("Shape", "x", "length", tm.Int("start", 1)), tm.Op("Concat", "rest length", "shape", tm.Int("axis", 0)),
		tm.Op("Reshape", "mask shape", "fitted"), tm.Op("Mul", "x fitted", "y"), tm.Op("Neg", "other", "z"))
	request := func(seed uint64, length, masked int) tensor.List {
		return tensor.List{tm.Random(seed, "other", 1, 5), tm.Random(seed, "x", 1, length), tm.Random(seed+9, "mask", 1, masked)}
	}
	expectRuns(t, serveTogether(t, model, runtime.ModelConfig{}, request(1, 3, 3), request(2, 2, 4), request(3, 3, 3), request(4, 2, 4)), 3)
}
