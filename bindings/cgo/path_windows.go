package cgo

// #include "native.h"
import "C"

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// newPath takes a path without NUL.
func newPath(path string) *C.ORTCHAR_T {
	wide, _ := windows.UTF16FromString(path)
	return (*C.ORTCHAR_T)(C.CBytes(unsafe.Slice((*byte)(unsafe.Pointer(&wide[0])), 2*len(wide))))
}

func goPath(path *C.ORTCHAR_T) string {
	return windows.UTF16PtrToString((*uint16)(unsafe.Pointer(path)))
}
