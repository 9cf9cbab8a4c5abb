package runtime_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	scenarioCount = flag.Uint64("scenarios", 30, "how many scenarios TestPropertyPromisesHold plays")
	firstScenario = flag.Uint64("first-scenario", 0, "the seed of its first scenario")
)

// A seed fixes a scenario's settings, requests and events, though not how they interleave.
func TestPropertyPromisesHold(t *testing.T) {
	var paths []string
	var plains []*orttest.PlainSession
	for _, model := range []testmodel.Model{tokenModel(0), tokenModel(1000), pooledTokenModel(0), pooledTokenModel(1000)} {
		path := model.Write(t)
		paths, plains = append(paths, path), append(plains, orttest.Plain(t, path))
	}
	var total runtime.Stats
	for seed := *firstScenario; seed < *firstScenario+*scenarioCount && !t.Failed(); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			scene := &scenario{t: t, seed: seed, paths: paths[:2], plains: plains[:2]}
			if scene.trimmed() {
				scene.paths, scene.plains = paths[2:], plains[2:]
			}
			s := scene.play()
			total.Succeeded += s.Succeeded
			total.Failed += s.Failed
			total.Cancelled += s.Cancelled
			total.Padding += s.Padding
			total.Restarts += s.Restarts
			total.Reloads += s.Reloads
			total.WideRuns += s.WideRuns
		})
	}
	summary := fmt.Sprintf("%d answers, %d failures, %d cancellations, %d padded positions, %d restarts, %d reloads, %d wide runs",
		total.Succeeded, total.Failed, total.Cancelled, total.Padding, total.Restarts, total.Reloads, total.WideRuns)
	t.Log(summary)
	if *scenarioCount >= 30 && min(total.Succeeded, total.Failed, total.Cancelled, total.Padding, total.Restarts, total.Reloads, total.WideRuns) == 0 {
		t.Error("the scenarios miss something that they are meant to mix in")
	}
}

type scenario struct {
	t      *testing.T
	seed   uint64
	paths  []string
	plains []*orttest.PlainSession // one for each of paths

	cfg    runtime.ModelConfig
	rt     *runtime.Runtime
	model  *runtime.Model
	events chan struct{} // a caller sends one before each step

	widening, panicked, starved, closing, reloaded atomic.Bool
	// Each call into the queue is made, and ends seen or unseen, except those that a cancelled stream never takes.
	made, perhaps, answered atomic.Int64
}

// A crowded scenario has many callers whose requests are mostly alike. In a starving one they
// mostly call Infer, and memory runs out at times.
// A lonely one has long runs and one caller, who starts once the wide lane serves.
// In a trimmed one, callers pad their requests themselves.
func (s *scenario) trimmed() bool  { return s.seed%10 == 2 || s.seed%10 == 5 }
func (s *scenario) crowded() bool  { return s.seed%10 == 9 || s.starving() }
func (s *scenario) starving() bool { return s.seed%10 == 7 }
func (s *scenario) lonely() bool   { return s.seed%10 == 4 }

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (s *scenario) rng(stream int) *rand.Rand { return rand.New(rand.NewPCG(s.seed, uint64(stream))) }

func (s *scenario) load(rng *rand.Rand) {
	s.cfg = runtime.ModelConfig{
		Lanes: oneOf(rng, 0, 1, 3), Threads: oneOf(rng, 0, 0, 0, 2),
		Batching: oneOf(rng, runtime.BatchAuto, runtime.BatchOn, runtime.BatchOn, runtime.BatchOff),
		MaxBatch: oneOf(rng, 0, 1, 3, 16), MaxDelay: oneOf(rng, 0, 0, 200*time.Microsecond),
		PadAxis: oneOf(rng, "", "length"), MaxTokens: oneOf(rng, 0, 12), MaxRunTime: oneOf(rng, 0, time.Hour),
		QueueSize: oneOf(rng, 0, 1, 8), QueueBytes: oneOf(rng, 0, 0, 2000), RejectWhenFull: rng.IntN(4) == 0,
	}
	var runs atomic.Uint64
	faultEvery, cores := oneOf[uint64](rng, 1<<62, 23, 61), oneOf(rng, 0, 1, 4)
	switch {
	case s.crowded():
		s.cfg = runtime.ModelConfig{
			Lanes: s.cfg.Lanes, Batching: runtime.BatchOn, MaxBatch: oneOf(rng, 0, 24),
			QueueSize: oneOf(rng, 0, 256), RejectWhenFull: s.cfg.RejectWhenFull,
		}
	case s.lonely():
		s.cfg.Threads, cores = 0, 4
	case s.trimmed():
		s.cfg.Batching, s.cfg.QueueBytes = runtime.BatchAuto, 0
	}
	s.rt = open(s.t, device.Config{Cores: cores})
	s.model = loadOn(s.t, s.rt, s.paths[0], beforeEachRun(s.cfg, func() error {
		if s.widening.Load() {
			time.Sleep(5 * time.Millisecond)
			return nil
		}
		if s.lonely() {
			time.Sleep(time.Millisecond) // The wide lane then outlasts an overlap.
		}
		switch run := runs.Add(1); {
		case run%faultEvery == 0:
			s.panicked.Store(true)
			panic("injected")
		case s.starving() && run%29 == 0:
			s.starved.Store(true)
			return lane.ErrOutOfMemory
		case run%17 == 0:
			time.Sleep(100 * time.Microsecond) // Lets a queue build up.
		}
		return nil
	}))
}

