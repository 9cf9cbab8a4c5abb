package orttest

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// Rerun runs the top-level test t again in a process of its own, with env added to the
// environment, and stops t unless it passes there. The test must tell from env which process it is in.
func Rerun(t *testing.T, env ...string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	out, err := child.CombinedOutput()
	t.Logf("%s", out)
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("the test did not pass with %q: %v", env, err)
	}
}
