package cgo

// #include "native.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"
)

// calls keeps the C strings of a series of native calls, and its first error. A call
// that follows a failure is still made, so it must not depend on the failed one.
type calls struct {
	strings []unsafe.Pointer
	err     error
}

func (c *calls) free() {
	for _, s := range c.strings {
		C.free(s)
	}
}

// ok notes err, and reports whether all has gone well so far.
func (c *calls) ok(err error) bool {
	c.err = cmp.Or(c.err, err)
	return c.err == nil
}

// do is ok for a status.
func (c *calls) do(status *C.OrtStatus) bool { return c.ok(check(status)) }

// withoutNUL gives "" for a string that C would cut short, and notes the error.
func (c *calls) withoutNUL(what, s string) string {
	if strings.ContainsRune(s, 0) {
		c.ok(fmt.Errorf("%s %q contains a NUL byte", what, s))
		return ""
	}
	return s
}

func (c *calls) text(what, s string) *C.char {
	text := C.CString(c.withoutNUL(what, s))
	c.strings = append(c.strings, unsafe.Pointer(text))
	return text
}

func (c *calls) path(what, s string) *C.ORTCHAR_T {
	path := newPath(c.withoutNUL(what, s))
	c.strings = append(c.strings, unsafe.Pointer(path))
	return path
}

// pairs lists a map's keys and values in the order of the keys.
func (c *calls) pairs(what string, m map[string]string) (keys, values []*C.char) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		keys = append(keys, c.text(what, key))
		values = append(values, c.text(what, m[key]))
	}
	return keys, values
}

// takeString converts and frees a string that ORT took from the default allocator.
func takeString(s *C.char) string {
	defer freeDefault(unsafe.Pointer(s))
	return C.GoString(s)
}

func freeDefault(p unsafe.Pointer) {
	if p != nil {
		_ = check(C.ort_AllocatorFree(defaultAllocator(), p)) // Freeing cannot fail.
	}
}

// interruptible runs call, and interrupt if ctx ends meanwhile. It returns only when
// both have, so that a late interruption cannot touch a released handle.
func interruptible(ctx context.Context, interrupt func(), call func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		interrupt()
	})
	err := call()
	if stop() {
		return err
	}
	<-interrupted
	if err != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return nil
}
