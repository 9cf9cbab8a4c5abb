package lane

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// port is an input or output, and the buffer that all its shapes share.
type port struct {
	tensor.Spec
	// floating marks an output that ORT allocates anew for each run, or an input that it
	// copies when it is bound, so that a later write would go unseen.
	floating bool
	gpu      *gpu // set if the session wants it there
	remote   bool // ORT may copy an input that is bound in the host's memory

	host    []byte // of buffer, or on a GPU of staging
	buffer  *alloc.Buffer
	staging *cgo.StagingBuffer
	device  *cgo.Allocation
	texts   tensor.Tensor // the buffer of strings
}

// check refuses a shape that the input cannot have.
func (p *port) check(shape []int) error {
	if p.Type != tensor.String && p.Type.Bits() == 0 {
		return mismatch("input %v cannot lie in a buffer; pass it with a request, or to RunOn", p.Spec)
	}
	if _, err := tensor.Count(shape); err != nil {
		return mismatch("input %q: %v", p.Name, err)
	}
	if !p.AnyRank && !slices.EqualFunc(p.Shape, shape, func(want, got int) bool { return want < 0 || want == got }) {
		return mismatch("expected input %v, got shape %v", p.Spec, shape)
	}
	return nil
}

// bytesFor returns the size of a valid shape.
func (p *port) bytesFor(shape []int) int {
	count, _ := tensor.Count(shape)
	return p.Type.ByteSize(count)
}

// view lays a valid shape over the buffer. If that must grow, retire is called first,
// to drop all that lies over the old one.
func (p *port) view(shape []int, retire func()) (tensor.Tensor, error) {
	if p.Type == tensor.String {
		return p.viewTexts(shape, retire)
	}
	need := p.bytesFor(shape)
	if p.host == nil || need > len(p.host) {
		retire()
		size := grow(len(p.host), need)
		p.release()
		if err := p.allocate(size); err != nil {
			return tensor.Tensor{}, fmt.Errorf("%w: the buffer of %q: %w", ErrOutOfMemory, p.Name, err)
		}
	}
	view := tensor.FromBytes(p.Name, p.Type, p.host[:need:need], shape...)
	return view, view.Err()
}

func (p *port) allocate(size int) (err error) {
	if p.gpu == nil {
		if p.buffer, err = alloc.NewHostBuffer(size); err == nil {
			p.host, err = p.buffer.Bytes()
		}
		return err
	}
	if p.staging, err = p.gpu.cuda.NewStagingBuffer(size); err != nil {
		return err
	}
	p.host = p.staging.Bytes()
	// Some systems lock little or nothing. Copies are then slower, but right.
	_ = p.staging.Lock()
	return nil
}

func (p *port) viewTexts(shape []int, retire func()) (tensor.Tensor, error) {
	count, _ := tensor.Count(shape)
	if p.texts.Type() != tensor.String || count > p.texts.Len() {
		retire()
		p.texts = tensor.Zeros(p.Name, tensor.String, grow(p.texts.Len(), count))
	}
	texts, err := tensor.Data[string](p.texts)
	if err != nil {
		return tensor.Tensor{}, fmt.Errorf("%w: %w", ErrOutOfMemory, err)
	}
	return tensor.New(p.Name, texts[:count], shape...), nil
}

// grow at least doubles, so that bindings retire only a few times in a lane's life.
func grow(size, need int) int { return max(need, 2*size, 64) }

func (p *port) release() {
	p.releaseDevice()
	p.buffer.Close()
	p.staging.Close()
	p.host, p.buffer, p.staging, p.texts = nil, nil, nil, tensor.Tensor{}
}

func (p *port) deviceBytes() int {
	if p.device == nil {
		return 0
	}
	return p.device.Len()
}

func (p *port) releaseDevice() {
	p.device.Close()
	p.device = nil
}
