package cudasim_test

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/cudasim"
)

var nvidiaDir = flag.String("nvidia", "", "a `folder` with NVIDIA's headers and libraries somewhere below it, for the tests against those; "+
	"fill it by: pip install --no-deps --target FOLDER nvidia-cuda-runtime nvidia-cuda-crt nvidia-cublas nvidia-curand")

// childVariable names the part of a test that runs in a process without the stand-in.
const childVariable = "ORTLANE_TEST_CHILD"

// nvidiaFolders returns the folders below -nvidia that hold a match for pattern.
func nvidiaFolders(t *testing.T, pattern string) (folders []string) {
	if *nvidiaDir == "" {
		t.Skip("it needs NVIDIA's files: see the flag -nvidia")
	}
	succeeds(t, fs.WalkDir(os.DirFS(*nvidiaDir), ".", func(path string, _ fs.DirEntry, err error) error {
		if matches, _ := filepath.Match(pattern, filepath.Base(path)); matches {
			folders = append(folders, filepath.Join(*nvidiaDir, filepath.Dir(path)))
		}
		return err
	}))
	if len(folders) == 0 {
		t.Fatalf("there is no %s below %s", pattern, *nvidiaDir)
	}
	return slices.Compact(folders)
}

const headerChecks = `
#include <cuda_runtime_api.h>
#define CUDART_STATUS cudaError_t
#define CUDART_DIRECTION enum cudaMemcpyKind
#define CUDART_PROPERTIES struct cudaDeviceProp
#include "cudart.h"

#define SAME(a, b) _Static_assert((long)(a) == (long)(b), #a);
#define SIGNATURE(result, name, ...) _Static_assert(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name);
CUDART_CALLS(SIGNATURE)
SAME(sizeof(cudaError_t), sizeof(int))
SAME(sizeof(enum cudaMemcpyKind), sizeof(int))
SAME(cudaSuccess, 0)
SAME(cudaHostRegisterDefault, 0)
SAME(CUDART_TO_DEVICE, cudaMemcpyHostToDevice)
SAME(CUDART_TO_HOST, cudaMemcpyDeviceToHost)
SAME(CUDART_WITHIN_DEVICE, cudaMemcpyDeviceToDevice)
SAME(CUDART_NON_BLOCKING, cudaStreamNonBlocking)
SAME(CUDART_SPIN, cudaDeviceScheduleSpin)
SAME(CUDART_SLEEP, cudaDeviceScheduleBlockingSync)
SAME(CUDART_OUT_OF_MEMORY, cudaErrorMemoryAllocation)
SAME(CUDART_STUB_DRIVER, cudaErrorStubLibrary)
SAME(CUDART_OLD_DRIVER, cudaErrorInsufficientDriver)
SAME(CUDART_NO_DEVICE, cudaErrorNoDevice)
SAME(offsetof(cudart_properties, name), offsetof(struct cudaDeviceProp, name))
SAME(sizeof(((cudart_properties*)0)->name), sizeof(((struct cudaDeviceProp*)0)->name))
SAME(offsetof(cudart_properties, memory), offsetof(struct cudaDeviceProp, totalGlobalMem))
SAME(sizeof(cudart_properties) >= sizeof(struct cudaDeviceProp), 1)
`

func TestNVIDIAHeadersMatchOurDeclarations(t *testing.T) {
	args := []string{"-fsyntax-only", "-I", nvidiaFolders(t, "cuda_runtime_api.h")[0], "-I", nvidiaFolders(t, "crt")[0]}
	ours, err := os.ReadFile("../../../bindings/cgo/cudart.h")
	succeeds(t, err)
	compare := func(declarations string) error {
		path := filepath.Join(t.TempDir(), "check.c")
		succeeds(t, os.WriteFile(path, []byte(strings.Replace(headerChecks, `#include "cudart.h"`, declarations, 1)), 0o600))
		return cudasim.Compile(t.Context(), append(args, path)...)
	}
	succeeds(t, compare(string(ours)))
	// The comparison must notice each kind of mistake.
	wrong := strings.NewReplacer("cudaSetDevice, int", "cudaSetDevice, long", "TO_HOST = 2", "TO_HOST = 3", "identifiers[32]", "identifiers[16]")
	fails(t, compare(wrong.Replace(string(ours))), nil, `"cudaSetDevice"`, `"CUDART_TO_HOST"`, `"offsetof(cudart_properties, memory)"`)
}

