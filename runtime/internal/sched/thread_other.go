//go:build !linux

package sched

// Lingering has been measured only on Linux, where it does harm unless the thread yields its core.
const canLinger = false

func yieldThread() {}
