package main

import (
	"context"
	"time"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// looped plays a loop that takes no requests from callers, and checks its own answers.
func looped(loop rounds.Contender, stop func()) player {
	return player{close: stop, play: func(_ context.Context, t turn) (s sample, _ error) {
		start := time.Now()
		for n := max(t.count, 1); ; {
			done, err := loop.Run(n)
			s.work, s.elapsed = s.work+float64(done), time.Since(start)
			if err != nil || t.count > 0 || s.elapsed >= t.duration {
				return s, err
			}
			n = 1 + int(s.work*min(30, float64(t.duration-s.elapsed)/float64(s.elapsed+1)))
		}
	}}
}

// weighed counts each unit of p's work as so many requests.
func weighed(p player, weight float64) player {
	return player{close: p.close, play: func(ctx context.Context, t turn) (sample, error) {
		s, err := p.play(ctx, t)
		s.work *= weight
		return s, err
	}}
}

// openFloor is the C loop on every core. For text it runs one of about the mean length.
func (m *model) openFloor(rows int) opener {
	return func(ctx context.Context) (_ player, err error) {
		w := m.Work
		if m.isText() {
			if w, err = workload.New(ctx, m.Path, []tensor.List{m.OfMeanLength()}); err != nil {
				return player{}, err
			}
		}
		loop, stop, err := w.CLoop(floor, rows, cores())
		return weighed(looped(loop, stop), float64(w.Requests[0][0].Dim(1))/m.meanLength), err
	}
}

func (m *model) openEmptyStream(context.Context) (player, error) {
	return looped(m.EmptyStream(emptyStream), func() {}), nil
}

// openGrouped runs a turn's texts on plain ORT, in groups that are joined before the clock starts.
func (m *model) openGrouped(group func(*workload.Work) [][]int) opener {
	play := func(ctx context.Context, t turn) (sample, error) {
		w := &workload.Work{Path: m.Path, Answers: m.Answers}
		var weight float64
		for i := range t.count {
			w.Requests, weight = append(w.Requests, m.Request(i)), weight+m.weight(i)
		}
		loop, err := w.Batches(ctx, "", m.plain, group(w))
		if err != nil {
			return sample{}, err
		}
		return weighed(looped(loop, nil), weight/float64(t.count)).play(ctx, t)
	}
	return func(context.Context) (player, error) { return player{play: play, close: func() {}}, nil }
}

// openAt256 is ortlane with 256 callers, in the rounds of another load.
func (m *model) openAt256(ctx context.Context) (player, error) {
	p, err := m.openOrtlane(runtime.ModelConfig{})(ctx)
	return player{close: p.close, play: func(ctx context.Context, t turn) (sample, error) {
		t.callers = min(t.callers, saturating.callers)
		return p.play(ctx, t)
	}}, err
}
