package device

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/catch"
	"github.com/ortlane/ortlane/runtime/internal/cudalibs"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/lane"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	// maxWarmBytes bounds the inputs, and the outputs, of a warm-up run, and so the buffers that a lane holds before any request.
	maxWarmBytes = 256 << 20
	// maxWarmLength is the most that many text models take. Only a longer sample shows that more is wanted.
	maxWarmLength = 512
)

// IsDeviceFault reports whether a run failed for a reason that no request could avoid.
func IsDeviceFault(err error) bool {
	return errors.Is(err, lane.ErrDeviceLost) || errors.Is(err, cudalibs.ErrMissing)
}

// Warming says what a placement's lanes are warmed on.
type Warming struct {
	Layout    *layout.Layout
	MaxRows   int
	MaxTokens int // 0 for the device's choice
	// Sample is a request in the model's order. It may be a wrong guess, so only a fault of
	// the device is an error.
	Sample tensor.List
}

// bucket is the size of a run. 0 leaves the sample's own rows or length.
type bucket struct{ rows, length int }

func (b bucket) positions() int { return b.rows * max(b.length, 1) }

// WarmLanes makes the lanes that Serve will start on a GPU, runs every bucket on each, and
// captures their graphs if the device has those.
func (p *Placement) WarmLanes(ctx context.Context, w Warming) error {
	if !p.supervisor.OnGPU() || p.fallback.Needed(w.Sample) {
		return nil
	}
	err := catch.Error(func() error { return p.warmLanes(ctx, w) })
	p.NoteFault(err)
	return err
}

func (p *Placement) warmLanes(ctx context.Context, w Warming) error {
	buckets := w.buckets(p.needs.Tables)
	for i := range p.config.Lanes {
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
		if i == 0 {
			buckets = p.withoutLargeOutputs(ctx, l, w, buckets)
		}
		var good []bucket
		for _, b := range buckets {
			switch err := p.warm(ctx, l, w, b); {
			case IsDeviceFault(err) || ctx.Err() != nil:
				return errors.Join(err, ctx.Err())
			case err != nil:
				p.logger.Debug("the lane was not warmed", "rows", b.rows, "length", b.length, "error", err)
			default:
				good = append(good, b)
			}
		}
		buckets = good
	}
	if !p.supervisor.config.Graphs || len(buckets) == 0 {
		return nil
	}
	return p.captureGraphs(ctx, w, buckets)
}

// withoutLargeOutputs leaves out the buckets whose outputs would be too large, going by the smallest's.
func (p *Placement) withoutLargeOutputs(ctx context.Context, l *lane.Lane, w Warming, buckets []bucket) []bucket {
	last := len(buckets) - 1
	if last < 1 || p.warm(ctx, l, w, buckets[last]) != nil {
		return buckets
	}
	each := layout.Size(l.Outputs()...) / buckets[last].positions()
	return slices.DeleteFunc(buckets, func(b bucket) bool { return each*b.positions() > maxWarmBytes })
}

// buckets lists the runs to warm. The largest goes first, so that the buffers are sized once.
func (w Warming) buckets(tables []int) (buckets []bucket) {
	r := sched.Request{Inputs: w.Sample}
	r.Classify(w.Layout, false)
	if r.Whole {
		return []bucket{{}}
	}
	rowCounts, lengths := rowBuckets(w.MaxRows), sizes{0}
	if w.Layout.FixedRows > 0 {
		rowCounts = sizes{w.Layout.FixedRows}
	}
	if r.Length > 0 && w.Layout.MayPad(r.Length) {
		lengths = lengthBuckets(w.Layout, tables)
		// A table that the graph indexes by itself may be one of positions, whose end CUDA does not check.
		longest := max(slices.Min(append([]int{maxWarmLength}, tables...)), lengths.round(r.Length))
		lengths = slices.DeleteFunc(lengths, func(length int) bool { return length > longest })
	}
	for _, length := range lengths {
		rowBytes := r.Bytes / r.Rows * max(length, 1) / max(r.Length, 1)
		for _, rows := range rowCounts {
			if rows*rowBytes <= maxWarmBytes && (rows == rowCounts[0] || rows*length <= cmp.Or(w.MaxTokens, gpuTokens)) {
				buckets = append(buckets, bucket{rows, length})
			}
		}
	}
	slices.SortStableFunc(buckets, func(a, b bucket) int { return b.positions() - a.positions() })
	return buckets
}

// stage fills a run of size b with copies of the sample's first row, cut short or padded.
func (w Warming) stage(l *lane.Lane, b bucket) (tensor.List, error) {
	shapes := make([][]int, len(w.Sample))
	for i, input := range w.Sample {
		switch {
		case input.IsNone():
		case b.rows == 0:
			shapes[i] = input.AppendShape([]int{})
		default:
			shapes[i] = w.Layout.Inputs[i].Resize([]int{}, input, b.rows, b.length)
		}
	}
	staged, err := l.Stage(shapes...)
	if err != nil {
		return nil, err
	}
	for i, input := range w.Sample {
		if input.IsNone() {
			continue
		}
		if b.rows == 0 || w.Layout.Inputs[i].Batch == layout.Shared {
			layout.Copy(staged[i], input)
			continue
		}
		axes := w.Layout.Inputs[i]
		length := b.length
		if axes.Pad != 0 {
			length = min(length, input.Dim(bits.TrailingZeros64(axes.Pad)))
		}
		row, err := layout.Cut(input, axes, 0, 1, length)
		if err != nil {
			return nil, err
		}
		layout.Clear(staged[i])
		layout.Place(staged[i], row, axes, 0)
		layout.Fill(staged[i], axes, 1)
	}
	return staged, nil
}

// warm runs a bucket, and seeds the table of costs.
func (p *Placement) warm(ctx context.Context, l *lane.Lane, w Warming, b bucket) error {
	staged, err := w.stage(l, b)
	if err != nil {
		return err
	}
	// The first run learns the outputs' shapes, and the second binds them.
	if err := l.Run(ctx); err != nil {
		return err
	}
	start := sched.Now()
	if err := l.Run(ctx); err != nil {
		return err
	}
	took, run := sched.Now()-start, sched.Request{Inputs: staged}
	run.Classify(w.Layout, false)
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
