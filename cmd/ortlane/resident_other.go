//go:build !linux && !darwin

package main

// peakResident returns 0, for unknown.
func peakResident() byteSize { return 0 }
