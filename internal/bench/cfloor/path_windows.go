package cfloor

import (
	"unicode/utf16"
	"unsafe"
)

func nativePath(path string) unsafe.Pointer {
	return unsafe.Pointer(&append(utf16.Encode([]rune(path)), 0)[0])
}
