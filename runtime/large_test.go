package runtime_test

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestLargeRequestsOfAHeavyModelShareRunsWithinMaxRunTime(t *testing.T) {
	const width, callers, runTime = 64 << 10, 6, 20 * time.Millisecond
	path := modelOf(specList{floatSpec("x", "batch", width)}, specList{floatSpec("y", "batch", width)}, nil, tm.Op("Relu", "x", "y")).Write(t)
	plain, rt := orttest.Plain(t, path), open(t, device.Config{Cores: 1})
	loadHeavy := func(cfg runtime.ModelConfig) *runtime.Model {
		return loadOn(t, rt, path, beforeEachRun(cfg, func() error { time.Sleep(runTime); return nil }))
	}
	sharesRuns := func(m *runtime.Model) bool {
		var crowd errgroup.Group
		for n := range uint64(callers) {
			crowd.Go(func() (err error) {
				x, got := tm.Random(n, "x", 1, width), tensor.List{tensor.Zeros("y", tensor.Float32, 1, width)}
				if n%2 == 0 {
					got, err = m.Infer(t.Context(), x)
				} else {
					err = m.InferInto(t.Context(), got, x)
				}
				want, plainErr := plain.Run(x)
				return errors.Join(err, plainErr, orttest.Compare(got, want, 0, 0))
			})
		}
		succeeds(t, crowd.Wait())
		return m.Stats().MeanBatch() > 1
	}
	unbounded := loadHeavy(runtime.ModelConfig{})
	pollUntil(t, "large requests share a run", func() bool { return sharesRuns(unbounded) })
	bounded := loadHeavy(runtime.ModelConfig{MaxRunTime: 3 * runTime})
	for range 8 { // The runs at load did not sleep.
		succeeds(t, errorOf(bounded.Infer(t.Context(), tm.Random(0, "x", 1, width))))
	}
	if sharesRuns(bounded) {
		t.Error("large requests shared a run of more than a quarter of MaxRunTime")
	}
}