// widen makes runs heavy until one has been wide.
func (s *scenario) widen() {
	s.widening.Store(true)
	defer s.widening.Store(false)
	pollUntil(s.t, "a run is wide", func() bool {
		s.made.Add(1)
		succeeds(s.t, inferToken(s.t.Context(), s.model, 0))
		return s.model.Stats().WideRuns > 0
	})
}

// calm sends enough requests one by one for the wide lane to serve again.
func (s *scenario) calm() {
	for n := range 7 {
		r := trial{inputs: tokenRequest(n), original: tokenRequest(n)}
		s.made.Add(1)
		got, err := s.model.Infer(context.Background(), r.inputs...)
		s.settle(context.Background(), r, got, err)
	}
}

func (s *scenario) play() runtime.Stats {
	rng := s.rng(0)
	s.load(rng)
	callers, steps := oneOf(rng, 1, 4, 12), 20
	switch {
	case s.starving():
		callers, steps = 64, 24
	case s.crowded():
		callers, steps = 64, 8
	case s.lonely():
		callers = 1
		s.widen()
	}
	s.events = make(chan struct{}, callers*steps)
	var playing sync.WaitGroup
	for caller := range callers {
		playing.Go(func() {
			rng := s.rng(1 + caller)
			for step := range steps {
				s.events <- struct{}{}
				if s.lonely() && step%2 == 0 {
					s.calm()
				}
				s.step(rng)
			}
		})
	}
	for step := range callers * steps {
		<-s.events
		if rng.IntN(callers*steps) < 3 {
			event := rng.IntN(4) * (2 * step / (callers * steps)) // Closes come in the second half.
			path := oneOf(rng, s.paths...)
			playing.Go(func() { s.disturb(event, path) })
		}
	}
	playing.Wait()
	expectError(s.t, s.rt.Close(), nil)
	stats := s.model.Stats()
	ended := stats.Requests + stats.Rejected
	if made := s.made.Load(); ended < made || ended > made+s.perhaps.Load() || stats.Succeeded < s.answered.Load() || stats.Queued+stats.QueuedBytes != 0 {
		s.t.Errorf("%d requests were made, perhaps %d more, and %d answered; stats: %+v", made, s.perhaps.Load(), s.answered.Load(), stats)
	}
	if s.t.Failed() {
		s.t.Logf("settings: %+v", s.cfg)
	}
	return stats
}

func (s *scenario) disturb(event int, path string) {
	if event == 0 {
		s.reloaded.Store(true)
		if err := s.model.Reload(s.t.Context(), path); err != nil && (!errors.Is(err, runtime.ErrClosed) || !s.closing.Load()) {
			s.t.Error(err)
		}
		return
	}
	s.closing.Store(true)
	expired, cancel := context.WithTimeout(s.t.Context(), 0)
	defer cancel()
	closes := []func() error{s.model.Close, s.rt.Close, func() error { return s.rt.Shutdown(expired) }}
	if err := closes[event-1](); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		s.t.Error(err)
	}
}

// trial is a request, and a copy of its inputs that the runtime never sees.
type trial struct {
	inputs, original tensor.List
	poisoned         bool
}

// conforms reports whether a caller does as the crowd does this time.
func (s *scenario) conforms(rng *rand.Rand) bool {
	return s.crowded() && rng.IntN(16) > 0 || s.starving() && rng.IntN(8) > 0
}

