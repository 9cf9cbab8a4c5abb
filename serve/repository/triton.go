package repository

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/ortlane/ortlane/runtime"
)

// applyTriton takes from a config.pbtxt what ortlane can do, and returns the fields that it cannot.
// One without which the answers would differ is an error.
func (p *plan) applyTriton(text string) (ignored []string, err error) {
	fields, err := parsePbtxt(text)
	if err != nil {
		return nil, err
	}
	t := tritonConfig{plan: p, state: map[string]string{}}
	if err := t.applyAll(fields); err != nil {
		return nil, err
	}
	if t.outputs != nil {
		p.config.Outputs = t.outputs
	}
	if len(t.state) > 0 {
		p.config.State = t.state
	}
	if t.instances > 0 {
		p.config.Lanes = t.instances
	}
	slices.Sort(t.ignored)
	return slices.Compact(t.ignored), nil
}

type tritonConfig struct {
	*plan
	outputs, ignored []string
	state            map[string]string
	instances        int
}

func (t *tritonConfig) applyAll(fields []field) error {
	for _, f := range fields {
		if err := t.apply(f); err != nil {
			return err
		}
	}
	return nil
}

func (t *tritonConfig) apply(f field) (err error) {
	number := func() int {
		n, parseErr := strconv.ParseUint(f.value, 0, 31)
		if parseErr != nil {
			err = fmt.Errorf("line %d: %s is %.40q; expected a whole number", f.line, f.path, f.value)
		}
		return int(n)
	}
	refuse := func(why string) error { return fmt.Errorf("line %d: %s %s", f.line, f.path, why) }

	switch f.path {
	case "input", "output", "dynamic_batching", "instance_group", "version_policy", "version_policy.all", "version_policy.specific",
		"sequence_batching", "sequence_batching.state.initial_state":
		return t.applyAll(f.fields)
	case "name", "instance_group.name", "input.name", "input.data_type", "input.dims", "input.format", "input.optional", "output.data_type", "output.dims",
		"sequence_batching.state.data_type", "sequence_batching.state.dims", "sequence_batching.state.input_name", "sequence_batching.state.output_name",
		"sequence_batching.state.initial_state.data_type", "sequence_batching.state.initial_state.name", "sequence_batching.state.initial_state.zero_data":
		// The folder and the model's own file say these.
	case "platform", "backend":
		if f.value != "onnxruntime_onnx" && f.value != "onnxruntime" {
			return refuse(fmt.Sprintf("is %.40q; ortlane runs only ONNX models on ONNX Runtime", f.value))
		}
	case "ensemble_scheduling", "batch_input", "batch_output", "input.allow_ragged_batch",
		"sequence_batching.control_input", "sequence_batching.state.initial_state.data_file":
		if f.value != "false" {
			return refuse("is not supported, and the model's answers depend on it")
		}
	case "default_model_filename":
		t.file = f.value
		if !filepath.IsLocal(f.value) {
			return refuse("must name a file in the version's folder")
		}
	case "sequence_batching.state":
		t.state[f.get("input_name")] = f.get("output_name")
		return t.applyAll(f.fields)
	case "output.name":
		t.outputs = append(t.outputs, f.value)
	case "max_batch_size":
		t.config.MaxBatch = number()
		if t.config.MaxBatch == 0 {
			t.config.Batching = runtime.BatchOff
		}
	case "dynamic_batching.max_queue_delay_microseconds":
		t.config.MaxDelay = time.Duration(number()) * time.Microsecond
	case "instance_group.count":
		t.instances += number()
	case "instance_group.kind":
		if f.value != "KIND_CPU" && f.value != "KIND_AUTO" {
			t.ignored = append(t.ignored, f.path)
		}
	case "version_policy.latest":
		t.policy.newest = 1
		return t.applyAll(f.fields)
	case "version_policy.latest.num_versions":
		t.policy.newest = number()
	case "version_policy.specific.versions":
		t.policy.only = append(t.policy.only, number())
	default:
		t.ignored = append(t.ignored, f.path)
	}
	return err
}
