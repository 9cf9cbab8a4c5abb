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
	stateWidth     = 128
)

// modelConfig says where the state has its rows, and shows a valid request, since the
// model fails on guessed ones. The rate is a scalar, so streams of one rate share it.
func modelConfig() runtime.ModelConfig {
	return runtime.ModelConfig{
		BatchAxes: map[string]int{"state": 1, "stateN": 1},
		Example:   newDetector(nil).inputs(),
	}
}

// detector is one stream's memory.
type detector struct {
	model       *runtime.Model
	window      []float32
	state, next []float32
	rate        []int64
	speech      []float32
}

func newDetector(model *runtime.Model) *detector {
	return &detector{
		model: model, window: make([]float32, overlapSamples+chunkSamples),
		state: make([]float32, 2*stateWidth), next: make([]float32, 2*stateWidth),
		rate: []int64{sampleRate}, speech: make([]float32, 1),
	}
}

func (d *detector) inputs() tensor.List {
	return tensor.List{
		tensor.New("input", d.window, 1, len(d.window)),
		tensor.New("state", d.state, 2, 1, stateWidth),
		tensor.New("sr", d.rate),
	}
}

// hear returns the probability that the stream's next chunk is speech.
func (d *detector) hear(ctx context.Context, chunk []float32) (float32, error) {
	copy(d.window, d.window[chunkSamples:])
	copy(d.window[overlapSamples:], chunk)
	outputs := tensor.List{tensor.New("output", d.speech, 1, 1), tensor.New("stateN", d.next, 2, 1, stateWidth)}
	if err := d.model.InferInto(ctx, outputs, d.inputs()...); err != nil {
		return 0, err
	}
	d.state, d.next = d.next, d.state // An output may not overlap an input, so two buffers take turns.
	return d.speech[0], nil
}
