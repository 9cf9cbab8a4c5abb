package cgo_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// biased adds the initializer w, of 64 ones, to x.
func biased() testmodel.Model {
	m := graph(testmodel.Spec("x", tensor.Float32, 64), testmodel.Spec("y", tensor.Float32, 64), testmodel.Op("Add", "x w", "y"))
	m.Initializers = tensor.List{filled("w", 1)}
	return m
}

func filled(name string, value float32) tensor.Tensor {
	return floats(name, slices.Repeat([]float32{value}, 64)...)
}

func TestSessionsFromPathsAndBytesMatchTheFormula(t *testing.T) {
	noLeaks(t)
	env, m, x := orttest.Env(t), testmodel.Tiny(), testmodel.Random(3, "", 7, 64)
	want := tensor.List{tensor.New("y", testmodel.EvalMLP(m, must(tensor.Data[float32](x))), 7, 1)}
	path := filepath.Join(t.TempDir(), "模型 1.onnx")
	m.WriteFile(t, path)
	for _, opts := range []cgo.SessionOptions{
		{IntraOpThreads: 1},
		{IntraOpThreads: 2, Prepacked: closing(t, must(cgo.NewPrepackedWeights())), Optimization: cgo.OptimizeBasic},
		{IntraOpThreads: 1, InterOpThreads: 2, Parallel: true, DisableMemPattern: true, DisableCPUArena: true, Optimization: cgo.OptimizeNone},
	} {
		for _, s := range []*cgo.Session{must(env.NewSession(t.Context(), path, opts)), must(env.NewSessionFromBytes(t.Context(), m.Bytes(), opts))} {
			ok(t, orttest.Compare(must(closing(t, s).Run(t.Context(), tensor.List{x}, []string{"y"})), want, 1e-5, 1e-4))
		}
	}
}

func TestSignatureAndMetadata(t *testing.T) {
	m := biased()
	m.Inputs = append(m.Inputs, testmodel.Spec("w", tensor.Float32, 64), testmodel.Spec("scalar", tensor.Bool),
		testmodel.AnyRank("any", tensor.Int8), testmodel.Optional(testmodel.Spec("maybe", tensor.Int64, "batch", -1, 3)))
	m.Name, m.Producer, m.Domain, m.Version, m.Doc, m.Metadata = "g", "p", "d", 5, "about", map[string]string{"k": "v", "empty": ""}
	s := open(t, m)
	want := []tensor.Spec{
		{Name: "x", Type: tensor.Float32, Shape: []int{64}, Axes: []string{""}},
		{Name: "scalar", Type: tensor.Bool, AnyRank: cgo.Loaded().APIVersion() < 24},
		{Name: "any", Type: tensor.Int8, AnyRank: true},
		{Name: "maybe", Type: tensor.Int64, Shape: []int{-1, -1, 3}, Axes: []string{"batch", "", ""}, Optional: true},
		{Name: "w", Type: tensor.Float32, Shape: []int{64}, Axes: []string{""}, Optional: true},
	}
	if got := append(s.Inputs(), s.OverridableInitializers()...); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
	wantMetadata := cgo.Metadata{Producer: "p", GraphName: "g", Description: "about", Domain: "d", Version: 5, Custom: m.Metadata}
	if got := must(s.Metadata()); !reflect.DeepEqual(got, wantMetadata) {
		t.Errorf("got %+v", got)
	}
	places := append(must(s.InputMemory()), must(s.OutputMemory())...)
	if len(places) != 5 || slices.ContainsFunc(places, func(m cgo.MemoryInfo) bool { return m.Name != "Cpu" }) {
		t.Errorf("got %v", places)
	}
	inputs := tensor.List{filled("x", 2), tensor.New("scalar", []bool{true}), tensor.New("any", []int8{1})}
	answers(t, s, inputs, filled("y", 3))
	answers(t, s, append(inputs, filled("w", 5)), filled("y", 7))
}

func TestLentWeightsOutliveTheirHandles(t *testing.T) {
	noLeaks(t)
	env := orttest.Env(t)
	opts := cgo.SessionOptions{IntraOpThreads: 1}
	w := must(cgo.NewValue(filled("w", 10)))
	opts.AddInitializer("w", w)
	s := closing(t, must(env.NewSessionFromBytes(t.Context(), biased().Bytes(), opts)))
	w.Close()
	refused(t, errOf(env.NewSessionFromBytes(t.Context(), biased().Bytes(), opts)), `initializer "w"`)

	opts = cgo.SessionOptions{IntraOpThreads: 1, Config: map[string]string{"session.use_external_initializer_file_buffers_directly": "1"}}
	opts.AddExternalInitializersFromFilesInMemory(map[string][]byte{"w.bin": filled("w", 20).Bytes(), "unused.bin": nil})
	external := closing(t, must(env.NewSessionFromBytes(t.Context(), biased().WithExternalData("w.bin", 64).Bytes(), opts)))
	runtime.GC()
	answers(t, s, tensor.List{filled("x", 1)}, filled("y", 11))
	answers(t, external, tensor.List{filled("x", 1)}, filled("y", 21))
}