// newPaddedTrial has masks that end anywhere, and any ids behind their ends.
func newPaddedTrial(rng *rand.Rand) trial {
	masks := make([][]int64, oneOf(rng, 1, 2, 5, 20))
	ids := make([]int64, len(masks)*paddedLength)
	for i := range ids {
		ids[i] = rng.Int64N(tokenCount)
	}
	for row := range masks {
		masks[row] = onesMask(rng.IntN(oneOf(rng, 8, paddedLength+1)))
	}
	r := trial{poisoned: rng.IntN(15) == 0}
	if r.poisoned {
		ids[rng.IntN(len(masks))*paddedLength] = poisonToken
	}
	r.inputs = append(tensor.List{tensor.New("ids", ids, len(masks), paddedLength)}, paddedRequest(masks...)...)
	r.original = r.inputs.Clone()
	return r
}

func (s *scenario) newTrial(rng *rand.Rand) trial {
	if s.trimmed() {
		return newPaddedTrial(rng)
	}
	rows, length := oneOf(rng, 1, 1, 1, 1, 2, 5, 70), 1+rng.IntN(6)
	conforms := s.conforms(rng)
	switch odd := rng.IntN(60); {
	case conforms:
		rows, length = 1, 1
	case odd == 0:
		rows = 0
	case odd == 1:
		rows, length = 1, oneOf(rng, 6000, 12000) // large enough to run uncopied
	}
	ids := make([]int64, rows*length)
	for i := range ids {
		ids[i] = rng.Int64N(tokenCount)
	}
	r := trial{poisoned: rows > 0 && !conforms && rng.IntN(15) == 0 || conforms && s.starving() && rng.IntN(300) == 0}
	if r.poisoned {
		ids[rng.IntN(len(ids))] = poisonToken
	}
	r.inputs = tensor.List{tensor.New("ids", ids, rows, length), testmodel.Random(rng.Uint64(), "x", rows, length, tokenWidth)}
	r.original = r.inputs.Clone()
	return r
}

// scribble checks that tensors are the caller's again: the race detector sees a lane that still uses them.
func scribble(tensors tensor.List) {
	for _, t := range tensors {
		data := t.Bytes()
		for i := range data {
			data[i] = 0x7f
		}
	}
}

func (s *scenario) step(rng *rand.Rand) {
	ctx := runtime.WithPriority(context.Background(), runtime.Priority(rng.IntN(3)-1))
	if s.conforms(rng) {
		ctx = context.Background()
	}
	var cancel context.CancelFunc = func() {}
	switch soon := time.Duration(rng.IntN(1000)) * time.Microsecond; rng.IntN(6) {
	case 0:
		ctx, cancel = context.WithTimeout(ctx, soon)
	case 1:
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(soon/4, cancel).Stop()
	case 2:
		ctx, cancel = context.WithCancel(ctx)
	}
	defer cancel()
	if s.starving() && rng.IntN(16) > 0 {
		oneOf(rng, s.infer, s.infer, s.infer, s.infer, s.infer, s.stream)(ctx, rng)
		return
	}
	oneOf(rng, s.infer, s.inferInto, s.submit, s.stream, s.lease)(ctx, rng)
}

func (s *scenario) infer(ctx context.Context, rng *rand.Rand) {
	r := s.newTrial(rng)
	s.made.Add(1)
	got, err := s.model.Infer(ctx, r.inputs...)
	s.settle(ctx, r, got, err)
}

func (s *scenario) inferInto(ctx context.Context, rng *rand.Rand) {
	r := s.newTrial(rng)
	s.made.Add(1)
	got := tensor.List{tensor.Zeros("y", tensor.Float32, r.inputs[1].Shape()...)}
	if s.trimmed() {
		got[0] = tensor.Zeros("pooled", tensor.Float32, r.inputs[1].Dim(0), tokenWidth)
	}
	s.settle(ctx, r, got, s.model.InferInto(ctx, got, r.inputs...))
	scribble(got)
}

func (s *scenario) submit(ctx context.Context, rng *rand.Rand) {
	for range 1 + rng.IntN(6) {
		r, manner := s.newTrial(rng), rng.IntN(4)
		s.made.Add(1)
		future, err := s.model.Submit(ctx, r.inputs...)
		if err != nil {
			s.settle(ctx, r, nil, err)
			continue
		}
		scribble(r.inputs)
		r.inputs = r.original.Clone()
		defer func() {
			switch manner {
			case 0:
				return // abandoned
			case 1:
				<-future.Done()
			}
			got, err := future.Await([]context.Context{ctx, s.t.Context()}[manner%2])
			s.settle(ctx, r, got, err)
		}()
	}
}

