package lane_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/quick"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// subject is a lane, and its model on plain ORT.
type subject struct {
	*lane.Lane
	t       *testing.T
	session *cgo.Session
	plain   *orttest.PlainSession
}

func open(t *testing.T, model tm.Model, cfg lane.Config) subject {
	t.Helper()
	before := cgo.LiveHandles()
	t.Cleanup(func() {
		if leaked := cgo.LiveHandles() - before; leaked != 0 {
			t.Errorf("%d native handles were never released", leaked)
		}
	})
	path := model.Write(t)
	session, err := orttest.Env(t).NewSession(t.Context(), path, cgo.SessionOptions{IntraOpThreads: 1})
	expect(t, err, nil)
	t.Cleanup(session.Close)
	l, err := lane.New(session, cfg)
	expect(t, err, nil)
	t.Cleanup(l.Close)
	return subject{l, t, session, orttest.Plain(t, path)}
}

func expect(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func expectPhrase(t *testing.T, err error, phrase string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), phrase) {
		t.Errorf("got error %v, want one with %q", err, phrase)
	}
}

func (s subject) run(ctx context.Context, inputs ...tensor.Tensor) error {
	var shapes [][]int
	for _, input := range inputs {
		shapes = append(shapes, input.AppendShape([]int{}))
	}
	views, err := s.Stage(shapes...)
	if err != nil {
		return err
	}
	for i, input := range inputs {
		layout.Copy(views[i], input)
	}
	return s.Run(ctx)
}

func (s subject) judge(got tensor.List, inputs ...tensor.Tensor) {
	s.t.Helper()
	want, err := s.plain.Run(inputs...)
	expect(s.t, err, nil)
	expect(s.t, orttest.Compare(got, want, 1e-5, 1e-4), nil)
}

func (s subject) runLikePlain(inputs ...tensor.Tensor) {
	s.t.Helper()
	expect(s.t, s.run(s.t.Context(), inputs...), nil)
	s.judge(s.Outputs(), inputs...)
}

func modelOf(inputs, outputs []tensor.Spec, nodes ...tm.Node) tm.Model {
	return tm.Model{Graph: tm.Graph{Inputs: inputs, Outputs: outputs, Nodes: nodes}}
}

func vector(name string) tensor.Spec { return tm.Spec(name, tensor.Float32, "n") }

// mixed has an output of each kind: prebound, of data-dependent shape, and an input itself.
func mixed() tm.Model {
	return modelOf([]tensor.Spec{vector("x")}, []tensor.Spec{vector("y"), tm.Spec("at", tensor.Int64, 1, "found"), vector("x")},
		tm.Op("Relu", "x", "y"), tm.Op("NonZero", "y", "at"))
}

func TestPropertyAnySequenceOfShapes(t *testing.T) {
	models := []tm.Model{tm.Unary("Neg", tensor.Float32, "n"), mixed()}
	property := func(seed int64) bool {
		return t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := rand.New(rand.NewSource(seed))
			cfg := lane.Config{MaxShapes: 1 + rng.Intn(6), MaxOutputBytes: rng.Intn(2) * 100}
			s := open(t, models[rng.Intn(2)], cfg)
			for range 100 {
				x := tm.Random(rng.Uint64(), "x", []int{0, 1, 2, 17, 40, 300}[rng.Intn(6)])
				if rng.Intn(4) > 0 {
					s.runLikePlain(x)
				} else {
					got, err := s.RunOn(t.Context(), tensor.List{x}, nil)
					expect(t, err, nil)
					s.judge(got, x)
				}
				if shapes := s.Stats().Shapes; shapes > cfg.MaxShapes {
					t.Fatalf("%d shapes are kept, with a limit of %d", shapes, cfg.MaxShapes)
				}
			}
		})
	}
	expect(t, quick.Check(property, &quick.Config{MaxCount: 30, Rand: rand.New(rand.NewSource(1))}), nil)
}

func TestSteadyStateBindsAndAllocatesNothing(t *testing.T) {
	s := open(t, tm.Tiny(), lane.Config{MaxRunTime: time.Hour})
	for seed := range uint64(10) {
		s.runLikePlain(tm.Random(seed, "x", 8, 64))
		s.runLikePlain(tm.Random(seed, "x", 3, 64))
	}
	// Each shape has one binding to learn from, and one that lasts.
	want := lane.Stats{Bindings: 4, Shapes: 2, BufferBytes: 8*64*4 + 64}
	allocations := testing.AllocsPerRun(50, func() {
		for _, rows := range [...]int{8, 3} {
			_, err := s.Stage([]int{rows, 64})
			expect(t, errors.Join(err, s.Run(t.Context())), nil)
		}
	})
	if got := s.Stats(); got != want || allocations != 0 {
		t.Errorf("got %+v and %v allocations, want %+v and none", got, allocations, want)
	}
}

// MatMulInteger writes nothing when it sums over an empty axis.
func TestAnOutputThatORTLeavesUnwrittenHoldsNoOldMemory(t *testing.T) {
	const side = 256
	a, b := tensor.Zeros("a", tensor.Uint8, side, 0), tensor.Zeros("b", tensor.Uint8, 0, side)
	s := open(t, modelOf([]tensor.Spec{tm.Spec("a", tensor.Uint8, side, "k"), tm.Spec("b", tensor.Uint8, "k", side)},
		[]tensor.Spec{tm.Spec("y", tensor.Int32, side, side)}, tm.Op("MatMulInteger", "a b", "y")), lane.Config{})
	for run := range 8 {
		got, err := s.RunOn(t.Context(), tensor.List{a, b}, nil)
		expect(t, err, nil)
		data := got[0].Bytes()
		if run > 0 && slices.Max(data) != 0 { // The first run is on ORT's own memory.
			t.Fatalf("run %d returned what the heap held before", run)
		}
		for i := range data {
			data[i] = 0x7f
		}
		runtime.GC()
	}
}

