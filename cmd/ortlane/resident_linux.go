package main

import (
	"fmt"
	"os"
	"strings"
)

// peakResident returns the most memory that the process has held, or 0 if that is unknown.
// Getrusage would count the peak of the process that started this one too.
func peakResident() byteSize {
	status, _ := os.ReadFile("/proc/self/status")
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var kib byteSize
	_, _ = fmt.Sscan(field, &kib)
	return kib << 10
}
