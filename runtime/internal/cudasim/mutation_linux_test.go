package cudasim_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const mutantVariable = "ORTLANE_TEST_MUTANT"

// mutants each take one call out of runtime/lane. test must then fail, with a symptom.
var mutants = []struct{ name, file, before, call, test, symptom string }{
	{"wait after upload", "gpu.go", "err := ", "g.stream.Wait()", "TestThousandDistinctInputs/unbatched", "wrong answer"},
	{"turn", "gpu.go", "", "g.turn.Lock()\n\tdefer g.turn.Unlock()", "TestLanesAndLoadsTakeTurns", "while another stream's kernels ran"},
	{"wait after binding", "run.go", "return ", "l.gpu.cuda.Synchronize()", "TestInputThatORTCopiesHasArrived", "wrong answer"},
	{"check of indices", "lane.go", "err := ", "l.checkIndices(l.staged.inputs)", "TestIndexOutOfRange", "got error <nil>"},
	{"wait after download", "gpu.go", "downloaded := ", "stream.Wait()", "TestThousandDistinctInputs/unbatched", "wrong answer"},
	{"thread lock", "thread.go", "", "runtime.LockOSThread()", "TestThousandDistinctInputs/unbatched", "another thread"},
	{"device selection", "gpu.go", "err := ", "cuda.SetDevice(ordinal)", "TestThousandDistinctInputs/unbatched", "CUDA misuse"},
	{"wait after failure", "gpu.go", "first := ", "g.cuda.Synchronize()", "TestFailedRunLeavesTheLaneUsable", "before a failed run was waited for"},
	{"signal repair", "run.go", "", "l.gpu.cuda.RestoreSignals()", "TestSignalsStillReachGo", ""}, // It may crash before it can say why.
}

// buildMutants builds this package's tests once, with each mutant's call behind a switch.
func buildMutants(t *testing.T) (binary string) {
	dir := t.TempDir()
	lane, err := filepath.Abs("../../../runtime/lane")
	succeeds(t, err)
	sources := map[string]string{
		"mutant.go": fmt.Sprintf("package lane\nimport \"os\"\nfunc kept(name string) bool { return os.Getenv(%q) != name }\n", mutantVariable),
	}
	for _, m := range mutants {
		if sources[m.file] == "" {
			source, err := os.ReadFile(filepath.Join(lane, m.file))
			succeeds(t, err)
			sources[m.file] = string(source)
		}
		if n := strings.Count(sources[m.file], m.before+m.call); n != 1 {
			t.Fatalf("%s has %q %d times; bring the mutant %q up to date", m.file, m.before+m.call, n, m.name)
		}
		switched := fmt.Sprintf("if kept(%q) { %s }", m.name, m.call)
		if m.before != "" {
			switched = fmt.Sprintf("%sfunc() error { if kept(%q) { return %s }; return nil }()", m.before, m.name, m.call)
		}
		sources[m.file] = strings.Replace(sources[m.file], m.before+m.call, switched, 1)
	}
	replaced := map[string]string{}
	for name, source := range sources {
		replaced[filepath.Join(lane, name)] = filepath.Join(dir, name)
		succeeds(t, os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replaced})
	succeeds(t, err)
	succeeds(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	binary = filepath.Join(dir, "mutants.test")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

func TestMutantsAreCaught(t *testing.T) {
	if sim == nil || testing.Short() {
		t.Skip("it builds the tests again, for the stand-in")
	}
	binary := buildMutants(t)
	t.Cleanup(sim.Reset)
	run := func(mutant string, args ...string) ([]byte, error) {
		child := exec.CommandContext(t.Context(), binary, append(args, "-test.timeout=2m")...)
		// With several threads, a goroutine that is not locked soon moves.
		child.Env = append(os.Environ(), mutantVariable+"="+mutant, builtVariable+"="+filepath.Dir(sim.Library), "GOMAXPROCS=4", "TMPDIR="+t.TempDir())
		return child.CombinedOutput()
	}
	var tests []string
	for _, m := range mutants {
		tests = append(tests, m.test)
		t.Run(m.name, func(t *testing.T) {
			out, err := run(m.name, "-test.run="+m.test, "-patience=1s")
			if err == nil || !strings.Contains(string(out), m.symptom) {
				t.Errorf("without the %s, %s should fail with %q, but gave %v:\n%s", m.name, m.test, m.symptom, err, out)
			}
		})
	}
	if out, err := run("", "-test.run="+strings.Join(tests, "|")); err != nil {
		t.Errorf("the same build fails with nothing taken out: %v\n%s", err, out)
	}
}
