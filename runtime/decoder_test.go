package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/executor"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const nanToken = testmodel.DecoderVocabulary - 1

func eachDecoder(t *testing.T, context int, test func(*testing.T, testmodel.Decoder)) {
	t.Helper()
	t.Run("fused", func(t *testing.T) { test(t, testmodel.Decoder{Context: context, Fused: true}) })
	t.Run("concatenating", func(t *testing.T) { test(t, testmodel.Decoder{Context: context}) })
}

// generation is a sequence, and the tokens that plain ORT needs to give the same logits with no cache.
type generation struct {
	*runtime.Sequence
	decoder testmodel.Decoder
	plain   *orttest.PlainSession
	ids     []int64
}

func generate(t testing.TB, m *runtime.Model, d testmodel.Decoder, plain *orttest.PlainSession) *generation {
	t.Helper()
	s, err := m.OpenSequence(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return &generation{Sequence: s, decoder: d, plain: plain}
}

// step returns the step's error, or how its logits differ from plain ORT's.
func (g *generation) step(ctx context.Context, ids ...int64) error {
	got, err := g.Step(ctx, tensor.New("input_ids", ids, 1, len(ids)))
	if err != nil {
		return err
	}
	g.ids = append(g.ids, ids...)
	if slices.Contains(g.ids, nanToken) {
		return nil
	}
	all, err := g.plain.Run(g.decoder.Prompt(g.ids)...)
	if err != nil {
		return fmt.Errorf("plain ORT: %w", err)
	}
	logits, _ := tensor.Data[float32](all.Get("logits"))
	want := tensor.New("logits", logits[len(logits)-testmodel.DecoderVocabulary:], 1, 1, testmodel.DecoderVocabulary)
	if err := orttest.Compare(got, tensor.List{want}, 1e-3, 1e-3); err != nil {
		return fmt.Errorf("after %d tokens: %w", len(g.ids), err)
	}
	return nil
}

func tokens(random *rand.Rand, n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = random.Int64N(nanToken)
	}
	return ids
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// converse runs sequences one after another, which join, pause, fail, are cancelled and leave at random.
func converse(ctx context.Context, m *runtime.Model, d testmodel.Decoder, plain *orttest.PlainSession, random *rand.Rand, sequences int) error {
	for range sequences {
		s, err := m.OpenSequence(ctx)
		if err != nil {
			return err
		}
		g := &generation{Sequence: s, decoder: d, plain: plain}
		for steps := 1 + random.IntN(20); steps > 0 && err == nil; steps-- {
			ids := tokens(random, 1)
			switch roll := random.IntN(100); {
			case roll < 1 && len(g.ids) < 100:
				ids = tokens(random, 500) // Into the next class of lengths, or nearly.
			case roll < 12:
				ids = tokens(random, 1+random.IntN(40))
			case roll < 15:
				ids[0] = nanToken
			case roll < 20:
				if g.step(ctx, append(tokens(random, random.IntN(3)), 1000)...) == nil {
					return errors.New("a token beyond the vocabulary was taken")
				}
			case roll < 30:
				hurried, stop := context.WithTimeout(ctx, time.Duration(random.IntN(300))*time.Microsecond)
				if err = g.step(hurried, tokens(random, 1+random.IntN(2)*30)...); errors.Is(err, context.DeadlineExceeded) {
					err = nil
				}
				stop()
			case roll < 40:
				time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
			}
			if err == nil {
				err = g.step(ctx, ids...)
			}
		}
		if err = errors.Join(err, g.Close()); err != nil {
			return err
		}
	}
	return nil
}

func TestPropertySequencesGetWhatPlainORTGivesThemAlone(t *testing.T) {
	eachDecoder(t, 2048, func(t *testing.T, d testmodel.Decoder) {
		for seed, cfg := range []runtime.ModelConfig{{}, {Lanes: 3, MaxBatch: 5}, {Batching: runtime.BatchOff}} {
			m, plain := load(t, d.Model(), cfg)
			before, callers := m.Stats().ArenaBytesInUse, errgroup.Group{}
			for caller := range 12 {
				callers.Go(func() error {
					return converse(t.Context(), m, d, plain, rand.New(rand.NewPCG(uint64(seed), uint64(caller))), 4)
				})
			}
			must(t, callers.Wait())
			stats, shares := m.Stats(), cfg.Batching != runtime.BatchOff
			if stats.Batched != shares || stats.Rows > stats.Runs != shares {
				t.Errorf("with setting %d: %d steps took %d runs: %s", seed, stats.Rows, stats.Runs, stats.Reason)
			}
			must(t, m.Close())
			if after := m.Stats().ArenaBytesInUse; after > before {
				t.Errorf("the arena has %d bytes in use after all sequences, and had %d before", after, before)
			}
		}
	})
}

// watchedLane sees what an executor does with caches.
type watchedLane struct {
	executor.Lane
	allocated, moved, logits, longest *atomic.Int64
}

func (l watchedLane) NewMemory(size int) (*lane.Memory, error) {
	l.allocated.Add(int64(size))
	return l.Lane.NewMemory(size)
}

func (l watchedLane) Transfer(transfers []lane.Transfer) error {
	for _, t := range transfers {
		l.moved.Add(int64(t.Size))
	}
	return l.Lane.Transfer(transfers)
}

func (l watchedLane) RunResident(ctx context.Context, run lane.ResidentRun) error {
	l.longest.Store(max(l.longest.Load(), int64(run.Inputs.Get("input_ids").Dim(1))))
	read := run.Read
	run.Read = func(logits tensor.Tensor) error {
		l.logits.Store(max(l.logits.Load(), int64(logits.Dim(1))))
		return read(logits)
	}
	return l.Lane.RunResident(ctx, run)
}

func watch(cfg runtime.ModelConfig) (runtime.ModelConfig, watchedLane) {
	w := watchedLane{nil, new(atomic.Int64), new(atomic.Int64), new(atomic.Int64), new(atomic.Int64)}
	return runtime.WrapLanes(cfg, func(l executor.Lane) executor.Lane { return watchedLane{l, w.allocated, w.moved, w.logits, w.longest} }), w
}

func TestSharedStepsNeitherCopyNorAllocateAFusedCache(t *testing.T) {
	const count = 4
	d, random := testmodel.Decoder{Context: 64, Fused: true}, rand.New(rand.NewPCG(1, 2))
	cfg, watched := watch(runtime.ModelConfig{MaxBatch: count, MaxDelay: time.Minute})
	m, plain := load(t, d.Model(), cfg)
	var all []*generation
	for i := range count {
		all = append(all, generate(t, m, d, plain))
		must(t, all[i].step(t.Context(), tokens(random, 2+5*i)...))
	}
	watched.allocated.Store(0)
	watched.moved.Store(0)
	before := m.Stats().Runs
	for token := range int64(20) {
		var steps errgroup.Group
		for _, g := range all {
			steps.Go(func() error { return g.step(t.Context(), token) })
		}
		must(t, steps.Wait())
	}
	if runs := m.Stats().Runs - before; runs != 20 || watched.allocated.Load() != 0 || watched.moved.Load() != 0 {
		t.Errorf("20 steps of each took %d runs, allocated %d bytes and moved %d", runs, watched.allocated.Load(), watched.moved.Load())
	}
}

func TestALongPromptRunsInPiecesAndComputesOnlyItsLastLogits(t *testing.T) {
	eachDecoder(t, 2048, func(t *testing.T, d testmodel.Decoder) {
		cfg, watched := watch(runtime.ModelConfig{})
		m, plain := load(t, d.Model(), cfg)
		ids := tokens(rand.New(rand.NewPCG(1, 2)), 2000)
		must(t, generate(t, m, d, plain).step(t.Context(), ids...))
		if watched.longest.Load() > 512 || watched.logits.Load() != 1 {
			t.Errorf("a run took %d tokens, and one gave logits for %d", watched.longest.Load(), watched.logits.Load())
		}
		// Requests that bring their own cache still get every position's.
		got, err := m.Infer(t.Context(), d.Prompt(ids[:5])...)
		must(t, err)
		must(t, agreesWithPlain(plain, got, d.Prompt(ids[:5])...))
		if len(m.Inputs()) != len(d.Model().Inputs) {
			t.Errorf("the inputs are %v", m.Inputs())
		}
	})
}

func TestARowShowsNothingOfItsLastOwner(t *testing.T) {
	eachDecoder(t, 64, func(t *testing.T, d testmodel.Decoder) {
		m, plain := load(t, d.Model(), runtime.ModelConfig{MaxBatch: 2, MaxDelay: time.Minute})
		long, poisoned := generate(t, m, d, plain), generate(t, m, d, plain)
		must(t, long.step(t.Context(), tokens(rand.New(rand.NewPCG(1, 2)), 40)...))
		must(t, poisoned.step(t.Context(), slices.Repeat([]int64{nanToken}, 40)...))
		must(t, poisoned.Close())
		next := generate(t, m, d, plain)
		must(t, next.step(t.Context(), 1, 2))
		var steps errgroup.Group
		steps.Go(func() error { return long.step(t.Context(), 3) })
		steps.Go(func() error { return next.step(t.Context(), 4) })
		must(t, steps.Wait())
	})
}

func TestStepsThatAreRefusedLeaveTheSequenceAsItWas(t *testing.T) {
	eachDecoder(t, 16, func(t *testing.T, d testmodel.Decoder) {
		m, plain := load(t, d.Model(), runtime.ModelConfig{})
		if info, ok := m.Decoder(); !ok || info != (runtime.DecoderInfo{ContextLength: 16, TokenBytes: 2 * 2 * 32 * 4, InPlace: d.Fused}) {
			t.Errorf("the decoder is %+v", info)
		}
		g := generate(t, m, d, plain)
		must(t, g.step(t.Context(), 1, 2, 3))
		for want, inputs := range map[string]tensor.List{
			"takes only":           d.Prompt([]int64{1}),
			"at least one token":   {tensor.New("input_ids", []int64{}, 1, 0)},
			"got int64[2 1]":       {tensor.New("input_ids", []int64{1, 2}, 2, 1)},
			"got float32[1 1]":     {tensor.New("input_ids", []float32{1}, 1, 1)},
			"context length of 16": {tensor.New("input_ids", make([]int64, 14), 1, 14)},
		} {
			_, err := g.Step(t.Context(), inputs...)
			if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, runtime.ErrTooLarge) == errors.Is(err, runtime.ErrInvalidInput) {
				t.Errorf("want %q, got %v", want, err)
			}
		}
		must(t, g.step(t.Context(), make([]int64, 12)...))
		must(t, g.step(t.Context(), 5))
		if err := g.step(t.Context(), 5); !errors.Is(err, runtime.ErrTooLarge) {
			t.Errorf("the 17th token got %v", err)
		}
	})
}

