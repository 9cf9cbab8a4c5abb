package runtime_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/orttest"
	tm "github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/device"
)

// loadSlow returns ranker on two cores, with runs that last long enough to be heavy.
func loadSlow(t *testing.T, cfg runtime.ModelConfig, beforeRun func()) (m *runtime.Model, inferOne func()) {
	cpu := device.CPU()
	cpu.Cores = 2
	path := tm.Ranker().Write(t)
	plain := orttest.Plain(t, path)
	m = loadOn(t, open(t, cpu), path, beforeEachRun(cfg, func() error {
		time.Sleep(time.Millisecond)
		beforeRun()
		return nil
	}))
	var seed uint64
	return m, func() {
		seed++
		inferLikePlain(t, m, plain, tm.Random(seed, "x", 1+int(seed%40), 256))
	}
}

func TestLoneHeavyRequestsGetAllCores(t *testing.T) {
	m, inferOne := loadSlow(t, runtime.ModelConfig{}, func() {})
	widen := func() {
		goal := m.Stats().WideRuns + 8
		pollUntil(t, "no run was wide", func() bool { inferOne(); return m.Stats().WideRuns >= goal })
	}
	widen()
	succeeds(t, m.Reload(t.Context(), tm.Ranker().Write(t)))
	widen()
}

func TestChosenThreadsStayAsChosen(t *testing.T) {
	m, inferOne := loadSlow(t, runtime.ModelConfig{Threads: 1}, func() {})
	for range 100 {
		inferOne()
	}
	if wide := m.Stats().WideRuns; wide != 0 {
		t.Errorf("%d runs were wide under Threads: 1", wide)
	}
}

func TestClosingWhileTheWideLaneIsBuilt(t *testing.T) {
	// TestMain finds what any of these leaves behind.
	for requests := range 12 {
		m, inferOne := loadSlow(t, runtime.ModelConfig{}, func() {})
		for range requests {
			inferOne()
		}
		succeeds(t, m.Close())
	}
}

func TestServiceOutlivesItsWideLane(t *testing.T) {
	var model atomic.Pointer[runtime.Model]
	m, _ := loadSlow(t, runtime.ModelConfig{}, func() {
		if m := model.Load(); m.Stats().WideRuns > 0 && model.CompareAndSwap(m, nil) {
			panic("injected")
		}
	})
	model.Store(m)
	x := tm.Random(1, "x", 1, 256)
	var err error
	pollUntil(t, "no run was wide", func() bool { _, err = m.Infer(t.Context(), x); return err != nil })
	expectError(t, err, runtime.ErrUnavailable)
	for range 20 {
		succeeds(t, errorOf(m.Infer(t.Context(), x)))
	}
	if stats := m.Stats(); stats.WideRuns != 1 || stats.Restarts != 0 {
		t.Errorf("after the fault: %d wide runs and %d restarts, want 1 and 0", stats.WideRuns, stats.Restarts)
	}
}

func TestOnlyAFewModelsGetThreadsOfTheirOwn(t *testing.T) {
	rt, path, x := open(t, device.Config{Cores: 16}), tm.Tiny().Write(t), tm.Random(1, "x", 1, 64)
	slow := func() error { time.Sleep(5 * time.Millisecond); return nil }
	for i := range 4 {
		m := loadOn(t, rt, path, beforeEachRun(runtime.ModelConfig{}, slow))
		isWide := func() bool {
			succeeds(t, errorOf(m.Infer(t.Context(), x)))
			return m.Stats().WideRuns > 0
		}
		if i < 3 {
			pollUntil(t, "a run is wide", isWide)
			continue
		}
		for range 40 {
			if isWide() {
				t.Fatal("a fourth model got 16 threads")
			}
		}
		succeeds(t, rt.Models()[0].Close())
		pollUntil(t, "the threads of a closed model are used again", isWide)
	}
}
