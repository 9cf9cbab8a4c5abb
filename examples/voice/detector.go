package main

import (
	"context"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	sampleRate     = 16000
	chunkSamples   = 512
	overlapSamples = 64 // Silero wants the end of the last chunk before each new one.
)

// modelConfig names the state, and shows a valid step, since the model fails on guessed
// ones. The rate is a scalar, so streams of one rate share it.
func modelConfig() runtime.ModelConfig {
	return runtime.ModelConfig{State: map[string]string{"state": "stateN"}, Example: newDetector(nil).inputs}
}

// detector listens to one stream. Its sequence keeps the model's state.
type detector struct {
	sequence *runtime.Sequence
	window   []float32
	inputs   tensor.List // the first is a view of window
}

func newDetector(sequence *runtime.Sequence) *detector {
	window := make([]float32, overlapSamples+chunkSamples)
	return &detector{sequence, window, tensor.List{tensor.New("input", window, 1, len(window)), tensor.New("sr", []int64{sampleRate})}}
}

// hear returns the probability that the stream's next chunk is speech.
func (d *detector) hear(ctx context.Context, chunk []float32) (float32, error) {
	copy(d.window, d.window[chunkSamples:])
	copy(d.window[overlapSamples:], chunk)
	outputs, err := d.sequence.Step(ctx, d.inputs...)
	if err != nil {
		return 0, err
	}
	speech, err := tensor.Data[float32](outputs.Get("output"))
	if err != nil {
		return 0, err
	}
	return speech[0], nil
}
