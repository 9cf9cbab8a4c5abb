// Package catch contains panics, and allocates nothing unless there is one.
package catch

import (
	"errors"
	"fmt"

	"github.com/sourcegraph/conc/panics"
)

// ErrPanic is in the error that [Error] makes of a panic.
var ErrPanic = errors.New("a bug in ortlane, or in code that was given to it")

// Error calls f, and returns its error or its panic, with the stack.
func Error(f func() error) (err error) {
	if recovered := Panic(func() { err = f() }); recovered != nil {
		return fmt.Errorf("%w: %w", ErrPanic, recovered.AsError())
	}
	return err
}

// Panic calls f, and returns its panic or nil. Unlike [panics.Try], it allocates only if f panics.
func Panic(f func()) (recovered *panics.Recovered) {
	returned := false
	defer func() {
		if returned {
			return
		}
		if value := recover(); value != nil {
			caught := panics.NewRecovered(1, value)
			recovered = &caught
		}
	}()
	f()
	returned = true
	return nil
}
