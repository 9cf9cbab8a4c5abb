package runtime

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// SessionConfig holds the options that go to ORT as it builds a model's sessions.
type SessionConfig struct {
	// Optimization says how far ORT rewrites the graph. The zero value is all the way.
	Optimization cgo.Optimization
	// Entries are ORT's session config entries, such as "session.set_denormal_as_zero".
	// They override ortlane's own.
	Entries map[string]string
	// Providers lists further execution providers, in order of preference, such as
	// "CoreML" or "XNNPACK". The library must have been built with them, unless they are plugins.
	// On a GPU, "TensorRT" and plugins go ahead of CUDA, and get the GPU's ordinal as device_id.
	Providers []cgo.Provider
	// CustomOpLibraries lists shared libraries of custom operators.
	CustomOpLibraries []string
	// ProfilePrefix starts ORT's profiler, into a file whose path begins so. See [Model.EndProfiling].
	ProfilePrefix string
}

func (c *SessionConfig) validate() error {
	if c.Optimization < cgo.OptimizeAll || c.Optimization > cgo.OptimizeNone {
		return fmt.Errorf("SessionConfig.Optimization is %d; use one of the constants of package cgo, such as OptimizeBasic", c.Optimization)
	}
	for _, provider := range c.Providers {
		if provider.FullName() == cgo.CUDAProvider {
			// A lane that does not know of the GPU would bind once, and get stale answers.
			return fmt.Errorf("SessionConfig.Providers cannot hold %q; list device.CUDA in Config.Devices instead", provider.Name)
		}
	}
	return nil
}

func (c SessionConfig) clone() SessionConfig {
	c.Entries, c.Providers, c.CustomOpLibraries = maps.Clone(c.Entries), slices.Clone(c.Providers), slices.Clone(c.CustomOpLibraries)
	for i := range c.Providers {
		c.Providers[i].Options = maps.Clone(c.Providers[i].Options)
	}
	return c
}

func (c *SessionConfig) apply(options *cgo.SessionOptions) error {
	options.Optimization, options.CustomOpLibraries, options.ProfilePrefix = c.Optimization, c.CustomOpLibraries, c.ProfilePrefix
	options.Providers = append(options.Providers, c.Providers...)
	// ORT keeps a memory pattern for every input shape that it ever meets.
	options.DisableMemPattern = true
	maps.Copy(options.Config, c.Entries)
	return nil
}

// EndProfiling stops the profiler that SessionConfig.ProfilePrefix started, and returns
// the path of each device's profile, a JSON trace. Closing the model writes them too.
func (m *Model) EndProfiling() ([]string, error) {
	if !m.loaded() {
		return nil, errNotLoaded
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	v := m.current.Load()
	if v.queue.Closed() {
		return nil, m.refusal(v)
	}
	var paths []string
	for _, p := range v.placements {
		path, err := p.Session().EndProfiling()
		if err != nil {
			return paths, err
		}
		if path != "" {
			paths = append(paths, path)
		}
	}
	return paths, nil
}
