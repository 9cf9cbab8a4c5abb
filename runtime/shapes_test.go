package runtime_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestTaggedRowsReturnToTheirCallers(t *testing.T) {
	const maxBatch = 16
	m, _ := load(t, tm.Unary("Neg", tensor.Int64, "batch", 2), runtime.ModelConfig{Lanes: 1, MaxBatch: maxBatch, MaxDelay: 20 * time.Millisecond})
	var answers []tensor.List // by tag
	// runBatch tries until its requests share one run.
	runBatch := func(size int) {
		for range 100 {
			before := m.Stats().Runs
			futures := make([]*runtime.Future, size)
			for i := range futures {
				tag := int64(len(answers) + i)
				var err error
				futures[i], err = m.Submit(t.Context(), tensor.New("x", []int64{tag, -tag}, 1, 2))
				succeeds(t, err)
			}
			for _, future := range futures {
				got, err := future.Await(t.Context())
				succeeds(t, err)
				answers = append(answers, got)
			}
			if m.Stats().Runs == before+1 {
				return
			}
		}
		t.Fatalf("%d requests never shared a run: %+v", size, m.Stats())
	}
	for range 3 {
		for _, size := range []int{10, 2, 10, 1, maxBatch} {
			runBatch(size)
		}
	}
	for tag, got := range answers {
		y := elementsOf[int64](t, got[0])
		if !slices.Equal(y, []int64{int64(-tag), int64(tag)}) || !slices.Equal(got[0].Shape(), []int{1, 2}) {
			t.Errorf("request %d got %v %v", tag, got[0], y)
		}
		if cap(y) != len(y) || cap(got) != len(got) {
			t.Errorf("request %d could append into its neighbour's answer", tag)
		}
	}
}

func TestSteadyStateMakesNoBinding(t *testing.T) {
	m, plain := load(t, tm.Tiny(), oneLane)
	cycle := func() {
		for _, rows := range []int{10, 2, 10, 1, 64} {
			inferLikePlain(t, m, plain, tm.Random(uint64(m.Stats().Runs), "x", rows, 64))
		}
	}
	for range 3 { // to learn the shapes, grow the buffers and bind
		cycle()
	}
	warm := m.Stats().Bindings
	for range 20 {
		cycle()
	}
	if now := m.Stats().Bindings; warm == 0 || now != warm {
		t.Errorf("%d bindings once warm, and %d later", warm, now)
	}
}

func TestModelsWhoseRowsCannotMixRunAlone(t *testing.T) {
	centre := modelOf(specList{floatSpec("x", "batch", 4)}, specList{floatSpec("y", "batch", 4)}, tensor.List{int64Vector("axes", 0)},
		tm.Op("ReduceMean", "x axes", "mean").Named("over_rows"), tm.Op("Sub", "x mean", "y"))
	for name, c := range map[string]struct {
		model tm.Model
		shape []int
	}{
		"reduces over its first axis": {centre, []int{3, 4}},
		"more rows than MaxBatch":     {centre, []int{100, 4}},
		"fixed at one row":            {tm.Unary("Neg", tensor.Float32, 1, 4), []int{1, 4}},
		"fixed at three rows":         {tm.Unary("Neg", tensor.Float32, 3, 4), []int{3, 4}},
		"scalar":                      {tm.Unary("Neg", tensor.Float32), nil},
	} {
		t.Run(name, func(t *testing.T) {
			var requests []tensor.List
			for seed := range uint64(5) {
				requests = append(requests, tensor.List{tm.Random(seed, "x", c.shape...)})
			}
			stats := serveTogether(t, c.model, runtime.ModelConfig{}, requests...)
			expectRuns(t, stats, 5)
			if stats.Batched || stats.Reason == "" {
				t.Errorf("stats: %+v", stats)
			}
		})
	}
}

