package runtime

import "time"

// Stats is a snapshot of a model's work. The counts run on across reloads. Runs of a
// [Lease] are not counted.
type Stats struct {
	// Requests counts the accepted requests that have ended: Succeeded + Failed + Cancelled.
	Requests int64
	// Cancelled includes those whose deadline passed.
	Succeeded, Failed, Cancelled int64
	// Rejected counts the calls that were never accepted, for any reason.
	Rejected int64

	// Runs counts the runs that succeeded, and Rows the callers' rows in them. A request
	// to an unbatched model is one row.
	Rows, Runs int64
	// FailedRuns counts the others, each retry included.
	FailedRuns int64
	// Positions sums rows × length along the pad axis over the Runs. Padding is how
	// many of them held no caller's data.
	Positions, Padding int64
	// ComputeTime sums the time of all runs.
	ComputeTime time.Duration

	// Queued is the number of requests that wait now, and QueuedBytes the size of their inputs.
	Queued, QueuedBytes int

	// Batched reports whether requests share runs, and Padded whether those of unequal length do.
	Batched, Padded bool
	// Reason says why they do not, and what would help.
	Reason string

	// Lanes is the number of lanes on all devices, and MaxBatch the most rows of a run.
	Lanes, MaxBatch int
	// Bindings counts the IoBindings that lanes have made. It stands still once they have
	// met every shape, except for strings, outputs of data-dependent shape and uncopied requests.
	Bindings int64
	// Restarts counts the lanes that were rebuilt after a fault.
	Restarts int64
	// Reloads counts the successful calls of [Model.Reload].
	Reloads int64
	// WeightBytes is the size of the model's weights.
	WeightBytes int64
}

// MeanBatch returns the rows per run, or 0 before the first.
func (s Stats) MeanBatch() float64 { return ratio(s.Rows, s.Runs) }

// PaddingShare returns the part of the work, from 0 to 1, that was spent on padding.
func (s Stats) PaddingShare() float64 { return ratio(s.Padding, s.Positions) }

func ratio(part, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// Stats returns the model's statistics. They include every request whose caller has
// its result, and stay readable after Close.
func (m *Model) Stats() Stats {
	if !m.loaded() {
		return Stats{}
	}
	v, c := m.current.Load(), &m.counters
	s := Stats{
		Succeeded: c.Succeeded.Load(), Failed: c.Failed.Load(), Cancelled: c.Cancelled.Load(), Rejected: c.Rejected.Load(),
		Rows: c.Rows.Load(), Runs: c.Runs.Load(), FailedRuns: c.FailedRuns.Load(),
		Padding: c.Padding.Load(), Positions: c.Positions.Load(), ComputeTime: time.Duration(c.ComputeNanos.Load()),
		Batched: v.layout.Batched, Padded: v.layout.Padded, Reason: v.reason,
		Lanes: v.lanes, MaxBatch: v.queue.MaxRows,
		Bindings: c.Bindings.Load(), Restarts: c.Restarts.Load(), Reloads: m.reloads.Load(), WeightBytes: v.weightBytes,
	}
	s.Requests = s.Succeeded + s.Failed + s.Cancelled
	s.Queued, s.QueuedBytes = v.queue.Depth()
	return s
}
