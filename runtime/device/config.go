// Package device describes the processors that a runtime runs on.
//
// A runtime gives each device a supervisor goroutine, which owns the device's arena,
// sessions and lanes, and shares its cores among all models.
//
// The CUDA path has been tested against a stand-in for CUDA, and has not run on a GPU.
package device

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ortlane/ortlane/runtime/alloc"
)

// Kind is a kind of processor.
type Kind int

// The kinds.
const (
	KindCPU Kind = iota
	KindCUDA
)

// Config describes one device. The zero value is the CPU with default settings.
type Config struct {
	Kind    Kind
	Ordinal int // which CUDA device

	// Cores is the number of threads that may compute at once, over all of the device's
	// models, at most 4,096; one short run may exceed it rather than wait behind long ones.
	// 0 means GOMAXPROCS as it is at Open, which follows a
	// container's limit. On a GPU it is the number of runs under way at once, of which one
	// computes while the others copy, and 0 means 2.
	Cores int
	// Arena holds the settings of the memory pool that the device's sessions share.
	Arena alloc.Arena
	// ShrinkAfter is how long the arena must be idle before it gives memory back.
	// 0 means one minute, and a negative value never.
	ShrinkAfter time.Duration
	// Options holds a GPU's options for ONNX Runtime's CUDA provider, by its names. Two
	// defaults differ from its own: cudnn_conv_algo_search is HEURISTIC, and use_tf32 is 0
	// for every model that may have a product in float32.
	Options map[string]string
	// Graphs has a GPU replay a CUDA graph for each shape that is warmed at load. Those take a
	// second copy of the model's weights, and working memory, outside the arena, so the arena
	// cannot have a cap. A model that cannot be captured runs without, and its Stats say why.
	Graphs bool
	// Spin has a wait for the GPU keep a core busy instead of sleeping, which answers a small
	// request sooner. It holds for the whole process: the latest Open of the GPU decides.
	Spin bool
}

// CPU returns the CPU, with default settings.
func CPU() Config { return Config{} }

// CUDA returns the NVIDIA GPU with the given ordinal, with default settings.
func CUDA(ordinal int) Config { return Config{Kind: KindCUDA, Ordinal: ordinal} }

// Name returns "cpu", or a name such as "cuda:0".
func (c Config) Name() string {
	if c.Kind == KindCUDA {
		return "cuda:" + strconv.Itoa(c.Ordinal)
	}
	return "cpu"
}

const maxCores = 4096

// Validate reports a setting that is out of range.
func (c Config) Validate() error {
	switch {
	case c.Kind != KindCPU && c.Kind != KindCUDA:
		return fmt.Errorf("there is no device of kind %d; start from device.CPU or device.CUDA", c.Kind)
	case c.Ordinal < 0 || c.Kind == KindCPU && c.Ordinal != 0:
		return fmt.Errorf("device %s cannot have ordinal %d; the CPU has 0, and CUDA devices count from 0", c.Name(), c.Ordinal)
	case c.Cores < 0 || c.Cores > maxCores:
		return fmt.Errorf("device %s: Cores is %d; use 1 to %d, or 0 for the default", c.Name(), c.Cores, maxCores)
	}
	if err := cmp.Or(c.Arena.Validate(), c.validateOptions()); err != nil {
		return fmt.Errorf("device %s: %w", c.Name(), err)
	}
	return nil
}

const (
	useArena   = "use Config.Arena"
	ownStreams = "each lane has its own stream"
)

// refusedOptions would have no effect, or break a lane.
var refusedOptions = map[string]string{
	"device_id":                "use Config.Ordinal",
	"gpu_mem_limit":            useArena,
	"arena_extend_strategy":    useArena,
	"gpu_external_alloc":       useArena,
	"gpu_external_free":        useArena,
	"gpu_external_empty_cache": useArena,
	"user_compute_stream":      ownStreams,
	"has_user_compute_stream":  ownStreams,
	"enable_cuda_graph":        "use Config.Graphs",
}

func (c Config) validateOptions() error {
	if c.Kind == KindCPU && len(c.Options) > 0 {
		return errors.New("only a GPU has Options; pass session options in the model's config")
	}
	if c.Kind == KindCPU && (c.Graphs || c.Spin) {
		return errors.New("only a GPU has Graphs and Spin")
	}
	if c.Graphs && (c.Arena.MaxBytes > 0 || c.Arena.Options["max_mem"] > 0) {
		return errors.New("graphs keep memory outside the arena, which its cap would not hold; leave out Graphs or the cap")
	}
	for _, key := range slices.Sorted(maps.Keys(c.Options)) {
		if why, refused := refusedOptions[key]; refused {
			return fmt.Errorf("option %s cannot be set: %s", key, why)
		}
	}
	return nil
}

// Parse reads a list of devices such as "cpu,cuda:0", for a flag. "cuda" means "cuda:0".
func Parse(list string) ([]Config, error) {
	var devices []Config
	for name := range strings.SplitSeq(list, ",") {
		kind, number, numbered := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
		ordinal, err := strconv.ParseUint(number, 10, 15)
		switch {
		case kind == "cpu" && !numbered:
			devices = append(devices, CPU())
		case kind == "cuda" && (!numbered || err == nil):
			devices = append(devices, CUDA(int(ordinal)))
		default:
			return nil, fmt.Errorf(`%q is no device; write a list such as "cpu" or "cpu,cuda:0"`, name)
		}
	}
	return devices, nil
}
