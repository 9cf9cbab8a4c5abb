//go:build unix

package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
)

func TestAnInterruptedRunLeavesTheOldFile(t *testing.T) {
	orttest.Library(t)
	for signal, name := range map[syscall.Signal]string{syscall.SIGINT: "out.jsonl", syscall.SIGTERM: "out.npy", syscall.SIGKILL: "out.npy"} {
		out := fileWith(t, name, "old")
		cmd := commandProcess(t, nil, "run", negation(t), "-o", out)
		feed, _ := cmd.StdinPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		// This is more than the pipe and the reader hold, so answers have been written when it returns.
		if _, err := io.WriteString(feed, strings.Repeat("[1, 2]"+strings.Repeat(" ", 500)+"\n", 4000)); err != nil {
			t.Fatal(err)
		}
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait() // the exit code tells
		if signal == syscall.SIGKILL {
			partial, _ := filepath.Glob(filepath.Join(filepath.Dir(out), ".out.npy.*.partial"))
			if len(partial) != 1 || os.Remove(partial[0]) != nil {
				t.Errorf("a killed run left %q", partial)
			}
		} else if code := cmd.ProcessState.ExitCode(); code != exitInterrupted {
			t.Errorf("%v: exit code %d", signal, code)
		}
		expectOnly(t, out, "old")
	}
}
