package main

import (
	"context"
	"iter"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

type ortlaneServer struct {
	*model
	loaded *runtime.Model
}

func (m *model) loadOrtlane(ctx context.Context, cfg runtime.ModelConfig) (ortlaneServer, error) {
	cfg.PadAxis = m.padAxis
	loaded, err := m.bench.runtime.Load(ctx, m.Path, cfg)
	return ortlaneServer{m, loaded}, err
}

func (m *model) openOrtlane(cfg runtime.ModelConfig) opener {
	return func(ctx context.Context) (player, error) {
		served, err := m.loadOrtlane(ctx, cfg)
		p := m.drive(served)
		return player{close: p.close, play: func(ctx context.Context, t turn) (sample, error) {
			before := served.loaded.Stats()
			s, err := p.play(ctx, t)
			after := served.loaded.Stats()
			s.MeanBatch = runtime.Stats{Rows: after.Rows - before.Rows, Runs: after.Runs - before.Runs}.MeanBatch()
			return s, err
		}}, err
	}
}

func (s ortlaneServer) call(ctx context.Context, request int, keep bool) ([]float32, error) {
	outputs, err := s.loaded.Infer(ctx, s.Request(request)...)
	if err != nil || !keep {
		return nil, err
	}
	return tensor.Data[float32](outputs[0])
}

func (s ortlaneServer) infer(ctx context.Context, row []float32) ([]float32, error) {
	outputs, err := s.loaded.Infer(ctx, tensor.New("", row, 1, len(row)))
	if err != nil {
		return nil, err
	}
	return tensor.Data[float32](outputs[0])
}

func (m *model) streamRequest(i int) runtime.Request[int] {
	return runtime.Request[int]{Tag: i, Inputs: m.Request(i)}
}

func (s ortlaneServer) results(requests iter.Seq[int]) <-chan runtime.Result[int] {
	// The requests end by themselves, and a cancelled stream would strand their feeder.
	return runtime.Stream(context.Background(), s.loaded, feed(requests, s.streamRequest), runtime.StreamConfig{})
}

func (s ortlaneServer) stream(_ context.Context, requests iter.Seq[int], sink func(answer)) {
	for result := range s.results(requests) {
		a := answer{request: result.Tag, err: result.Err}
		if a.err == nil && s.keeps(a.request) {
			a.output, a.err = tensor.Data[float32](result.Outputs[0])
		}
		sink(a)
	}
}

func (s ortlaneServer) close() { _ = s.loaded.Close() }
