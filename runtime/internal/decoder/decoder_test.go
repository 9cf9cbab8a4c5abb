package decoder_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func find(t *testing.T, m testmodel.Model) (*decoder.Decoder, error) {
	t.Helper()
	parsed, err := onnxfile.Parse(m.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	return decoder.Find(parsed)
}

func TestFindRefusesWhatItCannotStep(t *testing.T) {
	const past, present = "past_key_values.0.key", "present.0.key"
	declare := func(m *testmodel.Model, shape ...any) {
		m.Inputs[slices.IndexFunc(m.Inputs, func(s tensor.Spec) bool { return s.Name == past })] = testmodel.Spec(past, tensor.Float32, shape...)
	}
	join := func(m *testmodel.Model, inputs string) {
		at := slices.IndexFunc(m.Nodes, func(n testmodel.Node) bool { return n.Outputs[0] == present })
		m.Nodes[at] = testmodel.Op("Concat", inputs, present, testmodel.Int("axis", 2))
		m.Nodes = slices.Insert(m.Nodes, at, testmodel.Op("Mul", past+" scale", "faded"))
	}
	for _, c := range []struct {
		want   string
		change func(*testmodel.Model)
	}{
		{"no inputs such as", func(m *testmodel.Model) { m.Inputs = m.Inputs[:2] }},
		{"no value for input", func(m *testmodel.Model) {
			m.Inputs = append(m.Inputs, testmodel.Spec("use_cache_branch", tensor.Bool, 1))
		}},
		{"no value for input", func(m *testmodel.Model) { m.Inputs[0] = testmodel.Spec("input_ids", tensor.Int64, "batch", 1) }},
		{"of three axes", func(m *testmodel.Model) { m.Outputs = m.Outputs[1:] }},
		{"output to match", func(m *testmodel.Model) { m.Outputs = m.Outputs[:1] }},
		{"not of the shape", func(m *testmodel.Model) { declare(m, "batch", "past", 2, 16) }},
		{"not of the shape", func(m *testmodel.Model) { declare(m, "batch", 2, 64, 16) }},
		{"the last size", func(m *testmodel.Model) { declare(m, "batch", 2, "past", "width") }},
		// A step keeps only the last positions of the present, so all that comes before them must be the past.
		{"the new tokens appended", func(m *testmodel.Model) { join(m, "faded k_heads0") }},
		{"the new tokens appended", func(m *testmodel.Model) { join(m, "k_heads0 "+past) }},
	} {
		m := testmodel.Decoder{Context: 8}.Model()
		c.change(&m)
		if _, err := find(t, m); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestACacheThatAnotherNodeReadsIsNotUpdatedInPlace(t *testing.T) {
	for value, want := range map[string]bool{"x0": true, "past_key_values.1.value": false, "present.1.value": false} {
		m := testmodel.Decoder{Context: 8, Fused: true}.Model()
		m.Nodes = append(m.Nodes, testmodel.Op("Shape", value, "measured"))
		if d, err := find(t, m); err != nil || d.InPlace != want {
			t.Errorf("with a reader of %q: %+v, %v", value, d, err)
		}
	}
}
