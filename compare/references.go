package main

import (
	"context"
	"time"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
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

// openGrouped runs a turn's texts on plain ORT, in groups that are joined before the clock starts.
func (m *model) openGrouped(group func(*workload.Work) [][]int) opener {
	play := func(ctx context.Context, t turn) (sample, error) {
		w := &workload.Work{Path: m.Path, Answers: m.Answers}
		var weight float64
		for i := range t.count {
			w.Requests, weight = append(w.Requests, m.Request(i)), weight+m.weight(i)
		}
		plain, err := m.plainSession(ctx)
		if err != nil {
			return sample{}, err
		}
		loop, err := w.Batches(ctx, "", plain, group(w))
		if err != nil {
			return sample{}, err
		}
		return weighed(looped(loop, nil), weight/float64(t.count)).play(ctx, t)
	}
	return stateless(play)
}

// stateless is a contender that has nothing to open or close.
func stateless(play func(context.Context, turn) (sample, error)) opener {
	return func(context.Context) (player, error) { return player{play: play, close: func() {}}, nil }
}

// instead is a contender that takes another turn than the others of its rounds.
func instead(open opener, change func(turn) turn) opener {
	return func(ctx context.Context) (player, error) {
		p, err := open(ctx)
		return player{close: p.close, play: func(ctx context.Context, t turn) (sample, error) { return p.play(ctx, change(t)) }}, err
	}
}

// oneByOne is a turn of the first so many requests, from one caller.
func oneByOne(count int) func(turn) turn {
	return func(turn) turn { return turn{load: load{callers: 1, count: count}} }
}

type nobody struct{}

func (nobody) call(context.Context, int, bool) ([]float32, error) { return nil, nil }

// generatorAlone shows how much of a light load's processor time goes to making it.
func (m *model) generatorAlone(ctx context.Context, t turn) (sample, error) {
	if !t.open() {
		return sample{}, nil // There is nothing to warm up.
	}
	s, err := m.steadyArrivals(ctx, nobody{}, t)
	s.kept = nil
	return s, err
}
