//go:build python

package nats_test

import (
	"os/exec"
	"strings"
	"testing"

	ortnats "github.com/ortlane/ortlane/integrations/nats"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// TestPythonClient needs a python3 with nats-py and numpy.
func TestPythonClient(t *testing.T) {
	score := tm.Spec("", tensor.Float32)
	path := tm.Model{Opsets: map[string]int{"ai.onnx.ml": 3}, Graph: tm.Graph{
		Inputs: []tensor.Spec{tm.Spec("x", tensor.Float32, "batch", 2), tm.Spec("text", tensor.String, "batch")},
		Outputs: []tensor.Spec{
			tm.SequenceOf("named", tm.MapOf("", tensor.String, score)), tm.Spec("label", tensor.String, "batch"),
			tm.SequenceOf("numbered", tm.MapOf("", tensor.Int64, score)), tm.Spec("y", tensor.Float32, "batch", 2),
		},
		Nodes: []tm.Node{
			tm.Op("ai.onnx.ml.ZipMap", "x", "named", tm.Strings("classlabels_strings", "no", "yes")),
			tm.Op("ai.onnx.ml.ZipMap", "x", "numbered", tm.Ints("classlabels_int64s", 3, 7)),
			tm.Op("Identity", "text", "label"), tm.Op("Neg", "x", "y"),
		},
	}}.Write(t)
	s := plainSite(t)
	s.serve(load(t, path, runtime.ModelConfig{}), ortnats.WorkerConfig{Name: "Iris v1.é"})
	cmd := exec.CommandContext(t.Context(), "python3", "python/client.py", s.url(), "Iris v1.é", `{"x": [[1, 2], [3, 4]], "text": ["", "naïve"]}`)
	cmd.Stderr = t.Output()
	const want = `{"named": [{"no": 1.0, "yes": 2.0}, {"no": 3.0, "yes": 4.0}], "label": ["", "na\u00efve"], ` +
		`"numbered": [{"3": 1.0, "7": 2.0}, {"3": 3.0, "7": 4.0}], "y": [[-1.0, -2.0], [-3.0, -4.0]]}`
	if got := string(must(cmd.Output())(t)); !strings.Contains(got, "request "+want) || !strings.Contains(got, "job "+want) {
		t.Errorf("got\n%swant, twice,\n%s", got, want)
	}
}
