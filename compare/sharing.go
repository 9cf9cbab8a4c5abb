package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/runtime"
)

// The mean pauses between the requests that are timed beside other work.
const (
	lightGap  = 5 * time.Millisecond
	smallGap  = 50 * time.Millisecond
	urgentGap = 150 * time.Millisecond
)

// occasional times one request after another, with a random pause before each, for as long as more says so.
// It sends at least one.
func (m *model) occasional(ctx context.Context, c caller, t turn, gap time.Duration, more func(sent int) bool) (s sample, _ error) {
	random := rand.New(rand.NewPCG(t.seed, 0))
	for n := 0; ; n++ {
		time.Sleep(time.Duration((0.5 + random.Float64()) * float64(gap)))
		if n > 0 && !more(n) {
			return s, nil
		}
		request := 1 + n%(len(m.Requests)-1) // never largeRequest
		start := time.Now()
		output, err := c.call(ctx, request, true)
		if err != nil {
			return s, err
		}
		s.latencies = append(s.latencies, time.Since(start))
		s.kept = append(s.kept, answer{request: request, output: output})
	}
}

// during times occasional requests while work runs. It returns work's sample, with their latencies, and their answers.
func (m *model) during(ctx context.Context, c caller, t turn, gap time.Duration, work func() (sample, error)) (sample, []answer, error) {
	var over atomic.Bool
	var timed sample
	var group errgroup.Group
	group.Go(func() (err error) {
		timed, err = m.occasional(ctx, c, t, gap, func(int) bool { return !over.Load() })
		return err
	})
	s, err := work()
	over.Store(true)
	err = cmp.Or(err, group.Wait())
	s.latencies = timed.latencies
	return s, timed.kept, err
}

// behindLarge has the rate of the large request, and the latencies of small ones that come during it.
func (m *model) behindLarge(ctx context.Context, c caller, t turn) (sample, error) {
	s, small, err := m.during(ctx, c, t, smallGap, func() (sample, error) {
		start := time.Now()
		output, err := c.call(ctx, largeRequest, true)
		return sample{work: 1, elapsed: time.Since(start), kept: []answer{{request: largeRequest, output: output}}}, err
	})
	s.kept = append(s.kept, small...)
	return s, err
}

// beside has the rate of the heavy contender, and the latencies of the light model that openLight serves.
func (m *model) beside(openHeavy opener, openLight func(context.Context, *model) (server, error)) opener {
	return func(ctx context.Context) (player, error) {
		light, err := m.lightModel(ctx)
		if err != nil {
			return player{}, err
		}
		served, err := openLight(ctx, light)
		if err != nil {
			return player{}, err
		}
		heavy, err := openHeavy(ctx)
		if err != nil {
			served.close()
			return player{}, err
		}
		play := func(ctx context.Context, t turn) (sample, error) {
			s, answers, err := light.during(ctx, served, t, lightGap, func() (sample, error) { return heavy.play(ctx, t) })
			return s, cmp.Or(err, light.check(ctx, answers, false))
		}
		return player{play: play, close: func() {
			heavy.close()
			served.close()
		}}, nil
	}
}

// urgentRequests has the latencies of requests of high priority, while all the callers keep calling.
func (m *model) urgentRequests(ctx context.Context, c caller, t turn) (sample, error) {
	loaded, stop := context.WithCancel(ctx)
	defer stop()
	var answered atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for request := range t.callers {
		group.Go(func() error {
			for loaded.Err() == nil {
				if _, err := c.call(loaded, request, false); err == nil {
					answered.Add(1)
				} else if loaded.Err() == nil {
					return err
				}
			}
			return nil
		})
	}
	s, err := m.occasional(runtime.WithPriority(ctx, runtime.PriorityHigh), c, t, urgentGap, func(sent int) bool { return sent < t.count })
	s.work, s.elapsed = float64(int(answered.Load())+len(s.latencies)), time.Since(start)
	stop()
	return s, cmp.Or(err, group.Wait())
}
