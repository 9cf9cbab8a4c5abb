package runtime_test

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestLoadFromBytesAndFileSystems(t *testing.T) {
	rt, external := open(t), tm.Tiny().WithExternalData("data/w.bin", 64)
	path := external.Write(t)
	files := fstest.MapFS{"models/tiny.onnx": {Data: external.Bytes()}, "models/data/w.bin": {Data: slices.Clone(external.Files["data/w.bin"])}}
	inline := tm.Tiny().Bytes()
	fromBytes, err := rt.LoadBytes(t.Context(), inline, runtime.ModelConfig{Weights: runtime.WeightsConfig{Unpacked: true}})
	succeeds(t, err)
	withFolder, err := rt.LoadBytes(t.Context(), external.Bytes(), runtime.ModelConfig{ExternalDataDir: filepath.Dir(path)})
	succeeds(t, err)
	fromFS, err := rt.LoadFS(t.Context(), files, "models/tiny.onnx", runtime.ModelConfig{Weights: runtime.WeightsConfig{Unpacked: true}})
	succeeds(t, err)
	clear(inline)
	clear(files["models/data/w.bin"].Data)
	for _, m := range []*runtime.Model{fromBytes, withFolder, fromFS} {
		inferLikePlain(t, m, orttest.Plain(t, path), tm.Random(1, "x", 3, 64))
		if !m.Stats().Batched {
			t.Errorf("%s: %s", m.Name(), m.Stats().Reason)
		}
	}
	if fromFS.Name() != "tiny" {
		t.Errorf("the name is %q", fromFS.Name())
	}
	refusedWith(t, errorOf(rt.LoadBytes(t.Context(), external.Bytes(), runtime.ModelConfig{})), nil, "w.bin", "ExternalDataDir")
	refusedWith(t, errorOf(rt.LoadFS(t.Context(), files, "absent.onnx", runtime.ModelConfig{})), os.ErrNotExist, "absent.onnx")
	refusedWith(t, errorOf(rt.Load(t.Context(), filepath.Dir(path), runtime.ModelConfig{})), nil, filepath.Dir(path))
}

