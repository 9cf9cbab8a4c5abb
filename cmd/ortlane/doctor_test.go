package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/ortlib"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

func TestDoctor(t *testing.T) {
	library := orttest.Library(t)
	r := reportOf[diagnosis](t, exitOK, "doctor", "--library", library.Path())
	if l := r.Library; !r.OK || l.Path != library.Path() || l.Version != library.Version() || l.FoundBy != "--library" ||
		!slices.Contains(l.Providers, "CPUExecutionProvider") || !slices.Equal(r.Working, []string{"cpu"}) || r.Cores != goruntime.GOMAXPROCS(0) {
		t.Errorf("got %+v, with %+v", r, l)
	}
	expect(t, exitFailure, []string{"doctor", "--library", library.Path(), "--device", "cpu,cuda:999"}, "right answers on cpu", "cuda:999 does not work")
	expect(t, exitFailure, []string{"doctor", "--library", filepath.Join(t.TempDir(), "absent")}, "Library     none", "absent", "1.23 or later")
}

func TestDoctorNamesTheCureAndDownloadsNothing(t *testing.T) {
	cache := t.TempDir()
	cmd := commandProcess(t, []string{ortlib.CacheVariable + "=" + cache, ortlib.LibraryVariable + "="}, "doctor", "--device", "cuda:999", "--json")
	output, _ := cmd.Output() // the exit code tells
	var r diagnosis
	if err := json.Unmarshal(output, &r); err != nil {
		t.Fatal(err)
	}
	// A machine may have a GPU build among its system's libraries.
	cured := r.Library != nil || slices.Contains(r.Advice, "to install it, run: ortlane fetch --gpu")
	if entries, _ := os.ReadDir(cache); cmd.ProcessState.ExitCode() != exitFailure || r.OK || r.Cache != cache || !cured || len(entries) > 0 {
		t.Errorf("exit code %d, with %s", cmd.ProcessState.ExitCode(), output)
	}
}

// The downloads themselves are tested in package ortlib.
func TestFetch(t *testing.T) {
	orttest.Library(t)
	cache, _ := ortlib.CacheDir()
	installed, err := ortlib.Fetch(t.Context(), cache, ortlib.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if output, err := commandProcess(t, nil, "fetch").Output(); err != nil || string(output) != installed+"\n" {
		t.Errorf("got %q, %v; want %s", output, err, installed)
	}
	var r fetchReport
	if output, _ := commandProcess(t, nil, "fetch", cache, "--json").Output(); json.Unmarshal(output, &r) != nil || r != (fetchReport{1, installed, ortlib.Version, false}) {
		t.Errorf("got %s", output)
	}

	dir := t.TempDir()
	damaged := filepath.Join(dir, strings.TrimPrefix(installed, cache))
	if err := errors.Join(os.Mkdir(filepath.Dir(damaged), 0o700), os.WriteFile(damaged, []byte("half"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if output, err := commandProcess(t, nil, "fetch", dir).CombinedOutput(); err == nil || !strings.Contains(string(output), "delete "+filepath.Dir(damaged)) {
		t.Errorf("a damaged library: %s, %v", output, err)
	}
	expect(t, exitFailure, []string{"fetch", damaged}, "cannot install")
	expect(t, exitUsage, []string{"fetch", ""}, "DIR is empty")
	expect(t, exitUsage, []string{"fetch", "--library", dir}, "ortlane fetch DIR")
}
