package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// dataSet holds the values for a model's first inputs and outputs.
type dataSet struct{ inputs, outputs tensor.List }

func withData(m tm.Model, sets ...dataSet) tm.Model {
	m.Files = map[string][]byte{}
	for n, set := range sets {
		for k, value := range set.inputs {
			m.Files[fmt.Sprintf("test_data_set_%d/input_%d.pb", n, k)] = tm.ValueBytes(value, m.Inputs[k])
		}
		for k, value := range set.outputs {
			m.Files[fmt.Sprintf("test_data_set_%d/output_%d.pb", n, k)] = tm.ValueBytes(value, m.Outputs[k])
		}
	}
	return m
}

func floats(values ...float32) tensor.List { return tensor.List{tensor.New("", values, len(values))} }

func oneNode(node tm.Node, output tensor.Spec, inputs ...tensor.Spec) tm.Model {
	return tm.Model{Graph: tm.Graph{Inputs: inputs, Outputs: []tensor.Spec{output}, Nodes: []tm.Node{node}}}
}

func TestVerify(t *testing.T) {
	vector := func(name string) tensor.Spec { return tm.Spec(name, tensor.Float32, "n") }
	boolean := func(b bool) tensor.List { return tensor.List{tensor.New("", []bool{b})} }
	sqrt := tm.Unary("Sqrt", tensor.Float32, "n")
	right := dataSet{floats(4, -1), floats(2.001, float32(math.NaN()))}

	pair := tensor.List{tensor.NewSequence("", floats(1)[0], floats(2, 3)[0])}
	sequence := oneNode(tm.Op("Identity", "x", "y"), tm.SequenceOf("y", vector("")), tm.SequenceOf("x", vector("")))
	optional := oneNode(tm.Op("OptionalHasElement", "x", "y"), tm.Spec("y", tensor.Bool), tm.Optional(vector("x")))
	overridable := oneNode(tm.Op("Sub", "w x", "y"), vector("y"), tm.Spec("w", tensor.Float32, 1), vector("x"))
	overridable.Initializers = []tensor.Tensor{floats(10)[0].WithName("w")}
	damaged, extra := withData(sqrt, right), withData(sqrt, right)
	damaged.Files["test_data_set_0/output_0.pb"] = []byte("\xff\xff")
	extra.Files["test_data_set_0/input_1.pb"] = extra.Files["test_data_set_0/input_0.pb"]

	root := filepath.Join(t.TempDir(), "cases [1]")
	cases := []struct {
		path  string
		model tm.Model
		line  string // how it begins
	}{
		{"bad/damaged", damaged, "ERROR damaged: test_data_set_0: output_0.pb: "},
		{"bad/extra", extra, "ERROR extra: test_data_set_0: there are 2 input files"},
		{"bad/no_data", sqrt, "ERROR no_data: there is no test_data_set_0"},
		{"bad/no_output", withData(sqrt, dataSet{inputs: floats(4)}), "ERROR no_output: test_data_set_0: output_0.pb is missing"},
		{"bad/operator", withData(tm.Unary("Nonesuch", tensor.Float32, "n"), right), "ERROR operator: "},
		{"bad/shape", withData(sqrt, dataSet{floats(4), floats(2, 2)}), "FAIL shape: test_data_set_0: "},
		{"bad/value", withData(sqrt, right, dataSet{floats(4), floats(2.003)}), "FAIL value: test_data_set_1: "},
		{"good/optional", withData(optional, dataSet{floats(1), boolean(true)}, dataSet{tensor.List{tensor.None("")}, boolean(false)}), "PASS optional\n"},
		{"good/overridable", withData(overridable, dataSet{floats(1, 2), floats(9, 8)}), "PASS overridable\n"},
		{"good/sequence", withData(sequence, dataSet{pair, pair}), "PASS sequence\n"},
		{"good/sqrt", withData(sqrt, right), "PASS sqrt\n"},
	}
	for _, c := range cases {
		c.model.WriteFile(t, filepath.Join(root, c.path, modelFile))
	}
	_ = os.Symlink(root, filepath.Join(root, "loop")) // where links can be made

	code, stdout, stderr := ortlane(t.Context(), "verify", root)
	lines := strings.SplitAfter(stdout, "\n")
	if code != exitFailure || len(lines) != len(cases)+1 || !strings.Contains(stderr, "4 of 11 cases passed; 2 wrong, 5 refused") {
		t.Fatalf("exit code %d, with\n%s%s", code, stdout, stderr)
	}
	for i, c := range cases {
		if !strings.HasPrefix(lines[i], c.line) {
			t.Errorf("got %q, want it to begin %q", lines[i], c.line)
		}
	}

	t.Chdir(filepath.Join(root, "good", "sqrt"))
	if code, stdout, stderr := ortlane(t.Context(), "verify", ".", "../sequence/"); code != exitOK || stdout != "PASS sqrt\nPASS sequence\n" {
		t.Errorf("exit code %d, with\n%s%s", code, stdout, stderr)
	}
}

func TestExitCodes(t *testing.T) {
	model := tm.Tiny().Write(t)
	dir := filepath.Dir(model)
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"verify", "--help"}, exitOK, "test_data_set_N"},
		{[]string{"verfy"}, exitUsage, "Did you mean"},
		{[]string{"verify"}, exitUsage, "at least 1"},
		{[]string{"verify", "--nonesuch", dir}, exitUsage, "unknown flag"},
		{[]string{"verify", dir, filepath.Join(dir, "absent")}, exitUsage, "absent"},
		{[]string{"verify", model}, exitUsage, "is a file"},
		{[]string{"verify", t.TempDir()}, exitUsage, "holds no test case"},
		{[]string{"verify", "--library", model, dir}, exitFailure, "no usable ONNX Runtime library at " + model},
	} {
		if code, stdout, stderr := ortlane(t.Context(), c.args...); code != c.code || !strings.Contains(stdout+stderr, c.says) {
			t.Errorf("%q: exit code %d, with %q; want %d, with %q", c.args, code, stdout+stderr, c.code, c.says)
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if code, stdout, _ := ortlane(cancelled, "verify", dir); code != exitInterrupted || stdout != "" {
		t.Errorf("when cancelled: exit code %d, with %q", code, stdout)
	}
}