func TestProfileAndOptimisedModelAreWritten(t *testing.T) {
	noLeaks(t)
	dir := t.TempDir()
	opts := cgo.SessionOptions{IntraOpThreads: 1, ProfilePrefix: filepath.Join(dir, "profile"), OptimizedModelPath: filepath.Join(dir, "saved.onnx")}
	s := closing(t, must(orttest.Env(t).NewSessionFromBytes(t.Context(), neg(1).Bytes(), opts)))
	answers(t, s, tensor.List{floats("x", 1)}, floats("y", -1))
	if profile := must(os.ReadFile(must(s.EndProfiling()))); !bytes.Contains(profile, []byte(`"Neg"`)) {
		t.Errorf("the profile lacks the operator:\n%s", profile)
	}
	ok(t, orttest.Compare(must(orttest.Plain(t, opts.OptimizedModelPath).Run(floats("x", 2))), tensor.List{floats("y", -2)}, 0, 0))
}

func TestErrors(t *testing.T) {
	s, env, ctx := open(t, neg(1)), orttest.Env(t), t.Context()
	for code, err := range map[cgo.Code]error{
		cgo.CodeNoSuchFile:      errOf(env.NewSession(ctx, "absent.onnx", cgo.SessionOptions{})),
		cgo.CodeInvalidProtobuf: errOf(env.NewSessionFromBytes(ctx, []byte("<html>"), cgo.SessionOptions{IntraOpThreads: 1})),
		cgo.CodeInvalidArgument: errOf(s.Run(ctx, tensor.List{floats("x", 1, 2)}, nil)),
	} {
		if native, found := errors.AsType[*cgo.Error](err); !found || native.Code != code {
			t.Errorf("got %v, want %v", err, code)
		}
	}
	for _, c := range []struct {
		want string
		opts cgo.SessionOptions
	}{
		{"NUL", cgo.SessionOptions{Config: map[string]string{"a\x00": "1"}}},
		{"NUL", cgo.SessionOptions{Providers: []cgo.Provider{{Name: "a\x00"}}}},
		{"NUL", cgo.SessionOptions{CustomOpLibraries: []string{"a\x00"}}},
		{"thread counts", cgo.SessionOptions{IntraOpThreads: -1}},
		{"optimisation level", cgo.SessionOptions{Optimization: 9}},
		{`provider "Abacus"`, cgo.SessionOptions{Providers: []cgo.Provider{{Name: "Abacus"}}}},
		{`provider "CUDA"`, cgo.SessionOptions{Providers: []cgo.Provider{{Name: "CUDA", Options: map[string]string{"unknown": "1"}}}}},
		{"absent.so", cgo.SessionOptions{CustomOpLibraries: []string{filepath.Join(t.TempDir(), "absent.so")}}},
	} {
		refused(t, errOf(env.NewSessionFromBytes(ctx, neg(1).Bytes(), c.opts)), c.want)
	}
	refused(t, errOf(env.NewSession(ctx, "a\x00", cgo.SessionOptions{})), "NUL")
	refused(t, errOf(cgo.NewRunOptions(cgo.RunConfig{Config: map[string]string{"k": "\x00"}})), "NUL")
	refused(t, errOf(s.Run(ctx, tensor.List{floats("x\x00", 1)}, nil)), "NUL")
	refused(t, errOf(s.Run(ctx, tensor.List{floats("x", 1), floats("x", 2)}, nil)), "twice")
	refused(t, errOf(s.Run(ctx, tensor.List{floats("x", 1)}, []string{"z"})), `no output "z"`)
}

func TestCustomOperatorLibraryIsCalled(t *testing.T) {
	noLeaks(t)
	// It answers with a status from CreateStatus, slot 0, which shows that it ran.
	library := sharedLibrary(t, `
		void* RegisterCustomOps(void* options, void** (**base)(unsigned)) {
			return ((void* (*)(int, const char*))base[0](1)[0])(1, "greetings from the library");
		}`)
	_, err := orttest.Env(t).NewSessionFromBytes(t.Context(), neg(1).Bytes(), cgo.SessionOptions{CustomOpLibraries: []string{library}})
	refused(t, err, "greetings from the library")
}

// onLog calls a function for each message, on the thread that logs it.
type onLog func()

