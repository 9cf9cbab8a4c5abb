package runtime

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/ortlane/ortlane/runtime/internal/sched"
)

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
	// BatchSizes counts the Runs by their rows. Element 0 is for 1 row, and element i for
	// more than 2^(i-1) and at most 2^i. The last is for all above 1,024.
	BatchSizes [12]int64
	// Alone counts the requests to a Batched model that could not share a run: those that give an
	// optional input, have no rows or inputs that disagree on them, or are run uncopied (see
	// [ModelConfig.MaxBatch]).
	Alone int64
	// FailedRuns counts the others, each retry included.
	FailedRuns int64
	// WideRuns counts the batches that got several cores: see [ModelConfig.Threads].
	WideRuns int64
	// Positions sums rows × length along the pad axis over the Runs. Padding is how
	// many of them held no caller's data.
	Positions, Padding int64
	// ComputeTime sums the time of all runs.
	ComputeTime time.Duration
	// BusyTime sums the time that lanes spent on batches: ComputeTime, and the copies around
	// it. LaneTime is the time that they had: Lanes × the time from Load until now, or Close.
	BusyTime, LaneTime time.Duration

	// QueueTime sums the waits of QueueSamples requests, a random 1 in 16 of those that
	// reached a lane. A wait lasts from the call until a lane takes the request, and
	// includes any wait for room in the queue. See [Stats.MeanQueueTime].
	QueueTime    time.Duration
	QueueSamples int64
	// Queued is the number of requests that wait now, and QueuedBytes the size of their inputs.
	Queued, QueuedBytes int

	// Batched reports whether requests may share runs, and Padded whether those of unequal length do.
	// For a decoder, they speak of its sequences' steps. Each piece of a prompt counts as a request.
	Batched, Padded bool
	// Reason says why they do not, and what would help.
	Reason string

	// Lanes is the number of lanes on all devices, and MaxBatch the most rows of a run.
	Lanes, MaxBatch int
	// Bindings counts the IoBindings that lanes have made. It stands still once they have
	// met every shape, except for strings, outputs of data-dependent shape and uncopied requests.
	Bindings int64
	// Graphs counts the CUDA graphs that the lanes have captured. NoGraphs says why a device that
	// has Graphs set runs the model without.
	Graphs   int
	NoGraphs string
	// Restarts counts the lanes that were rebuilt after a fault.
	Restarts int64
	// Reloads counts the successful calls of [Model.Reload].
	Reloads int64
	// WeightBytes is the size of the model's weights.
	WeightBytes int64
	// Int8Weights is the number of weights that [PrecisionInt8] has turned into one byte each.
	Int8Weights int64
	// ArenaBytes is the memory that the arenas of the model's devices hold, and ArenaBytesInUse
	// the part handed out. Models on one device share its arena, so do not add these up
	// across models. Both are 0 once the runtime is closed. See [Runtime.ArenaStats].
	ArenaBytes, ArenaBytesInUse int64
}

// MeanBatch returns the rows per run, or 0 before the first.
func (s Stats) MeanBatch() float64 { return ratio(s.Rows, s.Runs) }

// PaddingShare returns the part of the work, from 0 to 1, that was spent on padding.
func (s Stats) PaddingShare() float64 { return ratio(s.Padding, s.Positions) }

// MeanQueueTime estimates how long a request waits for a lane. It is 0 before the first sample.
func (s Stats) MeanQueueTime() time.Duration {
	return time.Duration(ratio(int64(s.QueueTime), s.QueueSamples))
}

// LaneUse returns the part of their time, from 0 to 1, that the lanes have been busy since Load.
func (s Stats) LaneUse() float64 { return min(1, ratio(int64(s.BusyTime), int64(s.LaneTime))) }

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
		Rows: c.Rows.Load(), Runs: c.Runs.Load(), FailedRuns: c.FailedRuns.Load(), WideRuns: c.WideRuns.Load(), Alone: c.Alone.Load(),
		Padding: c.Padding.Load(), Positions: c.Positions.Load(), ComputeTime: time.Duration(c.ComputeNanos.Load()),
		Batched: v.batched(), Padded: v.layout.Padded || v.decoding != nil && v.batched(), Reason: v.reason,
		Lanes: v.lanes, MaxBatch: v.queue.MaxRows,
		Bindings: c.Bindings.Load(), Restarts: c.Restarts.Load(), Reloads: m.reloads.Load(), WeightBytes: v.weightBytes, Int8Weights: v.int8Weights,
	}
	s.Requests = s.Succeeded + s.Failed + s.Cancelled
	s.Queued, s.QueuedBytes = v.queue.Depth()
	s.QueueTime, s.QueueSamples = time.Duration(c.WaitNanos.Load()), c.Waits.Load()
	s.BusyTime, s.LaneTime = time.Duration(c.BusyNanos.Load()), time.Duration(v.lanes)*m.service.elapsed()
	for i := range c.RunsBySize {
		s.BatchSizes[i] = c.RunsBySize[i].Load()
	}
	for _, p := range v.placements {
		count, whyNone := p.Graphs()
		s.Graphs, s.NoGraphs = s.Graphs+count, cmp.Or(s.NoGraphs, whyNone)
	}
	for _, device := range m.devices {
		if arena, err := device.ArenaStats(); err == nil {
			s.ArenaBytes += arena.TotalAllocated
			s.ArenaBytesInUse += arena.InUse
		}
	}
	return s
}

// Models returns the models that are loaded and not yet closed, in the order of loading.
func (rt *Runtime) Models() []*Model {
	if !rt.opened() {
		return nil
	}
	return rt.loadedModels()
}

// serviceClock measures how long a model has served.
type serviceClock struct {
	started time.Duration
	total   atomic.Int64 // 0 until it is stopped
}

func (c *serviceClock) start() { c.started = sched.Now() }
func (c *serviceClock) stop()  { c.total.Store(int64(max(c.elapsed(), 1))) }

func (c *serviceClock) elapsed() time.Duration {
	if total := c.total.Load(); total != 0 {
		return time.Duration(total)
	}
	return sched.Now() - c.started
}
