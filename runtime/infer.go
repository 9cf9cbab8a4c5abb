package runtime

import (
	"context"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Inferer is what [Stream] calls: a [*Model], a remote model, or a fake in a test.
type Inferer interface {
	Infer(context.Context, ...tensor.Tensor) (tensor.List, error)
}

// Infer runs one request and returns the model's outputs, in ordinary Go memory.
//
// Inputs match by name; only a model's sole input may go unnamed. Shapes include the
// batch axis, so one row is 1, …. The inputs are never modified, and are read only
// until Infer returns. Zero rows get ORT's answer or, on a batched model, empty outputs if ORT has none.
//
// Inputs that disagree on a named axis are not refused beforehand, since exporters reuse names for
// unrelated axes. If the run then fails, the error is both [ErrInvalidInput] and [ErrRunFailed].
//
// When ctx ends Infer returns at once, unless ORT is working on the caller's own memory
// or goroutine: then it returns when the current operator ends. Under a backlog, a request gets
// [context.DeadlineExceeded] early if it would expire during its run, or if it has under a quarter of
// its time left while the queue holds more than can be answered in time.
func (m *Model) Infer(ctx context.Context, inputs ...tensor.Tensor) (tensor.List, error) {
	if !m.loaded() {
		return nil, errNotLoaded
	}
	c := m.newCall()
	return c.await(c.start(ctx, inputs, mayRunInline))
}

// InferInto is [Model.Infer] that writes to the caller's outputs, and allocates nothing.
//
// Outputs match by name, and those left out are dropped. Each must have exactly the type
// and shape of the answer, and overlap no input or other output. After an error their
// contents are undefined. Sequences and maps cannot be filled in place.
func (m *Model) InferInto(ctx context.Context, outputs tensor.List, inputs ...tensor.Tensor) error {
	if !m.loaded() {
		return errNotLoaded
	}
	c := m.newCall()
	c.given = append(c.given, outputs...)
	_, err := c.await(c.start(ctx, inputs, mayRunInline|fillOutputs))
	return err
}

// await waits for a call, unless it was refused, and lets go of it.
func (c *call) await(refusal error) (tensor.List, error) {
	if refusal != nil {
		c.recycle()
		return nil, refusal
	}
	cancelled := false
	if c.Done() == nil || len(c.done) > 0 {
		<-c.done
	} else {
		cancelled = c.waitOrCancel()
	}
	outputs, err := c.outputs, c.err
	if !cancelled {
		c.recycle()
	}
	return outputs, err
}

// waitOrCancel is apart so that await's frame is small: a new goroutine's stack then need not grow.
func (c *call) waitOrCancel() (cancelled bool) {
	select {
	case <-c.done:
		return false
	case <-c.Done():
		c.cancel()
		<-c.done
		return true
	}
}
