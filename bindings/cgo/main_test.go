package cgo_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "load" {
		loadEach(os.Args[2:])
		return
	}
	if _, err := orttest.Load(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

// must stops the test binary, with a stack, where a test's setting-up fails.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

var watched = map[*testing.T]bool{}

// noLeaks fails the test if it leaves a native handle behind. Its first call counts.
func noLeaks(t *testing.T) {
	if watched[t] {
		return
	}
	watched[t] = true
	before := cgo.LiveHandles()
	t.Cleanup(func() {
		if leaked := cgo.LiveHandles() - before; leaked != 0 {
			t.Errorf("%d native handles leaked", leaked)
		}
	})
}

func closing[H interface{ Close() }](t *testing.T, h H) H {
	t.Cleanup(h.Close)
	return h
}

func open(t *testing.T, m testmodel.Model) *cgo.Session {
	t.Helper()
	noLeaks(t)
	s, err := orttest.Env(t).NewSessionFromBytes(t.Context(), m.Bytes(), cgo.SessionOptions{IntraOpThreads: 1})
	ok(t, err)
	return closing(t, s)
}

func graph(in, out tensor.Spec, nodes ...testmodel.Node) testmodel.Model {
	return testmodel.Model{Graph: testmodel.Graph{Inputs: []tensor.Spec{in}, Outputs: []tensor.Spec{out}, Nodes: nodes}}
}

func neg(axes ...any) testmodel.Model { return testmodel.Unary("Neg", tensor.Float32, axes...) }

func floats(name string, values ...float32) tensor.Tensor {
	return tensor.New(name, values, len(values))
}

func bind(t *testing.T, b *cgo.IoBinding, input tensor.Tensor) {
	t.Helper()
	v := must(cgo.NewValue(input))
	defer v.Close()
	ok(t, b.BindInput(input.Name(), v))
}

// answers checks that both ways to run give exactly want.
func answers(t *testing.T, s *cgo.Session, inputs tensor.List, want ...tensor.Tensor) {
	t.Helper()
	got, err := s.Run(t.Context(), inputs, nil)
	ok(t, err)
	ok(t, orttest.Compare(got, want, 0, 0))
	b := must(s.NewIoBinding())
	defer b.Close()
	for _, input := range inputs {
		bind(t, b, input)
	}
	for _, output := range s.Outputs() {
		ok(t, b.BindOutputToDevice(output.Name, cgo.CPUMemory()))
	}
	ok(t, s.RunBinding(nil, b))
	ok(t, orttest.Compare(must(b.Outputs()), want, 0, 0))
}
