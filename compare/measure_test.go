package main

import (
	"context"
	"io"
	"iter"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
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

func TestMain(m *testing.M) { orttest.Main(m) }

var quiet = slog.New(slog.DiscardHandler)

// miniatures are the real specs over models that need no download and little time.
func miniatures() (all []*spec) {
	for _, actual := range specs {
		s := *actual
		s.prepare, s.batches = built(testmodel.Tiny, distinctRows, 64), s.batches[1:2]
		if s.name == "minilm" {
			s.prepare = lookUp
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
	o := parsed(t, append([]string{"-python=false", "-scale=0.02", "-rounds=2"}, args...)...)
	if err := measureAll(t.Context(), o, miniatures(), all, quiet); err != nil {
		t.Fatal(err)
	}
	return all
}

func contendersOf(c *caseResult) (names []string) {
	for _, e := range c.Entries {
		names = append(names, e.Contender)
	}
	return names
}

func TestEveryTargetIsMeasured(t *testing.T) {
	all := measured(t, &results{}, "-targets=all")
	for _, row := range targets {
		for _, b := range row.bounds {
			for _, other := range slices.DeleteFunc(slices.Clone(b.others), inPython) {
				if ratio := all.Cases[b.name].against(other); !(ratio > 0) || math.IsInf(ratio, 0) {
					t.Errorf("%s: ortlane against %s is %v", b.name, other, ratio)
				}
			}
		}
	}
	for name, c := range all.Cases {
		for _, e := range c.Entries {
			checked := slices.ContainsFunc(e.Rounds, func(r round) bool { return r.Checked > 0 || r.Behind })
			if len(e.Rounds) != 2 || !checked && (e.Contender == ortlane || slices.Contains(peers, e.Contender)) {
				t.Errorf("%s: %s has unchecked or missing rounds: %+v", name, e.Contender, e.Rounds)
			}
		}
	}
}

func TestPythonPeersAreLinedUpWhereTargetsNeedThem(t *testing.T) {
	for _, s := range specs {
		m := &model{spec: s}
		if s.name == "minilm" {
			m.texts = []string{}
		}
		for _, l := range loadsOf(s.name) {
			turn, _ := s.plan(l, 1000)
			for _, needed := range needs(targets, caseName(s.name, l)) {
				if !slices.ContainsFunc(m.lineup(turn), func(c contender) bool { return c.name == needed }) {
					t.Errorf("%s lacks %s", caseName(s.name, l), needed)
				}
			}
		}
	}
}

func TestPoissonIsOfferedAShareOfTheBestRate(t *testing.T) {
	all := measured(t, &results{}, "-only=minilm/poisson10", "-scale=0.01", "-contenders=batcher")
	var best float64
	for _, contender := range []string{ortlane, yalueBatcher} {
		rounds := all.Cases["minilm/256"].entry(contender).Rounds
		best = max(best, (rounds[0].Rate+rounds[1].Rate)/2)
	}
	c := all.Cases["minilm/poisson10"]
	if math.Abs(c.Offered-best/10) > 1e-6 || !slices.Equal(contendersOf(c), []string{ortlane, yalueBatcher, control}) {
		t.Errorf("offered %v of %v to %q", c.Offered, best, contendersOf(c))
	}
}

func TestReuseTakesTheSavedSetting(t *testing.T) {
	all := measured(t, &results{}, "-only=tiny/8", "-contenders=batcher")
	m := &model{spec: miniatures()[0]}
	for _, s := range m.batcherSettings(turn{load: loads[1]})[:3] {
		all.Cases["tiny/8"].entry(yalueBatcher).Setting = s.name
		measured(t, all, "-only=tiny/8", "-contenders=batcher", "-reuse", "unread.json")
		if got := all.Cases["tiny/8"].entry(yalueBatcher).Setting; got != s.name {
			t.Errorf("measured %q, want %q", got, s.name)
		}
	}
}

func TestAMissingModelSparesTheOthers(t *testing.T) {
	t.Setenv(modelsVariable, t.TempDir())
	absent := &spec{name: "trees", prepare: exported(export{file: "absent.onnx", script: "absent.py"}, "x", 1, 1)}
	all := &results{}
	err := measureAll(t.Context(), parsed(t, "-only=/8", "-contenders=none", "-scale=0.02"), []*spec{absent, miniatures()[0]}, all, quiet)
	if err == nil || !strings.Contains(err.Error(), modelsVariable) || !strings.Contains(err.Error(), "absent.onnx") || all.Cases["tiny/8"] == nil {
		t.Errorf("got %v and cases %v", err, all.Cases)
	}
}

// fake is a server that is a function.
type fake func(request int) ([]float32, error)

func (f fake) call(_ context.Context, request int, _ bool) ([]float32, error) { return f(request) }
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
	for _, s := range miniatures()[1:3] { // one that is timed and one that is counted
		m := openMiniature(t, s)
		for _, l := range []load{loads[0], loads[1], loads[4], loads[6]} {
			turn, _ := s.plan(l, 10_000)
			turn = turn.scaled(0.05).scheduled(1)
			turn.grace = time.Minute
			for shift, wrong := range []bool{false, true} {
				_, err := m.take(t.Context(), m.drive(fake(func(request int) ([]float32, error) {
					x, err := tensor.Data[float32](m.Request(request + shift)[0])
					return testmodel.EvalMLP(testmodel.Tiny(), x), err
				})), turn)
				if wrong != (err != nil) || wrong && !strings.Contains(err.Error(), "wrong answer") {
					t.Errorf("%s, answers shifted by %d: %v", caseName(s.name, l), shift, err)
				}
			}
		}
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
		}), turn{load: load{callers: callers}, count: 40})
		if err != nil || math.Abs(s.work-40) > 1e-9 || len(s.latencies) != 40 {
			t.Errorf("%d callers: work %v and %d latencies, want 40: %v", callers, s.work, len(s.latencies), err)
		}
		for request, n := range calls {
			if n != 1 || request >= 40 && callers <= 40 {
				t.Errorf("%d callers: request %d was sent %d times", callers, request, n)
			}
		}
	}
}

func TestSchedulesArePoisson(t *testing.T) {
	for seed := range uint64(5) {
		schedule := turn{load: loads[6], rate: 20_000, duration: time.Second}.scheduled(seed).schedule
		if len(schedule) != 20_000 || !slices.IsSorted(schedule) || schedule[len(schedule)-1] > time.Second {
			t.Fatalf("seed %d: %d arrivals, or not in order within the turn", seed, len(schedule))
		}
		for _, means := range []float64{0.5, 1, 3} {
			var longer float64
			for i := 1; i < len(schedule); i++ {
				if (schedule[i] - schedule[i-1]).Seconds() > means/20_000 {
					longer += 1.0 / 20_000
				}
			}
			if want := math.Exp(-means); math.Abs(longer-want) > 0.015 {
				t.Errorf("seed %d: %.3f of the gaps exceed %v means, want %.3f", seed, longer, means, want)
			}
		}
	}
}

func TestLatencyCountsFromTheIntendedSendTime(t *testing.T) {
	open := turn{duration: 100, grace: 20, schedule: []time.Duration{10, 20, 90}}
	if s := open.judge([]time.Duration{60, 61, 119}); !slices.Equal(s.latencies, []time.Duration{50, 41, 29}) || s.behind || s.work != 3 {
		t.Errorf("all answered: %+v", s)
	}
	if s := open.judge([]time.Duration{60, 0, 121}); !slices.Equal(s.latencies, []time.Duration{50, 100, 30}) || !s.behind || s.work != 1 {
		t.Errorf("one lost and one late: %+v", s)
	}
}
