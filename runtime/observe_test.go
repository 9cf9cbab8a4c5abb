package runtime_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestStatsSortRunsBySize(t *testing.T) {
	m, _ := load(t, testmodel.Tiny(), runtime.ModelConfig{Batching: runtime.BatchOn, MaxBatch: 5000, Lanes: 3})
	for _, rows := range []int{1, 2, 3, 4, 5, 64, 1024, 1025, 5000} {
		if _, err := m.Infer(t.Context(), testmodel.Random(1, "x", rows, 64)); err != nil {
			t.Fatal(err)
		}
	}
	if s := m.Stats(); s.ArenaBytes <= 0 || s.ArenaBytesInUse > s.ArenaBytes {
		t.Errorf("the arena holds %d bytes, %d in use", s.ArenaBytes, s.ArenaBytesInUse)
	}
	_ = m.Close()
	s := m.Stats()
	if want := [...]int64{1, 1, 2, 1, 0, 0, 1, 0, 0, 0, 1, 2}; s.BatchSizes != want {
		t.Errorf("BatchSizes is %v, want %v", s.BatchSizes, want)
	}
	// One caller keeps at most one of the three lanes busy.
	if s.ComputeTime > s.BusyTime || s.LaneUse() <= 0 || s.LaneUse() > 1.0/3 {
		t.Errorf("compute %v, busy %v of %v", s.ComputeTime, s.BusyTime, s.LaneTime)
	}
	if later := m.Stats().LaneTime; later != s.LaneTime {
		t.Errorf("LaneTime went from %v to %v after Close", s.LaneTime, later)
	}
}

func TestStatsSampleQueueTime(t *testing.T) {
	const requests, held = 4096, 20 * time.Millisecond
	m, _ := load(t, testmodel.Tiny(), runtime.ModelConfig{Batching: runtime.BatchOn, MaxBatch: requests + 1, MaxDelay: time.Hour})
	began, x := time.Now(), testmodel.Random(1, "x", 1, 64)
	for range requests {
		if _, err := m.Submit(t.Context(), x); err != nil {
			t.Fatal(err)
		}
	}
	time.Sleep(held)
	_ = m.Close() // Only now does the batch run.
	s := m.Stats()
	// The binomial's mean is 256, and its deviation 15.5.
	if s.QueueSamples < 128 || s.QueueSamples > 384 {
		t.Errorf("%d of %d requests were timed, want about 1 in 16", s.QueueSamples, requests)
	}
	if mean, most := s.MeanQueueTime(), time.Since(began); mean < held || mean > most {
		t.Errorf("the mean wait is %v, want %v to %v", mean, held, most)
	}
}

func TestLanesCarryProfileLabels(t *testing.T) {
	m, _ := load(t, testmodel.Tiny(), runtime.ModelConfig{Name: "labelled", Lanes: 1})
	if _, err := ways["Submit"](t.Context(), m, testmodel.Random(1, "x", 1, 64)); err != nil {
		t.Fatal(err)
	}
	var profile bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil {
		t.Fatal(err)
	}
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, `"model":"labelled"`) && strings.Contains(stack, `"device":"cpu"`) && strings.Contains(stack, "(*Worker).Serve") {
			return
		}
	}
	t.Errorf("no lane has the labels:\n%s", &profile)
}

// auditor is a tracer that counts, and with panicky set panics in some of its calls.
type auditor struct {
	panicky                                   bool
	calls                                     atomic.Int64
	requests, batches, ended, failed, misused atomic.Int64
}

type auditedSpan struct {
	*auditor
	over atomic.Bool
}

func (a *auditor) mayPanic() {
	if a.panicky && a.calls.Add(1)%5 == 0 {
		panic("a faulty tracer")
	}
}

func (a *auditor) StartRequest(context.Context, runtime.TracedRequest) runtime.Span {
	a.mayPanic()
	a.requests.Add(1)
	return &auditedSpan{auditor: a}
}

func (a *auditor) StartBatch(batch runtime.TracedBatch) runtime.Span {
	a.mayPanic()
	for _, s := range batch.Spans {
		if s.(*auditedSpan).over.Load() {
			a.misused.Add(1)
		}
	}
	a.batches.Add(1)
	return &auditedSpan{auditor: a}
}

func (s *auditedSpan) End(err error) {
	s.ended.Add(1)
	if s.over.Swap(true) {
		s.misused.Add(1)
	}
	if err != nil {
		s.failed.Add(1)
	}
	s.mayPanic()
}

func (a *auditor) load(t *testing.T, cfg runtime.ModelConfig) *runtime.Model {
	t.Helper()
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.DiscardHandler), Tracer: a})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = rt.Close() })
	cfg.Batching = runtime.BatchOn
	m, err := rt.LoadBytes(t.Context(), testmodel.Tiny().Bytes(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// callRoughly calls in every way at once: whole, split and empty, some with deadlines that may pass.
func callRoughly(ctx context.Context, m *runtime.Model) error {
	var callers errgroup.Group
	for name, way := range ways {
		for caller := range 4 {
			callers.Go(func() error {
				for i := 0; i < 60 && name != "Lease"; i++ {
					hurried, timeout := i%3 == 0, time.Hour
					if hurried {
						timeout = time.Duration(caller*i) * 5 * time.Microsecond
					}
					ctx, cancel := context.WithTimeout(ctx, timeout)
					_, err := way(ctx, m, testmodel.Random(1, "x", []int{1, 1, 20, 0, 2}[i%5], 64))
					cancel()
					if err != nil && !hurried && !errors.Is(err, runtime.ErrQueueFull) {
						return err
					}
				}
				return nil
			})
		}
	}
	return callers.Wait()
}

func TestEverySpanEndsOnce(t *testing.T) {
	for _, a := range []*auditor{{}, {panicky: true}} {
		m := a.load(t, runtime.ModelConfig{MaxBatch: 8, QueueSize: 6, RejectWhenFull: true})
		if err := callRoughly(t.Context(), m); err != nil {
			t.Fatal(err)
		}
		_ = m.Close()
		s, requests, batches := m.Stats(), a.requests.Load(), a.batches.Load()
		if batches == 0 || a.ended.Load() != requests+batches || a.misused.Load() != 0 || s.Restarts != 0 {
			t.Errorf("%d requests and %d batches: %d ends, %d misuses, %d restarts", requests, batches, a.ended.Load(), a.misused.Load(), s.Restarts)
		}
		if !a.panicky && (requests != s.Requests+s.Rejected || a.failed.Load() != requests-s.Succeeded) {
			t.Errorf("%d requests were traced and %d failed, but the statistics say %+v", requests, a.failed.Load(), s)
		}
	}
}

func TestAStreamThatWaitsForRoomIsTracedOnce(t *testing.T) {
	const requests = 100
	var a auditor
	m := a.load(t, runtime.ModelConfig{QueueSize: 1})
	in := make(chan runtime.Request[int], requests)
	for range requests {
		in <- runtime.Request[int]{Inputs: tensor.List{testmodel.Random(1, "x", 1, 64)}}
	}
	close(in)
	for result := range runtime.Stream(t.Context(), m, in, runtime.StreamConfig{}) {
		if result.Err != nil {
			t.Error(result.Err)
		}
	}
	if a.requests.Load() != requests || a.failed.Load() != 0 {
		t.Errorf("%d spans, %d failed; want %d and 0", a.requests.Load(), a.failed.Load(), requests)
	}
}