func TestDecodersThatDependOnTheirCompanyAreNotBatched(t *testing.T) {
	inserted := func(value string, nodes ...testmodel.Node) testmodel.Model {
		m := testmodel.Decoder{Context: 64}.Model()
		at := slices.IndexFunc(m.Nodes, func(n testmodel.Node) bool { return n.Outputs[0] == value })
		m.Nodes[at].Outputs = []string{"before"}
		m.Nodes = slices.Insert(m.Nodes, at+1, nodes...)
		return m
	}
	toFloat := testmodel.Int("to", int(tensor.Float32))
	byTable := inserted("bias", testmodel.Op("Unsqueeze", "keys list1", "tuples"), testmodel.Op("GatherND", "table tuples", "by_place"), testmodel.Op("Add", "before by_place", "bias"))
	byTable.Initializers = append(byTable.Initializers, testmodel.Random(1, "table", 64))
	// Copies of a cache are padded on the left, and GroupQueryAttention reads from there.
	copied := testmodel.Decoder{Context: 64, Fused: true}.Model()
	copied.Nodes = append(copied.Nodes, testmodel.Op("Shape", "present.0.key", "measured"))
	for name, model := range map[string]testmodel.Model{
		"a table by the key's place": byTable,
		"fused attention on copies":  copied,
		"a bias by the key's place":  inserted("bias", testmodel.Op("Cast", "keys", "places", toFloat), testmodel.Op("Mul", "places places", "squares"), testmodel.Op("Add", "before squares", "bias")),
		"a scale by the length":      inserted("x0", testmodel.Op("Cast", "total", "length", toFloat), testmodel.Op("Div", "before length", "x0")),
		"a mean over the rows":       inserted("x0", testmodel.Op("ReduceMean", "before list0", "mean"), testmodel.Op("Add", "before mean", "x0")),
		"no use of the mask":         inserted("seen", testmodel.Op("Identity", "causal", "seen")),
		"a sum along the cache":      inserted("weights0", testmodel.Op("Add", "scalar1 scalar2", "three"), testmodel.Op("CumSum", "before three", "weights0")),
	} {
		m, _ := load(t, model, runtime.ModelConfig{})
		if stats := m.Stats(); stats.Batched || strings.Contains(stats.Reason, "probe") {
			t.Errorf("the proof passed %s: %q", name, stats.Reason)
		}
	}

	// One that is refused still has sequences.
	d := testmodel.Decoder{Context: 64, Window: 4}
	m, plain := load(t, d.Model(), runtime.ModelConfig{})
	g := generate(t, m, d, plain)
	must(t, errors.Join(g.step(t.Context(), 1, 2, 3, 4, 5, 6), g.step(t.Context(), 7)))
	if m.Stats().Batched {
		t.Error("attention within a window was batched")
	}
}