func (f onLog) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func chatty(f onLog) *slog.Logger {
	return slog.New(slog.NewTextHandler(f, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func TestEachEnvKeepsItsLogger(t *testing.T) {
	noLeaks(t)
	var logs [2]bytes.Buffer
	var envs [2]*cgo.Env
	for i := range envs {
		envs[i] = closing(t, must(cgo.Loaded().NewEnv(slog.New(slog.NewTextHandler(&logs[i], nil)))))
	}
	m := graph(testmodel.Spec("x", tensor.Int64, 1), testmodel.Spec("y", tensor.Float32, 1), testmodel.Op("Gather", "w x", "y"))
	m.Initializers = tensor.List{floats("w", 1)}
	s := closing(t, must(envs[1].NewSessionFromBytes(t.Context(), m.Bytes(), cgo.SessionOptions{IntraOpThreads: 1, LogID: "second"})))
	b, outOfRange := closing(t, must(s.NewIoBinding())), tensor.New("x", []int64{9}, 1)
	bind(t, b, outOfRange)
	ok(t, b.BindOutputToDevice("y", cgo.CPUMemory()))
	refused(t, errOf(s.Run(t.Context(), tensor.List{outOfRange}, nil)), "Gather")
	refused(t, s.RunBinding(closing(t, must(cgo.NewRunOptions(cgo.RunConfig{LogLevel: cgo.LogFatal}))), b), "Gather")
	if all := logs[0].String() + logs[1].String(); strings.Contains(all, "Gather") {
		t.Errorf("a quiet run logged: %s", all)
	}
	refused(t, s.RunBinding(nil, b), "Gather")
	if own := logs[1].String(); strings.Contains(logs[0].String(), "Gather") || !strings.Contains(own, "level=ERROR") || !strings.Contains(own, "ort_id=second") {
		t.Errorf("first: %s\nsecond: %s", &logs[0], own)
	}
	opts := cgo.SessionOptions{IntraOpThreads: 1, Logger: chatty(func() { panic("a broken handler") })}
	answers(t, closing(t, must(envs[0].NewSessionFromBytes(t.Context(), neg(1).Bytes(), opts))), tensor.List{floats("x", 1)}, floats("y", -1))
}

func TestLoadIsCancelled(t *testing.T) {
	noLeaks(t)
	env, model := orttest.Env(t), testmodel.Tiny().Bytes()
	// The flag is set on another goroutine, so a load may now and then get ahead of it.
	for range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		s, err := env.NewSessionFromBytes(ctx, model, cgo.SessionOptions{IntraOpThreads: 1, Logger: chatty(func() { cancel(); runtime.Gosched() })})
		cancel()
		s.Close()
		if native, found := errors.AsType[*cgo.Error](err); found && native.Code == cgo.CodeLoadCanceled && errors.Is(err, context.Canceled) {
			return
		}
	}
	t.Error("no load was cancelled")
}

func TestTerminateStopsAnEndlessRun(t *testing.T) {
	body := testmodel.Graph{
		Inputs:  []tensor.Spec{testmodel.Spec("i", tensor.Int64), testmodel.Spec("go", tensor.Bool), testmodel.Spec("v", tensor.Int64)},
		Outputs: []tensor.Spec{testmodel.Spec("on", tensor.Bool), testmodel.Spec("w", tensor.Int64)},
		Nodes:   []testmodel.Node{testmodel.Op("Identity", "go", "on"), testmodel.Op("Neg", "v", "w")},
	}
	s := open(t, graph(testmodel.Spec("x", tensor.Int64), testmodel.Spec("y", tensor.Int64), testmodel.Op("Loop", "x _ x", "y", testmodel.Subgraph("body", body))))
	turns := []int64{math.MaxInt64}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.Run(ctx, tensor.List{tensor.New("x", turns)}, nil); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	b, opts := closing(t, must(s.NewIoBinding())), closing(t, must(cgo.NewRunOptions(cgo.RunConfig{})))
	bind(t, b, tensor.New("x", turns))
	ok(t, b.BindOutputToDevice("y", cgo.CPUMemory()))
	go opts.Terminate()
	refused(t, s.RunBinding(opts, b), "terminate")
	opts.Unset()
	turns[0] = 3
	ok(t, s.RunBinding(opts, b))
	ok(t, orttest.Compare(must(b.Outputs()), tensor.List{tensor.New("y", []int64{-3})}, 0, 0))
}

func TestOneArenaForEachDevice(t *testing.T) {
	noLeaks(t)
	env := orttest.Env(t)
	refused(t, errOf(env.RegisterArena(cgo.CPUMemory(), map[string]int{"size": 1})), "unknown arena key")
	refused(t, errOf(env.RegisterArena(cgo.CUDAPinnedMemory(0), nil)), "can have a shared arena")
	for range 2 {
		arena := must(env.RegisterArena(cgo.CPUMemory(), nil))
		refused(t, errOf(env.RegisterArena(cgo.CPUMemory(), nil)), "already has one")
		arena.Close()
	}
}
