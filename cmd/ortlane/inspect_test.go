package main

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestInspect(t *testing.T) {
	const weightBytes = 4 * (64*32 + 32 + 32 + 1)
	r := reportOf[inspection](t, exitOK, "inspect", tm.Tiny().Write(t))
	if in := r.Inputs[0]; r.Version != 1 || in.Name != "x" || in.Type != "float32" || !slices.Equal(in.Shape, []int{-1, 64}) || in.Axes[0] != "batch" || r.Outputs[0].Name != "y" ||
		r.Graph.Opsets["ai.onnx"] != tm.DefaultOpset || r.Graph.Weights.Inline != weightBytes || !r.Batching.Batched ||
		!maps.Equal(r.Graph.Operators, map[string]int{"MatMul": 2, "Add": 2, "Relu": 1}) {
		t.Errorf("got %+v, with %+v and %+v", r, r.Graph, r.Batching)
	}
	expect(t, exitOK, []string{"inspect", tm.Tiny().WithExternalData("w.bin", 64).Write(t)}, "0 B inline", `8.25 KiB in "w.bin"`, "yes, up to 64 rows", "package main")

	mixing := tm.Unary("Softmax", tensor.Float32, "batch", 4)
	mixing.Nodes[0].Attributes = []tm.Attribute{tm.Int("axis", 0)}
	expect(t, exitOK, []string{"inspect", mixing.Write(t)}, "no, each request runs alone", "Softmax")
	expect(t, exitOK, []string{"inspect", tm.Unary("Softmax", tensor.Float32, "batch", "length").Write(t)}, `"length"`, "name it in --pad-axis")
	expect(t, exitOK, []string{"inspect", sumAndDifference().Write(t)}, "of unequal lengths too")
	expect(t, exitOK, []string{"inspect", sumAndDifference().Write(t), "--no-padding"}, "rows a run\n", "NoPadding: true")
	expect(t, exitOK, []string{"inspect", sumAndDifference().Write(t), "--pad-axis", "length"}, "of unequal lengths too", `PadAxis: "length"`)
	expect(t, exitOK, []string{"inspect", tm.Tiny().Write(t), "--no-spin"}, "NoSpin: true")

	refused := tm.Unary("Nonesuch", tensor.Float32, 2).Write(t)
	if r := reportOf[inspection](t, exitFailure, "inspect", refused); r.Graph.Operators["Nonesuch"] != 1 || len(r.Inputs) != 1 || r.Error == "" || r.Go != "" {
		t.Errorf("a refused model: got %+v", r)
	}
	expect(t, exitFailure, []string{"inspect", fileWith(t, "model.onnx", "version https://git-lfs.github.com/spec/v1\n")}, "Git LFS")
	expect(t, exitFailure, []string{"inspect", t.TempDir()}, "ortlane: ")
	expect(t, exitUsage, []string{"inspect", refused, "--go", "--json"}, "not both")
}

func TestTheProgramOfInspectRunsWhateverTheNames(t *testing.T) {
	const hostile = "\"), panic(`x`) /* %s %!d \\\n// \x1b[2J\u202e\ufeff{{.}}"
	var model tm.Model
	var want []string
	add := func(in, out tensor.Spec, node tm.Node, printed string) {
		in.Name, out.Name = fmt.Sprint("in", len(want), hostile), fmt.Sprint("out", len(want), hostile)
		node.Inputs, node.Outputs = []string{in.Name}, []string{out.Name}
		model.Inputs, model.Outputs, model.Nodes = append(model.Inputs, in), append(model.Outputs, out), append(model.Nodes, node)
		want = append(want, printed)
	}
	same := func(s tensor.Spec, printed string) { add(s, s, tm.Op("Identity", "", ""), printed) }
	same(tm.Spec("", tensor.Float32, "batch"+hostile, 3), "[0 0 0]")
	same(tm.Spec("", tensor.Int64, "batch"+hostile, "length"), "[1 1 1 1 1 1 1 1]")
	same(tm.Spec("", tensor.Float16, 2), "[0 0]")
	same(tm.Spec("", tensor.String), "[1]")
	same(tm.AnyRank("", tensor.Bool), "[true]")
	same(tm.Spec("", tensor.Float8E5M2, 2), "[2]")
	same(tm.SequenceOf("", tm.Spec("", tensor.Uint8, 2)), "uint8[2]]")
	add(tm.Spec("", tensor.Float32, 1, 2), tm.SequenceOf("", tm.MapOf("", tensor.String, tm.Spec("", tensor.Float32))),
		tm.Op("ai.onnx.ml.ZipMap", "", "", tm.Strings("classlabels_strings", "no", "yes")), "[map[no:0 yes:0]]")
	add(tm.MapOf("", tensor.String, tm.Spec("", tensor.Int64)), tm.Spec("", tensor.Int64, 1, 2),
		tm.Op("ai.onnx.ml.DictVectorizer", "", "", tm.Strings("string_vocabulary", "0", "1")), "[0 1]")
	model.Opsets = map[string]int{"ai.onnx.ml": 1}
	path := filepath.Join(t.TempDir(), "100%d `it's` a.onnx")
	model.WriteFile(t, path)

	_, text, _ := ortlane(t.Context(), "inspect", path)
	if strings.ContainsAny(text, "\x1b\u202e") || !strings.Contains(text, "in0") {
		t.Errorf("the report is %q", text)
	}
	code, source, stderr := ortlane(t.Context(), "inspect", path, "--go", "--device", "cpu", "--lanes", "1", "--max-delay", "1ms", "--batching", "off")
	if code != exitOK {
		t.Fatalf("exit code %d, with %s", code, stderr)
	}
	// Run from this folder, the file is built against this module.
	output, err := exec.CommandContext(t.Context(), "go", "run", fileWith(t, "main.go", source)).Output()
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		output = failure.Stderr
	}
	if err != nil || len(lines) != len(want) {
		t.Fatalf("%v\n%s\n%s", err, output, source)
	}
	for i, line := range lines {
		if !strings.HasPrefix(line, fmt.Sprintf("%q", model.Outputs[i].Name)) || !strings.HasSuffix(line, want[i]) {
			t.Errorf("got %s, want it to end %s", line, want[i])
		}
	}
}
