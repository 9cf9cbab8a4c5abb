package runtime_test

import (
	"context"
	"errors"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

type infererFunc func(context.Context, ...tensor.Tensor) (tensor.List, error)

func (f infererFunc) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	return f(ctx, inputs...)
}

// taggedRequests returns a closed channel of count requests, tagged from 0.
func taggedRequests(count int, inputs func(n int) tensor.List) chan runtime.Request[int] {
	in := make(chan runtime.Request[int], count)
	for n := range count {
		in <- runtime.Request[int]{Tag: n, Inputs: inputs(n)}
	}
	close(in)
	return in
}

func TestAStreamYieldsOneResultPerRequestThroughErrorsAndMarkers(t *testing.T) {
	m, _ := load(t, tokenModel(0), runtime.ModelConfig{Batching: runtime.BatchOn, QueueSize: 5, RejectWhenFull: true})
	inputs := func(n int) tensor.List {
		return []tensor.List{nil, poisonRequest(), tokenRequest(n)[:1], tokenRequest(n)}[min(n%10, 3)]
	}
	for _, unordered := range []bool{false, true} {
		seen := map[int]bool{}
		for r := range runtime.Stream(t.Context(), m, taggedRequests(1000, inputs), runtime.StreamConfig{Unordered: unordered}) {
			if seen[r.Tag] || !unordered && r.Tag != len(seen) {
				t.Fatalf("result %d came in place %d", r.Tag, len(seen))
			}
			seen[r.Tag] = true
			if r.Tag%10 < 3 {
				expectError(t, r.Err, []error{nil, runtime.ErrRunFailed, runtime.ErrInvalidInput}[r.Tag%10])
			} else {
				expectError(t, checkToken(r.Tag, r.Outputs, r.Err), nil)
			}
		}
		if len(seen) != 1000 {
			t.Errorf("%d results for 1000 requests", len(seen))
		}
	}
}

func TestACancelledStreamSendsAPrefixAndCloses(t *testing.T) {
	m, _ := load(t, tokenModel(0), runtime.ModelConfig{Batching: runtime.BatchOn, QueueSize: 20, MaxBatch: 4})
	for round := range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		next := 0
		for r := range runtime.Stream(ctx, []runtime.Inferer{m, infererFunc(m.Infer)}[round%2], taggedRequests(200, tokenRequest), runtime.StreamConfig{Window: 40}) {
			expectError(t, checkToken(next, r.Outputs, r.Err), nil)
			next++
			if next > round {
				cancel()
			}
		}
		cancel()
		if next <= round || m.Stats().Queued != 0 {
			t.Fatalf("%d results, cancelled after %d; stats: %+v", next, round+1, m.Stats())
		}
	}
}

func TestACancelledStreamEndsZeroRowRequestsOnce(t *testing.T) {
	m, _ := load(t, tokenModel(0), runtime.ModelConfig{Batching: runtime.BatchOn})
	noRows := func(int) tensor.List {
		return tensor.List{tensor.Zeros("ids", tensor.Int64, 0, 1), tensor.Zeros("x", tensor.Float32, 0, 1, tokenWidth)}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// The stream's goroutine reads each request's priority, and so cancels in mid-stride.
	in := taggedRequests(10, noRows)
	watched := onValue{runtime.WithPriority(ctx, runtime.PriorityLow), func() {
		if len(in) < 5 {
			cancel()
		}
	}}
	for r := range runtime.Stream(watched, m, in, runtime.StreamConfig{}) {
		expectError(t, r.Err, nil)
	}
	if s := m.Stats(); s.Requests != 5 || s.Succeeded+s.Cancelled != 5 {
		t.Errorf("stats: %+v", s)
	}
}

type onValue struct {
	context.Context
	hook func()
}

func (c onValue) Value(key any) any {
	c.hook()
	return c.Context.Value(key)
}

func TestAStreamThatWaitsForRoomStillSendsResults(t *testing.T) {
	g := loadGated(t, tokenModel(0), runtime.ModelConfig{QueueSize: 1, MaxBatch: 1})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := runtime.Stream(ctx, g.Model, taggedRequests(50, tokenRequest), runtime.StreamConfig{})
	for n := range 5 {
		g.pass <- struct{}{}
		r := <-results
		expectError(t, checkToken(n, r.Outputs, r.Err), nil)
	}
	cancel()
	if r, ok := <-results; ok {
		t.Errorf("got %+v, though the lane is blocked", r)
	}
}

// The leak check at the end of the tests finds a stream that stays.
func TestAStreamWhoseReaderLeftDoesNotHoldUpClose(t *testing.T) {
	g := loadGated(t, tokenModel(0), runtime.ModelConfig{})
	g.lift()
	<-runtime.Stream(t.Context(), g.Model, taggedRequests(1000, tokenRequest), runtime.StreamConfig{Window: 10})
	expectError(t, g.rt.Close(), nil)
	if g.Stats().Requests > 11 {
		t.Errorf("a window of 10 ran %d requests for one result read", g.Stats().Requests)
	}
}

func TestAStreamKeepsToItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		slow := infererFunc(func(context.Context, ...tensor.Tensor) (tensor.List, error) {
			calls.Add(1)
			time.Sleep(time.Second)
			return nil, nil
		})
		results := runtime.Stream(t.Context(), slow, taggedRequests(20, tokenRequest), runtime.StreamConfig{Window: 3})
		for read := range int64(20) { // All of them: the bubble must not end while a call sleeps.
			time.Sleep(time.Hour)
			if calls.Load() != min(read+3, 20) {
				t.Fatalf("%d calls after %d results", calls.Load(), read)
			}
			<-results
		}
	})
}

func TestAStreamSurvivesAnInfererThatPanicsOrExits(t *testing.T) {
	faulty := infererFunc(func(_ context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
		switch ids, _ := tensor.Data[int64](inputs[0]); ids[0] {
		case 0:
			panic("injected")
		case 1:
			goruntime.Goexit()
		}
		return inputs, nil
	})
	var errs []error
	for r := range runtime.Stream(t.Context(), faulty, taggedRequests(3, tokenRequest), runtime.StreamConfig{}) {
		errs = append(errs, r.Err)
	}
	if len(errs) != 3 || !errors.Is(errs[0], runtime.ErrUnavailable) || !strings.Contains(errs[0].Error(), "injected") ||
		!errors.Is(errs[1], runtime.ErrUnavailable) || errs[2] != nil {
		t.Errorf("got %v", errs)
	}
}
