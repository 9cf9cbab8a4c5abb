package sched

import (
	"context"
	"errors"
	"math/bits"
	"sync/atomic"
	"time"
)

// Counters count a model's work across its versions. Lanes add to them once per
// batch, and before any caller learns its result.
type Counters struct {
	Succeeded, Failed, Cancelled, Rejected atomic.Int64 // requests

	Runs, Rows         atomic.Int64 // of runs that succeeded
	Positions, Padding atomic.Int64 // rows × length of those runs, and how many held no caller's data
	Alone              atomic.Int64 // requests to a batched model that could not share a run
	WideRuns           atomic.Int64 // batches given to a [Wide] lane
	FailedRuns         atomic.Int64
	ComputeNanos       atomic.Int64
	Bindings           atomic.Int64
	Restarts           atomic.Int64

	RunsBySize       [SizeClasses]atomic.Int64 // the Runs, by [SizeClass]
	BusyNanos        atomic.Int64              // lanes' time on batches, copies included
	Waits, WaitNanos atomic.Int64              // of the requests that were timed
}

// ended counts one accepted request by its outcome.
func (c *Counters) ended(err error) {
	switch {
	case err == nil:
		c.Succeeded.Add(1)
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		c.Cancelled.Add(1)
	default:
		c.Failed.Add(1)
	}
}

// countWaits adds up the waits of the timed requests of a batch that starts now.
func (c *Counters) countWaits(batch Batch, now time.Duration) {
	for _, r := range batch {
		if r.timed {
			c.WaitNanos.Add(int64(max(now-r.arrived, 0)))
			c.Waits.Add(1)
		}
	}
}

// SizeClasses is the number of classes that runs are counted in: up to 1 row, 2, 4, … 1,024, and more.
const SizeClasses = 12

// SizeClass returns the class of a run of so many rows.
func SizeClass(rows int) int { return min(bits.Len(uint(max(rows, 1)-1)), SizeClasses-1) }
