//go:build unix

package cgo

// #cgo linux LDFLAGS: -ldl
// #include "native.h"
import "C"

func newPath(path string) *C.ORTCHAR_T { return C.CString(path) }

func goPath(path *C.ORTCHAR_T) string { return C.GoString(path) }
