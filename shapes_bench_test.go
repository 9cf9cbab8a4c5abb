package ortlane_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// exportedModel returns a file in the folder ORTLANE_BENCH_MODELS, or skips the benchmark.
func exportedModel(b *testing.B, file string) string {
	path := filepath.Join(os.Getenv("ORTLANE_BENCH_MODELS"), file)
	if _, err := os.Stat(path); err != nil {
		b.Skipf("set ORTLANE_BENCH_MODELS to a folder with %s; runtime/internal/batchcheck/testdata/export.py writes "+
			"the exports, and examples/voice says where Silero is", file)
	}
	return path
}

// againstUnbatched loads a model with and without batching, and reports the speed-up as "unbatched/batched".
func againstUnbatched(b *testing.B, rt *runtime.Runtime, path string, cfg runtime.ModelConfig, load func(string, *runtime.Model) rounds.Contender) {
	batched := must(rt.Load(b.Context(), path, cfg))(b)
	if stats := batched.Stats(); !stats.Batched {
		b.Fatal(stats.Reason)
	}
	cfg.Batching = runtime.BatchOff
	results := rounds.Bench(b, load("unbatched", must(rt.Load(b.Context(), path, cfg))(b)), load("batched", batched))
	b.ReportMetric(results.Ratio("unbatched", "batched"), "unbatched/batched")
	b.ReportMetric(batched.Stats().MeanBatch(), "batch")
}

// BenchmarkStringColumns sends single rows from 256 callers to scikit-learn pipelines with
// two numbers and two strings in, and a label and a ZipMap out.
func BenchmarkStringColumns(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 1))
	number := func(name string) tensor.Tensor { return tensor.New(name, []float32{80 * rng.Float32()}, 1, 1) }
	letter := func(name, of string) tensor.Tensor {
		return tensor.New(name, []string{string(of[rng.IntN(len(of))])}, 1, 1)
	}
	requests := make([]tensor.List, concurrency+1)
	for i := range requests {
		requests[i] = tensor.List{number("age"), number("fare"), letter("port", "CQS"), letter("deck", "ABCD")}
	}
	for _, name := range []string{"logistic", "forest"} {
		b.Run(name, func(b *testing.B) {
			rt := openRuntime(b)
			w := must(workload.New(b.Context(), exportedModel(b, "sklearn-"+name+".onnx"), requests))(b)
			againstUnbatched(b, rt, w.Path, runtime.ModelConfig{}, func(name string, m *runtime.Model) rounds.Contender {
				return w.Callers(context.Background(), name, m, concurrency)
			})
		})
	}
}

const (
	voiceStreams, voiceChunks = 1000, 6
	voiceSamples, voiceState  = 576, 128 // A chunk is 512 new samples after 64 old ones.
)

// sileroShaped has the Silero voice detector's signature and layers, with random weights.
func sileroShaped() tm.Model {
	f32 := func(name string, axes ...any) tensor.Spec { return tm.Spec(name, tensor.Float32, axes...) }
	g := tm.Graph{
		Inputs:       []tensor.Spec{f32("input", -1, -1), f32("state", 2, -1, voiceState), tm.Spec("sr", tensor.Int64)},
		Outputs:      []tensor.Spec{f32("output", -1, 1), f32("stateN", 2, -1, voiceState)},
		Initializers: tensor.List{tensor.New("first", []int64{0}, 1), tensor.New("second", []int64{1}, 1), tensor.New("ends", []int64{0, 0, 0, 64}, 4)},
	}
	weight := func(name string, shape ...int) {
		w := tm.Random(uint64(len(g.Initializers)), name, shape...)
		data, _ := tensor.Data[float32](w)
		for i := range data {
			data[i] /= 12 // Larger weights would saturate the gates, and hide a wrong state.
		}
		g.Initializers = append(g.Initializers, w)
	}
	weight("basis", 258, 1, 256)
	g.Nodes = []tm.Node{
		tm.Op("Pad", "input ends", "padded", tm.String("mode", "reflect")), tm.Op("Unsqueeze", "padded second", "mono"),
		tm.Op("Conv", "mono basis", "spectrum", tm.Ints("strides", 128)), tm.Op("Mul", "spectrum spectrum", "squares"),
		tm.Op("Split", "squares", "real imaginary", tm.Int("axis", 1), tm.Int("num_outputs", 2)),
		tm.Op("Add", "real imaginary", "power"), tm.Op("Sqrt", "power", "layer0"),
	}
	channels, strides := []int{129, 128, 64, 64, voiceState}, []int{1, 2, 2, 1}
	for i, stride := range strides {
		kernel, sums := fmt.Sprint("kernel", i), fmt.Sprint("sums", i)
		weight(kernel, channels[i+1], channels[i], 3)
		g.Nodes = append(g.Nodes,
			tm.Op("Conv", fmt.Sprint("layer", i, " ", kernel), sums, tm.Ints("strides", stride), tm.Ints("pads", 1, 1)),
			tm.Op("Relu", sums, fmt.Sprint("layer", i+1)))
	}
	weight("W", 1, 4*voiceState, voiceState)
	weight("R", 1, 4*voiceState, voiceState)
	weight("head", voiceState, 1)
	g.Nodes = append(g.Nodes,
		tm.Op("Transpose", "layer4", "step", tm.Ints("perm", 2, 0, 1)),
		tm.Op("Split", "state", "h c", tm.Int("axis", 0), tm.Int("num_outputs", 2)),
		tm.Op("LSTM", "step W R _ _ h c", "_ h2 c2", tm.Int("hidden_size", voiceState)),
		tm.Op("Concat", "h2 c2", "stateN", tm.Int("axis", 0)), tm.Op("Squeeze", "h2 first", "hidden"),
		tm.Op("MatMul", "hidden head", "logit"), tm.Op("Sigmoid", "logit", "output"))
	return tm.Model{Graph: g}
}

