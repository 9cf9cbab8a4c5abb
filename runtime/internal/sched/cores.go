package sched

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Cores is a device's budget of cores, shared by the runs of all its models. They
// take turns in arrival order. A Cores value is one run's share of the budget.
type Cores struct {
	budget      *semaphore.Weighted
	total, each int64
}

// NewCores returns a budget of total cores, of which a run takes one.
func NewCores(total int) Cores {
	return Cores{semaphore.NewWeighted(int64(total)), int64(total), 1}
}

// Each returns the share of a run with this many threads, at most the whole budget.
func (c Cores) Each(threads int) Cores {
	c.each = min(int64(threads), c.total)
	return c
}

// Without gives the share back during wait. Taking it again waits only for the runs ahead.
func (c Cores) Without(wait func()) {
	c.Release()
	defer func() { _ = c.Acquire(context.Background()) }() // It cannot fail.
	wait()
}

// Idle reports whether no run is under way.
func (c Cores) Idle() bool { return c.free(c.total) }

// Alone reports whether the run that holds this share is the only one.
func (c Cores) Alone() bool { return c.each == c.total || c.free(c.total-c.each) }

func (c Cores) free(cores int64) bool {
	if !c.budget.TryAcquire(cores) {
		return false
	}
	c.budget.Release(cores)
	return true
}

// Total returns the size of the budget.
func (c Cores) Total() int { return int(c.total) }

// TryAcquire takes the share if it is free and nobody waits for it.
func (c Cores) TryAcquire() bool { return c.budget.TryAcquire(c.each) }

// Acquire waits for the share.
func (c Cores) Acquire(ctx context.Context) error { return c.budget.Acquire(ctx, c.each) }

// Release gives the share back.
func (c Cores) Release() { c.budget.Release(c.each) }
