package lane

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/alloc"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// port is an input or output, and the buffer that all its shapes share.
type port struct {
	tensor.Spec
	floating bool // an output that ORT allocates anew for each run

	buffer *alloc.Buffer
	texts  tensor.Tensor // the buffer of strings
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
	if need := p.bytesFor(shape); p.buffer == nil || need > p.buffer.Len() {
		retire()
		grown, err := alloc.NewHostBuffer(grow(p.size(), need))
		if err != nil {
			return tensor.Tensor{}, fmt.Errorf("%w: the buffer of %q: %w", ErrOutOfMemory, p.Name, err)
		}
		p.release()
		p.buffer = grown
	}
	return p.buffer.Tensor(p.Name, p.Type, shape...)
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

func (p *port) size() int {
	if p.buffer == nil {
		return 0
	}
	return p.buffer.Len()
}

func (p *port) release() {
	if p.buffer != nil {
		p.buffer.Close()
	}
	p.buffer, p.texts = nil, tensor.Tensor{}
}
