package runtime

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/kvcache"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// statePlan is [ModelConfig.State] as it applies to one version.
type statePlan struct {
	initial tensor.List // never written to
	outputs []int       // the place of the output that feeds each
}

// withStateOutputs adds to a choice of outputs those that feed the state.
func (c *ModelConfig) withStateOutputs(wanted []string) []string {
	for _, input := range slices.Sorted(maps.Keys(c.State)) {
		if wanted != nil && !slices.Contains(wanted, c.State[input]) {
			wanted = append(slices.Clip(wanted), c.State[input])
		}
	}
	return wanted
}

// planState checks cfg.State. It returns cfg with what follows from that for BatchAxes and Example.
func (v *version) planState(cfg ModelConfig) (ModelConfig, error) {
	cfg.BatchAxes = maps.Clone(cfg.BatchAxes)
	for _, name := range slices.Sorted(maps.Keys(cfg.State)) {
		in, out := v.inputs.index(name), v.outputs.index(cfg.State[name])
		switch {
		case in < 0 || name == "":
			return cfg, fmt.Errorf("ModelConfig.State: the model has no input %q; it has %s", name, &v.inputs)
		case out < 0 || cfg.State[name] == "":
			return cfg, fmt.Errorf("ModelConfig.State: the model has no output %q; it has %s", cfg.State[name], &v.outputs)
		}
		input, output := v.inputs.specs[in], v.outputs.specs[out]
		if input.Type != output.Type || input.Type.Bits() == 0 {
			return cfg, fmt.Errorf("ModelConfig.State: output %v cannot feed input %v; both must be tensors of one type of number", output, input)
		}
		initial, err := cfg.initialState(input, output.Name, v.inputs.specs)
		if err != nil {
			return cfg, err
		}
		if cfg.Example != nil && cfg.Example.Get(name).Err() != nil {
			cfg.Example = append(slices.Clip(cfg.Example), initial)
		}
		v.state.initial, v.state.outputs = append(v.state.initial, initial), append(v.state.outputs, out)
	}
	return cfg, nil
}

// stateBatchAxis returns the axis of a state that holds its rows, or -1. A step's own inputs show whether the model has
// a dynamic batch axis, and perhaps its name. Without that, a dynamic axis could as well be a length.
func (c *ModelConfig) stateBatchAxis(state tensor.Spec, inputs []tensor.Spec) int {
	if axis, named := c.BatchAxes[state.Name]; named {
		return axis
	}
	batch := -1
	for _, input := range inputs {
		axis, named := c.BatchAxes[input.Name]
		if !named {
			axis = slices.Index(input.Shape, -1)
		}
		if _, isState := c.State[input.Name]; isState || axis < 0 || axis >= len(input.Axes) {
			continue
		}
		if same := slices.Index(state.Axes, input.Axes[axis]); same >= 0 && input.Axes[axis] != "" {
			return same
		}
		if named || axis == 0 {
			batch = slices.Index(state.Shape, -1)
		}
	}
	return batch
}

// initialState returns the zeros of one row, and notes their batch axis.
// Another dynamic axis has the size that Example gives it, or is empty.
func (c *ModelConfig) initialState(input tensor.Spec, output string, inputs []tensor.Spec) (tensor.Tensor, error) {
	shape, batch := slices.Clone(input.Shape), c.stateBatchAxis(input, inputs)
	_, named := c.BatchAxes[input.Name]
	switch example := c.Example.Get(input.Name); {
	case example.Err() == nil:
		shape = example.Shape()
	case batch < 0 && !named && slices.Contains(shape, -1):
		return tensor.Tensor{}, fmt.Errorf("ModelConfig.State: a dynamic axis of input %v may hold its rows or its length; "+
			"give its batch axis in BatchAxes, or -1 if it has none", input)
	case input.AnyRank:
		return tensor.Tensor{}, fmt.Errorf("ModelConfig.State: input %q declares no shape; show one in Example", input.Name)
	}
	for axis := range shape {
		shape[axis] = max(shape[axis], 0)
	}
	if batch >= 0 && batch < len(shape) {
		shape[batch] = 1
		if c.BatchAxes == nil {
			c.BatchAxes = map[string]int{}
		}
		c.BatchAxes[input.Name] = batch
		if _, named := c.BatchAxes[output]; !named {
			c.BatchAxes[output] = batch
		}
	}
	initial := tensor.Zeros(input.Name, input.Type, shape...)
	return initial, initial.Err()
}

// fixedState is the state of [ModelConfig.State]. It is small, so it travels in the lane's buffers with the rest of its batch.
type fixedState struct {
	tensors  tensor.List
	inputs   tensor.List
	answered time.Duration // when the last step returned
}

func (v *version) newFixedState(m *Model) (stepper, *kvcache.Budget, int64) {
	return &fixedState{tensors: slices.Clone(v.state.initial)}, m.devices[0].SequenceBudget(), int64(layout.Size(v.state.initial...))
}

const (
	// Live streams send their steps at a pace of their own, so no queue forms from which to take a batch.
	// A step waits for company for one part in so many of its stream's pause, if that many streams are open.
	pauseShare  = 32
	maxPatience = 2 * time.Millisecond
)

func (f *fixedState) step(ctx context.Context, s *Sequence, inputs []tensor.Tensor) (tensor.List, error) {
	v := s.version
	f.inputs = append(append(f.inputs[:0], inputs...), f.tensors...)
	defer clear(f.inputs)
	for i, input := range inputs {
		if input.Name() == "" {
			f.inputs[i] = input.WithName(v.soleStepInput())
		} else if _, isState := s.model.config.State[input.Name()]; isState {
			return nil, invalid("input %q is the sequence's state; leave it out", input.Name())
		}
	}
	c := s.newCall()
	if v.layout.Batched && f.answered > 0 && v.sequences.Load() >= pauseShare {
		c.Patience = min((sched.Now()-f.answered)/pauseShare, maxPatience)
	}
	outputs, err := c.await(c.start(ctx, f.inputs, mayRunInline|inSequence))
	f.answered = sched.Now()
	if err != nil {
		return nil, err
	}
	for i, at := range v.state.outputs {
		f.tensors[i] = outputs[at].WithName(f.tensors[i].Name())
	}
	s.setClaim(int64(layout.Size(f.tensors...)))
	kept := outputs[:0]
	for at, output := range outputs {
		if !slices.Contains(v.state.outputs, at) {
			kept = append(kept, output)
		}
	}
	clear(outputs[len(kept):])
	return slices.Clip(kept), nil
}

func (v *version) specsWithoutState() (inputs, outputs []tensor.Spec) {
	inputs = slices.DeleteFunc(v.inputs.shown(), func(s tensor.Spec) bool { return v.state.feeds(s.Name) })
	for at, spec := range v.outputs.specs {
		if !slices.Contains(v.state.outputs, at) {
			outputs = append(outputs, spec)
		}
	}
	return layout.CloneSpecs(inputs), layout.CloneSpecs(outputs)
}

func (p *statePlan) feeds(input string) bool {
	return slices.ContainsFunc(p.initial, func(t tensor.Tensor) bool { return t.Name() == input })
}

// soleStepInput names the only input that a step must have, or is "".
func (v *version) soleStepInput() (name string) {
	for _, spec := range v.inputs.specs {
		if spec.Optional || v.state.feeds(spec.Name) {
			continue
		}
		if name != "" {
			return ""
		}
		name = spec.Name
	}
	return name
}

func (*fixedState) close() {}
