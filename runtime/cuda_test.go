package runtime_test

import (
	"slices"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
)

// The other CUDA tests are in runtime/internal/cudasim, whose process has another library.
func TestGPUWithCPUBuildOfORT(t *testing.T) {
	library := orttest.Library(t)
	if slices.Contains(library.Providers(), cgo.CUDAProvider) {
		t.Skip("this is a GPU build")
	}
	_, err := runtime.Open(t.Context(), runtime.Config{Devices: []device.Config{device.CPU(), device.CUDA(0)}})
	refusedWith(t, err, nil, "device cuda:0", "for the CPU only", library.Path(), "name a GPU build in Config.Library")
}
