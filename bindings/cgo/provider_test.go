package cgo_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

func TestPluginProviders(t *testing.T) {
	noLeaks(t)
	env, missing := orttest.Env(t), filepath.Join(t.TempDir(), "plugin.so")
	// The environment has this provider's device already, so the library is not needed.
	ok(t, env.CheckProvider(cgo.Provider{Name: "CPUExecutionProvider", Library: missing}))
	for range 2 {
		refused(t, env.CheckProvider(cgo.Provider{Name: "OtherExecutionProvider", Library: missing}), "plugin.so")
	}
}

func TestTensorRTWithABuildThatLacksIt(t *testing.T) {
	if slices.Contains(orttest.Library(t).Providers(), cgo.TensorRTProvider) {
		t.Skip("this is a GPU build")
	}
	noLeaks(t)
	refused(t, orttest.Env(t).CheckProvider(cgo.Provider{Name: "TensorRT"}), "not enabled in this build")
}
