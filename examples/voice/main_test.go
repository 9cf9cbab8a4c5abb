package main

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const stateWidth = 128

// standIn has Silero's signature and one LSTM step, with random weights. ORTLANE_SILERO names the real file.
func standIn(t *testing.T) string {
	const features = 8
	index := func(name string, values ...int64) tensor.Tensor { return tensor.New(name, values, len(values)) }
	f32 := func(name string, axes ...any) tensor.Spec { return tm.Spec(name, tensor.Float32, axes...) }
	return cmp.Or(os.Getenv("ORTLANE_SILERO"), tm.Model{Graph: tm.Graph{
		Inputs:  []tensor.Spec{f32("input", -1, -1), f32("state", 2, -1, stateWidth), tm.Spec("sr", tensor.Int64)},
		Outputs: []tensor.Spec{f32("output", -1, 1), f32("stateN", 2, -1, stateWidth)},
		Initializers: tensor.List{
			tm.Random(1, "filters", overlapSamples+chunkSamples, features), tm.Random(2, "W", 1, 4*stateWidth, features),
			tm.Random(3, "R", 1, 4*stateWidth, stateWidth), tm.Random(4, "head", stateWidth, 1), index("first", 0),
		},
		Nodes: []tm.Node{
			tm.Op("MatMul", "input filters", "bands"), tm.Op("Unsqueeze", "bands first", "step"),
			tm.Op("Split", "state", "h c", tm.Int("axis", 0), tm.Int("num_outputs", 2)),
			tm.Op("LSTM", "step W R _ _ h c", "_ h2 c2", tm.Int("hidden_size", stateWidth)),
			tm.Op("Concat", "h2 c2", "stateN", tm.Int("axis", 0)), tm.Op("Squeeze", "h2 first", "hidden"),
			tm.Op("MatMul", "hidden head", "logit"), tm.Op("Sigmoid", "logit", "output"),
		},
	}}.Write(t))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryStreamGetsItsOwnAnswers(t *testing.T) {
	path, sound, opts := standIn(t), vowels(), options{streams: 1000, chunks: 4}
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true})
	check(t, err)
	defer rt.Close()
	model, err := rt.Load(t.Context(), path, modelConfig())
	check(t, err)
	heard := make([][]float32, opts.streams)
	check(t, serve(t.Context(), model, sound, opts, func(stream int, speech float32) { heard[stream] = append(heard[stream], speech) }))
	if stats := model.Stats(); stats.Rows != 4000 || stats.Runs == stats.Rows {
		t.Errorf("the streams shared no run: %+v", stats)
	}

	plain := orttest.Plain(t, path)
	for stream := range heard {
		state, samples := tensor.Zeros("state", tensor.Float32, 2, 1, stateWidth), make([]float32, overlapSamples)
		for i := range opts.chunks {
			samples = slices.Concat(samples[len(samples)-overlapSamples:], sound.chunk(stream, i))
			outputs, err := plain.Run(tensor.New("input", samples, 1, len(samples)), state, tensor.New("sr", []int64{sampleRate}))
			check(t, err)
			want, err := tensor.Data[float32](outputs.Get("output"))
			check(t, err)
			if got := heard[stream][i]; !(math.Abs(float64(got-want[0])) < 1e-3) {
				t.Fatalf("stream %d, chunk %d: got %v, and plain ORT gives %v", stream, i, got, want[0])
			}
			state = outputs.Get("stateN").WithName("state")
		}
	}
}

func TestWithoutAnExampleTheModelRunsUnbatchedAndSaysWhy(t *testing.T) {
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true})
	check(t, err)
	defer rt.Close()
	cfg := modelConfig()
	cfg.Example = nil
	model, err := rt.Load(t.Context(), standIn(t), cfg)
	check(t, err)
	check(t, serve(t.Context(), model, vowels(), options{streams: 8, chunks: 2}, func(int, float32) {}))
	if stats := model.Stats(); stats.Runs != 16 || !strings.Contains(stats.Reason, "Example") {
		t.Errorf("stats: %+v", stats)
	}
}

func TestRun(t *testing.T) {
	model, short, long := standIn(t), filepath.Join(t.TempDir(), "short.raw"), filepath.Join(t.TempDir(), "long.raw")
	check(t, os.WriteFile(short, []byte{0, 0}, 0o600))
	check(t, os.WriteFile(long, slices.Repeat([]byte{0, 0xc0}, 700), 0o600))
	if sound, err := readAudio(long); err != nil || len(sound) != 700 || sound[699] != -0.5 {
		t.Errorf("read %v, %v", sound, err)
	}
	for want, opts := range map[string]options{
		"2 streams, 6 chunks":        {model: model, audio: long, streams: 2, chunks: 3},
		"mean batch 1.0":             {model: model, streams: 50, chunks: 3, unbatched: true},
		"pip download":               {model: "absent.onnx", streams: 1, chunks: 1},
		"one chunk takes 512":        {model: model, audio: short, streams: 1, chunks: 1},
		"-streams must be from 1 to": {model: model, chunks: 1},
	} {
		var out strings.Builder
		if err := run(t.Context(), opts, &out); err != nil {
			out.WriteString(err.Error())
		}
		if !strings.Contains(out.String(), want) {
			t.Errorf("%+v printed %q, want %q", opts, &out, want)
		}
	}
}
