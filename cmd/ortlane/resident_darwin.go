package main

import "syscall"

// peakResident returns the most memory that the process has held.
func peakResident() byteSize {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return byteSize(usage.Maxrss)
}
