package sched

import (
	"context"
	"errors"
	"sync/atomic"
)

// Counters count a model's work across its versions. Lanes add to them once per
// batch, and before any caller learns its result.
type Counters struct {
	Succeeded, Failed, Cancelled, Rejected atomic.Int64 // requests

	Runs, Rows         atomic.Int64 // of runs that succeeded
	Positions, Padding atomic.Int64 // rows × length of those runs, and how many held no caller's data
	WideRuns           atomic.Int64 // batches given to a [Wide] lane
	FailedRuns         atomic.Int64
	ComputeNanos       atomic.Int64
	Bindings           atomic.Int64
	Restarts           atomic.Int64

	RunsBySize       [SizeClasses]atomic.Int64 // the Runs, by [SizeClass]
	BusyNanos        atomic.Int64              // lanes' time on batches, copies included
	Waits, WaitNanos atomic.Int64              // of the requests that were timed
}

// Ended counts one accepted request by its outcome.
func (c *Counters) Ended(err error) {
	switch {
	case err == nil:
		c.Succeeded.Add(1)
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		c.Cancelled.Add(1)
	default:
		c.Failed.Add(1)
	}
}

// Fail counts and finishes a request that the caller holds.
func (c *Counters) Fail(r *Request, err error) {
	if !r.part {
		c.Ended(err)
	}
	r.Finish(nil, err)
}
