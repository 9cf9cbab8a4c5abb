package session

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if files, handles := weightcache.ReadStats().Files, cgo.LiveHandles(); files != 0 || handles != 0 {
			fmt.Fprintf(os.Stderr, "%d mappings and %d native handles were left\n", files, handles)
			code = 1
		}
		os.Exit(code)
	}))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got error %v, want one with %q", err, text)
		}
	}
}

func open(t *testing.T, src Source, w WeightOptions) *Model {
	t.Helper()
	m, err := Open(t.Context(), src, w)
	must(t, err)
	t.Cleanup(m.Close)
	return m
}

func openError(t *testing.T, src Source) error {
	m, err := Open(t.Context(), src, WeightOptions{})
	if err == nil {
		m.Close()
	}
	return err
}

const privateCopyWarning = "private copy"

// start builds a session, which must not have fallen back on private weights.
func start(t *testing.T, m *Model) *Session {
	t.Helper()
	var log bytes.Buffer
	s, err := m.NewSession(t.Context(), orttest.Env(t), Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	t.Cleanup(s.Close)
	if strings.Contains(log.String(), privateCopyWarning) {
		t.Error(log.String())
	}
	return s
}

func plainAnswer(t *testing.T, path string, inputs ...tensor.Tensor) tensor.List {
	t.Helper()
	want, err := orttest.Plain(t, path).Run(inputs...)
	must(t, err)
	return want
}

func answers(t *testing.T, s *Session, want tensor.List, inputs ...tensor.Tensor) {
	t.Helper()
	got, err := s.Run(t.Context(), inputs, nil)
	must(t, err)
	must(t, orttest.Compare(got, want, 1e-3, 1e-3))
}

// mlp returns a small model, an input and plain ORT's answer.
func mlp(t *testing.T, seed uint64) (tm.Model, tensor.Tensor, tensor.List) {
	m, x := tm.MLP(seed, 32, 48, 16), tm.Random(9, "x", 3, 32)
	return m, x, plainAnswer(t, m.Write(t), x)
}

func writeFile(t *testing.T, path string, data []byte) {
	t.Helper()
	must(t, os.WriteFile(path, data, 0o600))
}
