package main

import (
	"context"
	"os"
	goruntime "runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// withOrtlane is a contender whose turns need more of ortlane than a server offers.
func (m *model) withOrtlane(play func(ortlaneServer, context.Context, turn) (sample, error)) opener {
	return func(ctx context.Context) (player, error) {
		s, err := m.loadOrtlane(ctx, runtime.ModelConfig{})
		return player{close: s.close, play: func(ctx context.Context, t turn) (sample, error) { return play(s, ctx, t) }}, err
	}
}

// keepCopy saves a copy of an answer to be checked, which pins nothing of the original.
func (s *sample) keepCopy(request int, outputs tensor.List) error {
	output, err := tensor.Data[float32](outputs[0])
	s.kept = append(s.kept, answer{request: request, output: slices.Clone(output)})
	return err
}

const keptEvery = 64

// pinned keeps one result in 64, and finds how much of the heap is freed when it lets go of them.
func (s ortlaneServer) pinned(ctx context.Context, t turn) (total sample, err error) {
	held := make([]tensor.List, (t.count+keptEvery-1)/keptEvery)
	hold := func(request int, outputs tensor.List) {
		if request%keptEvery == 0 {
			held[request/keptEvery] = outputs
		}
	}
	collect := s.collectCalls
	if t.kind == keptStream {
		collect = s.collectStream
	}
	cpu, start := processorTime(), time.Now()
	if err := collect(ctx, t, hold); err != nil {
		return total, err
	}
	total.work, total.elapsed = float64(t.count), time.Since(start)
	total.CPU, total.Kept = (processorTime()-cpu).Seconds()/total.work, float64(len(held[0][0].Bytes()))
	for i, outputs := range held {
		if err := total.keepCopy(i*keptEvery, outputs); err != nil {
			return total, err
		}
	}
	with := liveHeap()
	clear(held)
	total.Pinned = max(with-liveHeap(), 0) / float64(len(held))
	goruntime.KeepAlive(held)
	return total, nil
}

func (s ortlaneServer) collectCalls(ctx context.Context, t turn, sink func(int, tensor.List)) error {
	var sent atomic.Int64
	next := func() int { return int(sent.Add(1)) - 1 }
	_, err := together(t.callers, func(int, time.Time) (sample, error) {
		for request := next(); request < t.count; request = next() {
			outputs, err := s.loaded.Infer(ctx, s.Request(request)...)
			if err != nil {
				return sample{}, err
			}
			sink(request, outputs)
		}
		return sample{}, nil
	})
	return err
}

func (s ortlaneServer) collectStream(_ context.Context, t turn, sink func(int, tensor.List)) (err error) {
	requests := func(yield func(int) bool) {
		for i := range t.count {
			if !yield(i) {
				return
			}
		}
	}
	for result := range s.results(requests) {
		if result.Err != nil {
			err = result.Err
		}
		sink(result.Tag, result.Outputs)
	}
	return err
}

func liveHeap() float64 {
	goruntime.GC()
	goruntime.GC() // A sync.Pool survives one collection.
	return float64(memStats().HeapAlloc)
}

func memStats() (stats goruntime.MemStats) {
	goruntime.ReadMemStats(&stats)
	return stats
}

// allocations counts those of the whole process, while one caller uses InferInto.
func (s ortlaneServer) allocations(ctx context.Context, t turn) (total sample, _ error) {
	like := s.Answers[0][0]
	outputs := tensor.List{tensor.Zeros(like.Name(), like.Type(), like.Shape()...)}
	before, start := memStats().Mallocs, time.Now()
	for request := range t.count {
		if err := s.loaded.InferInto(ctx, outputs, s.Request(request)...); err != nil {
			return total, err
		}
	}
	total.work, total.elapsed = float64(t.count), time.Since(start)
	total.Allocations = float64(memStats().Mallocs-before) / total.work
	err := total.keepCopy(t.count-1, outputs)
	return total, err
}

// loneUse is well over the 50 ms of lone runs after which a model gets its session with many threads.
const loneUse = 80 * time.Millisecond

// manyModels loads the model again and again, uses each copy alone, and finds the most threads that the process has.
func (m *model) manyModels(ctx context.Context, t turn) (total sample, _ error) {
	for range t.count {
		s, err := m.loadOrtlane(ctx, runtime.ModelConfig{})
		if err != nil {
			return total, err
		}
		defer s.close() // All stay loaded until the end.
		own, err := m.timedLoop(s, turn{load: load{callers: 1, duration: loneUse}})
		if err != nil {
			return total, err
		}
		own.elapsed += total.elapsed
		total.add(own)
		total.Threads = max(total.Threads, processStatus(os.Getpid(), "Threads"))
	}
	return total, nil
}
