package main

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/oip"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	clientsPython = flag.String("clients-python", "", "a Python that has the clients; .ci/clients makes one")
	perfAnalyzer  = flag.String("perf-analyzer", "perf_analyzer", "Triton's load generator")
)

// clientsRepository has the models that testdata/clients calls.
func clientsRepository(t *testing.T) string {
	dir := t.TempDir()
	models := map[string]testmodel.Model{
		"ranker/1": testmodel.Unary("Abs", tensor.Float32, "batch", 2),
		"ranker/2": testmodel.Unary("Neg", tensor.Float32, "batch", 2),
		"total/1": {Graph: testmodel.Graph{
			Inputs:  []tensor.Spec{testmodel.Spec("x", tensor.Float32, "batch", 1), testmodel.Spec("h0", tensor.Float32, "batch", 1)},
			Outputs: []tensor.Spec{testmodel.Spec("y", tensor.Float32, "batch", 1), testmodel.Spec("hn", tensor.Float32, "batch", 1)},
			Nodes:   []testmodel.Node{testmodel.Op("Add", "x h0", "y"), testmodel.Op("Identity", "y", "hn")},
		}},
	}
	for typ := tensor.Float32; typ <= tensor.Uint64; typ++ {
		models[oip.Datatype(typ)+"/1"] = testmodel.Unary("Identity", typ, "batch", 2)
	}
	for folder, m := range models {
		m.WriteFile(t, filepath.Join(dir, folder, "model.onnx"))
	}
	if err := os.WriteFile(filepath.Join(dir, "total", "ortlane.json"), []byte(manualBlock(t, "json", "state")), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// TestRealClients also runs the Python program of docs/serving.md.
func TestRealClients(t *testing.T) {
	if *clientsPython == "" {
		t.Skip("run .ci/clients")
	}
	t.Setenv(keyVariable, "")
	httpAddress, grpcAddress := startServe(t, clientsRepository(t), "--poll", "100ms")
	python := func(t *testing.T, script string, args ...string) {
		t.Log(runProgram(t, *clientsPython, append([]string{filepath.Join("testdata", "clients", script)}, args...)...))
	}
	t.Run("tritonclient", func(t *testing.T) {
		python(t, "try_triton.py", httpAddress, grpcAddress)
		program := strings.ReplaceAll(manualBlock(t, "python", "tritonclient"), "127.0.0.1:8001", grpcAddress)
		if got := runProgram(t, *clientsPython, "-c", program); !strings.Contains(got, "[[-1. -2.]]") {
			t.Errorf("the manual's program prints %q", got)
		}
	})
	t.Run("kserve", func(t *testing.T) { python(t, "try_kserve.py", httpAddress, grpcAddress) })
	t.Run("curl", func(t *testing.T) {
		command := strings.ReplaceAll(manualBlock(t, "sh", "curl"), "127.0.0.1:8000", httpAddress)
		if got := runProgram(t, "sh", "-c", command); !strings.Contains(got, `"model_version":"2"`) || !strings.Contains(got, `"data":[-1,-2]`) {
			t.Errorf("the manual's command prints %q", got)
		}
	})
	t.Run("perf_analyzer", func(t *testing.T) {
		for _, way := range [][]string{
			{"-m", "ranker", "-i", "http", "-u", httpAddress}, {"-m", "ranker", "-i", "grpc", "-u", grpcAddress, "-b", "4"},
			{"-m", "ranker", "-i", "grpc", "-u", grpcAddress, "--streaming"},
			{"-m", "total", "-i", "http", "-u", httpAddress, "--sync"}, {"-m", "total", "-i", "grpc", "-u", grpcAddress, "--streaming"},
		} {
			got := runProgram(t, *perfAnalyzer, append(way, "--concurrency-range", "2", "--request-count", "200")...)
			if !strings.Contains(got, "Throughput:") {
				t.Errorf("%q prints\n%s", way, got)
			}
		}
	})
	t.Run("openai", func(t *testing.T) {
		t.Setenv(keyVariable, "secret")
		address, _ := startServe(t, "--embed", "Xenova/all-MiniLM-L6-v2")
		python(t, "try_openai.py", address, "secret")
	})
}
