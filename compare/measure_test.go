package main

import (
	"context"
	"io"
	"iter"
	"log"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) {
	if os.Getenv(freshVariable) == "" {
		orttest.Main(m)
	} else if err := playFresh(context.Background(), miniatures(), os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

var quiet = slog.New(slog.DiscardHandler)

// miniatures are the real specs over models that need no download and little time.
func miniatures() (all []*spec) {
	for _, actual := range specs {
		s := *actual
		s.prepare, s.batches = built(testmodel.Tiny, distinctRows, 64), s.batches[:min(1, len(s.batches))]
		switch s.name {
		case "minilm", "longtext":
			s.prepare = lookUp
		case "mixed":
			s.prepare = mixedSizes(1000, 64, 32, 1)
		case "block": // Three times tiny's capacity could not be generated.
			s.prepare = built(func() testmodel.Model { return perPosition(testmodel.MLP(3, blockWidth, 128, 1)) }, 7, blockPositions, blockWidth)
		}
		all = append(all, &s)
	}
	return all
}

// lookUp is a text model that gives each token its row of a table.
func lookUp(ctx context.Context, b *bench) (*workload.Work, []string, error) {
	const vocabulary, width = 100, 8
	path := filepath.Join(b.scratch, "lookup.onnx")
	err := os.WriteFile(path, testmodel.Model{Graph: testmodel.Graph{
		Inputs:       []tensor.Spec{testmodel.Spec("ids", tensor.Int64, "batch", workload.PadAxis)},
		Outputs:      []tensor.Spec{testmodel.Spec("hidden", tensor.Float32, "batch", workload.PadAxis, width)},
		Nodes:        []testmodel.Node{testmodel.Op("Gather", "table ids", "hidden")},
		Initializers: []tensor.Tensor{testmodel.Random(1, "table", vocabulary, width)},
	}}.Bytes(), 0o600)
	if err != nil {
		return nil, nil, err
	}
	random := rand.New(rand.NewPCG(1, 2))
	requests := make([]tensor.List, 50)
	for i := range requests {
		ids := make([]int64, 2+random.IntN(40))
		for j := range ids {
			ids[j] = random.Int64N(vocabulary)
		}
		requests[i] = tensor.List{tensor.New("ids", ids, 1, len(ids))}
	}
	w, err := workload.New(ctx, path, requests)
	return w, make([]string, len(requests)), err
}

func parsed(t *testing.T, args ...string) options {
	t.Helper()
	o, err := parse(args, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func measured(t *testing.T, all *results, args ...string) *results {
	t.Helper()
	o := parsed(t, append([]string{"-python=false", "-memory=false", "-scale=0.02", "-rounds=2"}, args...)...)
	if err := measureAll(t.Context(), o, miniatures(), all, quiet); err != nil {
		t.Fatal(err)
	}
	return all
}

func TestEveryTargetIsMeasured(t *testing.T) {
	all := measured(t, &results{}, "-targets=all", "-rounds=1")
	for _, row := range targets {
		for _, b := range row.bounds {
			needsProc := b.ours.name == peakMemory.name || b.ours.name == threads.name
			if text, v := b.judge(all.Cases[b.name]); v == unmeasured && (goruntime.GOOS == "linux" || !needsProc) {
				t.Errorf("%s: %s of %s is not measured: %q", row.name, b.ours.name, b.name, text)
			}
		}
	}
	for name, c := range all.Cases {
		for _, e := range c.Entries {
			checked := slices.ContainsFunc(e.Rounds, func(r round) bool { return r.Checked > 0 || r.Behind })
			if len(e.Rounds) != 1 || !checked && (e.Contender == ortlane || slices.Contains(peers, e.Contender)) {
				t.Errorf("%s: %s has unchecked or missing rounds: %+v", name, e.Contender, e.Rounds)
			}
		}
	}
}

func TestRatesComeWithProcessorTimeAndPeakMemory(t *testing.T) {
	if goruntime.GOOS != "linux" {
		t.Skip("peak memory is read from /proc")
	}
	ballast := slices.Repeat([]byte{1}, 256<<20) // which a contender's own process does not have
	c := measured(t, &results{}, "-only=tiny/256", "-contenders=batcher", "-memory", "-scale=0.3").Cases["tiny/256"]
	for _, name := range []string{ortlane, yalueBatcher} {
		e := c.entry(name)
		if cpu := e.median(processorUse.of); !(cpu > 0 && cpu < 1e-3) || e.Peak < 1<<20 || e.Peak > float64(len(ballast)) {
			t.Errorf("%s: %v s a request, and a peak of %v bytes", name, cpu, e.Peak)
		}
	}
	goruntime.KeepAlive(ballast)
}

func TestReuseTakesTheSavedSetting(t *testing.T) {
	all := measured(t, &results{}, "-only=tiny/256", "-contenders=batcher")
	m := &model{spec: miniatures()[0]}
	for _, s := range m.batcherSettings(turn{load: m.loads[1]})[:3] {
		all.Cases["tiny/256"].entry(yalueBatcher).Setting = s.name
		measured(t, all, "-only=tiny/256", "-contenders=batcher", "-reuse", "unread.json")
		if got := all.Cases["tiny/256"].entry(yalueBatcher).Setting; got != s.name {
			t.Errorf("measured %q, want %q", got, s.name)
		}
	}
}

func TestAMissingModelSparesTheOthers(t *testing.T) {
	t.Setenv(modelsVariable, t.TempDir())
	absent := &spec{name: "trees", loads: specs[0].loads, prepare: exported(export{file: "absent.onnx", script: "absent.py"}, "x", 1, 1)}
	all := &results{}
	err := measureAll(t.Context(), parsed(t, "-only=/256", "-memory=false", "-contenders=none", "-scale=0.02"), []*spec{absent, miniatures()[0]}, all, quiet)
	if err == nil || !strings.Contains(err.Error(), modelsVariable) || !strings.Contains(err.Error(), "absent.onnx") || all.Cases["tiny/256"] == nil {
		t.Errorf("got %v and cases %v", err, all.Cases)
	}
}

// fake is a server that is a function.
type fake func(request int) ([]float32, error)

func (f fake) call(_ context.Context, request int, _ bool) ([]float32, error) { return f(request) }
func (fake) infer(context.Context, []float32) ([]float32, error)              { return []float32{1e6}, nil }
func (fake) close()                                                           {}

func (f fake) stream(_ context.Context, requests iter.Seq[int], sink func(answer)) {
	workerPool(2, requests, sink, func(_, request int) ([]float32, error) { return f(request) })
}

func openMiniature(t *testing.T, s *spec) *model {
	t.Helper()
	orttest.Library(t)
	m, err := (&bench{log: quiet, scratch: t.TempDir()}).open(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.close)
	return m
}

func TestWrongAnswersEndEveryKindOfTurn(t *testing.T) {
	m := openMiniature(t, miniatures()[0])
	var right [][]float32
	for _, request := range m.yalue.floats {
		right = append(right, testmodel.EvalMLP(testmodel.Tiny(), request[0]))
	}
	const brief = 5 * time.Millisecond
	for _, l := range []load{
		{name: "timed", callers: 8, duration: brief},
		{name: "counted", callers: 8, count: 8},
		{name: "stream", kind: oneStream, duration: brief},
		{name: "poisson", kind: poisson, rate: 1000, duration: brief, deadline: time.Minute},
		{name: "search", kind: inTime, duration: brief, deadline: brief},
		{name: "overload", kind: overload, rate: 1000, duration: brief, deadline: time.Minute},
		{name: "urgent", kind: urgent, callers: 1, count: 1},
		{name: "behind", kind: behindLarge},
	} {
		for shift, wrong := range []bool{false, true} {
			_, err := m.take(t.Context(), m.drive(fake(func(request int) ([]float32, error) {
				return right[(request+shift)%len(right)], nil
			})), turn{load: l})
			if wrong != (err != nil) || wrong && !strings.Contains(err.Error(), "wrong answer") {
				t.Errorf("%s, answers shifted by %d: %v", l.name, shift, err)
			}
		}
	}
	behindHTTP := m.drive(fake(nil))
	defer behindHTTP.close()
	_, err := m.take(t.Context(), behindHTTP, turn{load: load{callers: 1, count: 1, http: true}})
	if err == nil || !strings.Contains(err.Error(), "wrong answer") {
		t.Errorf("behind HTTP: %v", err)
	}
}

func TestCountedTurnsCountEachRequestOnce(t *testing.T) {
	m := openMiniature(t, miniatures()[2])
	for _, callers := range []int{1, 8, 40, 1000} {
		var mu sync.Mutex
		calls := map[int]int{}
		s, err := m.countedLoop(t.Context(), fake(func(request int) ([]float32, error) {
			mu.Lock()
			defer mu.Unlock()
			calls[request]++
			return nil, nil
		}), turn{load: load{callers: callers, count: 40}})
		if err != nil || math.Abs(s.work-40) > 1e-9 || len(s.latencies) != 40 {
			t.Errorf("%d callers: work %v and %d latencies, want 40: %v", callers, s.work, len(s.latencies), err)
		}
		for request, n := range calls {
			if n != 1 || request >= 40 {
				t.Errorf("%d callers: request %d was sent %d times", callers, request, n)
			}
		}
	}
}