func TestRequestsGroupByShape(t *testing.T) {
	var requests []tensor.List
	for i, shape := range [][]int{{1, 2, 3}, {1, 3, 2}, {2, 2, 3}, {1, 6, 1}, {4, 3, 2}, {1, 0, 3}, {1, 2, 3}, {2, 0, 3}} {
		requests = append(requests, tensor.List{tm.Random(uint64(i), "x", shape...)})
	}
	expectRuns(t, serveTogether(t, tm.Unary("Neg", tensor.Float32, "batch", "h", "w"), runtime.ModelConfig{}, requests...), 4)
}

// attentionModel is one masked self-attention layer over x, [batch length 4].
func attentionModel() tm.Model {
	return modelOf(
		specList{floatSpec("x", "batch", "length", 4), tm.Spec("mask", tensor.Int64, "batch", "length")},
		specList{floatSpec("y", "batch", "length", 4)},
		tensor.List{tensor.New("one", []float32{1}), tensor.New("lowest", []float32{-3.4e38}), int64Vector("axes", 1)},
		tm.Op("Cast", "mask", "kept", tm.Int("to", int(tensor.Float32))), tm.Op("Sub", "one kept", "dropped"),
		tm.Op("Mul", "dropped lowest", "penalty"), tm.Op("Unsqueeze", "penalty axes", "bias"),
		tm.Op("Tanh", "x", "h"), tm.Op("Transpose", "h", "keys", tm.Ints("perm", 0, 2, 1)), tm.Op("MatMul", "h keys", "scores"),
		tm.Op("Add", "scores bias", "masked"), tm.Op("Softmax", "masked", "weights"), tm.Op("MatMul", "weights h", "y"))
}

func attentionRequest(seed uint64, rows, length int, mask int64) tensor.List {
	return tensor.List{tm.Random(seed, "x", rows, length, 4), tensor.New("mask", slices.Repeat([]int64{mask}, rows*length), rows, length)}
}

func TestPadAxis(t *testing.T) {
	for name, c := range map[string]struct {
		lengths       []int
		mask          int64
		maxTokens     int
		runs, padding int64
	}{
		"near lengths":        {[]int{5, 8, 6, 7}, 1, 0, 1, 6},
		"the farthest":        {[]int{19, 1, 36}, 1, 0, 1, 52},
		"far lengths":         {[]int{4, 25, 3, 28}, 1, 0, 2, 4},
		"token budget":        {[]int{8, 8, 8, 8, 8}, 1, 16, 3, 0},
		"budget with padding": {[]int{5, 5, 8}, 1, 20, 2, 0},
		"above the budget":    {[]int{40, 40}, 1, 16, 2, 0},
		"all-zero masks":      {[]int{5, 8, 5}, 0, 0, 2, 0},
		"other mask values":   {[]int{5, 8, 5}, -1, 0, 2, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var requests []tensor.List
			for i, length := range c.lengths {
				requests = append(requests, attentionRequest(uint64(i), 1, length, c.mask))
			}
			stats := serveTogether(t, attentionModel(), runtime.ModelConfig{PadAxis: "length", MaxTokens: c.maxTokens}, requests...)
			expectRuns(t, stats, c.runs)
			if !stats.Padded || stats.Padding != c.padding {
				t.Errorf("want %d padded positions, got %+v", c.padding, stats)
			}
		})
	}
}

