//go:build unix

package cfloor

import "unsafe"

func nativePath(path string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(path), 0)[0]) }
