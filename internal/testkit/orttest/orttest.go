// Package orttest gives tests the real ONNX Runtime, and its plain answers to compare with.
package orttest

import (
	"context"
	"log/slog"
	"sync"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/ortlib"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Load is [Library] for code without a testing.TB, such as an Example or TestMain.
func Load() (*cgo.Library, error) { return load() }

var load = sync.OnceValues(func() (*cgo.Library, error) {
	if lib := cgo.Loaded(); lib != nil {
		return lib, nil
	}
	return ortlib.Load(context.Background(), ortlib.Options{Download: true}, cgo.Load)
})

// Library finds or fetches ONNX Runtime and loads it, or fails the test.
func Library(tb testing.TB) *cgo.Library {
	tb.Helper()
	lib, err := Load()
	if err != nil {
		tb.Fatal(err)
	}
	return lib
}

// Env returns an environment that logs nothing and is closed when the test ends.
func Env(tb testing.TB) *cgo.Env {
	tb.Helper()
	env, err := Library(tb).NewEnv(slog.New(slog.DiscardHandler))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(env.Close)
	return env
}

// PlainSession runs a model as ONNX Runtime does by itself.
type PlainSession struct{ session *cgo.Session }

// Plain loads a model by its path, with default options and one thread, until the test ends.
func Plain(tb testing.TB, modelPath string) *PlainSession {
	tb.Helper()
	session, err := Env(tb).NewSession(context.Background(), modelPath, cgo.SessionOptions{IntraOpThreads: 1})
	if err != nil {
		tb.Fatalf("plain ONNX Runtime cannot load %s: %v", modelPath, err)
	}
	tb.Cleanup(session.Close)
	return &PlainSession{session}
}

// Run returns all of the model's outputs. It is safe for concurrent use.
func (p *PlainSession) Run(inputs ...tensor.Tensor) (tensor.List, error) {
	return p.session.Run(context.Background(), inputs, nil)
}

// Compare returns nil if got agrees with want, as [compare.Lists] defines that.
func Compare(got, want tensor.List, atol, rtol float64) error {
	return compare.Lists(got, want, atol, rtol)
}