func (s *scenario) stream(ctx context.Context, rng *rand.Rand) {
	trials := make([]trial, rng.IntN(16))
	in := taggedRequests(len(trials), func(n int) tensor.List {
		if rng.IntN(8) > 0 {
			trials[n] = s.newTrial(rng)
		}
		return trials[n].inputs
	})
	cfg := runtime.StreamConfig{Unordered: rng.IntN(2) == 0, Window: oneOf(rng, 0, 1, 4)}
	var seen []int
	for result := range runtime.Stream(ctx, oneOf[runtime.Inferer](rng, s.model, s.model, infererFunc(s.model.Infer)), in, cfg) {
		if slices.Contains(seen, result.Tag) || !cfg.Unordered && result.Tag != len(seen) || errors.Is(result.Err, context.Canceled) {
			s.t.Errorf("result %d, with error %v, came after %v", result.Tag, result.Err, seen)
		}
		seen = append(seen, result.Tag)
		if trials[result.Tag].inputs != nil {
			s.made.Add(1)
			s.settle(ctx, trials[result.Tag], result.Outputs, result.Err)
		} else if result.Err != nil || result.Outputs != nil {
			s.t.Errorf("a marker came back as %+v", result)
		}
	}
	if len(seen) < len(trials) && ctx.Err() == nil {
		s.t.Errorf("%d results for %d requests", len(seen), len(trials))
	}
	s.perhaps.Add(int64(len(trials) - len(seen)))
	for _, r := range trials {
		scribble(r.inputs)
	}
}

func (s *scenario) lease(ctx context.Context, rng *rand.Rand) {
	r := s.newTrial(rng)
	if r.inputs[0].Len() == 0 {
		return
	}
	shapes := map[string][]int{}
	for _, input := range r.inputs {
		shapes[input.Name()] = input.Shape()
	}
	lease, err := s.model.Lease(ctx, shapes)
	if err != nil {
		s.judge(ctx, r, nil, err)
		return
	}
	defer lease.Release()
	for _, input := range r.inputs {
		layout.Copy(lease.Inputs().Get(input.Name()), input)
	}
	for range 3 { // The third run is on a lasting binding.
		err := lease.Run(ctx)
		if got := lease.Outputs(); len(got) > 0 || err != nil || !s.closing.Load() {
			s.judge(ctx, r, got, err)
		}
	}
}

// settle judges the end of a request that went to the queue, and takes its inputs back.
func (s *scenario) settle(ctx context.Context, r trial, got tensor.List, err error) {
	s.judge(ctx, r, got, err)
	if err == nil {
		s.answered.Add(1)
	}
	if err := orttest.Compare(r.inputs, r.original, 0, 0); err != nil {
		s.t.Errorf("the inputs were modified: %v", err)
	}
	scribble(r.inputs)
}

// judge accepts plain ORT's answer on one version, or an error whose cause has occurred.
func (s *scenario) judge(ctx context.Context, r trial, got tensor.List, err error) {
	if err == nil {
		if err = agreesWithPlain(s.plains[0], got, r.original...); err != nil && s.reloaded.Load() {
			err = agreesWithPlain(s.plains[1], got, r.original...)
		}
		if err != nil {
			s.t.Errorf("wrong answer to %v: %v", r.original, err)
		}
		return
	}
	_, hasDeadline := ctx.Deadline()
	for kind, excused := range map[error]bool{
		context.Canceled:         errors.Is(ctx.Err(), context.Canceled),
		context.DeadlineExceeded: hasDeadline,
		runtime.ErrRunFailed:     r.poisoned,
		runtime.ErrTooLarge:      s.starved.Load() || s.cfg.QueueBytes > 0 && len(r.original[0].Bytes())+len(r.original[1].Bytes()) > s.cfg.QueueBytes,
		runtime.ErrQueueFull:     s.cfg.RejectWhenFull,
		runtime.ErrUnavailable:   s.panicked.Load(),
		runtime.ErrClosed:        s.closing.Load(),
	} {
		if excused && errors.Is(err, kind) {
			return
		}
	}
	s.t.Errorf("%v failed without cause: %v", r.original, err)
}
