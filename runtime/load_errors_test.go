package runtime_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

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
