package main

import (
	"context"
	"iter"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

type ortlaneServer struct {
	*model
	loaded *runtime.Model
}

func (m *model) openOrtlane(cfg runtime.ModelConfig) opener {
	if m.isText() {
		cfg.PadAxis = workload.PadAxis
	}
	return func(ctx context.Context) (player, error) {
		loaded, err := m.bench.runtime.Load(ctx, m.Path, cfg)
		p := m.drive(ortlaneServer{m, loaded})
		return player{close: p.close, play: func(ctx context.Context, t turn) (sample, error) {
			before := loaded.Stats()
			s, err := p.play(ctx, t)
			after := loaded.Stats()
			s.meanBatch = runtime.Stats{Rows: after.Rows - before.Rows, Runs: after.Runs - before.Runs}.MeanBatch()
			return s, err
		}}, err
	}
}

// governing returns the context of a request. The peers never wait on one, so ortlane
// gets one that can end only where its backlog would take long to serve.
func (s ortlaneServer) governing(ctx context.Context) context.Context {
	if s.heavy() {
		return ctx
	}
	return context.Background()
}

func (s ortlaneServer) call(ctx context.Context, request int, keep bool) ([]float32, error) {
	outputs, err := s.loaded.Infer(s.governing(ctx), s.Request(request)...)
	if err != nil || !keep && !s.heavy() {
		return nil, err
	}
	return tensor.Data[float32](outputs[0])
}

func (m *model) streamRequest(i int) runtime.Request[int] {
	return runtime.Request[int]{Tag: i, Inputs: m.Request(i)}
}

func (s ortlaneServer) stream(_ context.Context, requests iter.Seq[int], sink func(answer)) {
	// The requests end by themselves, and a cancelled stream would strand their feeder.
	for result := range runtime.Stream(context.Background(), s.loaded, feed(requests, s.streamRequest), runtime.StreamConfig{}) {
		a := answer{request: result.Tag, err: result.Err}
		if a.err == nil && s.keeps(a.request) {
			a.output, a.err = tensor.Data[float32](result.Outputs[0])
		}
		sink(a)
	}
}

func (s ortlaneServer) close() { _ = s.loaded.Close() }
