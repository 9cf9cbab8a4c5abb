package executor

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/form"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// result is one request's place in a run, and its outcome.
type result struct {
	start   int
	outputs tensor.List
	err     error
}

// deliver gives each request that is still held its part of the lane's outputs.
func (e *Executor) deliver(batch []*sched.Request, size extent) error {
	outputs := e.lane.Outputs()
	if size.asGiven {
		if r := batch[0]; r != nil && len(r.Into) > 0 {
			e.results[0].err = sched.CopyInto(r.Into, outputs)
		} else if r != nil {
			e.results[0].outputs = e.lane.TakeOutputs()
		}
		e.finish(batch)
		return nil
	}
	if !size.padded {
		size.length = 0
	}
	for i := range outputs {
		if !e.Layout.Outputs[i].Holds(outputs[i], size.rows, size.length) {
			return fmt.Errorf("output %v does not have the %d rows of its batch; correct BatchAxes or Batching", outputs[i], size.rows)
		}
	}
	if size.padded && e.spreadsNaN(batch, outputs) {
		return guard.ErrTripped
	}
	var lists tensor.List
	for j, r := range batch {
		if r != nil && len(r.Into) == 0 {
			if lists == nil {
				lists = make(tensor.List, (len(batch)-j)*len(outputs))
			}
			e.results[j].outputs, lists = lists[:len(outputs):len(outputs)], lists[len(outputs):]
		}
	}
	for i := range outputs {
		e.scatter(batch, i, outputs[i], size)
	}
	e.finish(batch)
	return nil
}

// scatter hands out the rows of output i.
func (e *Executor) scatter(batch []*sched.Request, i int, output tensor.Tensor, size extent) {
	axes := e.Layout.Outputs[i]
	if !size.padded {
		axes.Pad = 0
	}
	data := output.Bytes()
	inBlocks := axes.Contiguous() && len(data) > 0
	rowBytes := len(data) / size.rows
	var slab []byte
	var last *tensor.Tensor // has the form of a block of e.dims[0] rows
	e.dims = output.AppendShape(e.dims[:0])
	for j, r := range batch {
		switch res := &e.results[j]; {
		case r == nil || res.err != nil:
		case len(r.Into) > 0:
			res.err = e.fill(r, i, output, axes, res.start)
		case inBlocks:
			from, to := res.start*rowBytes, (res.start+r.Rows)*rowBytes
			var block []byte
			if len(data) > sched.SlabBytes {
				block = slices.Clone(data[from:to])
			} else {
				if slab == nil {
					slab = slices.Clone(data)
				}
				block = slab[from:to]
			}
			if last != nil && e.dims[0] == r.Rows {
				res.outputs[i] = *last
				form.Move(&res.outputs[i], block)
			} else {
				e.dims[0], last = r.Rows, &res.outputs[i]
				*last = tensor.FromBytes(output.Name(), output.Type(), block, e.dims...)
			}
		default:
			if res.outputs[i], res.err = layout.Cut(output, axes, res.start, r.Rows, r.Length); res.err != nil {
				res.err = Blame(res.err)
			}
		}
	}
}

// fill copies r's rows of output i to the caller's own tensor.
func (e *Executor) fill(r *sched.Request, i int, output tensor.Tensor, axes layout.Axes, start int) error {
	into := r.Into[i]
	if into.IsNone() {
		return nil
	}
	var wantDims, gotDims [8]int
	want := axes.Resize(wantDims[:0], output, r.Rows, r.Length)
	switch {
	case !slices.Equal(want, into.AppendShape(gotDims[:0])) || into.Type() != output.Type():
		return sched.WrongOutput(into, output.Type(), slices.Clone(want))
	case layout.SameShape(into, output):
		layout.Copy(into, output)
	default:
		layout.Take(into, output, axes, start)
	}
	return nil
}

// finish counts e.results and then tells the callers, so that their statistics are up to date.
func (e *Executor) finish(batch []*sched.Request) {
	var succeeded int64
	for j, r := range batch {
		if r != nil && e.results[j].err == nil && !r.IsPart() {
			succeeded++
		}
	}
	e.Counters.Succeeded.Add(succeeded)
	for j, r := range batch {
		switch res := &e.results[j]; {
		case r == nil:
		case res.err != nil:
			e.fail(batch, j, res.err)
		default:
			batch[j] = nil
			r.Succeed(res.outputs)
		}
	}
	clear(e.results)
}
