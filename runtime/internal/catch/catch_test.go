package catch

import (
	"strings"
	"testing"
)

func explode() { panic("boom") }

func TestPanic(t *testing.T) {
	if got := Panic(explode); got == nil || got.Value != "boom" || !strings.Contains(string(got.Stack), "explode") {
		t.Errorf("got %v, want the value and its stack", got)
	}
	calls := 0
	allocations := testing.AllocsPerRun(10, func() {
		if got := Panic(func() { calls++ }); got != nil {
			t.Error(got)
		}
	})
	if allocations != 0 || calls != 11 {
		t.Errorf("%d calls made %v allocations each, want 11 and none", calls, allocations)
	}
}