func TestMetadata(t *testing.T) {
	model := tm.Tiny()
	model.Name, model.Producer, model.Domain, model.Version, model.Doc = "scores", "maker", "example.com", 12, "Ranks things."
	model.Metadata = map[string]string{"labels": "a,b", "空": ""}
	m, _ := load(t, model, runtime.ModelConfig{})
	clear(m.Metadata().Custom)
	want := runtime.Metadata{Producer: "maker", GraphName: "scores", Domain: "example.com", Description: "Ranks things.", Version: 12, Custom: model.Metadata}
	if got := m.Metadata(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// profiledOperators returns the operators that ORT's profiler sees in runs of model.
func profiledOperators(t *testing.T, model tm.Model, session runtime.SessionConfig) []string {
	t.Helper()
	session.ProfilePrefix = filepath.Join(t.TempDir(), "trace")
	m, plain := load(t, model, runtime.ModelConfig{Session: session})
	inferLikePlain(t, m, plain, tm.Random(1, "x", 1, 64))
	paths, err := m.EndProfiling()
	if err != nil || len(paths) != 1 || !strings.HasPrefix(paths[0], session.ProfilePrefix) {
		t.Fatalf("profiles: %q, %v", paths, err)
	}
	inferLikePlain(t, m, plain, tm.Random(2, "x", 1, 64))
	trace, err := os.ReadFile(paths[0])
	succeeds(t, err)
	var events []struct {
		Args struct {
			Op string `json:"op_name"`
		}
	}
	succeeds(t, json.Unmarshal(trace, &events))
	var ops []string
	for _, event := range events {
		ops = append(ops, event.Args.Op)
	}
	slices.Sort(ops)
	return slices.Compact(ops)
}

func TestOptimizationAndEntriesReachORT(t *testing.T) {
	for name, c := range map[string]struct {
		session runtime.SessionConfig
		op      string
	}{
		"default": {runtime.SessionConfig{}, "FusedGemm"},
		"none":    {runtime.SessionConfig{Optimization: cgo.OptimizeNone}, "MatMul"},
		"basic":   {runtime.SessionConfig{Optimization: cgo.OptimizeBasic}, "Relu"},
		"entry":   {runtime.SessionConfig{Entries: map[string]string{"optimization.disable_specified_optimizers": "GemmActivationFusion"}}, "Relu"},
	} {
		if ops := profiledOperators(t, tm.Tiny(), c.session); !slices.Contains(ops, c.op) {
			t.Errorf("%s: ran %q, want %s among them", name, ops, c.op)
		}
	}
}

func TestCustomOperatorLibrary(t *testing.T) {
	cc, err := exec.Command("go", "env", "CC").Output()
	succeeds(t, err)
	library := filepath.Join(t.TempDir(), "triple.so")
	words := append(strings.Fields(string(cc)), "-shared", "-fPIC", "-o", library, filepath.Join("testdata", "triple.c"))
	if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	model := tm.Unary("test.Triple", tensor.Float32, "batch", 2)
	model.Opsets = map[string]int{"test": 1}
	rt, path := open(t), model.Write(t)
	refusedWith(t, errorOf(rt.Load(t.Context(), path, runtime.ModelConfig{})), nil, "Triple")
	refusedWith(t, errorOf(rt.Load(t.Context(), path, runtime.ModelConfig{Session: runtime.SessionConfig{CustomOpLibraries: []string{library + ".absent"}}})), nil, "triple.so.absent")

	m, err := rt.Load(t.Context(), path, runtime.ModelConfig{Lanes: 1, Session: runtime.SessionConfig{CustomOpLibraries: []string{library}}})
	succeeds(t, err)
	for turn := range 6 {
		x := float32(turn)
		got, err := m.Infer(t.Context(), tensor.New("x", []float32{x, -1}, 1, 2))
		succeeds(t, err)
		succeeds(t, orttest.Compare(got, tensor.List{tensor.New("y", []float32{3 * x, -3}, 1, 2)}, 0, 0))
		if turn == 2 {
			succeeds(t, m.Reload(t.Context(), path))
		}
	}
	if stats := m.Stats(); stats.Batched || !strings.Contains(stats.Reason, "Triple") {
		t.Errorf("stats: %+v", stats)
	}
}

func TestProvidersByName(t *testing.T) {
	with := func(name string) runtime.ModelConfig {
		return runtime.ModelConfig{Session: runtime.SessionConfig{Providers: []cgo.Provider{{Name: name}}}}
	}
	rt, path := open(t), tm.Tiny().Write(t)
	if cgo.Loaded().APIVersion() == cgo.MaxAPIVersion { // ORT 1.23 does not know this name.
		m, plain := load(t, tm.Tiny(), with("CPU"))
		inferLikePlain(t, m, plain, tm.Random(1, "x", 1, 64))
	}
	refusedWith(t, errorOf(rt.Load(t.Context(), path, with("Abacus"))), nil, "Abacus")
	refusedWith(t, errorOf(rt.Load(t.Context(), path, with("CUDA"))), nil, "device.CUDA")
}

// logText collects what several goroutines log.
type logText struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logText) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logText) has(phrase string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), phrase)
}

func TestRuntimesKeepTheirOwnLoggers(t *testing.T) {
	names := []string{"unused_by_first", "unused_by_second"}
	logs, runtimes, models := make([]logText, 2), make([]*runtime.Runtime, 2), make([]*runtime.Model, 2)
	for i := range runtimes {
		var err error
		runtimes[i], err = runtime.Open(t.Context(), runtime.Config{Download: true, Logger: slog.New(slog.NewTextHandler(&logs[i], nil))})
		succeeds(t, err)
		defer runtimes[i].Close()
	}
	for i, rt := range runtimes {
		model := tm.Tiny()
		model.Initializers = append(model.Initializers, tm.Random(1, names[i], 1)) // ORT warns of it.
		var err error
		models[i], err = rt.Load(t.Context(), model.Write(t), runtime.ModelConfig{})
		succeeds(t, err)
	}
	for i := range logs {
		if !logs[i].has(names[i]) || logs[i].has(names[1-i]) {
			t.Errorf("runtime %d logged %q", i, &logs[i].text)
		}
	}
	succeeds(t, runtimes[0].Close())
	inferLikePlain(t, models[1], orttest.Plain(t, tm.Tiny().Write(t)), tm.Random(1, "x", 1, 64))
}

