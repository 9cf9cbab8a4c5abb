package executor

import (
	"slices"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/sched"
)

// extent is the size of one run.
type extent struct {
	used, rows int  // the callers' rows, and those with the filler
	length     int  // the longest request's
	positions  int  // that hold callers' data
	padded     bool // some request is shorter than length
	asGiven    bool // one request, neither padded nor filled up
}

// measure sizes the run, and notes in e.starts where each request's rows start.
func (e *Executor) measure(batch sched.Batch) extent {
	var size extent
	e.starts = e.starts[:0]
	for _, r := range batch {
		e.starts = append(e.starts, size.used)
		size.used += r.Rows
		size.positions += r.Positions()
		size.length = max(size.length, r.Length)
		size.padded = size.padded || r.Length != batch[0].Length
	}
	size.rows = size.used
	switch {
	case batch[0].Whole:
	case e.Layout.FixedRows > 0:
		size.rows = e.Layout.FixedRows
	case e.RoundRows != nil:
		size.rows = e.RoundRows(size.used)
	}
	if e.RoundLength != nil {
		e.lengthen(batch, &size)
	}
	size.asGiven = len(batch) == 1 && size.rows == size.used && !size.padded
	return size
}

// lengthen rounds the run's length up, if each of its requests may be padded.
func (e *Executor) lengthen(batch sched.Batch, size *extent) {
	if size.length == 0 || !e.Layout.MayPad(size.length) {
		return
	}
	length := e.RoundLength(size.length)
	if length > size.length && !slices.ContainsFunc(batch, func(r *sched.Request) bool { return !e.Layout.MayBePadded(r.Inputs) }) {
		size.length, size.padded, e.lengthened = length, true, true
	}
}

// stopRounding has runs take their requests' own size, until resume.
func (e *Executor) stopRounding() (resume func()) {
	rows, length := e.RoundRows, e.RoundLength
	e.RoundRows, e.RoundLength = nil, nil
	return func() { e.RoundRows, e.RoundLength = rows, length }
}

// retryUnrounded follows the failure of a lone request, at a length that the model may not take.
func (e *Executor) retryUnrounded(batch sched.Batch) error {
	defer e.stopRounding()()
	if live := batch.Live(); len(live) > 0 {
		_, err := e.attemptInTurn(live)
		return err
	}
	return nil
}

// stage copies the batch's inputs into the lane.
func (e *Executor) stage(batch sched.Batch, size extent) error {
	first := batch[0].Inputs
	e.shapes, e.dims = e.shapes[:0], append(e.dims[:0], 0) // dims is never nil, so a scalar's shape is not.
	for i := range first {
		from := len(e.dims)
		switch {
		case first[i].IsNone():
			e.shapes = append(e.shapes, nil)
			continue
		case size.asGiven:
			e.dims = first[i].AppendShape(e.dims)
		default:
			e.dims = e.Layout.Inputs[i].Resize(e.dims, first[i], size.rows, size.length)
		}
		e.shapes = append(e.shapes, e.dims[from:])
	}
	staged, err := e.lane.Stage(e.shapes...)
	if err != nil {
		return err
	}
	for i := range staged {
		if first[i].IsNone() {
			continue
		}
		if size.asGiven || e.Layout.Inputs[i].Batch == layout.Shared {
			layout.Copy(staged[i], first[i])
			continue
		}
		axes := e.Layout.Inputs[i]
		if buffer := staged[i].Bytes(); axes.Batch == 0 && !size.padded && len(buffer) > 0 {
			for _, r := range batch {
				buffer = buffer[copy(buffer, r.Inputs[i].Bytes()):]
			}
		} else {
			layout.Clear(staged[i])
			for j, r := range batch {
				layout.Place(staged[i], r.Inputs[i], axes, e.starts[j])
			}
		}
		if size.used < size.rows {
			layout.Fill(staged[i], axes, size.used)
		}
	}
	return nil
}

func (e *Executor) countRun(start time.Duration, size extent, err error) {
	c := e.Counters
	c.ComputeNanos.Add(int64(sched.Now() - start))
	if made := e.lane.Stats().Bindings; made != e.bindings {
		c.Bindings.Add(made - e.bindings)
		e.bindings = made
	}
	if err != nil {
		c.FailedRuns.Add(1)
		return
	}
	c.Runs.Add(1)
	c.RunsBySize[sched.SizeClass(size.used)].Add(1)
	c.Rows.Add(int64(size.used))
	positions := size.rows * max(size.length, 1)
	c.Positions.Add(int64(positions))
	if positions > size.positions {
		c.Padding.Add(int64(positions - size.positions))
	}
}
