package main

import (
	"context"
	"math"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func briefBench(model string, args ...string) []string {
	return append([]string{"bench", model, "--duration", "50ms", "--warm-up", "10ms"}, args...)
}

func TestBench(t *testing.T) {
	tiny, two := tm.Tiny().Write(t), sumAndDifference().Write(t)
	r := reportOf[benchReport](t, exitOK, briefBench(tiny, "--callers", "1", "--shape", "x=5x64")...)
	if l := r.Latency; r.Answered == 0 || r.MeanBatch != 5 || math.Abs(r.RowsPerSecond/r.RequestsPerSecond-5) > 1e-9 || r.Elapsed < 0.05 ||
		l.P50 <= 0 || !slices.IsSorted([]seconds{l.P50, l.P99, l.P999, l.Max}) || goruntime.GOOS == "linux" && r.Memory.PeakResident < 1<<20 {
		t.Errorf("a closed loop: %+v", r)
	}
	r = reportOf[benchReport](t, exitOK, briefBench(two, "--rate", "2000", "--axis-size", "length=7")...)
	if r.Answered != 100 || r.Callers != 0 || !slices.Equal(r.Requests.First, []string{`"a" float32[1 7]`, `"b" float32[1 7]`}) {
		t.Errorf("an open loop: %+v", r)
	}
	requests := fileWith(t, "requests.jsonl", `{"a": [1], "b": [2]}`+"\n"+`{"a": [1, 2], "b": [3, 4]}`)
	expect(t, exitOK, briefBench(two, "-i", requests), "2 from --input", "closed loop", "p99.9", "mean batch", "arena")

	expect(t, exitFailure, briefBench(tiny, "--shape", "x=1x3"), "request 1", "were made up", "--input")
	expect(t, exitFailure, briefBench(tiny, "-i", requests), "line 1")
	expect(t, exitFailure, briefBench(tiny, "-i", "-"), "holds no request")
	for says, args := range map[string][]string{
		"not both": {"--rate", "1", "--callers", "1"}, "above 0 and": {"--rate", "NaN"}, "a time above 0": {"--duration", "0s"},
		"with its unit": {"--duration", "5"}, "a dynamic axis": {"--axis-size", "n=1"}, `no tensor "z"`: {"--shape", "z=1"},
		"too large": {"--shape", "x=99999999x64"}, "made-up requests": {"--shape", "x=1x64", "-i", requests},
	} {
		expect(t, exitUsage, briefBench(tiny, args...), says)
	}
}

func TestLongCommandsCanBeInterrupted(t *testing.T) {
	tiny := tm.Tiny().Write(t)
	for _, args := range [][]string{{"bench", "--warm-up", "1h"}, {"bench", "--rate", "0.01", "--warm-up", "0s", "--duration", "1h"}, {"tune", "--p99", "1s", "--trial", "1h"}} {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(150*time.Millisecond, cancel)
		if code, stdout, stderr := ortlane(ctx, append(args, tiny)...); code != exitInterrupted || stdout != "" {
			t.Errorf("%q: exit code %d, with %s%s", args, code, stdout, stderr)
		}
	}
}

func TestGuessedShapes(t *testing.T) {
	for _, c := range []struct {
		axes []any
		want []int
	}{
		{[]any{"batch", "length"}, []int{1, 16}},
		{[]any{"batch", "channels", "height", "width"}, []int{1, 3, 224, 224}},
		{[]any{"batch", "height", "width", 3}, []int{1, 224, 224, 3}},
		{[]any{"batch", 12, "past", 64}, []int{1, 12, 16, 64}},
		{[]any{2, -1, 128}, []int{2, 1, 128}},
	} {
		spec := tm.Spec("x", tensor.Float32, c.axes...)
		if got := (guess{}).shape(format.Schema{Inputs: []tensor.Spec{spec}}, spec); !slices.Equal(got, c.want) {
			t.Errorf("%v: got %v, want %v", spec, got, c.want)
		}
	}
}

func TestTune(t *testing.T) {
	defer goruntime.GOMAXPROCS(goruntime.GOMAXPROCS(2))
	model := sumAndDifference().Write(t)
	r := reportOf[tuneReport](t, exitOK, "tune", model, "--p99", "1h", "--trial", "5ms", "--pad-axis", "length")
	if len(r.Settings) != 7 || r.Best.Rate <= 0 || !strings.HasPrefix(r.Go, "runtime.ModelConfig{Lanes: ") || !strings.Contains(r.Go, `PadAxis: "length"`) {
		t.Errorf("got %+v", r)
	}
	var text page
	r.describe(&text)
	if !strings.Contains(text.String(), r.Go) || strings.Count(text.String(), "*") != 2 {
		t.Errorf("the text is\n%s", text.String())
	}
	expect(t, exitUnmet, []string{"tune", model, "--p99", "1ns", "--trial", "1ms", "--batching", "off"}, "no setting meets", "a lone request takes")
	expect(t, exitUsage, []string{"tune", model}, "--p99 5ms")
}

func TestPlotKeepsPointsOnTheirSideOfTheTarget(t *testing.T) {
	lines := strings.Split(plot([]point{{10, 0, 'A'}, {50, 0.00499, 'B'}, {60, 0.00501, 'C'}, {100, 3, 'D'}}, 0.005), "\n")
	var rows, columns []int
	for _, mark := range []string{"D", "C", "5 ms |---", "B", "A"} {
		row := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, mark) })
		rows = append(rows, row)
		if len(mark) == 1 && row >= 0 {
			columns = append(columns, -strings.Index(lines[row], mark))
		}
	}
	if rows[0] < 0 || !slices.IsSorted(rows) || rows[1] == rows[2] || !slices.IsSorted(columns) {
		t.Errorf("the plot is\n%s", strings.Join(lines, "\n"))
	}
}

func TestFigures(t *testing.T) {
	for got, want := range map[string]string{
		figure(1234567.4): "1,234,567", figure(999.7): "1,000", figure(0.5): "0.5",
		seconds(0.0009999).String(): "1 ms", seconds(25e-6).String(): "25 µs", byteSize(3 << 19).String(): "1.5 MiB",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