func TestSecondOpenCannotChangeWhatIsShared(t *testing.T) {
	capped := func(bytes int) []device.Config { return []device.Config{{Arena: alloc.Arena{MaxBytes: bytes}}} }
	first := open(t, capped(64<<20)...)
	refusedWith(t, errorOf(runtime.Open(t.Context(), runtime.Config{Devices: capped(32 << 20)})), nil, "arena", "67108864", "33554432")
	for _, rt := range []*runtime.Runtime{open(t), open(t, capped(64<<20)...), first} {
		if stats, err := rt.ArenaStats("cpu"); err != nil || stats.Limit != 64<<20 {
			t.Errorf("the arena's limit is %d (%v)", stats.Limit, err)
		}
		succeeds(t, rt.Close())
	}
	if stats, err := open(t, capped(32<<20)...).ArenaStats("cpu"); err != nil || stats.Limit != 32<<20 {
		t.Errorf("once all had closed, the limit is %d (%v)", stats.Limit, err)
	}

	loaded := orttest.Library(t).Path()
	same, err := runtime.Open(t.Context(), runtime.Config{Library: loaded})
	succeeds(t, err)
	succeeds(t, same.Close())
	other := filepath.Join(t.TempDir(), filepath.Base(loaded))
	content, err := os.ReadFile(loaded)
	succeeds(t, err)
	succeeds(t, os.WriteFile(other, content, 0o600))
	refusedWith(t, errorOf(runtime.Open(t.Context(), runtime.Config{Library: other})), nil, loaded, other)
	unknown := []device.Config{{Arena: alloc.Arena{Options: map[string]int{"max_memory": 1}}}}
	refusedWith(t, errorOf(runtime.Open(t.Context(), runtime.Config{Devices: unknown})), nil, "max_memory")
}

const burstBytes = 8 << 20

// burst makes the arena grow by burstBytes, for a value between two operators.
func burst(t *testing.T, rt *runtime.Runtime) error {
	t.Helper()
	model := modelOf(specList{floatSpec("x", 1), tm.Spec("size", tensor.Int64, 1)}, specList{floatSpec("y", 1)}, nil,
		tm.Op("Expand", "x size", "wide"), tm.Op("ReduceSum", "wide", "y"))
	m, err := rt.Load(t.Context(), model.Write(t), runtime.ModelConfig{})
	succeeds(t, err)
	return errorOf(m.Infer(t.Context(), tm.Random(1, "x", 1), int64Vector("size", burstBytes/4)))
}

func arenaBytes(t *testing.T, rt *runtime.Runtime) int64 {
	t.Helper()
	stats, err := rt.ArenaStats("cpu")
	succeeds(t, err)
	return stats.TotalAllocated
}

func TestArenaShrinksOnRequest(t *testing.T) {
	for _, growth := range []alloc.Growth{alloc.GrowPowerOfTwo, alloc.GrowAsRequested} {
		rt := open(t, device.Config{Arena: alloc.Arena{Growth: growth}, ShrinkAfter: -1})
		succeeds(t, burst(t, rt))
		grown := arenaBytes(t, rt)
		succeeds(t, rt.ShrinkArena("cpu"))
		if shrunk := arenaBytes(t, rt); grown < burstBytes || shrunk > 1<<20 {
			t.Errorf("growth %v: %d bytes shrank to %d", growth, grown, shrunk)
		}
		succeeds(t, burst(t, rt))
		refusedWith(t, rt.ShrinkArena("gpu"), nil, `no device "gpu"`, "cpu")
		succeeds(t, rt.Close())
		refusedWith(t, errorOf(rt.ArenaStats("cpu")), runtime.ErrClosed)
		refusedWith(t, rt.ShrinkArena("cpu"), runtime.ErrClosed)
	}
}

func TestIdleArenaShrinksByItself(t *testing.T) {
	rt := open(t, device.Config{ShrinkAfter: 5 * time.Millisecond})
	succeeds(t, burst(t, rt))
	pollUntil(t, "the arena shrinks", func() bool { return arenaBytes(t, rt) <= 1<<20 })
}

func TestArenaCapRefusesARequest(t *testing.T) {
	rt := open(t, device.Config{Arena: alloc.Arena{MaxBytes: burstBytes / 2}})
	refusedWith(t, burst(t, rt), runtime.ErrTooLarge, "cap")
}
