package runtime_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/internal/sched"
)

func TestAnIdleLaneLooksForWorkUnlessNoSpin(t *testing.T) {
	var yields atomic.Int64
	t.Cleanup(sched.ReplaceYield(func() { yields.Add(1) }))
	for _, noSpin := range []bool{false, true} {
		var beforeRun atomic.Int64
		m, _ := load(t, tokenModel(0), beforeEachRun(runtime.AlwaysBrisk(runtime.ModelConfig{NoSpin: noSpin, Lanes: 1}), func() error {
			beforeRun.Store(yields.Load())
			return nil
		}))
		future, err := m.Submit(t.Context(), tokenRequest(0)...)
		succeeds(t, err)
		_, err = future.Await(t.Context())
		succeeds(t, err)
		looked := func() bool { return yields.Load() > beforeRun.Load() }
		if !noSpin {
			pollUntil(t, "the lane looks for work", looked)
		} else if time.Sleep(20 * time.Millisecond); looked() {
			t.Error("a lane looked for work under NoSpin")
		}
		succeeds(t, m.Close())
	}
}
