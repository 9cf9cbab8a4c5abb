package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// lstm takes one frame of 4, and has its state's rows on the second axis.
func lstm() (testmodel.Model, runtime.ModelConfig) {
	state := func(name string) tensor.Spec { return testmodel.Spec(name, tensor.Float32, 1, "batch", 8) }
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:       []tensor.Spec{testmodel.Spec("x", tensor.Float32, "batch", 4), state("h"), state("c")},
		Outputs:      []tensor.Spec{state("next_h"), testmodel.Spec("y", tensor.Float32, "batch", 8), state("next_c")},
		Initializers: []tensor.Tensor{testmodel.Random(1, "w", 1, 32, 4), testmodel.Random(2, "r", 1, 32, 8), tensor.New("first", []int64{0}, 1)},
		Nodes: []testmodel.Node{
			testmodel.Op("Unsqueeze", "x first", "frames"),
			testmodel.Op("LSTM", "frames w r _ _ h c", "_ next_h next_c", testmodel.Int("hidden_size", 8)),
			testmodel.Op("Squeeze", "next_h first", "y"),
		},
	}}, runtime.ModelConfig{State: map[string]string{"h": "next_h", "c": "next_c"}}
}

// listen steps one sequence of the LSTM, and hauls the state through plain ORT beside it.
func listen(ctx context.Context, m *runtime.Model, plain *orttest.PlainSession, random *rand.Rand, steps int) error {
	s, err := m.OpenSequence(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	h, c := tensor.Zeros("h", tensor.Float32, 1, 1, 8), tensor.Zeros("c", tensor.Float32, 1, 1, 8)
	for range steps {
		x := testmodel.Random(random.Uint64(), "x", 1, 4)
		hurried, stop := context.WithTimeout(ctx, time.Duration(1+random.IntN(4)*1_000_000)*20*time.Microsecond)
		got, err := s.Step(hurried, x.WithName(""))
		stop()
		if errors.Is(err, context.DeadlineExceeded) {
			continue
		}
		want, plainErr := plain.Run(x, h, c)
		if err := errors.Join(err, plainErr); err != nil {
			return err
		}
		if err := orttest.Compare(got, tensor.List{want.Get("y")}, 1e-4, 1e-4); err != nil {
			return err
		}
		h, c = want.Get("next_h").WithName("h"), want.Get("next_c").WithName("c")
		time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
	}
	return nil
}

func TestPropertyAFixedStateIsCarriedAsOnPlainORT(t *testing.T) {
	model, cfg := lstm()
	for seed, outputs := range [][]string{nil, {"y"}} {
		cfg.Outputs = outputs
		m, plain := load(t, model, cfg)
		var streams errgroup.Group
		for stream := range 64 {
			streams.Go(func() error {
				return listen(t.Context(), m, plain, rand.New(rand.NewPCG(uint64(seed), uint64(stream))), 30)
			})
		}
		must(t, streams.Wait())
		if stats := m.Stats(); stats.Rows <= stats.Runs {
			t.Errorf("%d steps took %d runs: %s", stats.Rows, stats.Runs, stats.Reason)
		}
	}
}

func TestMistakesAboutTheStateNameTheCure(t *testing.T) {
	model, cfg := lstm()
	path, rt := model.Write(t), open(t)
	for want, state := range map[string]map[string]string{`no input "k"`: {"k": "next_h"}, `no output "next"`: {"h": "next"}} {
		if _, err := rt.Load(t.Context(), path, runtime.ModelConfig{State: state}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	stateless, err := rt.Load(t.Context(), path, runtime.ModelConfig{})
	must(t, err)
	if _, err := stateless.OpenSequence(t.Context()); !errors.Is(err, runtime.ErrInvalidInput) || !strings.Contains(err.Error(), "ModelConfig.State") {
		t.Errorf("a model with no state: %v", err)
	}

	cfg.MaxSequences, cfg.RejectWhenFull = 1, true
	m, err := rt.Load(t.Context(), path, cfg)
	must(t, err)
	s, err := m.OpenSequence(t.Context())
	must(t, err)
	if _, err := s.Step(t.Context(), testmodel.Random(1, "x", 1, 4), testmodel.Random(1, "h", 1, 1, 8)); !strings.Contains(fmt.Sprint(err), "leave it out") {
		t.Errorf("a step that brings its state: %v", err)
	}
	if _, err := m.OpenSequence(t.Context()); !errors.Is(err, runtime.ErrQueueFull) {
		t.Errorf("a second sequence: %v", err)
	}
	must(t, s.Close())
	_, err = m.OpenSequence(t.Context())
	must(t, err)
}

// history appends each frame to its state, and counts the frames in that. The shapes are those of a frame and of the state.
func history(frame, state []any, axis int) testmodel.Model {
	return testmodel.Model{Graph: testmodel.Graph{
		Inputs:  []tensor.Spec{testmodel.Spec("x", tensor.Float32, frame...), testmodel.Spec("seen", tensor.Float32, state...)},
		Outputs: []tensor.Spec{testmodel.Spec("count", tensor.Int64), {Name: "next", Type: tensor.Float32, AnyRank: true}},
		Nodes:   []testmodel.Node{testmodel.Op("Concat", "seen x", "next", testmodel.Int("axis", axis)), testmodel.Op("Size", "next", "count")},
	}}
}

func TestAStateThatGrowsStartsEmpty(t *testing.T) {
	frame, rt := tensor.Zeros("x", tensor.Float32, 1, 1), open(t)
	for name, c := range map[string]struct {
		model   testmodel.Model
		cfg     runtime.ModelConfig
		refusal string
	}{
		"rows first":          {model: history([]any{"batch", 1}, []any{"batch", "time"}, 1)},
		"rows second":         {model: history([]any{1, "batch"}, []any{"time", "batch"}, 0)},
		"one row":             {model: history([]any{1, 1}, []any{1, "time"}, 1), refusal: "BatchAxes"},
		"one row, named":      {model: history([]any{1, 1}, []any{1, "time"}, 1), cfg: runtime.ModelConfig{BatchAxes: map[string]int{"seen": 0}}},
		"one row, by example": {model: history([]any{1, 1}, []any{1, "time"}, 1), cfg: runtime.ModelConfig{Example: tensor.List{frame, tensor.Zeros("seen", tensor.Float32, 1, 0)}}},
	} {
		c.cfg.State = map[string]string{"seen": "next"}
		m, err := rt.Load(t.Context(), c.model.Write(t), c.cfg)
		if err != nil || c.refusal != "" {
			if c.refusal == "" || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("%s: %v", name, err)
			}
			continue
		}
		s, err := m.OpenSequence(t.Context())
		must(t, err)
		for frames := range int64(2) {
			got, err := s.Step(t.Context(), frame)
			if count, _ := tensor.Data[int64](got.Get("count")); !slices.Equal(count, []int64{frames + 1}) {
				t.Errorf("%s: after %d frames the state holds %v: %v", name, frames+1, count, err)
			}
		}
	}
}

func TestAnExampleOfSeveralRowsNeedNotHoldTheState(t *testing.T) {
	model, cfg := lstm()
	cfg.Example = tensor.List{testmodel.Random(1, "x", 3, 4)}
	m, plain := load(t, model, cfg)
	must(t, listen(t.Context(), m, plain, rand.New(rand.NewPCG(1, 2)), 3))
	if stats := m.Stats(); !stats.Batched {
		t.Error(stats.Reason)
	}
}

func TestAStepThatWaitsForTheOneBeforeEndsWithItsContext(t *testing.T) {
	model, cfg := lstm()
	running, finish := make(chan struct{}), make(chan struct{})
	m, _ := load(t, model, beforeEachRun(cfg, func() error {
		close(running)
		<-finish
		return nil
	}))
	s, err := m.OpenSequence(t.Context())
	must(t, err)
	x, first := testmodel.Random(1, "x", 1, 4), errgroup.Group{}
	first.Go(func() error {
		_, err := s.Step(t.Context(), x)
		return err
	})
	<-running
	hurried, stop := context.WithTimeout(t.Context(), time.Millisecond)
	defer stop()
	if _, err := s.Step(hurried, x); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the second step got %v", err)
	}
	close(finish)
	must(t, first.Wait())
}
