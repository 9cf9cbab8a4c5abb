package sched

import _ "unsafe" // for go:linkname

// Go has promised to keep these two, with their signatures: see go.dev/issue/67401.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// processor returns the number of the Go processor that the caller was on just now.
// It is a hint, on which only speed may depend.
func processor() int {
	id := procPin()
	procUnpin()
	return id
}
