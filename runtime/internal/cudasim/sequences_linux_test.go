package cudasim_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// eachSequence has six callers take sequences through steps, on two lanes and through a reload.
func (s served) eachSequence(t *testing.T, steps func(*runtime.Sequence, *rand.Rand) error) {
	t.Helper()
	var group errgroup.Group
	for caller := range uint64(6) {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(caller, 0))
			for range 3 {
				sequence, err := s.OpenSequence(t.Context())
				if err != nil {
					return err
				}
				if err := errors.Join(steps(sequence, random), sequence.Close()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error { return s.Reload(t.Context(), s.path) })
	succeeds(t, group.Wait())
}

// halved converts a model that casts nothing to float32.
func halved(m tm.Model) tm.Model {
	for _, specs := range [][]tensor.Spec{m.Inputs, m.Outputs} {
		for i := range specs {
			if specs[i].Type == tensor.Float32 {
				specs[i].Type = tensor.Float16
			}
		}
	}
	for i, t := range m.Initializers {
		if t.Type() == tensor.Float32 {
			m.Initializers[i] = tm.Half(t)
		}
	}
	return m
}

func TestDecodersAgreeWithTheCPU(t *testing.T) {
	concatenating, fused := tm.Decoder{Context: 256}, tm.Decoder{Context: 256, Fused: true}
	for name, c := range map[string]struct {
		decoder   tm.Decoder
		model     tm.Model
		tolerance float64
	}{
		"concatenating": {concatenating, concatenating.Model(), 1e-3},
		"fused":         {fused, fused.Model(), 1e-3},
		// CUDA has GroupQueryAttention only in 16 bits.
		"fused float16": {fused, halved(fused.Model()), 0.15},
	} {
		t.Run(name, func(t *testing.T) {
			audit(t)
			s := serve(t, c.model, runtime.ModelConfig{}, gpu)
			// The reference is the float32 model on the CPU, given every token so far and no cache.
			plain := orttest.Plain(t, c.decoder.Model().Write(t))
			s.eachSequence(t, func(sequence *runtime.Sequence, random *rand.Rand) error {
				var ids []int64
				for step := range 8 {
					known, added := len(ids), 1
					if step%4 == 0 {
						added += random.IntN(20)
					}
					for range added {
						ids = append(ids, random.Int64N(tm.DecoderVocabulary-1))
					}
					if err := checkStep(t.Context(), sequence, plain, c.decoder.Prompt(ids), ids[known:], c.tolerance); err != nil {
						return fmt.Errorf("after %d tokens: %w", len(ids), err)
					}
				}
				if _, err := sequence.Step(t.Context(), tensor.New("input_ids", []int64{tm.DecoderVocabulary}, 1, 1)); !errors.Is(err, runtime.ErrRunFailed) {
					return fmt.Errorf("a token beyond the vocabulary gave: %w", err)
				}
				return nil
			})
		})
	}
}

func checkStep(ctx context.Context, sequence *runtime.Sequence, plain *orttest.PlainSession, whole tensor.List, added []int64, tolerance float64) error {
	got, err := sequence.Step(ctx, tensor.New("input_ids", added, 1, len(added)))
	all, plainErr := plain.Run(whole...)
	if err := errors.Join(err, plainErr); err != nil {
		return err
	}
	logits, _ := tensor.Data[float32](all.Get("logits"))
	want := tensor.New("logits", logits[len(logits)-tm.DecoderVocabulary:], 1, 1, tm.DecoderVocabulary)
	if got[0].Type() == tensor.Float16 {
		want = tm.Half(want)
	}
	return orttest.Compare(got, tensor.List{want}, tolerance, 1e-3)
}

func TestFixedStateAgreesWithTheCPU(t *testing.T) {
	audit(t)
	state := func(name string) tensor.Spec { return floats(name, 1, "batch", 8) }
	model := graph([]tensor.Spec{floats("x", 1, "batch", 4), state("h")}, []tensor.Spec{state("y"), state("next_h")},
		tm.Op("GRU", "x w r _ _ h", "_ next_h", tm.Int("hidden_size", 8), tm.Int("linear_before_reset", 1)), tm.Op("Neg", "next_h", "y"))
	model.Initializers = tensor.List{tm.Random(1, "w", 1, 24, 4), tm.Random(2, "r", 1, 24, 8)}
	s := serve(t, model, runtime.ModelConfig{State: map[string]string{"h": "next_h"}, BatchAxes: map[string]int{"x": 1}}, gpu)
	s.eachSequence(t, func(sequence *runtime.Sequence, random *rand.Rand) error {
		h := tensor.Zeros("h", tensor.Float32, 1, 1, 8)
		for range 10 {
			x := tm.Random(random.Uint64(), "x", 1, 1, 4)
			got, err := sequence.Step(t.Context(), x)
			want, plainErr := s.plain.Run(x, h)
			if err := errors.Join(err, plainErr); err != nil {
				return err
			}
			if err := orttest.Compare(got, want[:1], 1e-4, 1e-3); err != nil {
				return err
			}
			h = want[1].WithName("h")
		}
		return nil
	})
	if stats := s.Stats(); !stats.Batched {
		t.Error(stats.Reason)
	}
}
