package runtime_test

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestMain(m *testing.M) { orttest.Main(m) }

// open returns a quiet runtime that is closed when the test ends.
func open(t testing.TB, devices ...device.Config) *runtime.Runtime {
	t.Helper()
	rt, err := runtime.Open(t.Context(), runtime.Config{Download: true, Devices: devices, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := rt.Close(); err != nil {
			t.Error(err)
		}
	})
	return rt
}

// load returns model on a runtime of its own, and on plain ORT.
func load(t testing.TB, model testmodel.Model, cfg runtime.ModelConfig) (*runtime.Model, *orttest.PlainSession) {
	t.Helper()
	path := model.Write(t)
	m, err := open(t).Load(t.Context(), path, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return m, orttest.Plain(t, path)
}

// agreesWithPlain returns an error unless got is plain ORT's answer to inputs alone.
func agreesWithPlain(plain *orttest.PlainSession, got tensor.List, inputs ...tensor.Tensor) error {
	want, err := plain.Run(inputs...)
	if err != nil {
		return fmt.Errorf("plain ORT: %w", err)
	}
	return orttest.Compare(got, want, 1e-5, 1e-4)
}
