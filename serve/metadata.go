package serve

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/serve/internal/inference"
	"github.com/ortlane/ortlane/serve/repository"
)

func serverMetadata() *inference.ServerMetadataResponse {
	version := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == "github.com/ortlane/ortlane" && module.Version != "" {
				version = module.Version
			}
		}
	}
	return &inference.ServerMetadataResponse{Name: "ortlane", Version: version, Extensions: []string{
		"binary_tensor_data", "model_configuration", "model_repository", "schedule_policy", "sequence",
	}}
}

// serverReady leaves the repository's models out, since one that is being replaced is not ready.
func (h *handler) serverReady() error {
	health := h.rt.Health()
	if health.Ready {
		return nil
	}
	excused := false
	for _, m := range health.Models {
		if !m.Ready && !h.inRepository(m.Name) {
			return fmt.Errorf("%w: a model is not ready", runtime.ErrUnavailable) // Anybody may ask, so it has no name.
		}
		excused = excused || !m.Ready
	}
	if !excused || !slices.ContainsFunc(health.Devices, func(d runtime.DeviceHealth) bool { return d.Ready }) {
		return fmt.Errorf("%w: no device is ready", runtime.ErrUnavailable)
	}
	return nil
}

// modelReady counts a model that would load on demand as ready, and does not load it.
func (h *handler) modelReady(ctx context.Context, name, version string) error {
	if h.inRepository(name) {
		for _, s := range slices.Backward(h.cfg.Repository.Versions(name)) {
			if (s.Err == nil || s.Loaded) && (version == "" || version == s.Version) {
				return s.Err
			}
		}
	}
	held, err := h.acquire(ctx, name, version)
	if err != nil {
		return err
	}
	defer held.Release()
	if health := held.Model.Health(); !health.Ready {
		return fmt.Errorf("%w: %s", runtime.ErrUnavailable, health.Reason)
	}
	return nil
}

// description is what clients may ask about a model.
type description struct {
	name            string
	versions        []string
	inputs, outputs []tensor.Spec
	stateful        bool // so the tensors are those of a sequence's step
	maxBatch        int  // 0 unless the first axis of every tensor is the batch
}

func (h *handler) describe(ctx context.Context, name, version string) (description, error) {
	held, err := h.acquire(ctx, name, version)
	if err != nil {
		return description{}, err
	}
	defer held.Release()
	d := description{name: name, versions: []string{held.Version}}
	d.inputs, d.outputs, d.stateful = held.Model.StepSpecs()
	if !d.stateful {
		d.inputs, d.outputs = held.Model.Inputs(), held.Model.Outputs()
	}
	if version == "" && h.inRepository(name) {
		d.versions = nil
		for _, s := range h.cfg.Repository.Versions(name) {
			if s.Err == nil {
				d.versions = append(d.versions, s.Version)
			}
		}
	}
	unbatched := func(s tensor.Spec) bool { return len(s.Shape) == 0 || s.Shape[0] != -1 }
	if stats := held.Model.Stats(); stats.Batched && !slices.ContainsFunc(slices.Concat(d.inputs, d.outputs), unbatched) {
		d.maxBatch = stats.MaxBatch
	}
	return d, nil
}

func (d description) metadata() modelMetadata {
	return modelMetadata{d.name, d.versions, oip.Platform, packSpecs(d.inputs), packSpecs(d.outputs)}
}

type modelMetadata struct {
	Name     string           `json:"name"`
	Versions []string         `json:"versions"`
	Platform string           `json:"platform"`
	Inputs   []tensorMetadata `json:"inputs"`
	Outputs  []tensorMetadata `json:"outputs"`
}

// tensorMetadata describes a value as it travels.
type tensorMetadata struct {
	oip.Spec
	Holds *oip.Spec `json:"holds,omitempty"` // the sequence or map in the string
}

