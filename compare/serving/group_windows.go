package main

import "os/exec"

// inOwnGroup returns a function that kills cmd alone. The peers that start workers need Unix.
func inOwnGroup(cmd *exec.Cmd) (kill func()) {
	return func() { _ = cmd.Process.Kill() }
}
