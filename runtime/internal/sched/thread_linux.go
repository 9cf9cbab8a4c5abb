package sched

import "golang.org/x/sys/unix"

const canLinger = true

// yieldThread gives the core to another thread that waits for it.
func yieldThread() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
