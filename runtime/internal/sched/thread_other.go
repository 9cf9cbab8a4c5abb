//go:build !linux

package sched

// threadID is constant, so runs are never shortened: their gain has been measured only on Linux.
func threadID() int { return 0 }
