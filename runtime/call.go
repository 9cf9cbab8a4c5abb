package runtime

import (
	"context"
	"errors"
	"fmt"

	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// call is one request on its way through a model. Calls are pooled.
type call struct {
	sched.Request
	model   *Model
	version *version

	// The result goes to listener, or without one to these fields and then done.
	listener listener
	outputs  tensor.List
	err      error
	done     chan byte

	// The inputs that last passed the checks. A request like them skips those, which are a
	// seventh of a light one's cost.
	checkedBy *version
	checked   []checkedInput

	given  tensor.List // the outputs to fill, as the caller gave them
	copies []byte      // holds a submitted request's inputs
	span   Span        // nil unless the request is traced and under way
}

type checkedInput struct {
	header tensor.Header
	place  int // in the model's order
}

// listener hears how a call ended. It must not block.
type listener interface {
	finish(outputs tensor.List, err error)
}

// route says how a call may reach a lane.
type route uint8

const (
	mayRunInline route = 1 << iota // the caller waits anyway
	copyInputs                     // the caller keeps its slices
	alwaysWait                     // even under RejectWhenFull
	onlyIfRoom                     // else the bare ErrQueueFull, uncounted: the caller tries again
	fillOutputs                    // the caller gives the outputs
	inSequence                     // the call has its version already
)

var errNilContext = invalid("the context is nil; pass context.Background()")

// doneCapacity rounds a channel up to 128 bytes, so that no two callers' share a cache line.
const doneCapacity = 16

func (m *Model) newCall() *call {
	if c, ok := m.calls.Get().(*call); ok {
		return c
	}
	c := &call{model: m, done: make(chan byte, doneCapacity)}
	c.Owner = c
	return c
}

// maxPooledCopies keeps a rare large request from pinning its buffer in the pool.
const maxPooledCopies = 16 << 20

// recycle must not be called on a call that was cancelled: see [sched.Request].
func (c *call) recycle() {
	c.Forget()
	clear(c.given)
	c.given = c.given[:0]
	c.version, c.listener, c.outputs, c.err = nil, nil, nil, nil
	if cap(c.copies) > maxPooledCopies {
		c.copies = nil
	}
	c.model.calls.Put(c)
}

// start checks a request and sends it on its way. If it returns nil, the call will
// finish, or already has.
func (c *call) start(ctx context.Context, inputs []tensor.Tensor, how route) error {
	m := c.model
	if ctx == nil {
		return errNilContext
	}
	c.Ctx, c.Priority = ctx, priorityOf(ctx)
	if m.tracer != nil {
		c.startSpan(ctx, how)
	}
	for {
		if how&inSequence == 0 {
			c.version = m.current.Load()
		}
		err := c.enter(inputs, how)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, ErrQueueFull):
			if how&onlyIfRoom != 0 {
				return err
			}
			err = c.version.explainFull()
		case errors.Is(err, ErrClosed):
			if how&inSequence == 0 && m.current.Load() != c.version {
				continue // Reload has replaced the version meanwhile.
			}
			err = m.refusal(c.version)
		}
		m.counters.Rejected.Add(1)
		c.endSpan(err)
		return err
	}
}

func (v *version) explainFull() error {
	requests, bytes := v.queue.Depth()
	return fmt.Errorf("%w: %d of %d requests and %d of %d bytes are waiting; retry later, or raise QueueSize or QueueBytes",
		ErrQueueFull, requests, v.queue.Size, bytes, v.queue.Bytes)
}

func (c *call) enter(inputs []tensor.Tensor, how route) error {
	v := c.version
	if err := c.check(inputs, how); err != nil {
		return err
	}
	if how&mayRunInline != 0 && v.queue.RunInline(&c.Request) {
		return nil
	}
	wait := how&alwaysWait != 0 || how&onlyIfRoom == 0 && !c.model.config.RejectWhenFull
	if err := v.queue.Admit(&c.Request, wait); err != nil {
		return err
	}
	if how&copyInputs != 0 {
		c.copyInputs()
	}
	v.queue.Push(&c.Request)
	return nil
}

// check puts the caller's tensors in the model's order, and classifies the request.
func (c *call) check(inputs []tensor.Tensor, how route) (err error) {
	v := c.version
	if c.Step != nil { // Its sequence has checked and classified it.
		c.checkedBy, c.Inputs, c.Into = nil, c.Inputs[:0], c.Into[:0]
		return c.Ctx.Err()
	}
	if err = c.Ctx.Err(); err != nil {
		return err
	}
	if !c.repeats(inputs) {
		if err = c.checkInputs(inputs); err != nil {
			return err
		}
	}
	v.queue.Trim(&c.Request)
	c.Into = c.Into[:0]
	if how&fillOutputs == 0 {
		return nil
	}
	if c.Into, err = v.outputs.arrange(c.Into, c.given); err != nil {
		return err
	}
	return checkFillable(c.Into, c.Inputs)
}

// repeats takes inputs if they are like those with which this call last passed the checks.
func (c *call) repeats(inputs []tensor.Tensor) bool {
	if c.checkedBy != c.version || len(inputs) != len(c.checked) {
		return false
	}
	for i := range inputs {
		known := &c.checked[i]
		if !known.header.Describes(&inputs[i]) {
			return false
		}
		c.Inputs[known.place] = inputs[i]
	}
	return true
}

func (c *call) checkInputs(inputs []tensor.Tensor) (err error) {
	v := c.version
	c.checkedBy, c.checked = nil, c.checked[:0]
	if c.Inputs, err = v.inputs.arrange(c.Inputs[:0], inputs); err != nil {
		return err
	}
	if err = v.inputs.checkComplete(c.Inputs); err != nil {
		return err
	}
	c.Classify(&v.layout, v.inputs.hasOptional(c.Inputs)) // The batching check knows only their defaults.
	if err = v.queue.CheckSize(&c.Request); err != nil || v.layout.ReadsValues() {
		return err
	}
	for i := range inputs {
		header, ok := inputs[i].Header()
		if !ok || inputs[i].Len() == 0 { // An error about an empty input needs its name.
			return nil
		}
		c.checked = append(c.checked, checkedInput{header, v.inputs.index(inputs[i].Name())})
	}
	c.checkedBy = v
	return nil
}

// copyInputs replaces the caller's slices by the call's own.
func (c *call) copyInputs() {
	const alignment = 16
	if need := c.Bytes + alignment*len(c.Inputs); cap(c.copies) < need {
		c.copies = make([]byte, need)
	}
	free := c.copies[:cap(c.copies)]
	var dims [8]int
	for i, input := range c.Inputs {
		if input.Type().Bits() == 0 {
			c.Inputs[i] = input.Clone()
			continue
		}
		size := copy(free, input.Bytes())
		c.Inputs[i] = tensor.FromBytes(input.Name(), input.Type(), free[:size], input.AppendShape(dims[:0])...)
		free = free[(size+alignment-1)&^(alignment-1):]
	}
}

// Finish implements [sched.Owner].
func (c *call) Finish(outputs tensor.List, err error) {
	if err != nil {
		outputs, err = nil, c.version.inputs.explainMismatch(err, c.Inputs)
	}
	if c.listener != nil {
		c.listener.finish(outputs, err)
		return
	}
	c.outputs, c.err = outputs, err
	c.done <- 0
}

// cancel ends a started call whose context has ended.
func (c *call) cancel() { c.version.queue.Cancel(&c.Request) }