// voiceStream is a stream's audio, and plain ORT's answers to it.
type voiceStream struct {
	chunks tensor.List
	speech []float32
}

var voiceRate = tensor.New("sr", []int64{16000})

func freshState() tensor.Tensor { return tensor.Zeros("state", tensor.Float32, 2, 1, voiceState) }

// hear sends the chunks in order, each with the state that the last one gave.
func (s *voiceStream) hear(infer func(...tensor.Tensor) (tensor.List, error)) ([]float32, error) {
	speech, state := make([]float32, 0, len(s.chunks)), freshState()
	for _, chunk := range s.chunks {
		outputs, err := infer(chunk, state, voiceRate)
		if err != nil {
			return nil, err
		}
		probability, err := tensor.Data[float32](outputs.Get("output"))
		if err != nil {
			return nil, err
		}
		speech, state = append(speech, probability...), outputs.Get("stateN").WithName("state")
	}
	return speech, nil
}

// BenchmarkVoiceStreams serves 1,000 streams that carry their own state. Every answer of
// every round is checked against plain ORT's. ns/op is per chunk.
func BenchmarkVoiceStreams(b *testing.B) {
	b.Run("shaped", func(b *testing.B) { benchmarkVoice(b, sileroShaped().Write(b)) })
	b.Run("silero", func(b *testing.B) { benchmarkVoice(b, exportedModel(b, "silero_vad.onnx")) })
}

func benchmarkVoice(b *testing.B, path string) {
	rt, plain, streams := openRuntime(b), orttest.Plain(b, path), make([]voiceStream, voiceStreams)
	for i := range streams {
		s := &streams[i]
		for chunk := range voiceChunks {
			s.chunks = append(s.chunks, tm.Random(uint64(i*voiceChunks+chunk), "input", 1, voiceSamples))
		}
		s.speech = must(s.hear(plain.Run))(b)
	}
	cfg := runtime.ModelConfig{
		BatchAxes: map[string]int{"state": 1, "stateN": 1},
		Example:   tensor.List{streams[0].chunks[0], freshState(), voiceRate},
	}
	againstUnbatched(b, rt, path, cfg, func(name string, m *runtime.Model) rounds.Contender {
		infer := func(inputs ...tensor.Tensor) (tensor.List, error) { return m.Infer(context.Background(), inputs...) }
		return rounds.Contender{Name: name, Run: func(int) (int, error) {
			var group errgroup.Group
			for i := range streams {
				group.Go(func() error {
					speech, err := streams[i].hear(infer)
					for chunk, got := range speech {
						if want := streams[i].speech[chunk]; !(math.Abs(float64(got-want)) <= 1e-5) {
							return fmt.Errorf("stream %d, chunk %d: got %v, and plain ORT gives %v", i, chunk, got, want)
						}
					}
					return err
				})
			}
			return voiceStreams * voiceChunks, group.Wait()
		}}
	})
}
