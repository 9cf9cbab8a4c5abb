// Package catch recovers panics on paths that must not allocate.
package catch

import "github.com/sourcegraph/conc/panics"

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
