package nats_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	"github.com/ortlane/ortlane/internal/bench/rounds"
	"github.com/ortlane/ortlane/internal/bench/workload"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The server and every worker are processes of their own, which share this machine's cores with
// the client. A unit such as "jobs/local" is a ratio of throughputs: higher is faster.

var (
	textStep    = flag.Int("text-step", 4, "embed every `n`-th of the pipeline example's default texts")
	benchRounds = flag.Int("rounds", 4, "the `number` of rounds in the MiniLM benchmarks")
)

// briefResults keeps a benchmark from filling the disk.
var briefResults = ortnats.QueueConfig{ResultTTL: 10 * time.Second}

func miniLM(b *testing.B) *workload.Work {
	orttest.Library(b)
	w, _, err := workload.MiniLM(b.Context(), max(*textStep, 1))
	check(b, err)
	return w
}

func miniLMWorker(w *workload.Work, name string) workerSpec {
	return workerSpec{Path: w.Path, PadAxis: workload.PadAxis, Config: ortnats.WorkerConfig{Name: name, Queue: briefResults}}
}

// compareStreams sends all of w through a stream on each of the contenders in each round.
func compareStreams(b *testing.B, w *workload.Work, baseline rounds.Contender, others ...rounds.Contender) {
	others = append(others, rounds.Contender{Name: rounds.Control, Run: baseline.Run})
	contenders := []rounds.Contender{w.Whole(baseline)}
	for _, c := range others {
		contenders = append(contenders, w.Whole(c))
	}
	results := must(rounds.Measure(rounds.Plan{Rounds: max(*benchRounds, 1)}, contenders...))(b)
	b.ReportMetric(results.Nanos(baseline.Name), "ns/op")
	b.ReportMetric(1e9/results.Nanos(baseline.Name), baseline.Name+"-texts/s")
	b.ReportMetric(float64(len(w.Requests)), "texts")
	for _, c := range others {
		b.ReportMetric(results.Ratio(baseline.Name, c.Name), c.Name+"/"+baseline.Name)
	}
}

// BenchmarkOneWorker compares MiniLM through one worker with MiniLM in this process.
func BenchmarkOneWorker(b *testing.B) {
	ctx, w, s := b.Context(), miniLM(b), newSite(b)
	s.startWorker(miniLMWorker(w, "minilm"))
	compareStreams(b, w, w.Stream(ctx, "local", load(b, w.Path, runtime.ModelConfig{PadAxis: workload.PadAxis})),
		w.Stream(ctx, "jobs", s.client("minilm", true)), w.Stream(ctx, "requests", s.client("minilm", false)))
}

// BenchmarkTwoWorkers compares two one-core workers of MiniLM jobs with one.
func BenchmarkTwoWorkers(b *testing.B) {
	ctx, w, s := b.Context(), miniLM(b), newSite(b)
	for _, name := range []string{"one", "two", "two"} {
		s.startWorker(miniLMWorker(w, name), "GOMAXPROCS=1")
	}
	compareStreams(b, w, w.Stream(ctx, "one", s.client("one", true)), w.Stream(ctx, "two", s.client("two", true)))
}

// BenchmarkMessage measures the processor time that a call costs the server and the worker, on
// a model that does next to nothing. The size is that of the inputs, and of the outputs too.
// Each process's start counts as well, so give it a few seconds.
func BenchmarkMessage(b *testing.B) {
	for _, way := range []string{"jobs", "requests"} {
		for _, bytes := range []int{256, 32 << 10} {
			b.Run(fmt.Sprintf("%s/%dB", way, bytes), func(b *testing.B) { benchmarkMessage(b, way == "jobs", bytes/4) })
		}
	}
}

func benchmarkMessage(b *testing.B, durable bool, width int) {
	const callsPerLoop = 2048
	orttest.Library(b)
	s, path := newSite(b), tm.Unary("Relu", tensor.Float32, "batch", width).Write(b)
	worker := s.startWorker(workerSpec{Path: path, Config: ortnats.WorkerConfig{Queue: briefResults}})
	w := must(workload.New(b.Context(), path, workload.RandomRows("x", 256, width)))(b)
	stream, calls := w.Stream(b.Context(), "stream", s.client("model", durable)), 0
	for b.Loop() {
		calls += must(stream.Run(callsPerLoop))(b)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(calls), "ns/op")
	b.ReportMetric(worker.killAndTime().Seconds()*1e6/float64(calls), "worker-µs/op")
	b.ReportMetric(s.server.killAndTime().Seconds()*1e6/float64(calls), "server-µs/op")
}

// killAndTime ends the process, and returns the processor time that it used.
func (p *process) killAndTime() time.Duration {
	p.kill()
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}
