package runtime_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestLoadErrorsNameTheFileOnce(t *testing.T) {
	rt, garbage := open(t), filepath.Join(t.TempDir(), "garbage.onnx")
	succeeds(t, os.WriteFile(garbage, []byte("not a model"), 0o600))
	for _, path := range []string{tm.Unary("NoSuchOperator", tensor.Float32, 1).Write(t), tm.Tiny().Write(t), garbage, garbage + ".absent"} {
		_, err := rt.Load(t.Context(), path, runtime.ModelConfig{Outputs: []string{"absent"}})
		if err == nil || strings.Count(err.Error(), path) != 1 {
			t.Errorf("want an error that names %s once, got: %v", path, err)
		}
	}
}

func TestEachModelGetsAFreeName(t *testing.T) {
	rt, names := open(t), make([]string, 4)
	if _, err := rt.LoadBytes(t.Context(), []byte("no model"), runtime.ModelConfig{}); err == nil {
		t.Fatal("the load did not fail")
	}
	var loads errgroup.Group
	for i := range names {
		path := tokenModel(0).Write(t)
		loads.Go(func() error {
			m, err := rt.Load(t.Context(), path, runtime.ModelConfig{})
			names[i] = m.Name()
			return err
		})
	}
	succeeds(t, loads.Wait())
	slices.Sort(names)
	if want := []string{"model", "model-2", "model-3", "model-4"}; !slices.Equal(names, want) {
		t.Errorf("got names %q, want %q", names, want)
	}
	closed := rt.Models()[1]
	succeeds(t, closed.Close())
	if m := loadOn(t, rt, tokenModel(0).Write(t), runtime.ModelConfig{}); m.Name() != closed.Name() {
		t.Errorf("got %q although %q is free", m.Name(), closed.Name())
	}
}
