package cudasim_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/ortlib"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/cudasim"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	deviceList = flag.String("device", "", "run on these real `GPUs`, such as cuda:0,cuda:1, in place of the stand-in")
	patience   = flag.Duration("patience", time.Minute, "how long to wait for what must happen")

	sim  *cudasim.Sim // nil on real GPUs
	gpus []device.Config
	gpu  device.Config // the last of gpus: a thread starts on device 0, which would hide a missing selection

	quiet = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	flag.Parse()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "cudasim")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	switch {
	case os.Getenv(childVariable) != "": // It loads what it needs by itself.
	case *deviceList != "":
		err = useRealGPUs()
	default:
		err = useStandIn(dir)
	}
	if err != nil {
		return err
	}
	if m.Run() != 0 {
		return errors.New("the CUDA tests failed")
	}
	return goleak.Find()
}

func useRealGPUs() (err error) {
	if gpus, err = device.Parse(*deviceList); err != nil {
		return err
	}
	gpus = slices.DeleteFunc(gpus, func(d device.Config) bool { return d.Kind != device.KindCUDA })
	if len(gpus) == 0 {
		return errors.New("-device lists no GPU; write -device cuda:0, or leave it out for the stand-in")
	}
	gpu = gpus[len(gpus)-1]
	if _, err := device.List(); err != nil {
		return err
	}
	_, err = ortlib.Load(context.Background(), ortlib.Options{Download: true, GPU: true}, cgo.Load)
	return err
}

// builtVariable names the folder of a parent process's stand-in, which saves compiling another.
const builtVariable = "ORTLANE_TEST_STAND_IN"

func useStandIn(dir string) (err error) {
	if built := os.Getenv(builtVariable); built != "" {
		sim, err = cudasim.Open(built)
	} else {
		sim, err = cudasim.Build(context.Background(), dir)
	}
	if err != nil {
		return err
	}
	gpus, gpu = []device.Config{device.CUDA(0), device.CUDA(1)}, device.CUDA(1)
	if err := os.Setenv("ORTLANE_CUDART", sim.Library); err != nil {
		return err
	}
	_, err = cgo.Load(sim.Library)
	return err
}

// audit fails a test that leaves anything allocated, or misuses CUDA. It must be called first.
func audit(t *testing.T) {
	t.Cleanup(func() {
		if live := cgo.LiveHandles(); live != 0 {
			t.Errorf("%d native handles were never released", live)
		}
		if sim == nil {
			return
		}
		for ordinal := range cudasim.Devices {
			for _, row := range []string{"LiveBytes", "LockedBytes", "Streams", "Misuses"} {
				if n := sim.Cell(row, ordinal).Load(); n != 0 {
					t.Errorf("cuda:%d ends with %s = %d", ordinal, row, n)
				}
			}
		}
		sim.Reset()
	})
}

// auditStandIn is audit for a test that cannot run on a real GPU.
func auditStandIn(t *testing.T) {
	if sim == nil {
		t.Skip("it needs the stand-in's faults or counters")
	}
	audit(t)
}

func count(row string, d device.Config) int64 { return sim.Cell(row, d.Ordinal).Load() }

func set(row string, d device.Config, value int64) { sim.Cell(row, d.Ordinal).Store(value) }

// hold stops the device's runs until the result is called, or the test ends.
func hold(t *testing.T, d device.Config) (release func()) {
	set("Hold", d, 1)
	release = func() { set("Hold", d, 0) }
	t.Cleanup(release)
	return release
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails checks that err is of a kind, unless that is nil, and has all the phrases.
func fails(t *testing.T, err, kind error, phrases ...string) {
	t.Helper()
	lacks := func(phrase string) bool { return !strings.Contains(err.Error(), phrase) }
	if err == nil || kind != nil && !errors.Is(err, kind) || slices.ContainsFunc(phrases, lacks) {
		t.Fatalf("got error %v, want one of kind %v with %q", err, kind, phrases)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > *patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func tryOpen(t *testing.T, devices ...device.Config) (*runtime.Runtime, error) {
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Devices: devices, Logger: quiet})
	t.Cleanup(func() { succeeds(t, rt.Close()) })
	return rt, err
}

// served is a model on a runtime of its own, and on plain ORT on the CPU.
type served struct {
	*runtime.Model
	rt    *runtime.Runtime
	path  string
	plain *orttest.PlainSession
}

func serve(t *testing.T, model tm.Model, cfg runtime.ModelConfig, devices ...device.Config) served {
	t.Helper()
	rt, err := tryOpen(t, devices...)
	succeeds(t, err)
	path := model.Write(t)
	m, err := rt.Load(t.Context(), path, cfg)
	succeeds(t, err)
	return served{m, rt, path, orttest.Plain(t, path)}
}

// judge returns an error unless got is the CPU's answer to inputs alone.
func (s served) judge(got tensor.List, inputs ...tensor.Tensor) error {
	want, err := s.plain.Run(inputs...)
	if err != nil {
		return err
	}
	atol, rtol := 1e-4, 1e-3
	if want[0].Type() == tensor.Float16 { // The CPU computes in float32, and rounds only at the end.
		atol, rtol = 3e-2, 2e-2
	}
	if err := orttest.Compare(got, want, atol, rtol); err != nil {
		return fmt.Errorf("wrong answer: %w", err)
	}
	return nil
}

func (s served) check(ctx context.Context, inputs ...tensor.Tensor) error {
	got, err := s.Infer(ctx, inputs...)
	if err != nil {
		return err
	}
	return s.judge(got, inputs...)
}

// submit sends distinct rows to [tm.Tiny]. The result waits for them, and checks the answers.
func (s served) submit(t *testing.T, requests int) (collect func()) {
	t.Helper()
	futures := make([]*runtime.Future, requests)
	for i := range futures {
		var err error
		futures[i], err = s.Submit(t.Context(), row(i))
		succeeds(t, err)
	}
	return func() {
		t.Helper()
		for i, future := range futures {
			got, err := future.Await(t.Context())
			succeeds(t, err)
			succeeds(t, s.judge(got, row(i)))
		}
	}
}

// row is an input of [tm.Tiny].
func row(seed int) tensor.Tensor { return tm.Random(uint64(seed), "x", 1, 64) }

func floats(name string, axes ...any) tensor.Spec { return tm.Spec(name, tensor.Float32, axes...) }

func graph(inputs, outputs []tensor.Spec, nodes ...tm.Node) tm.Model {
	return tm.Model{Graph: tm.Graph{Inputs: inputs, Outputs: outputs, Nodes: nodes}}
}