func packSpecs(specs []tensor.Spec) []tensorMetadata {
	packed := make([]tensorMetadata, len(specs))
	for i, s := range oip.EncodeSpecs(specs...) {
		packed[i].Spec = s
		if isContainer(specs[i].Type) {
			packed[i] = tensorMetadata{oip.Spec{Name: s.Name, Datatype: oip.Datatype(tensor.String), Shape: []int{1}, Optional: s.Optional}, &s}
		}
	}
	return packed
}

func unpackSpecs(packed []tensorMetadata) ([]tensor.Spec, error) {
	specs := make([]oip.Spec, len(packed))
	for i, s := range packed {
		specs[i] = s.Spec
		if s.Holds != nil {
			specs[i] = *s.Holds
		}
	}
	return oip.DecodeSpecs(specs...)
}

// modelConfig is the part of Triton's model configuration that its tools need.
type modelConfig struct {
	Name         string         `json:"name"`
	Platform     string         `json:"platform"`
	Backend      string         `json:"backend"`
	MaxBatchSize int            `json:"max_batch_size"`
	Input        []tensorConfig `json:"input"`
	Output       []tensorConfig `json:"output"`
	// SequenceBatching tells a tool to send sequences.
	SequenceBatching *inference.Empty `json:"sequence_batching,omitempty"`
}

type tensorConfig struct {
	Name     string `json:"name"`
	DataType string `json:"data_type"`
	Dims     []int  `json:"dims"`
	Optional bool   `json:"optional,omitempty"`
}

// tritonTypes are in the order of Triton's enum.
var tritonTypes = strings.Fields(`TYPE_INVALID TYPE_BOOL TYPE_UINT8 TYPE_UINT16 TYPE_UINT32 TYPE_UINT64
	TYPE_INT8 TYPE_INT16 TYPE_INT32 TYPE_INT64 TYPE_FP16 TYPE_FP32 TYPE_FP64 TYPE_STRING TYPE_BF16`)

func (d description) config() modelConfig {
	convert := func(specs []tensor.Spec) []tensorConfig {
		configs := []tensorConfig{}
		for _, s := range packSpecs(specs) {
			code := max(0, slices.Index(tritonTypes, "TYPE_"+strings.Replace(s.Datatype, "BYTES", "STRING", 1)))
			configs = append(configs, tensorConfig{s.Name, tritonTypes[code], s.Shape[min(d.maxBatch, 1):], s.Optional})
		}
		return configs
	}
	config := modelConfig{d.name, "onnxruntime_onnx", "onnxruntime", d.maxBatch, convert(d.inputs), convert(d.outputs), nil}
	if d.stateful {
		config.SequenceBatching = &inference.Empty{}
	}
	return config
}

func (h *handler) index(onlyReady bool) []*inference.RepositoryIndexResponse_Model {
	var all []repository.Status
	if h.cfg.Repository != nil {
		all = h.cfg.Repository.Index()
	}
	for _, m := range h.rt.Health().Models {
		if !h.inRepository(m.Name) {
			s := repository.Status{Name: m.Name, Version: ownVersion, Loaded: true}
			if !m.Ready {
				s.Err = errors.New(m.Reason)
			}
			all = append(all, s)
		}
	}
	index := []*inference.RepositoryIndexResponse_Model{}
	for _, s := range all {
		entry := &inference.RepositoryIndexResponse_Model{Name: s.Name, Version: s.Version, State: "READY"}
		if s.Err != nil {
			entry.State, entry.Reason = "UNAVAILABLE", errorText(s.Err)
		} else if !s.Loaded {
			entry.Reason = "loads on demand"
		}
		if s.Err == nil || !onlyReady {
			index = append(index, entry)
		}
	}
	return index
}

func (h *handler) load(ctx context.Context, name string, parameters []string) error {
	switch {
	case len(parameters) > 0:
		return invalid("a request cannot upload a model or its settings; put them in the repository, and load it without parameters")
	case h.cfg.Repository == nil:
		return errNoRepository
	}
	return h.cfg.Repository.Load(ctx, name)
}

func (h *handler) unload(name string) error {
	if h.cfg.Repository == nil {
		return errNoRepository
	}
	return h.cfg.Repository.Unload(name)
}

var errNoRepository = invalid("this server has no model repository")
