package repository

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ortlane/ortlane/runtime"
)

const tritonSample = `# A comment, with a { in it.
name: "ranker"
platform: 'onnxruntime_' "onnx"
max_batch_size: 32
input [ { name: "x" data_type: TYPE_FP32 dims: [ -1, 4 ] reshape: { shape: [ ] } } ]
output [ { name: "y", dims: 1 }, < name: "z\x21" > ]
instance_group [ { count: 2 kind: KIND_CPU }, { count: 1; kind: KIND_GPU gpus: [ 0 ] } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
response_cache { enable: true }
sequence_batching { state [ { input_name: "h0" output_name: "hn" initial_state: { zero_data: true } } ] }
`

func TestTritonsConfigAndThenOurs(t *testing.T) {
	p := plan{config: runtime.ModelConfig{Threads: 5, NoSpin: true}}
	ignored, err := p.applyTriton(tritonSample)
	want := runtime.ModelConfig{Threads: 5, NoSpin: true, MaxBatch: 32, Outputs: []string{"y", "z!"}, Lanes: 3, MaxDelay: 100 * time.Microsecond, State: map[string]string{"h0": "hn"}}
	if err != nil || !reflect.DeepEqual(p.config, want) {
		t.Errorf("got %+v, %v", p.config, err)
	}
	if !slices.Equal(ignored, []string{"dynamic_batching.preferred_batch_size", "input.reshape", "instance_group.gpus", "instance_group.kind", "response_cache"}) {
		t.Errorf("%q are ignored", ignored)
	}
	err = p.applySettings(`{"version": 1, "no_spin": false, "max_delay": "2ms", "batching": "on", "precision": "int8", "lanes": 0}`)
	want.NoSpin, want.MaxDelay, want.Batching, want.Precision, want.Lanes = false, 2*time.Millisecond, runtime.BatchOn, runtime.PrecisionInt8, 0
	if err != nil || !reflect.DeepEqual(p.config, want) {
		t.Errorf("got %+v, %v", p.config, err)
	}
}

func TestBadSettings(t *testing.T) {
	for text, says := range map[string]string{
		``: "line 1", `[]`: "expected an object", `{}`: "missing", `{"version": 2, "new": 1}`: "or 2", "{\n\"version\": 1,}": "line 2",
		`{"version": 1, "lane": 2}`: `"lane"`, `{"version": 1, "lanes": 2, "Lanes": 3}`: "twice", `{"version": 1, "lanes": "2"}`: "lanes",
		`{"version": 1, "max_delay": "2"}`: "unit", `{"version": 1, "precision": "int4"}`: "int8",
	} {
		if err := new(plan).applySettings(text); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v, want %q", text, err, says)
		}
	}
	for text, says := range map[string]string{
		`backend: "python"`: "only ONNX", `ensemble_scheduling {}`: "not supported", `sequence_batching { control_input {} }`: "not supported",
		"\nmax_batch_size: -1": "line 2", `input [ {`: "file ends",
		`name: “a”`: "plain quotes", `a: 1 }`: "field's name", strings.Repeat("a {", 99): "nesting",
	} {
		if _, err := new(plan).applyTriton(text); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s: got %v, want %q", text, err, says)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(tritonSample)
	f.Add(`{"version": 1, "batch_axes": {"x": 1}, "max_delay": "2ms"}`)
	f.Fuzz(func(t *testing.T, text string) {
		_ = new(plan).applySettings(text)
		_, plain := new(plan).applyTriton(text)
		if _, commented := new(plan).applyTriton(text + "\n# }"); (plain == nil) != (commented == nil) {
			t.Errorf("a comment turns %v into %v", plain, commented)
		}
	})
}
