package layout

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// SelectOutputs returns the outputs with the given names, in that order, or all for no name.
// An output that the graph lists twice is one output.
func SelectOutputs(all []tensor.Spec, names []string) ([]tensor.Spec, error) {
	if len(names) == 0 {
		seen := map[string]bool{}
		return slices.DeleteFunc(slices.Clone(all), func(s tensor.Spec) bool {
			repeated := seen[s.Name]
			seen[s.Name] = true
			return repeated
		}), nil
	}
	selected := make([]tensor.Spec, len(names))
	for i, name := range names {
		at := slices.IndexFunc(all, func(s tensor.Spec) bool { return s.Name == name })
		if at < 0 {
			return nil, fmt.Errorf("the model has no output %q; it has %v", name, all)
		}
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("output %q is asked for twice; name each once", name)
		}
		selected[i] = all[at]
	}
	return selected, nil
}

// CloneSpecs returns a deep copy of specs.
func CloneSpecs(specs []tensor.Spec) []tensor.Spec {
	clones := make([]tensor.Spec, len(specs))
	for i := range specs {
		clones[i] = specs[i].Clone()
	}
	return clones
}
