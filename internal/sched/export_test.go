package sched

import (
	"runtime"
	"testing"
)

// SetYield replaces the lanes' yield until the test ends.
func SetYield(t *testing.T, yield func()) {
	gosched = yield
	t.Cleanup(func() { gosched = runtime.Gosched })
}
