package runtime_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

type specList = []tensor.Spec

func floatSpec(name string, axes ...any) tensor.Spec { return tm.Spec(name, tensor.Float32, axes...) }

func modelOf(inputs, outputs specList, initializers tensor.List, nodes ...tm.Node) tm.Model {
	return tm.Model{
		Graph:  tm.Graph{Inputs: inputs, Outputs: outputs, Initializers: initializers, Nodes: nodes},
		Opsets: map[string]int{"ai.onnx.ml": 3},
	}
}

func int64Vector(name string, values ...int64) tensor.Tensor {
	return tensor.New(name, values, len(values))
}

func elementsOf[T tensor.Element](t testing.TB, value tensor.Tensor) []T {
	t.Helper()
	data, err := tensor.Data[T](value)
	succeeds(t, err)
	return data
}

func succeeds(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// refusedWith checks that err is of a kind, unless that is nil, and has all the phrases.
func refusedWith(t testing.TB, err, kind error, phrases ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Errorf("got error %v, want one of kind %v with %q", err, kind, phrases)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("error %q lacks %q", err, phrase)
		}
	}
}

// errorOf drops a call's result.
func errorOf[T any](_ T, err error) error { return err }

// inferLikePlain returns Infer's answer, which must be plain ORT's and leave the inputs alone.
func inferLikePlain(t testing.TB, m *runtime.Model, plain *orttest.PlainSession, inputs ...tensor.Tensor) tensor.List {
	t.Helper()
	before := tensor.List(inputs).Clone()
	got, err := m.Infer(t.Context(), inputs...)
	succeeds(t, err)
	succeeds(t, orttest.Compare(inputs, before, 0, 0))
	succeeds(t, agreesWithPlain(plain, got, inputs...))
	return got
}

func zerosLike(tensors tensor.List) (zeros tensor.List) {
	for _, t := range tensors {
		zeros = append(zeros, tensor.Zeros(t.Name(), t.Type(), t.Shape()...))
	}
	return zeros
}

// fillLikePlain checks that InferInto writes plain ORT's answer.
func fillLikePlain(t testing.TB, m *runtime.Model, plain *orttest.PlainSession, inputs ...tensor.Tensor) {
	t.Helper()
	want, err := plain.Run(inputs...)
	succeeds(t, err)
	outputs := zerosLike(want)
	succeeds(t, m.InferInto(t.Context(), outputs, inputs...))
	succeeds(t, orttest.Compare(outputs, want, 1e-5, 1e-4))
}

// serveTogether has one lane serve requests in as few runs as it may, and checks each
// answer against plain ORT's. Batches wait for company until Close sends them off.
func serveTogether(t testing.TB, model tm.Model, cfg runtime.ModelConfig, requests ...tensor.List) runtime.Stats {
	t.Helper()
	cfg.Lanes, cfg.MaxDelay = 1, time.Hour
	m, plain := load(t, model, cfg)
	futures := make([]*runtime.Future, len(requests))
	for i, request := range requests {
		var err error
		futures[i], err = m.Submit(t.Context(), request...)
		succeeds(t, err)
	}
	succeeds(t, m.Close())
	for i, future := range futures {
		got, err := future.Await(t.Context())
		if err == nil {
			err = agreesWithPlain(plain, got, requests[i]...)
		}
		if err != nil {
			t.Fatalf("request %d, %v: %v", i, requests[i], err)
		}
	}
	return m.Stats()
}

func expectRuns(t testing.TB, stats runtime.Stats, runs int64) {
	t.Helper()
	if stats.Runs != runs || stats.FailedRuns != 0 {
		t.Errorf("want %d runs and no failed one, got %+v", runs, stats)
	}
}

// zipMapModel takes floats and strings, and returns the strings and a map for each row.
func zipMapModel() tm.Model {
	return modelOf(
		specList{floatSpec("x", "batch", 2), tm.Spec("word", tensor.String, "batch", 1)},
		specList{tm.Spec("echo", tensor.String, "batch", 1), tm.SequenceOf("odds", tm.MapOf("", tensor.String, floatSpec("")))},
		nil, tm.Op("Identity", "word", "echo"), tm.Op("Softmax", "x", "p"),
		tm.Op("ai.onnx.ml.ZipMap", "p", "odds", tm.Strings("classlabels_strings", "no", "yes")))
}

func zipMapRequest(seed uint64, rows int) tensor.List {
	words := make([]string, rows)
	for i := range words {
		words[i] = strings.Repeat("é", i%5) + string(rune('a'+seed)) + string(rune('0'+i))
	}
	return tensor.List{tm.Random(seed, "x", rows, 2), tensor.New("word", words, rows, 1)}
}
