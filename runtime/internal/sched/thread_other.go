//go:build !linux

package sched

func threadID() int { return 0 }