// inChild runs the test again in a process of its own, with NVIDIA's libraries on its
// search path or not, and reports whether this is that process.
func inChild(t *testing.T, withLibraries bool) bool {
	if os.Getenv(childVariable) != "" {
		return true
	}
	folders := nvidiaFolders(t, "libcu*.so.*")
	skipWithDriver(t)
	wheels := filepath.Dir(filepath.Dir(folders[0])) // The child gets this folder as the variable's value.
	if !withLibraries {
		folders = nil
	}
	orttest.Rerun(t, childVariable+"="+wheels, "ORTLANE_CUDART=libcudart.so.13", "ORTLANE_LIBRARY=", "LD_LIBRARY_PATH="+strings.Join(folders, ":"))
	return false
}

func TestNVIDIARuntimeWithoutDriver(t *testing.T) {
	if inChild(t, true) {
		_, err := device.List()
		t.Log(err)
		fails(t, err, nil, "no NVIDIA driver was found", "cudaErrorInsufficientDriver")
	}
}

// checkRealProvider fetches the GPU build of ORT, and returns what Open and its CUDA provider say.
func checkRealProvider(t *testing.T) (fromOpen, fromProvider error) {
	_, fromOpen = tryOpen(t, device.CPU(), device.CUDA(0))
	if cgo.Loaded() == nil || !slices.Contains(cgo.Loaded().Providers(), cgo.CUDAProvider) {
		t.Fatalf("the GPU build was not loaded: %v", fromOpen)
	}
	fromProvider = cudalibs.Explain(orttest.Env(t).CheckProvider(cgo.Provider{Name: cgo.CUDAProvider}))
	t.Logf("Open: %v\nthe provider: %v", fromOpen, fromProvider)
	return fromOpen, fromProvider
}

func TestNVIDIABuildOfORTWithoutDriver(t *testing.T) {
	if inChild(t, true) {
		fromOpen, fromProvider := checkRealProvider(t)
		fails(t, fromOpen, nil, "device cuda:0", "no NVIDIA driver was found")
		fails(t, fromProvider, cudalibs.ErrMissing, "install the NVIDIA driver", "libcuda.so.1")
	}
}

func TestNVIDIABuildOfORTWithoutCUDA(t *testing.T) {
	if inChild(t, false) {
		fromOpen, fromProvider := checkRealProvider(t)
		fails(t, fromOpen, nil, "the CUDA runtime was not found", "ORTLANE_CUDART")
		fails(t, fromProvider, cudalibs.ErrMissing, "install", "cannot open shared object file")
	}
}

// The provider finds all that it needs but the driver, with nothing on the search path.
func TestNVIDIAWheelsServeTheProvider(t *testing.T) {
	if !inChild(t, false) {
		return
	}
	t.Setenv("ORTLANE_CUDART", os.Getenv(childVariable))
	_, err := device.List()
	fails(t, err, nil, "no NVIDIA driver was found")
	cgo.LoadCUDAWheels()
	_, fromProvider := checkRealProvider(t)
	fails(t, fromProvider, cudalibs.ErrMissing, "libcuda.so.1")
	fails(t, cudalibs.Explain(orttest.Env(t).CheckProvider(cgo.Provider{Name: "TensorRT"})), cudalibs.ErrMissing, "install TensorRT 10")
}

// The wheels here hold the stand-in as their CUDA runtime, and an empty library.
func TestWheelsOfTheVirtualEnvironmentAreFound(t *testing.T) {
	const empty = "lib/python3.12/site-packages/nvidia/cufft/lib/libcufft.so.999"
	if os.Getenv(childVariable) != "" {
		_, err := tryOpen(t, device.CUDA(0))
		succeeds(t, err)
		mapped, err := os.ReadFile("/proc/self/maps")
		succeeds(t, err)
		if !strings.Contains(string(mapped), empty) {
			t.Error("the wheel's library was not loaded")
		}
		return
	}
	auditStandIn(t)
	skipWithDriver(t)
	venv := filepath.Join(t.TempDir(), "an [odd] name")
	cudart := filepath.Join(venv, "lib/python3.12/site-packages/nvidia/cu13/lib/libcudart.so.13")
	for _, path := range []string{cudart, filepath.Join(venv, empty)} {
		succeeds(t, os.MkdirAll(filepath.Dir(path), 0o700))
	}
	succeeds(t, os.Symlink(sim.Library, cudart))
	succeeds(t, cudasim.Compile(t.Context(), "-shared", "-o", filepath.Join(venv, empty), "-x", "c", os.DevNull))
	orttest.Rerun(t, childVariable+"=1", "ORTLANE_CUDART=", "ORTLANE_LIBRARY="+sim.Library, "VIRTUAL_ENV="+venv)
}

func skipWithDriver(t *testing.T) {
	if _, err := os.Stat("/proc/driver/nvidia"); err == nil {
		t.Skip("this machine has a driver")
	}
}
