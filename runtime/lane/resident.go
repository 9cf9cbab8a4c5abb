package lane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Memory is a part of the arena of a lane's device that outlasts runs. Any lane on that device may use it, one at a time.
type Memory struct {
	block *cgo.Allocation
	host  []byte
}

// NewMemory returns size bytes, which hold stale data on the CPU and zeros on a GPU.
func (l *Lane) NewMemory(size int) (*Memory, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	m := &Memory{}
	var err error
	if l.gpu == nil {
		err = m.allocateOnHost(l.session, size)
	} else {
		err = l.inGPUTurn(func() error { return m.allocateOnGPU(l.gpu, size) })
	}
	if err != nil {
		m.Close()
		if isOutOfMemory(err) {
			return nil, fmt.Errorf("%w: close other sequences, or raise the arena's cap: %w", ErrOutOfMemory, err)
		}
		return nil, err
	}
	return m, nil
}

func (m *Memory) allocateOnHost(session *cgo.Session, size int) error {
	allocator, err := session.NewAllocator(cgo.CPUMemory())
	if err != nil {
		return err
	}
	defer allocator.Close()
	if m.block, err = allocator.Alloc(size); err == nil {
		m.host = unsafe.Slice((*byte)(m.block.Pointer()), size)
	}
	return err
}

// allocateOnGPU clears the memory, since a kernel may multiply what it should ignore by 0.
func (m *Memory) allocateOnGPU(g *gpu, size int) (err error) {
	if m.block, err = g.allocator.Alloc(size); err != nil {
		return err
	}
	return cmp.Or(g.stream.Clear(m.block, 0, size), g.stream.Wait())
}

func (l *Lane) inGPUTurn(job func() error) error {
	return l.onGPU(func() error { return l.gpu.inTurn(job) })
}

// Len returns the size in bytes, which is 0 for nil.
func (m *Memory) Len() int {
	if m == nil {
		return 0
	}
	return m.block.Len()
}

// Bytes returns memory that is on the host, which is good until Close. On a GPU it returns nil.
func (m *Memory) Bytes() []byte { return m.host }

// Close frees the memory. It may be called more than once, and on nil.
func (m *Memory) Close() {
	if m != nil {
		m.host = nil
		m.block.Close()
	}
}

// Transfer is a copy between two stretches that do not overlap. With a nil From it writes zeros.
type Transfer struct {
	To, From                   *Memory
	ToOffset, FromOffset, Size int
}

// Transfer makes the transfers in order, on the lane's device.
func (l *Lane) Transfer(transfers []Transfer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return ErrClosed
	case l.gpu != nil && len(transfers) > 0:
		return l.onGPU(func() error { return l.gpu.transfer(transfers) })
	}
	for _, t := range transfers {
		if to := t.To.host[t.ToOffset:][:t.Size]; t.From == nil {
			clear(to)
		} else {
			copy(to, t.From.host[t.FromOffset:][:t.Size])
		}
	}
	return nil
}

func (g *gpu) transfer(transfers []Transfer) (err error) {
	for _, t := range transfers {
		if t.From == nil {
			err = g.stream.Clear(t.To.block, t.ToOffset, t.Size)
		} else {
			err = g.stream.Copy(t.To.block, t.ToOffset, t.From.block, t.FromOffset, t.Size)
		}
		if err != nil {
			break
		}
	}
	return cmp.Or(err, g.stream.Wait())
}

// Resident is an input or output that lies in a [Memory].
type Resident struct {
	Name   string
	Type   tensor.Type
	Shape  []int
	Memory *Memory
	Offset int
}

// ResidentRun is a run of which most inputs and outputs stay on the device.
type ResidentRun struct {
	ResidentInputs, ResidentOutputs []Resident
	// Inputs are the others, in any order, and Output names the one output that comes to the host.
	Inputs tensor.List
	Output string
	// Read is given that output, which is good until it returns.
	Read func(tensor.Tensor) error
}

// RunResident runs the model through a binding that is used once, since the shapes of such runs seldom come again.
func (l *Lane) RunResident(ctx context.Context, r ResidentRun) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.staged, l.results = nil, l.results[:0]
	if l.closed {
		return ErrClosed
	}
	inputs := make(tensor.List, len(l.inputs))
	for _, input := range r.Inputs {
		at := slices.IndexFunc(l.inputs, func(p port) bool { return p.Name == input.Name() })
		if at < 0 {
			return mismatch("the model has no input %q", input.Name())
		}
		inputs[at] = input
	}
	if err := l.stopper.begin(ctx); err != nil {
		return err
	}
	defer l.stopper.end()
	if err := l.checkIndices(inputs); err != nil {
		return err
	}
	var err error
	if l.gpu == nil {
		err = l.runResident(r)
	} else {
		err = l.inGPUTurn(func() error {
			l.stopper.restartClock()
			return l.runResident(r)
		})
	}
	if err != nil {
		return l.explain(ctx, err, inputs)
	}
	return nil
}

func (l *Lane) runResident(r ResidentRun) error {
	binding, err := l.session.NewIoBinding()
	if err != nil {
		return err
	}
	defer binding.Close()
	l.bindings++
	err = binding.BindOutputToDevice(r.Output, cgo.CPUMemory())
	for _, input := range r.Inputs {
		err = cmp.Or(err, l.bindTensor(binding.BindInput, &port{Spec: tensor.Spec{Name: input.Name()}}, nil, input))
	}
	err = errors.Join(err, bindResidents(binding.BindInput, r.ResidentInputs), bindResidents(binding.BindOutput, r.ResidentOutputs))
	if err == nil && l.gpu != nil {
		err = l.awaitInputs(binding)
	}
	if err == nil {
		err = l.session.RunBinding(l.stopper.options, binding)
	}
	if err != nil {
		return err
	}
	values, err := binding.OutputValues()
	for _, value := range values {
		defer value.Close()
	}
	if err != nil {
		return err
	}
	output, err := values[0].View(r.Output)
	if err != nil {
		return err
	}
	return r.Read(output)
}

func bindResidents(bind func(string, *cgo.Value) error, residents []Resident) error {
	for _, r := range residents {
		value, err := r.Memory.block.NewValueAt(r.Offset, r.Type, r.Shape...)
		if err == nil {
			err = bind(r.Name, value)
			value.Close()
		}
		if err != nil {
			return fmt.Errorf("binding %q: %w", r.Name, err)
		}
	}
	return nil
}
