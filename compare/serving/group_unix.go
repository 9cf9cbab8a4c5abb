//go:build unix

package main

import (
	"os/exec"
	"syscall"
)

// inOwnGroup returns a function that kills cmd and the workers that it has started.
func inOwnGroup(cmd *exec.Cmd) (kill func()) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
