package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// BenchmarkSoakOverload alternates a phase at capacity with one at three times that.
// The requests are made on the same cores, which takes more from capacity the lighter they are.
func BenchmarkSoakOverload(b *testing.B) {
	const width = 2048
	m := loadOn(b, open(b), testmodel.MLP(3, 64, width, width, width, 1).Write(b), runtime.ModelConfig{})
	for _, rows := range []int{1, 4} {
		b.Run(fmt.Sprint(rows, "-row"), func(b *testing.B) { overload(b, m, testmodel.Random(0, "x", rows, 64)) })
	}
}

func overload(b *testing.B, m *runtime.Model, x tensor.Tensor) {
	const phase, deadline = 2 * time.Second, 100 * time.Millisecond
	measureCapacity(b, m, x, phase)
	var capacity, goodput, offered, rounds float64
	var rows, runs, answers int64
	for b.Loop() {
		rate := measureCapacity(b, m, x, phase)
		before, start := m.Stats(), time.Now()
		sent, inTime := offerLoad(b, m, x, 3*rate, phase, deadline)
		capacity, offered, goodput, rounds = capacity+rate, offered+sent, goodput+float64(inTime)/time.Since(start).Seconds(), rounds+1
		after := m.Stats()
		rows, runs, answers = rows+after.Rows-before.Rows, runs+after.Runs-before.Runs, answers+inTime*int64(x.Dim(0))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(capacity/rounds, "capacity/s")
	b.ReportMetric(offered/capacity, "offered/capacity")
	b.ReportMetric(100*goodput/capacity, "%in-time/capacity")
	b.ReportMetric(100*float64(answers)/float64(rows), "%in-time/computed")
	b.ReportMetric(float64(rows)/float64(runs), "rows/run")
}

// measureCapacity returns the answers per second to enough patient callers to fill every lane twice.
func measureCapacity(b *testing.B, m *runtime.Model, x tensor.Tensor, phase time.Duration) float64 {
	before, start := m.Stats(), time.Now()
	var callers sync.WaitGroup
	for range 2 * before.Lanes * before.MaxBatch {
		callers.Go(func() {
			for time.Since(start) < phase {
				if _, err := m.Infer(context.Background(), x); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	return float64(m.Stats().Succeeded-before.Succeeded) / time.Since(start).Seconds()
}

// offerLoad starts callers on a schedule, whatever becomes of them. It returns how many it
// started per second, and how many in all held their answer within deadline of when they were due.
func offerLoad(b *testing.B, m *runtime.Model, x tensor.Tensor, rate float64, phase, deadline time.Duration) (sent float64, inTime int64) {
	var callers sync.WaitGroup
	var answered atomic.Int64
	start, count := time.Now(), int(rate*phase.Seconds())
	for n := range count {
		due := start.Add(time.Duration(float64(n) / rate * float64(time.Second)))
		time.Sleep(time.Until(due))
		callers.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), due.Add(deadline))
			defer cancel()
			if _, err := m.Infer(ctx, x); err == nil && time.Since(due) <= deadline {
				answered.Add(1)
			} else if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				b.Error(err)
			}
		})
	}
	sent = float64(count) / time.Since(start).Seconds()
	callers.Wait()
	return sent, answered.Load()
}

// BenchmarkSoakCPU measures the whole process's CPU time, over a second for each iteration.
func BenchmarkSoakCPU(b *testing.B) {
	for _, c := range []struct {
		name     string
		requests int
		allowed  float64
	}{{"idle", 0, 1}, {"10-per-second", 1, 5}} {
		b.Run(c.name, func(b *testing.B) {
			m := loadOn(b, open(b), testmodel.Tiny().Write(b), runtime.ModelConfig{})
			x := testmodel.Random(0, "x", 1, 64)
			measureCapacity(b, m, x, 100*time.Millisecond)
			start, usedBefore := time.Now(), cpuTimeUsed(b)
			for b.Loop() {
				for range 10 {
					for range c.requests {
						expectError(b, errorOf(m.Infer(b.Context(), x)), nil)
					}
					time.Sleep(time.Second / 10)
				}
			}
			percent := 100 * (cpuTimeUsed(b) - usedBefore).Seconds() / time.Since(start).Seconds()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(percent, "%core")
			if percent >= c.allowed {
				b.Errorf("%.2f%% of a core, want under %v%%", percent, c.allowed)
			}
		})
	}
}

func cpuTimeUsed(b *testing.B) time.Duration {
	var usage syscall.Rusage
	expectError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage), nil)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
