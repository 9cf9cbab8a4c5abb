package device

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxWarmBytes bounds the inputs of a warm-up run, and so the buffers that a lane holds before any request.
const maxWarmBytes = 256 << 20

// IsDeviceFault reports whether a run failed for a reason that no request could avoid.
func IsDeviceFault(err error) bool {
	return errors.Is(err, lane.ErrDeviceLost) || errors.Is(err, cudalibs.ErrMissing)
}

// WarmLanes makes the lanes that Serve will start on a GPU, and runs every bucket on each.
// sample is a request in the model's order. It may be a wrong guess, so only a fault of
// the device is an error.
func (p *Placement) WarmLanes(ctx context.Context, plan *layout.Layout, maxRows int, sample tensor.List) error {
	if !p.supervisor.OnGPU() || p.fallback.Needed(sample) {
		return nil
	}
	return catch.Error(func() error { return p.warmLanes(ctx, plan, maxRows, sample) })
}

func (p *Placement) warmLanes(ctx context.Context, plan *layout.Layout, maxRows int, sample tensor.List) error {
	request := sched.Request{Inputs: sample}
	request.Classify(plan, false)
	sizes := []int{0} // as it is
	switch {
	case request.Whole:
	case plan.FixedRows > 0:
		sizes = []int{plan.FixedRows}
	default:
		sizes = slices.DeleteFunc(buckets(maxRows), func(rows int) bool { return request.Bytes/request.Rows*rows > maxWarmBytes })
	}
	for range p.config.Lanes {
		var l *lane.Lane
		err := p.supervisor.ask(func() (err error) {
			if l, err = p.newLane(); err == nil {
				p.warmed = append(p.warmed, l)
			}
			return err
		})
		if err != nil {
			return err
		}
		// The largest goes first, so that the buffers are sized once.
		for _, rows := range slices.Backward(sizes) {
			if err := p.warm(ctx, l, plan, sample, rows); IsDeviceFault(err) || ctx.Err() != nil {
				p.NoteFault(err)
				return errors.Join(err, ctx.Err())
			} else if err != nil && !errors.Is(err, lane.ErrOutOfMemory) {
				p.logger.Debug("the lane was not warmed", "rows", rows, "error", err)
				break
			}
		}
	}
	return nil
}

// warm runs copies of sample's first row, or with 0 rows sample itself, and seeds the table of costs.
func (p *Placement) warm(ctx context.Context, l *lane.Lane, plan *layout.Layout, sample tensor.List, rows int) error {
	shapes := make([][]int, len(sample))
	for i, input := range sample {
		switch {
		case input.IsNone():
		case rows == 0:
			shapes[i] = input.AppendShape([]int{})
		default:
			shapes[i] = plan.Inputs[i].Resize([]int{}, input, rows, 0)
		}
	}
	staged, err := l.Stage(shapes...)
	if err != nil {
		return err
	}
	for i, input := range sample {
		if input.IsNone() {
			continue
		}
		if rows == 0 || plan.Inputs[i].Batch == layout.Shared {
			layout.Copy(staged[i], input)
			continue
		}
		row, err := layout.Cut(input, plan.Inputs[i], 0, 1, 0)
		if err != nil {
			return err
		}
		layout.Place(staged[i], row, plan.Inputs[i], 0)
		layout.Fill(staged[i], plan.Inputs[i], 1)
	}
	// The first run learns the outputs' shapes, and the second binds them.
	if err := l.Run(ctx); err != nil {
		return err
	}
	start := time.Now()
	if err := l.Run(ctx); err != nil {
		return err
	}
	took, run := time.Since(start), sched.Request{Inputs: staged}
	run.Classify(plan, false)
	p.costs.Seed(&run, took, layout.Size(l.Outputs()...))
	return nil
}

// takeLane returns a warmed lane, or else a new one.
func (p *Placement) takeLane() (*lane.Lane, error) {
	if last := len(p.warmed) - 1; last >= 0 {
		l := p.warmed[last]
		p.warmed = p.warmed[:last]
		return l, nil
	}
	return p.newLane()
}
