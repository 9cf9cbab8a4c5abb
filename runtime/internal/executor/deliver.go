package executor

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// deliver gives each request that is still held its part of the lane's outputs.
func (e *Executor) deliver(batch sched.Batch, size extent) error {
	outputs := e.lane.Outputs()
	e.results = slices.Grow(e.results[:0], len(batch))[:len(batch)]
	defer clear(e.results)
	switch r := batch[0]; {
	case !size.asGiven:
		if err := e.check(batch, outputs, size); err != nil {
			return err
		}
		e.scatter(batch, outputs, size)
	case r != nil && len(r.Into) > 0:
		e.results[0].Err = sched.CopyInto(r.Into, outputs)
	case r != nil:
		e.results[0].Outputs = e.lane.TakeOutputs()
	}
	batch.Finish(e.results)
	return nil
}

// check returns an error unless each request can be given its rows of outputs.
func (e *Executor) check(batch sched.Batch, outputs tensor.List, size extent) error {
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
	return nil
}

// scatter cuts outputs into e.results. No two share memory, so one that is kept holds no other.
func (e *Executor) scatter(batch sched.Batch, outputs tensor.List, size extent) {
	for j, r := range batch {
		if r != nil && len(r.Into) == 0 {
			e.results[j].Outputs = make(tensor.List, len(outputs))
		}
	}
	for i := range outputs {
		e.cut(batch, i, &outputs[i], size)
	}
}

// cut hands out the rows of output i.
func (e *Executor) cut(batch sched.Batch, i int, output *tensor.Tensor, size extent) {
	axes := e.Layout.Outputs[i]
	if !size.padded {
		axes.Pad = 0
	}
	name, typ, data := output.Name(), output.Type(), output.Bytes()
	rowBytes := len(data) / size.rows
	e.dims = output.AppendShape(e.dims[:0])
	for j, r := range batch {
		switch result := &e.results[j]; {
		case r == nil || result.Err != nil:
		case len(r.Into) > 0:
			result.Err = e.fill(r, i, *output, axes, e.starts[j])
		case axes.Contiguous() && len(data) > 0:
			e.dims[0] = r.Rows
			result.Outputs[i] = tensor.FromBytes(name, typ, slices.Clone(data[e.starts[j]*rowBytes:][:r.Rows*rowBytes]), e.dims...)
		default:
			var err error
			if result.Outputs[i], err = layout.Cut(*output, axes, e.starts[j], r.Rows, r.Length); err != nil {
				result.Err = Blame(err)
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
