package main

import (
	"fmt"
	"os"
	"strings"
)

// processStatus returns a figure of a process from Linux's /proc, or 0 on other systems.
func processStatus(pid int, field string) (value float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0
	}
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	_, _ = fmt.Sscan(rest, &value) // A missing field leaves 0.
	return value
}

// peakResident returns the most bytes that have been resident: in the children, if there are any, or else in this one.
func peakResident(children []*child) (total float64) {
	peak := func(pid int) float64 { return 1024 * processStatus(pid, "VmHWM") }
	if len(children) == 0 {
		return peak(os.Getpid())
	}
	for _, c := range children {
		total += peak(c.cmd.Process.Pid)
	}
	return total
}