func TestNearLengthsFillABatchWithoutWaitingOutMaxDelay(t *testing.T) {
	m, _ := load(t, attentionModel(), runtime.ModelConfig{PadAxis: "length", MaxBatch: 4, MaxDelay: time.Hour})
	var future *runtime.Future
	for length := 5; length <= 8; length++ {
		var err error
		future, err = m.Submit(t.Context(), attentionRequest(1, 1, length, 1)...)
		succeeds(t, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	succeeds(t, errorOf(future.Await(ctx)))
	expectRuns(t, m.Stats(), 1)
}

// statefulModel carries a state, [2 batch 3], and scales by a scalar and by one shared vector.
func statefulModel() tm.Model {
	return modelOf(
		specList{floatSpec("x", -1, 3), floatSpec("state", 2, -1, 3), floatSpec("rate"), floatSpec("user", -1)},
		specList{floatSpec("y", -1, 3), floatSpec("next", 2, -1, 3)}, nil,
		tm.Op("Mul", "x rate", "scaled"), tm.Op("Add", "scaled user", "y"), tm.Op("Add", "state y", "next"))
}

func statefulConfig(batching runtime.Batching) runtime.ModelConfig {
	return runtime.ModelConfig{
		Batching: batching, MaxBatch: 8, Example: statefulRequest(0, 1, 1, 1),
		BatchAxes: map[string]int{"state": 1, "next": 1, "user": -1},
	}
}

func statefulRequest(seed uint64, rows int, rate float32, user uint64) tensor.List {
	return tensor.List{
		tm.Random(seed, "x", rows, 3), tm.Random(seed+1000, "state", 2, rows, 3),
		tensor.New("rate", []float32{rate}), tm.Random(user, "user", 3),
	}
}

func TestOnlyEqualSharedInputsShareARun(t *testing.T) {
	for _, batching := range []runtime.Batching{runtime.BatchAuto, runtime.BatchOn} {
		expectRuns(t, serveTogether(t, statefulModel(), statefulConfig(batching),
			statefulRequest(1, 1, 8, 1), statefulRequest(2, 2, 16, 1), statefulRequest(3, 1, 8, 2),
			statefulRequest(4, 3, 8, 1), statefulRequest(5, 1, 16, 1), statefulRequest(6, 1, 8, 1)), 3)
	}
}

func TestLargeRequestsAreSplitAndJoined(t *testing.T) {
	for name, c := range map[string]struct {
		model   tm.Model
		cfg     runtime.ModelConfig
		request func(rows int) tensor.List
	}{
		"floats": {tm.Tiny(), runtime.ModelConfig{MaxBatch: 8}, func(rows int) tensor.List { return tensor.List{tm.Random(1, "x", rows, 64)} }},
		"uncopied parts": {tm.Unary("Neg", tensor.Float32, "batch", 4096), runtime.ModelConfig{MaxBatch: 8},
			func(rows int) tensor.List { return tensor.List{tm.Random(1, "x", rows, 4096)} }},
		"strings": {tm.Unary("Identity", tensor.String, "batch", 1), runtime.ModelConfig{MaxBatch: 8},
			func(rows int) tensor.List { return tensor.List{zipMapRequest(1, rows)[1].WithName("x")} }},
		"ZipMap":           {zipMapModel(), runtime.ModelConfig{MaxBatch: 8}, func(rows int) tensor.List { return zipMapRequest(1, rows) }},
		"axes and sharing": {statefulModel(), statefulConfig(runtime.BatchAuto), func(rows int) tensor.List { return statefulRequest(1, rows, 2, 3) }},
		"padded": {attentionModel(), runtime.ModelConfig{MaxBatch: 8, PadAxis: "length"},
			func(rows int) tensor.List { return attentionRequest(1, rows, 5, 1) }},
	} {
		t.Run(name, func(t *testing.T) {
			m, plain := load(t, c.model, c.cfg)
			for _, rows := range []int{8, 9, 16, 27, 9} {
				before := m.Stats()
				inferLikePlain(t, m, plain, c.request(rows)...)
				expectRuns(t, m.Stats(), before.Runs+int64(rows+7)/8)
				if after := m.Stats(); after.Requests != before.Requests+1 || after.Rows != before.Rows+int64(rows) {
					t.Errorf("one request of %d rows took %+v to %+v", rows, before, after)
				}
				if name != "ZipMap" {
					fillLikePlain(t, m, plain, c.request(rows)...)
				}
			}
		})
	}
}

func TestStringsAndZipMapShareARun(t *testing.T) {
	expectRuns(t, serveTogether(t, zipMapModel(), runtime.ModelConfig{}, zipMapRequest(1, 1), zipMapRequest(2, 3), zipMapRequest(3, 2)), 1)
}

func TestZeroRowsGetPlainAnswers(t *testing.T) {
	withConstant := tm.Unary("Neg", tensor.Float32, "batch", 4)
	withConstant.Initializers = tensor.List{int64Vector("classes", 7, 8, 9)}
	withConstant.Outputs = append(withConstant.Outputs, tm.Spec("classes", tensor.Int64, 3))
	doubled := modelOf(specList{floatSpec("x", "batch", "length")}, specList{floatSpec("y", "batch", "twice")}, nil, tm.Op("Concat", "x x", "y", tm.Int("axis", 1)))
	for name, c := range map[string]struct {
		model  tm.Model
		cfg    runtime.ModelConfig
		inputs tensor.List
	}{
		"floats":   {tm.Tiny(), runtime.ModelConfig{}, tensor.List{tm.Random(1, "x", 0, 64)}},
		"ZipMap":   {zipMapModel(), runtime.ModelConfig{}, zipMapRequest(1, 0)},
		"state":    {statefulModel(), statefulConfig(runtime.BatchAuto), statefulRequest(1, 0, 1, 1)},
		"padded":   {attentionModel(), runtime.ModelConfig{PadAxis: "length"}, attentionRequest(1, 0, 7, 1)},
		"computed": {doubled, runtime.ModelConfig{}, tensor.List{tm.Random(1, "x", 0, 11)}},
		"shared": {withConstant, runtime.ModelConfig{Batching: runtime.BatchOn, BatchAxes: map[string]int{"classes": -1}},
			tensor.List{tm.Random(1, "x", 0, 4)}},
	} {
		t.Run(name, func(t *testing.T) {
			m, plain := load(t, c.model, c.cfg)
			for range 3 {
				inferLikePlain(t, m, plain, c.inputs...)
			}
			if stats := m.Stats(); !stats.Batched || stats.Rows != 0 || stats.Succeeded != 3 {
				t.Errorf("stats: %+v", stats)
			}
		})
	}
	m, plain := load(t, tm.Tiny(), runtime.ModelConfig{})
	fillLikePlain(t, m, plain, tm.Random(1, "x", 0, 64))
	refusedWith(t, m.InferInto(t.Context(), tensor.List{tm.Random(1, "y", 1, 1)}, tm.Random(1, "x", 0, 64)), runtime.ErrInvalidInput, "[0 1]")
}

func TestZeroRowsThatORTCannotRunGetTheShapesOfOtherRows(t *testing.T) {
	model := cellModel("GRU", tm.Op("Relu", "x", "steps"))
	m, _ := load(t, model, runtime.ModelConfig{BatchAxes: map[string]int{"x": 1, "past": 1}})
	got, err := m.Infer(t.Context(), tm.Random(1, "x", 3, 0, 2), tm.Random(1, "past", 1, 0, 2))
	if err != nil || fmt.Sprint(got) != `["y" float32[1 0 2]]` {
		t.Errorf("got %v, %v", got, err)
	}
	refusedWith(t, errorOf(m.Infer(t.Context(), tm.Random(1, "x", 0, 0, 2), tm.Random(1, "past", 1, 0, 2))), runtime.ErrInvalidInput, "GRU")
}

func TestAnOutputThatIsListedTwiceIsOneOutput(t *testing.T) {
	once := tm.Unary("Neg", tensor.Float32, "batch", 1)
	twice := once
	twice.Outputs = slices.Concat(once.Outputs, once.Outputs)
	plain := orttest.Plain(t, once.Write(t))
	m := loadOn(t, open(t), twice.Write(t), runtime.ModelConfig{})
	for name, way := range ways {
		for _, rows := range []int{70, 1, 1, 2, 70} {
			x := tm.Random(uint64(rows), "x", rows, 1)
			got, err := way(t.Context(), m, x)
			if err = cmp.Or(err, agreesWithPlain(plain, got, x)); err != nil {
				t.Errorf("%s of %d rows: %v", name, rows, err)
			}
		}
	}
}

func TestFixedBatchIsFilledUp(t *testing.T) {
	model := tm.MLP(3, 4, 2)
	dynamic := model.Write(t)
	model.Inputs, model.Outputs = specList{floatSpec("x", 4, 4)}, specList{floatSpec("y", 4, 2)}
	rt := open(t)
	reference, err := rt.Load(t.Context(), dynamic, runtime.ModelConfig{Batching: runtime.BatchOff})
	succeeds(t, err)
	for _, cfg := range []runtime.ModelConfig{{BatchAxes: map[string]int{"x": 0}}, {Batching: runtime.BatchOn}} {
		cfg.Lanes, cfg.MaxDelay = 1, time.Hour
		m, err := rt.Load(t.Context(), model.Write(t), cfg)
		succeeds(t, err)
		refusedWith(t, errorOf(m.Infer(t.Context(), tm.Random(1, "x", 1, 5))), runtime.ErrInvalidInput, `"x"`, "[1 5]")
		var futures []*runtime.Future
		rows := []int{1, 1, 2, 4, 9, 1, 0}
		for i, n := range rows {
			future, err := m.Submit(t.Context(), tm.Random(uint64(i), "x", n, 4))
			succeeds(t, err)
			futures = append(futures, future)
		}
		succeeds(t, m.Close())
		for i, future := range futures {
			got, err := future.Await(t.Context())
			succeeds(t, err)
			want, err := reference.Infer(t.Context(), tm.Random(uint64(i), "x", rows[i], 4))
			succeeds(t, err)
			succeeds(t, orttest.Compare(got, want, 1e-5, 1e-4))
		}
		expectRuns(t, m.Stats(), 7)
	}
}

func TestRandomMixesOfShapesGivePlainAnswers(t *testing.T) {
	rows := func(rng *rand.Rand) int { return []int{1, 1, 1, 2, 3, 8, 19}[rng.IntN(7)] }
	for name, c := range map[string]struct {
		model   tm.Model
		cfg     runtime.ModelConfig
		request func(rng *rand.Rand) tensor.List
	}{
		"padded": {attentionModel(), runtime.ModelConfig{MaxBatch: 8, PadAxis: "length"}, func(rng *rand.Rand) tensor.List {
			request := attentionRequest(rng.Uint64(), rows(rng), 1+rng.IntN(8), 1)
			mask := elementsOf[int64](t, request[1])
			for i := range mask {
				mask[i] = min(1, rng.Int64N(3))
			}
			return request
		}},
		"recurrent": {statefulModel(), statefulConfig(runtime.BatchAuto), func(rng *rand.Rand) tensor.List {
			return statefulRequest(rng.Uint64(), rows(rng), float32(rng.IntN(2)), rng.Uint64N(2))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m, plain := load(t, c.model, c.cfg)
			var callers errgroup.Group
			for caller := range uint64(24) {
				callers.Go(func() error {
					rng := rand.New(rand.NewPCG(caller, 1))
					for range 20 {
						request := c.request(rng)
						want, err := plain.Run(request...)
						if err != nil {
							return err
						}
						var got tensor.List
						if caller%2 == 0 {
							got, err = m.Infer(t.Context(), request...)
						} else {
							got = zerosLike(want)
							err = m.InferInto(t.Context(), got, request...)
						}
						if err = cmp.Or(err, orttest.Compare(got, want, 1e-5, 1e-4)); err != nil {
							return fmt.Errorf("%v: %w", request, err)
						}
					}
					return nil
				})
			}
			succeeds(t, callers.Wait())
		})
	}
}
