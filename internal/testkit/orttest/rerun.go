package orttest

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Self returns a command that starts this test binary again. QEMU does not follow a program
// into its children, so ORTLANE_TEST_EXEC may repeat what go test was given as -exec.
func Self(ctx context.Context, tb testing.TB, args ...string) *exec.Cmd {
	tb.Helper()
	self, err := os.Executable()
	if err != nil {
		tb.Fatal(err)
	}
	words := slices.Concat(strings.Fields(os.Getenv("ORTLANE_TEST_EXEC")), []string{self}, args)
	return exec.CommandContext(ctx, words[0], words[1:]...)
}

// Rerun runs the top-level test t again in a process of its own, with env added to the
// environment, and stops t unless it passes there. The test must tell from env which process it is in.
func Rerun(t *testing.T, env ...string) {
	t.Helper()
	child := Self(t.Context(), t, "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	out, err := child.CombinedOutput()
	t.Logf("%s", out)
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("the test did not pass with %q: %v", env, err)
	}
}
