package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
	"github.com/ortlane/ortlane/runtime/weightcache"
)

// withGraph calls use if path is a file in the ONNX format. The model is valid only during the call.
func withGraph(ctx context.Context, path string, use func(*onnxfile.Model)) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	file, err := weightcache.Map(ctx, path)
	if err != nil {
		return
	}
	defer file.Close()
	if model, err := onnxfile.Parse(file.Bytes()); err == nil && model.Graph != nil {
		use(model)
	}
}

// inputsOf marks as optional the weights that old exporters list as inputs.
func inputsOf(model *onnxfile.Model) []tensor.Spec {
	inputs := slices.Clone(model.Graph.Inputs)
	for i, spec := range inputs {
		inputs[i].Optional = spec.Optional || isWeight(model, spec.Name)
	}
	return inputs
}

func isWeight(model *onnxfile.Model, name string) bool {
	return slices.ContainsFunc(model.Graph.Initializers, func(t *onnxfile.Tensor) bool { return t.Name == name })
}

// modelFiles returns the paths of a model and its external weights, which lie beside it or, if it
// is a link, beside its target.
func modelFiles(ctx context.Context, path string) []string {
	paths := []string{path}
	target, _ := filepath.EvalSymlinks(path) // without one there is no graph either
	withGraph(ctx, path, func(model *onnxfile.Model) {
		for location := range graphOf(model).Weights.External {
			paths = append(paths, filepath.Join(filepath.Dir(path), location), filepath.Join(filepath.Dir(target), location))
		}
	})
	return paths
}
