package cgo_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

// loadEach runs in a process of its own, since a process loads only one library.
func loadEach(paths []string) {
	fmt.Println(errOf(cgo.NewRunOptions(cgo.RunConfig{})))
	for _, path := range paths {
		if lib, err := cgo.Load(path); err != nil {
			fmt.Println(err, "| loaded:", cgo.Loaded() != nil)
		} else {
			fmt.Println("ok", lib.Version(), lib.APIVersion(), lib == cgo.Loaded())
		}
	}
}

func sharedLibrary(t *testing.T, source string) string {
	path := filepath.Join(t.TempDir(), "library.so")
	if out, err := cgo.Compile(t, source, "-shared", "-fPIC", "-o", path); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return path
}

// claiming is a library that gives a version, prints the API versions that it is
// asked for, with the telemetry switch, and has none of them.
func claiming(t *testing.T, version string) string {
	return sharedLibrary(t, `
		#include <stdio.h>
		#include <stdlib.h>
		static void* api(unsigned n) { printf("%u:%s ", n, getenv("ORT_DISABLE_TELEMETRY")); fflush(stdout); return 0; }
		static const char* version(void) { return "`+version+`"; }
		void* OrtGetApiBase(void) { static void* base[] = {api, version}; return base; }`)
}

func TestLoadTriesCandidatesUntilOneWorks(t *testing.T) {
	lib, dir := cgo.Loaded(), t.TempDir()
	page, alias := filepath.Join(dir, "page.so"), filepath.Join(dir, "alias.so")
	ok(t, os.WriteFile(page, []byte(strings.Repeat("<html>", 50)), 0o600))
	if os.Symlink(lib.Path(), alias) != nil {
		alias = lib.Path() // Windows needs a privilege for links.
	}
	other := sharedLibrary(t, "int other(void) { return 1; }")
	cut, whole := filepath.Join(dir, "cut.so"), must(os.ReadFile(other))
	ok(t, os.WriteFile(cut, whole[:len(whole)/3], 0o600))
	success := fmt.Sprintf("ok %s %d true", lib.Version(), lib.APIVersion())
	steps := [][2]string{
		{filepath.Join(dir, "absent.so"), "absent.so"},
		{page, "loaded: false"},
		{cut, "loaded: false"},
		{other, "does not export OrtGetApiBase | loaded: false"},
		{claiming(t, "banana"), `version as "banana" | loaded: false`},
		{claiming(t, "1.17.3"), "ONNX Runtime 1.17.3, which lacks C API 23; install 1.23 or later | loaded: false"},
		{claiming(t, "1.25.0"), "25:1 24:1 23:1 load"},
		{claiming(t, "1.40.0"), "31:1 30:1"},
		{lib.Path(), success},
		{alias, success},
		{page, "already uses ONNX Runtime " + lib.Version()},
	}
	child := orttest.Self(t.Context(), t, "load")
	child.Env = append(os.Environ(), "ORT_DISABLE_TELEMETRY=0")
	for _, step := range steps {
		child.Args = append(child.Args, step[0])
	}
	out, err := child.CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	if err != nil || len(lines) != 1+len(steps) || lines[0] != cgo.ErrNotLoaded.Error() {
		t.Fatalf("%v; want a line for each step and no noise:\n%s", err, out)
	}
	for i, step := range steps {
		if line := lines[i+1]; !strings.Contains(line, step[1]) || strings.Contains(line, "32:") || strings.Contains(line, "17:") {
			t.Errorf("got %q, want %q", line, step[1])
		}
	}
	if !slices.Contains(lib.Providers(), "CPUExecutionProvider") {
		t.Errorf("providers: %v", lib.Providers())
	}
}

func TestBuildWithoutCgoGivesOneMessage(t *testing.T) {
	build := exec.Command("go", "build", "github.com/ortlane/ortlane/runtime/alloc")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, _ := build.CombinedOutput()
	if strings.Count(string(out), ".go:") != 1 || !strings.Contains(string(out), "needs_cgo") {
		t.Errorf("got:\n%s", out)
	}
}
