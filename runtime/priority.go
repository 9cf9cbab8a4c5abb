package runtime

import (
	"context"
	"sync/atomic"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// Priority orders the requests that wait in one model's queue. Normal requests
// get a turn after at most 4 batches of higher priority, and low ones after at most 16.
// A priority does not stop a run, reorder the wait for room, or favour one model over another.
type Priority int

// The priorities. Any value above or below them counts as the nearest.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
)

type priorityKey struct{}

// prioritiesUsed spares programs without priorities a walk up each request's context.
var prioritiesUsed atomic.Bool

// WithPriority returns a context that gives requests made with it priority p.
func WithPriority(ctx context.Context, p Priority) context.Context {
	if !prioritiesUsed.Load() {
		prioritiesUsed.Store(true)
	}
	return context.WithValue(ctx, priorityKey{}, p)
}

func priorityOf(ctx context.Context) sched.Priority {
	if !prioritiesUsed.Load() {
		return sched.Normal
	}
	switch p, _ := ctx.Value(priorityKey{}).(Priority); {
	case p > PriorityNormal:
		return sched.High
	case p < PriorityNormal:
		return sched.Low
	}
	return sched.Normal
}