func TestStringsAreReadAtEveryRun(t *testing.T) {
	s := open(t, tm.Unary("Identity", tensor.String, "n"), lane.Config{})
	for i := range 5 {
		s.runLikePlain(tensor.New("x", []string{strings.Repeat("é", i), "b"}, 2))
	}
}

func TestOutputsComeInTheOrderWanted(t *testing.T) {
	s := open(t, mixed(), lane.Config{Outputs: []string{"at", "y"}})
	expect(t, s.run(t.Context(), tensor.New("x", []float32{-1, 5}, 2)), nil)
	want := tensor.List{tensor.New("at", []int64{1}, 1, 1), tensor.New("y", []float32{0, 5}, 2)}
	if got := s.Outputs(); got[0].Name() != "at" || orttest.Compare(got, want, 0, 0) != nil {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMistakesAreRefused(t *testing.T) {
	s := open(t, tm.Tiny(), lane.Config{})
	_, err := lane.New(nil, lane.Config{})
	expectPhrase(t, err, "needs a session")
	_, err = lane.New(s.session, lane.Config{MaxShapes: -1})
	expectPhrase(t, err, "cannot be negative")
	_, err = lane.New(s.session, lane.Config{Outputs: []string{"absent"}})
	expectPhrase(t, err, "absent")

	x := tm.Random(1, "x", 2, 64)
	for _, shapes := range [][][]int{{}, {{1, 64}, {1}}, {nil}, {{1, 63}}, {{-1, 64}}, {{math.MaxInt, 64}}} {
		s.runLikePlain(x)
		_, err := s.Stage(shapes...)
		expect(t, err, lane.ErrMismatch)
		expectPhrase(t, s.Run(t.Context()), "nothing is staged")
		if len(s.Outputs()) != 0 {
			t.Error("the outputs of an earlier run remain")
		}
	}
	for _, c := range []struct{ inputs, outputs tensor.List }{
		{nil, nil},
		{tensor.List{x.WithName("z")}, nil},
		{tensor.List{x}, tensor.List{tensor.Zeros("y", tensor.Float32, 1, 2)}},
		{tensor.List{x}, tensor.List{tensor.Zeros("y", tensor.Int32, 2, 1)}},
	} {
		_, err := s.RunOn(t.Context(), c.inputs, c.outputs)
		expect(t, err, lane.ErrMismatch)
	}
	s.runLikePlain(x)
}

func TestViewsOutliveTheLane(t *testing.T) {
	s := open(t, tm.Unary("Neg", tensor.Float32, "n"), lane.Config{})
	for range 3 {
		s.runLikePlain(tensor.New("x", []float32{1, 2}, 2))
	}
	y, err := tensor.Data[float32](s.Outputs()[0])
	expect(t, err, nil)
	s.Close()
	if !slices.Equal(y, []float32{-1, -2}) {
		t.Errorf("the view holds %v", y)
	}
	expect(t, s.run(t.Context(), tm.Random(0, "x", 2)), lane.ErrClosed)
	expect(t, s.Run(t.Context()), lane.ErrClosed)
}

// counter loops as often as its input says.
func counter() tm.Model {
	scalar := func(name string, typ tensor.Type) tensor.Spec { return tm.Spec(name, typ) }
	body := modelOf(
		[]tensor.Spec{scalar("i", tensor.Int64), scalar("go", tensor.Bool), scalar("sum", tensor.Int64)},
		[]tensor.Spec{scalar("again", tensor.Bool), scalar("more", tensor.Int64)},
		tm.Op("Identity", "go", "again"), tm.Op("Add", "sum i", "more"))
	return modelOf([]tensor.Spec{scalar("trips", tensor.Int64)}, []tensor.Spec{scalar("total", tensor.Int64)},
		tm.Op("Equal", "trips trips", "yes"), tm.Op("Loop", "trips yes trips", "total", tm.Subgraph("body", body.Graph)))
}

func TestEndlessRunsAreStopped(t *testing.T) {
	endless, short := tensor.New("trips", []int64{math.MaxInt64}), tensor.New("trips", []int64{4})
	t.Run("context", func(t *testing.T) {
		s := open(t, counter(), lane.Config{})
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			expect(t, s.run(ctx, endless), context.DeadlineExceeded)
			cancel()
			s.runLikePlain(short)
		}
	})
	t.Run("time limit", func(t *testing.T) {
		s := open(t, counter(), lane.Config{MaxRunTime: 500 * time.Millisecond})
		expect(t, s.run(t.Context(), endless), lane.ErrTimeLimit)
		s.runLikePlain(short)
	})
	t.Run("Close", func(t *testing.T) {
		s := open(t, counter(), lane.Config{})
		time.AfterFunc(10*time.Millisecond, s.Close)
		expect(t, s.run(t.Context(), endless), lane.ErrClosed)
	})
}

func TestResultsBeyondTheLimitAreRefused(t *testing.T) {
	s := open(t, tm.Unary("Neg", tensor.Float32, "n"), lane.Config{MaxResultBytes: 400})
	for elements, want := range map[int]error{100: nil, 101: lane.ErrOutOfMemory} {
		_, err := s.RunOn(t.Context(), tensor.List{tm.Random(1, "x", elements)}, nil)
		expect(t, err, want)
	}
}
