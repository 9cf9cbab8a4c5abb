package runtime_test

import (
	"strings"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestLostBatchingIsLoggedOnceWithItsReason(t *testing.T) {
	softmax := func(axis int) string {
		model := tm.Unary("Softmax", tensor.Float32, "batch", "length")
		model.Nodes = []tm.Node{tm.Op("Softmax", "x", "y", tm.Int("axis", axis)).Named("guilty")}
		return model.Write(t)
	}
	padded, batched, unbatched := tm.Unary("Neg", tensor.Float32, "batch", "length").Write(t), softmax(1), softmax(0)
	for _, c := range []struct {
		cfg      runtime.ModelConfig
		versions []string
		want     string
	}{
		{runtime.ModelConfig{}, []string{unbatched, unbatched}, "runs unbatched"},
		{runtime.ModelConfig{}, []string{padded, unbatched, unbatched}, "no longer batched"},
		{runtime.ModelConfig{}, []string{padded, batched, batched}, "no longer padded"},
		{runtime.ModelConfig{PadAxis: "length"}, []string{batched, batched}, "is not padded"},
		{runtime.ModelConfig{}, []string{batched, padded}, ""},
		{runtime.ModelConfig{Batching: runtime.BatchOff}, []string{unbatched, unbatched}, ""},
	} {
		rt, log := openWithLogLines(t)
		m := loadOn(t, rt, c.versions[0], c.cfg)
		for _, path := range c.versions[1:] {
			succeeds(t, errorOf(m.Infer(t.Context(), tm.Random(1, "x", 2, 3))))
			succeeds(t, m.Reload(t.Context(), path))
		}
		switch got := log.with("level=WARN"); {
		case c.want == "" && len(got) == 0:
		case c.want == "" || len(got) != 1 || !strings.Contains(got[0], c.want) || !strings.Contains(got[0], "guilty"):
			t.Errorf("want %q once with the node's name, got %q", c.want, got)
		}
	}
}

// Where the lengths disagree, the answer has other rows than the request, or there is none.
func TestARequestWhoseTiedLengthsDisagreeRunsAlone(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", "length"), floatSpec("mask", "batch", "length")}, specList{floatSpec("y", "batch", "length")},
		tensor.List{int64Vector("rest", -1)}, tm.Op("Shape", "x", "length", tm.Int("start", 1)), tm.Op("Concat", "rest length", "shape", tm.Int("axis", 0)),
		tm.Op("Reshape", "mask shape", "fitted"), tm.Op("Mul", "x fitted", "y"))
	request := func(seed uint64, a, b int) tensor.List {
		return tensor.List{tm.Random(seed, "x", 1, a), tm.Random(seed+100, "mask", 1, b)}
	}
	for _, cfg := range []runtime.ModelConfig{{}, {NoPadding: true}} {
		expectRuns(t, serveTogether(t, model, cfg, request(1, 3, 3), request(2, 2, 4), request(3, 3, 3), request(4, 2, 4)), 3)
		m, _ := load(t, model, cfg)
		expectError(t, errorOf(m.Infer(t.Context(), request(5, 3, 4)...)), runtime.ErrRunFailed)
	}
}

// scikit-learn's MultiOutputClassifier gives its probabilities so.
func TestASequenceWithRowsInEachItemIsCutAndJoined(t *testing.T) {
	model := modelOf(specList{floatSpec("x", "batch", 2)}, specList{tm.SequenceOf("y", floatSpec("", "batch", -1))}, nil,
		tm.Op("Neg", "x", "a"), tm.Op("Concat", "x a", "b", tm.Int("axis", 1)), tm.Op("SequenceConstruct", "a b", "y"))
	x := func(seed uint64, rows int) tensor.List { return tensor.List{tm.Random(seed, "x", rows, 2)} }
	for _, batching := range []runtime.Batching{runtime.BatchAuto, runtime.BatchOn} {
		cfg := runtime.ModelConfig{Batching: batching, MaxBatch: 4}
		expectRuns(t, serveTogether(t, model, cfg, x(1, 1), x(2, 1)), 1)
		expectRuns(t, serveTogether(t, model, cfg, x(3, 9), x(4, 3)), 4)
	}
}