func TestNoPaddingKeepsOnlyCopiedCachesApart(t *testing.T) {
	eachDecoder(t, 16, func(t *testing.T, d testmodel.Decoder) {
		m, _ := load(t, d.Model(), runtime.ModelConfig{NoPadding: true})
		if stats := m.Stats(); stats.Batched != d.Fused {
			t.Errorf("batched: %v, because: %s", stats.Batched, stats.Reason)
		}
	})
}

func TestTheProbeCatchesADecoderThatTheUserVouchedFor(t *testing.T) {
	model := testmodel.Decoder{Context: 64}.Model()
	at := slices.IndexFunc(model.Nodes, func(n testmodel.Node) bool { return n.Outputs[0] == "seen" })
	model.Nodes[at] = testmodel.Op("Identity", "causal", "seen")
	m, _ := load(t, model, runtime.ModelConfig{Batching: runtime.BatchOn})
	if stats := m.Stats(); stats.Batched || !strings.Contains(stats.Reason, "probe") {
		t.Errorf("a decoder that ignores its mask: %+v", stats)
	}
}

func TestAPromptWhoseTokensSeeLaterOnesRunsWhole(t *testing.T) {
	d := testmodel.Decoder{Context: 2048}
	model := d.Model()
	at := slices.IndexFunc(model.Nodes, func(n testmodel.Node) bool { return n.Outputs[0] == "seen" })
	model.Nodes[at] = testmodel.Op("Identity", "real_keys", "seen")
	m, plain := load(t, model, runtime.ModelConfig{})
	must(t, generate(t, m, d, plain).step(t.Context(), tokens(rand.New(rand.NewPCG(1, 2)), 500)...))
	if runs := m.Stats().Runs; runs != 1 {
		t.Errorf("the prompt took %d runs", runs)
	}
}

