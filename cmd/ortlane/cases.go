package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	modelFile      = "model.onnx"
	dataSetPattern = "test_data_set_*"
)

// findCases returns the absolute paths of the test cases at or below dir. It is an error if there are none.
func findCases(dir string) ([]string, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file: name the folder of a case", dir)
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	cases, err := casesBelow(path, nil)
	if err == nil && len(cases) == 0 {
		err = fmt.Errorf("%s holds no test case: a folder with %s and test_data_set_0", dir, modelFile)
	}
	return cases, err
}

// casesBelow follows links, except those that lead back to one of parents.
func casesBelow(dir string, parents []os.FileInfo) ([]string, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() || slices.ContainsFunc(parents, func(parent os.FileInfo) bool { return os.SameFile(parent, info) }) {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	// Half a case counts, so that it is reported and not passed over.
	if len(matching(entries, modelFile)) > 0 || len(matching(entries, dataSetPattern)) > 0 {
		return []string{dir}, nil
	}
	var cases []string
	for _, entry := range entries {
		found, err := casesBelow(filepath.Join(dir, entry.Name()), append(parents, info))
		if err != nil {
			return nil, err
		}
		cases = append(cases, found...)
	}
	return cases, nil
}

func dataSets(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var sets []string
	for _, name := range matching(entries, dataSetPattern) {
		sets = append(sets, filepath.Join(dir, name))
	}
	if len(sets) == 0 {
		return nil, errors.New("there is no test_data_set_0 folder, so nothing to check")
	}
	return sets, nil
}

// readValues reads a data set's files of one kind, "input" or "output", as the first of specs.
func readValues(dir, kind string, specs []tensor.Spec) (tensor.List, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	values := make(tensor.List, len(matching(entries, kind+"_*.pb")))
	if len(values) > len(specs) {
		return nil, fmt.Errorf("there are %d %s files, but the model has only %d", len(values), kind, len(specs))
	}
	for i := range values {
		name := fmt.Sprintf("%s_%d.pb", kind, i)
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		if values[i], err = onnxfile.ParseValue(data, specs[i]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return values, nil
}

// matching is filepath.Glob for a folder whose own name may hold special characters.
func matching(entries []os.DirEntry, pattern string) []string {
	var names []string
	for _, entry := range entries {
		if matched, _ := filepath.Match(pattern, entry.Name()); matched {
			names = append(names, entry.Name())
		}
	}
	return names
}
