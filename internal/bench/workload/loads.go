package workload

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Callers is a closed loop: each of so many goroutines makes a call as soon as its last has returned.
func (w *Work) Callers(ctx context.Context, name string, m runtime.Inferer, callers int) rounds.Contender {
	return rounds.Contender{Name: name, Run: func(n int) (int, error) {
		var group errgroup.Group
		for caller := range min(callers, n) {
			group.Go(func() error {
				for i := caller; i < n; i += callers {
					outputs, err := m.Infer(ctx, w.Request(i)...)
					if err == nil {
						err = w.Check(i, outputs)
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
		}
		return n, group.Wait()
	}}
}

// Futures is one goroutine that keeps so many futures in flight.
func (w *Work) Futures(ctx context.Context, name string, m *runtime.Model, inFlight int) rounds.Contender {
	futures := make([]*runtime.Future, inFlight)
	return rounds.Contender{Name: name, Run: func(n int) (_ int, err error) {
		for i := 0; i < n+inFlight && err == nil; i++ {
			if oldest := i - inFlight; oldest >= 0 {
				var outputs tensor.List
				if outputs, err = futures[i%inFlight].Await(ctx); err == nil {
					err = w.Check(oldest, outputs)
				}
			}
			if i < n && err == nil {
				futures[i%inFlight], err = m.Submit(ctx, w.Request(i)...)
			}
		}
		return n, err
	}}
}

// streamBuffer is the capacity of a stream's input channel.
const streamBuffer = 256

// Stream is one ordered stream, with a goroutine that feeds it and one that reads it.
func (w *Work) Stream(ctx context.Context, name string, m runtime.Inferer) rounds.Contender {
	return rounds.Contender{Name: name, Run: func(n int) (done int, err error) {
		for result := range runtime.Stream(ctx, m, w.feed(n), runtime.StreamConfig{}) {
			done++
			if err == nil {
				if err = result.Err; err == nil {
					err = w.Check(result.Tag, result.Outputs)
				}
			}
		}
		return done, err
	}}
}

// EmptyStream is the channels of [Work.Stream] without ortlane: one goroutine between
// the feeder and the reader turns each request into an empty result.
func (w *Work) EmptyStream(name string) rounds.Contender {
	return rounds.Contender{Name: name, Run: func(n int) (done int, _ error) {
		out := make(chan runtime.Result[int], streamBuffer)
		go func() {
			defer close(out)
			for request := range w.feed(n) {
				out <- runtime.Result[int]{Tag: request.Tag}
			}
		}()
		for range out {
			done++
		}
		return done, nil
	}}
}

func (w *Work) feed(n int) <-chan runtime.Request[int] {
	in := make(chan runtime.Request[int], streamBuffer)
	go func() {
		defer close(in)
		for i := range n {
			in <- runtime.Request[int]{Tag: i, Inputs: w.Request(i)}
		}
	}()
	return in
}

// Whole makes c do all of the work's requests in each turn, as it must where they differ in cost.
func (w *Work) Whole(c rounds.Contender) rounds.Contender {
	return rounds.Contender{Name: c.Name, Run: func(int) (int, error) { return c.Run(len(w.Requests)) }}
}