func TestOpenSequencesGoOnWhenTheMemoryIsFull(t *testing.T) {
	eachDecoder(t, 4096, func(t *testing.T, d testmodel.Decoder) {
		const arenaCap, claim = 16 << 20, 512 * 512
		path := d.Model().Write(t)
		rt := open(t, device.Config{Arena: alloc.Arena{MaxBytes: arenaCap}})
		m, err := rt.Load(t.Context(), path, runtime.ModelConfig{RejectWhenFull: true})
		must(t, err)
		plain, random := orttest.Plain(t, path), rand.New(rand.NewPCG(1, 2))
		var all []*generation
		for range arenaCap / 4 / claim {
			all = append(all, generate(t, m, d, plain))
		}
		if _, err := m.OpenSequence(t.Context()); !errors.Is(err, runtime.ErrQueueFull) {
			t.Fatalf("one more sequence got %v", err)
		}
		if err := all[0].step(t.Context(), tokens(random, 600)...); !errors.Is(err, runtime.ErrQueueFull) {
			t.Fatalf("a new sequence's long prompt got %v", err)
		}
		for _, n := range []int{300, 1, 300, 1} {
			for _, g := range all {
				must(t, g.step(t.Context(), tokens(random, n)...))
			}
		}
		for _, g := range all {
			must(t, g.Close())
		}
		if held := m.Stats().ArenaBytesInUse; held > 1<<20 {
			t.Errorf("%d bytes are in use with no sequence", held)
		}
		must(t, generate(t, m, d, plain).step(t.Context(), 1))
	})
}

