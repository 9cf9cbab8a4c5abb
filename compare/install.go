package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/ortlib"
)

//go:embed python/peer.py
var peerScript string

// peerPackages has the same release of ORT as the library that is loaded.
func peerPackages() []string {
	return []string{"onnxruntime==" + cgo.Loaded().Version(), "fastembed==0.10.0", "numpy==2.4.6", "tokenizers==0.23.3",
		"uvloop==0.24.0; sys_platform != 'win32'"}
}

// modelsVariable names a folder of models that were exported before.
const modelsVariable = "ORTLANE_BENCH_MODELS"

// export is a model that a script makes once.
type export struct {
	file     string
	packages []string
	script   string   // relative to this module
	before   []string // the script's arguments around the folder that it writes to
	after    []string
}

var (
	trees = export{
		file: "trees.onnx", script: "python/trees.py",
		packages: []string{"scikit-learn==1.9.1", "skl2onnx==1.20.0", "onnx==1.24.0"},
	}
	resNet = export{
		file: "resnet18-script.onnx", script: "../runtime/internal/batchcheck/testdata/export.py", before: []string{"torch"}, after: []string{"resnet18"},
		packages: []string{"torch==2.13.0", "torchvision==0.28.0", "timm==1.0.32", "transformers==5.27.1", "onnx==1.24.0", "onnxscript==0.7.2"},
	}
)

func cachePath(name string) (string, error) {
	dir, err := ortlib.CacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "compare")
	return filepath.Join(dir, name), os.MkdirAll(dir, 0o750)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (e export) path(ctx context.Context, log *slog.Logger) (string, error) {
	if dir := os.Getenv(modelsVariable); dir != "" && exists(filepath.Join(dir, e.file)) {
		return filepath.Join(dir, e.file), nil
	}
	path, err := cachePath(e.file)
	if err != nil || exists(path) {
		return path, err
	}
	if err := e.make(ctx, log, path); err != nil {
		return "", fmt.Errorf("exporting %s, which is in no folder that %s names: %w", e.file, modelsVariable, err)
	}
	return path, nil
}

func (e export) make(ctx context.Context, log *slog.Logger, path string) error {
	if !exists(e.script) {
		return fmt.Errorf("%s is not here; run this command in the repository, as go -C compare run", e.script)
	}
	python, err := environment(ctx, log, "export", e.packages)
	if err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(path), "staging-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	log.Info("exporting", "model", path)
	if err := execute(ctx, python, slices.Concat([]string{e.script}, e.before, []string{staging}, e.after)...); err != nil {
		return err
	}
	return os.Rename(filepath.Join(staging, e.file), path)
}

// environment returns the interpreter of a virtual environment with the packages, which it makes once.
func environment(ctx context.Context, log *slog.Logger, name string, packages []string) (string, error) {
	pins := strings.Join(packages, "\n")
	digest := sha256.Sum256([]byte(pins))
	dir, err := cachePath(fmt.Sprintf("%s-%x", name, digest[:4]))
	system, python := "python3", filepath.Join(dir, "bin", "python")
	if runtime.GOOS == "windows" {
		system, python = "python", filepath.Join(dir, "Scripts", "python.exe")
	}
	complete := filepath.Join(dir, "installed.txt")
	if err != nil || exists(complete) {
		return python, err
	}
	log.Info("installing", "packages", packages, "in", dir)
	if err = execute(ctx, cmp.Or(os.Getenv("PYTHON"), system), "-m", "venv", "--clear", dir); err == nil {
		err = execute(ctx, python, append([]string{"-m", "pip", "install", "--quiet"}, packages...)...)
	}
	if err != nil {
		return "", fmt.Errorf("making a Python environment (PYTHON names the interpreter, 3.11 or later): %w", err)
	}
	return python, os.WriteFile(complete, []byte(pins), 0o600)
}

func execute(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return nil
}
