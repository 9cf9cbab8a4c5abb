package cgo

// #include "cudart_calls.h"
import "C"

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// wheelFolders returns the folders, named nvidia, that NVIDIA's Python wheels fill on Linux:
// the one in ORTLANE_CUDART, or without that variable those of the Python in use.
func wheelFolders() (folders []string) {
	if named := os.Getenv(cudartVariable); named != "" {
		if info, err := os.Stat(named); err == nil && info.IsDir() {
			return []string{named}
		}
		return nil
	}
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	if python, err := exec.LookPath("python3"); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)))
	}
	for _, prefix := range append(prefixes, "/usr/local") {
		if filepath.IsAbs(prefix) {
			folders = append(folders, below(prefix, "lib/python3*/*-packages/nvidia")...)
		}
	}
	return folders
}

// below matches pattern within dir, whose own name may hold any character.
func below(dir, pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), pattern) // The patterns are valid.
	for i := range paths {
		paths[i] = filepath.Join(dir, paths[i])
	}
	return paths
}

// inWheels returns the files that the wheels have for each of the patterns.
func inWheels(patterns ...string) (paths []string) {
	folders := wheelFolders()
	for _, pattern := range patterns {
		for _, folder := range folders {
			paths = append(paths, below(folder, "*/lib/"+pattern)...)
		}
	}
	return paths
}

// cudartPaths lists what to try for the CUDA runtime, in order.
func cudartPaths() []string {
	newest, older := inWheels("libcudart.so.13"), inWheels("libcudart.so.12")
	switch named := os.Getenv(cudartVariable); {
	case named == "":
		return slices.Concat(cudartNames[:1], newest, cudartNames[1:], older)
	case len(newest)+len(older) > 0:
		return append(newest, older...)
	default:
		return []string{named}
	}
}

// LoadCUDAWheels loads from NVIDIA's Python wheels those of CUDA's and cuDNN's libraries that the
// system's search path lacks. ONNX Runtime asks for them by name, and so finds them loaded.
// One that fails to load is left for it to report.
func LoadCUDAWheels() {
	saveSignals()
	defer C.cudart_restore_signals()
	for _, path := range inWheels("libcudart.so.*", "libcublasLt.so.*", "libcublas.so.*", "libnvrtc.so.*", "libcurand.so.*", "libcufft.so.*", "libcudnn.so.*") {
		if _, err := openLibrary(filepath.Base(path)); err != nil {
			_, _ = openLibrary(path)
		}
	}
}
