package lane

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/guard"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// stageAnew is viewInputs, on the lane's thread if it has one.
func (l *Lane) stageAnew(p *plan, given [][]int) error {
	shapes := make([][]int, len(given)) // A copy lets the caller's stay on its stack.
	for i, shape := range given {
		if shape != nil {
			shapes[i] = append([]int{}, shape...)
		}
	}
	return l.do(func() error { return l.viewInputs(p, shapes) })
}

// do runs job where the lane's buffers may be touched.
func (l *Lane) do(job func() error) error {
	if l.gpu == nil {
		return job()
	}
	return l.onGPU(job)
}

// viewInputs lays p's inputs over the buffers, which grow if they must.
func (l *Lane) viewInputs(p *plan, shapes [][]int) error {
	views := make(tensor.List, len(shapes))
	for i, shape := range shapes {
		input := &l.inputs[i]
		if shape == nil && input.Optional {
			views[i] = tensor.None(input.Name)
			continue
		}
		if err := input.check(shape); err != nil {
			return err
		}
		var err error
		if views[i], err = input.view(shape, l.plans.retireAll); err != nil {
			return err
		}
	}
	p.inputs = views
	return nil
}

func (l *Lane) runStaged() error {
	results, err := l.runPlan(l.staged)
	l.results = append(l.results, results...)
	return err
}

func (l *Lane) runPlan(p *plan) (tensor.List, error) {
	// A binding is made when its shapes come again: many never do.
	if p.outputs == nil && len(p.learned) > 0 {
		if err := l.prebind(p); err != nil {
			return nil, err
		}
	}
	if p.binding == nil {
		return l.runAndLearn(p, p.inputs, p.outputs)
	}
	if l.graphs.has(p) {
		return p.outputs, l.replay(p)
	}
	if err := l.execute(p.binding, p.inputs, p.outputs); err != nil {
		return l.runAgain(p, p.inputs, err)
	}
	return p.outputs, nil
}

func (l *Lane) execute(binding *cgo.IoBinding, inputs, targets tensor.List) error {
	if l.gpu == nil {
		return l.session.RunBinding(l.stopper.options, binding)
	}
	return l.gpu.settle(l.copyAndRun(run{l.session, l.stopper.options, binding, ownBuffer}, inputs, targets))
}

// prebind lays p's learned outputs over the buffers and, if that covers all, binds for good.
func (l *Lane) prebind(p *plan) (err error) {
	views := make(tensor.List, len(l.outputs))
	lasting := true
	for i, input := range p.inputs {
		lasting = lasting && (input.IsNone() || !l.inputs[i].floating)
	}
	for i, shape := range p.learned {
		output := &l.outputs[i]
		if output.floating || shape == nil || output.bytesFor(shape) > l.config.MaxOutputBytes {
			lasting = false
		} else if views[i], err = output.view(shape, l.plans.retireOutputs); err != nil {
			return err
		}
	}
	if lasting {
		if p.binding, err = l.bind(p.inputs, views); err != nil {
			return err
		}
	}
	p.outputs = views
	return nil
}

func (l *Lane) runDirect(inputs, given tensor.List) (tensor.List, error) {
	l.plans.key = l.plans.key[:0]
	var dims [8]int
	for _, input := range inputs {
		l.plans.addToKey(input.AppendShape(dims[:0]), input.IsNone())
	}
	p := l.plans.find(l.config.MaxShapes)
	targets := make(tensor.List, len(l.outputs))
	for i := range targets {
		switch output := &l.outputs[i]; {
		case output.floating:
		case output.gpu != nil: // Copying to the host, ORT checks a target's size but not its shape.
		case len(given) > 0 && given[i].Type() == output.Type:
			targets[i] = given[i].WithName(output.Name)
		case len(p.learned) > 0 && p.learned[i] != nil:
			targets[i] = tensor.Zeros(output.Name, output.Type, p.learned[i]...)
		}
	}
	results, err := l.runAndLearn(p, inputs, targets)
	if err != nil {
		return nil, err
	}
	for i, into := range given {
		if into.IsNone() {
			continue
		}
		if into.Type() != results[i].Type() || !layout.SameShape(into, results[i]) || into.Type().Bits() == 0 && into.Type() != tensor.String {
			return nil, mismatch("for these inputs the model gives %v, but the tensor to fill is %v", results[i], into)
		}
		layout.Copy(into, results[i])
		results[i] = into.WithName(results[i].Name())
	}
	return results, nil
}

// runAndLearn runs through a binding that is used once. targets is empty, or says where
// each output goes; ORT allocates those that are None.
func (l *Lane) runAndLearn(p *plan, inputs, targets tensor.List) (tensor.List, error) {
	results, err := l.runOnce(inputs, targets)
	if l.gpu != nil && len(p.learned) == 0 {
		l.gpu.cuda.RestoreSignals() // A new shape may have loaded a library, or compiled a kernel.
	}
	if err == nil {
		l.learn(p, results)
		return results, nil
	}
	if slices.ContainsFunc(targets, func(t tensor.Tensor) bool { return !t.IsNone() }) {
		return l.runAgain(p, inputs, err)
	}
	return nil, err
}