// narrowLane runs out of memory on more than two tokens.
type narrowLane struct{ executor.Lane }

func (l narrowLane) RunResident(ctx context.Context, run lane.ResidentRun) error {
	if run.Inputs.Get("input_ids").Dim(1) > 2 {
		return lane.ErrOutOfMemory
	}
	return l.Lane.RunResident(ctx, run)
}

func TestAPromptRunsInPiecesThatFitTheMemory(t *testing.T) {
	eachDecoder(t, 64, func(t *testing.T, d testmodel.Decoder) {
		m, plain := load(t, d.Model(), runtime.WrapLanes(runtime.ModelConfig{}, func(l executor.Lane) executor.Lane { return narrowLane{l} }))
		g := generate(t, m, d, plain)
		must(t, g.step(t.Context(), 1))
		must(t, g.step(t.Context(), tokens(rand.New(rand.NewPCG(1, 2)), 40)...))
	})
}

// unsteadyLane has no more than limit bytes in one piece, and can be made to panic after a run.
type unsteadyLane struct {
	executor.Lane
	limit  int
	panics *atomic.Bool
}

func (l unsteadyLane) NewMemory(size int) (*lane.Memory, error) {
	if size > l.limit {
		return nil, lane.ErrOutOfMemory
	}
	return l.Lane.NewMemory(size)
}

func (l unsteadyLane) RunResident(ctx context.Context, run lane.ResidentRun) error {
	err := l.Lane.RunResident(ctx, run)
	if l.panics.Swap(false) {
		panic("after the cache was written")
	}
	return err
}

func TestSequencesOutliveABlockThatCannotGrowAndALaneThatPanics(t *testing.T) {
	eachDecoder(t, 512, func(t *testing.T, d testmodel.Decoder) {
		var panics atomic.Bool
		const oneLongCache = 256 * 512
		m, plain := load(t, d.Model(), runtime.WrapLanes(runtime.ModelConfig{}, func(l executor.Lane) executor.Lane {
			return unsteadyLane{l, 2 * oneLongCache, &panics}
		}))
		all, random := make([]*generation, 4), rand.New(rand.NewPCG(1, 2))
		for i := range all {
			all[i] = generate(t, m, d, plain)
			must(t, all[i].step(t.Context(), tokens(random, 10)...))
		}
		for _, g := range all {
			must(t, g.step(t.Context(), tokens(random, 200)...))
			panics.Store(true)
			if err := g.step(t.Context(), nanToken, nanToken); !errors.Is(err, runtime.ErrUnavailable) {
				t.Fatalf("the step on a lane that panicked got %v", err)
			}
			must(t, g.step(t.Context(), 1))
		}
	})
}

func TestASequenceKeepsItsVersionUntilItOrTheModelIsClosed(t *testing.T) {
	eachDecoder(t, 64, func(t *testing.T, d testmodel.Decoder) {
		m, plain := load(t, d.Model(), runtime.ModelConfig{MaxSequences: 3})
		first, second := generate(t, m, d, plain), generate(t, m, d, plain)
		must(t, first.step(t.Context(), 1, 2))
		d.Seed = 1000
		path := d.Model().Write(t)
		must(t, m.Reload(t.Context(), path))
		third := generate(t, m, d, orttest.Plain(t, path))
		must(t, errors.Join(first.step(t.Context(), 3), second.step(t.Context(), 4), third.step(t.Context(), 5), first.Close(), second.step(t.Context(), 6)))

		generate(t, m, d, nil)
		waiting := make(chan error)
		go func() {
			_, err := m.OpenSequence(t.Context())
			waiting <- err
		}()
		must(t, m.Close())
		for _, err := range []error{<-waiting, first.step(t.Context(), 1), second.step(t.Context(), 1), third.step(t.Context(), 1)} {
			if !errors.Is(err, runtime.ErrClosed) {
				t.Errorf("after Close: %v", err)
			}
		}
	})
}
