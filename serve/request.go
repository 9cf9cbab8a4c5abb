package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/repository"
)

// The limits of one request, over either protocol.
const (
	maxTensors = 4096 // inputs, and outputs named
	maxIDBytes = 1024
)

// request is an inference request, whichever protocol it came by.
type request struct {
	model, version string
	id             string
	inputs         tensor.List
	outputs        []wantedOutput // none means all
	parameters
}

type wantedOutput struct {
	name string
	parameters
}

// parameters are those of a request, an input or an output.
type parameters struct {
	priority   runtime.Priority
	timeout    time.Duration
	sequence   string // "" for none; a string's id is quoted, which keeps it apart from a number's
	start, end bool
	// binary says that outputs follow the JSON as bytes, and size gives those of a tensor.
	binary, hasBinary bool
	size              int
	hasSize           bool
}

// set takes a parameter's value as text. Unknown parameters are ignored, as the protocol has it,
// but for those that ask for another answer.
func (p *parameters) set(name, value string, isString bool) (err error) {
	var n uint64
	switch name {
	case "binary_data_size":
		n, err = strconv.ParseUint(value, 10, strconv.IntSize-1)
		p.size, p.hasSize = int(n), true
	case "binary_data", "binary_data_output":
		p.binary, err = strconv.ParseBool(value)
		p.hasBinary = true
	case "priority":
		n, err = strconv.ParseUint(value, 10, 64)
		p.priority = [...]runtime.Priority{runtime.PriorityNormal, runtime.PriorityHigh, runtime.PriorityNormal, runtime.PriorityLow}[min(n, 3)]
	case "timeout":
		n, err = strconv.ParseUint(value, 10, 64)
		p.timeout = time.Duration(min(n, 1<<50)) * time.Microsecond
	case "sequence_start":
		p.start, err = strconv.ParseBool(value)
	case "sequence_end":
		p.end, err = strconv.ParseBool(value)
	case "sequence_id":
		p.sequence, err = sequenceID(value, isString)
	case "classification":
		if value != "0" {
			return fmt.Errorf("the parameter %q is not supported; ask for the scores, and rank them yourself", name)
		}
	case "shared_memory_region":
		return fmt.Errorf("the parameter %q is not supported; send tensors in the request", name)
	}
	if err != nil {
		return fmt.Errorf("the parameter %q cannot be %s", name, element.Quote(value))
	}
	return nil
}

func sequenceID(value string, isString bool) (string, error) {
	switch {
	case len(value) > maxIDBytes:
		return "", strconv.ErrRange
	case value == "" || value == "0" && !isString:
		return "", nil
	case isString:
		return strconv.Quote(value), nil
	}
	n, err := strconv.ParseUint(value, 10, 64)
	return strconv.FormatUint(n, 10), err
}

// checkShape refuses a shape that would cost more than the bytes that were sent for it.
func checkShape(shape []int) error {
	if len(shape) > oip.MaxRank {
		return fmt.Errorf("it has more than %d axes", oip.MaxRank)
	}
	count, err := tensor.Count(shape)
	if err != nil || count > 0 {
		return err
	}
	return element.CheckEmpty(slices.Clone(shape))
}

// infer returns the outputs that r asks for, and the version that gave them.
func (h *handler) infer(ctx context.Context, r *request) (outputs tensor.List, version string, err error) {
	switch {
	case len(r.id) > maxIDBytes:
		return nil, "", invalid("the id is longer than %d bytes", maxIDBytes)
	case r.sequence == "" && (r.start || r.end):
		return nil, "", invalid("sequence_start and sequence_end need a sequence_id other than 0")
	}
	if r.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.timeout)
		defer cancel()
	}
	if r.priority != runtime.PriorityNormal {
		ctx = runtime.WithPriority(ctx, r.priority)
	}
	if r.sequence != "" {
		return h.step(ctx, r)
	}
	held, err := h.acquire(ctx, r.model, r.version)
	if err != nil {
		return nil, "", err
	}
	defer held.Release()
	if err := unpack(r.inputs, held.Model.Inputs); err != nil {
		return nil, "", invalid("%w", err)
	}
	outputs, err = held.Model.Infer(ctx, r.inputs...)
	if err != nil {
		return nil, "", suggestSequence(err, held.Model)
	}
	outputs, err = r.choose(outputs)
	return outputs, held.Version, err
}

// suggestSequence explains why a model asks for inputs that its metadata leaves out.
func suggestSequence(err error, m *runtime.Model) error {
	if _, _, stateful := m.StepSpecs(); stateful && errors.Is(err, runtime.ErrInvalidInput) {
		return fmt.Errorf("the model has a state, so send a sequence_id, or else the state's own tensors: %w", err)
	}
	return err
}

// choose returns the wanted outputs in the wanted order, as they travel.
func (r *request) choose(all tensor.List) (tensor.List, error) {
	if len(r.outputs) == 0 {
		return pack(all), nil
	}
	chosen := make(tensor.List, len(r.outputs))
	for i, wanted := range r.outputs {
		chosen[i] = all.Get(wanted.name)
		if chosen[i].Err() != nil {
			return nil, invalid("the model has no output %s; its metadata lists them", element.Quote(wanted.name))
		}
		if slices.ContainsFunc(r.outputs[:i], func(other wantedOutput) bool { return other.name == wanted.name }) {
			return nil, invalid("the output %s is asked for twice", element.Quote(wanted.name))
		}
	}
	return pack(chosen), nil
}

// ownVersion is the version of a model that is in no repository.
const ownVersion = "1"

// acquire finds a model, which stays loaded until the handle's Release.
func (h *handler) acquire(ctx context.Context, name, version string) (repository.Handle, error) {
	if h.inRepository(name) {
		return h.cfg.Repository.Acquire(ctx, name, version)
	}
	for _, m := range slices.Backward(h.rt.Models()) {
		if m.Name() != name {
			continue
		}
		if version != "" && version != ownVersion {
			return repository.Handle{}, fmt.Errorf("model %q was %w in version %.40q; it has only version %s", name, repository.ErrNotFound, version, ownVersion)
		}
		return repository.Handle{Model: m, Version: ownVersion}, nil
	}
	return repository.Handle{}, fmt.Errorf("model %.100q was %w; POST /v2/repository/index lists the models", name, repository.ErrNotFound)
}

func (h *handler) inRepository(name string) bool {
	return h.cfg.Repository != nil && h.cfg.Repository.Owns(name)
}