// runAgain follows a failure on prebound outputs. ORT reports a wrongly sized output as
// any other failure, so only a run that lets it allocate can tell.
func (l *Lane) runAgain(p *plan, inputs tensor.List, failure error) (tensor.List, error) {
	if l.stopper.tripped() || isOutOfMemory(failure) || errors.Is(failure, ErrOutOfMemory) || errors.Is(failure, ErrDeviceLost) || guard.Explain(failure) != nil {
		return nil, failure
	}
	return l.runAndLearn(p, inputs, nil)
}

// learn records the outputs' shapes. One that changes under the same input shapes
// depends on the data, and is never prebound again. Nor is one that contradicts its
// declaration, since ORT refuses such a buffer.
func (l *Lane) learn(p *plan, results tensor.List) {
	first := len(p.learned) == 0
	if first {
		p.learned = make([][]int, len(results))
	}
	var dims [8]int
	for i, result := range results {
		switch output := &l.outputs[i]; {
		case output.floating:
		case first && output.check(result.Shape()) == nil:
			p.learned[i] = result.AppendShape([]int{})
		case !slices.Equal(p.learned[i], result.AppendShape(dims[:0])):
			output.floating = true
			l.plans.retireOutputs()
			output.release()
		}
	}
}

func (l *Lane) runOnce(inputs, targets tensor.List) (tensor.List, error) {
	binding, err := l.bind(inputs, targets)
	if err != nil {
		return nil, err
	}
	defer binding.Close()
	if err := l.execute(binding, inputs, targets); err != nil {
		return nil, err
	}
	results := make(tensor.List, len(l.outputs))
	copy(results, targets)
	if !slices.ContainsFunc(results, tensor.Tensor.IsNone) {
		return results, nil
	}
	return results, l.copyAllocated(binding, results)
}

// copyAllocated fills in the results that are None, which ORT has allocated.
func (l *Lane) copyAllocated(binding *cgo.IoBinding, results tensor.List) error {
	values, err := binding.OutputValues()
	bytes := 0
	for i, value := range values {
		defer value.Close()
		if err != nil || !results[i].IsNone() {
			continue
		}
		view, _ := value.View("") // Strings and containers have none.
		bytes += len(view.Bytes())
		if bytes > l.config.MaxResultBytes && l.config.MaxResultBytes > 0 {
			err = fmt.Errorf("%w: the outputs take at least %d bytes, and may take %d; send less at once, or raise the arena's cap",
				ErrOutOfMemory, bytes, l.config.MaxResultBytes)
			continue
		}
		results[i], err = value.Tensor(l.outputs[i].Name)
	}
	return err
}

func (l *Lane) bind(inputs, targets tensor.List) (binding *cgo.IoBinding, err error) {
	if l.gpu == nil {
		return l.newBinding(l.session, ownBuffer, inputs, targets)
	}
	err = l.gpu.inTurn(func() error {
		if err := errors.Join(l.reserveDevice(l.inputs, inputs), l.reserveDevice(l.outputs, targets)); err != nil {
			return err
		}
		binding, err = l.newBinding(l.session, ownBuffer, inputs, targets)
		return err
	})
	return binding, err
}

// newBinding is the only place where a binding is made or changed.
func (l *Lane) newBinding(session *cgo.Session, device deviceBuffers, inputs, targets tensor.List) (*cgo.IoBinding, error) {
	binding, err := session.NewIoBinding()
	if err != nil {
		return nil, err
	}
	l.bindings++
	copying := false
	for i := 0; err == nil && i < len(inputs); i++ {
		if p := &l.inputs[i]; !inputs[i].IsNone() {
			err = l.bindTensor(binding.BindInput, p, device(p), inputs[i])
			copying = copying || p.remote && !l.mirrored(p, inputs[i])
		}
	}
	if copying {
		err = cmp.Or(err, l.awaitInputs(binding))
	}
	for i := 0; err == nil && i < len(l.outputs); i++ {
		if len(targets) == 0 || targets[i].IsNone() {
			err = binding.BindOutputToDevice(l.outputs[i].Name, cgo.CPUMemory())
		} else {
			err = l.bindTensor(binding.BindOutput, &l.outputs[i], device(&l.outputs[i]), targets[i])
		}
	}
	if err != nil {
		binding.Close()
		return nil, err
	}
	return binding, nil
}

// awaitInputs waits for the copies that BindInput has only queued, on a stream that the run may not use.
func (l *Lane) awaitInputs(binding *cgo.IoBinding) error {
	if l.gpu != nil {
		return l.gpu.cuda.Synchronize()
	}
	return binding.SynchronizeInputs()
}

func (l *Lane) bindTensor(bind func(string, *cgo.Value) error, p *port, device *cgo.Allocation, t tensor.Tensor) (err error) {
	var value *cgo.Value
	if l.mirrored(p, t) {
		value, err = device.NewValue(t.Type(), t.Shape()...)
	} else {
		value, err = cgo.NewValue(t)
	}
	if err != nil {
		return err
	}
	defer value.Close()
	return bind(p.Name, value)
}
