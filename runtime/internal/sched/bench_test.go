package sched

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const benchRows = 64

var benchLimits = Limits{Rows: benchRows, Positions: 1 << 30}

// idleRunner answers at once, with nothing.
type idleRunner struct{}

func (idleRunner) Run(batch []*Request) error {
	for _, r := range batch {
		r.Succeed(nil)
	}
	return nil
}

type benchCaller struct {
	Request
	done   chan struct{}
	joined *Bundle
	place  int
}

func (c *benchCaller) Finish(tensor.List, error) { c.done <- struct{}{} }

func newBenchQueue() *Queue {
	shape := &layout.Layout{Batched: true, Inputs: make([]layout.Axes, 1), Outputs: make([]layout.Axes, 1)}
	return NewQueue(Config{Layout: shape, Size: 1 << 16, Bytes: 1 << 30, MaxRows: benchRows, Bundles: true, Counters: &Counters{}})
}

func newBenchCaller(q *Queue) *benchCaller {
	c := &benchCaller{done: make(chan struct{}, 1)}
	c.Ctx, c.Owner, c.Priority, c.Relays = context.Background(), c, Normal, true
	c.Inputs = tensor.List{tensor.Zeros("x", tensor.Float32, 1, 64)}
	c.Classify(q.Layout)
	return c
}

// The ways into the queue, each of which falls back on the next.
const (
	bundles = "bundles"
	trays   = "trays"
	inbox   = "inbox"
)

func (c *benchCaller) send(b *testing.B, q *Queue, way string) {
	c.joined = nil
	if m := q.Mould(); way == bundles && m != nil && m.Fits(c.Inputs) {
		if c.joined, c.place = m.Join(c.Ctx, c.Inputs); c.joined != nil {
			return
		}
	}
	if way != inbox && q.Brisk(&c.Request) && q.Offer(&c.Request) {
		return
	}
	if err := q.Admit(&c.Request, true); err != nil {
		b.Fatal(err)
	}
	q.Push(&c.Request)
}

func (c *benchCaller) await(b *testing.B) {
	if c.joined == nil {
		<-c.done
		c.PassOn()
		return
	}
	<-c.joined.Done()
	if _, err := c.joined.Result(c.place); err != nil {
		b.Error(err)
	}
}

// BenchmarkQueue is the whole cost of a request, from its admission until its caller is awake
// again, with a lane and 128 callers for each processor and runs that do nothing.
func BenchmarkQueue(b *testing.B) {
	q, cores := newBenchQueue(), NewCores(runtime.GOMAXPROCS(0))
	var lanes sync.WaitGroup
	for range cores.Total() {
		lanes.Go(func() {
			if err := q.Serve(b.Context(), idleRunner{}, cores, benchLimits); err != nil {
				b.Error(err)
			}
		})
	}
	b.SetParallelism(2 * benchRows)
	b.RunParallel(func(pb *testing.PB) {
		for c := newBenchCaller(q); pb.Next(); c.await(b) {
			c.send(b, q, bundles)
		}
	})
	q.Close()
	lanes.Wait()
	b.ReportMetric(float64(b.N)/float64(q.batches), "requests/batch")
}

// BenchmarkQueueSerialPart reports as locked-ns/request how long a lane holds the queue's lock
// to form full batches. No number of cores can pass its inverse. One goroutine plays all parts, so
// the caches are warm and the lock is free: on many cores the true ceiling is lower. Callers also
// take turns at the inbox, though not at the trays, for at most send-ns/request.
func BenchmarkQueueSerialPart(b *testing.B) {
	b.Cleanup(ReplaceYield(func() {})) // The lock is not held during a yield.
	for _, way := range []string{bundles, trays, inbox} {
		b.Run(way, func(b *testing.B) {
			q := newBenchQueue()
			s := &Seat{queue: q, runner: idleRunner{}, cores: NewCores(1), limits: benchLimits}
			callers := make([]*benchCaller, benchRows)
			for i := range callers {
				callers[i] = newBenchCaller(q)
				callers[i].Relays = false
			}
			var sending, locked time.Duration
			for b.Loop() {
				start := Now()
				for _, c := range callers {
					c.send(b, q, way)
				}
				sent := Now()
				s.next(b.Context())
				sending, locked = sending+sent-start, locked+Now()-sent
				for s.run(); q.room.load() != 0; s.run() { // The goroutine has changed trays midway.
					s.next(b.Context())
				}
				for _, c := range callers {
					c.await(b)
				}
			}
			requests := float64(b.N * benchRows)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(locked)/requests, "locked-ns/request")
			b.ReportMetric(float64(sending)/requests, "send-ns/request")
		})
	}
}
