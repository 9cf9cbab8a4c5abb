package session

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// packedWeights lets the CPU sessions of one version share the copies that their
// kernels pack. ORT does that only for weights from AddInitializer.
type packedWeights struct {
	mu        sync.Mutex
	container *cgo.PrepackedWeights // made by the first session, when the library is sure to be loaded
}

// lend adds the weights to o. The caller calls done once its session is built.
func (p *packedWeights) lend(o *cgo.SessionOptions, weights []fixedWeight) (done func(), err error) {
	if o.Prepacked, err = p.shared(); err != nil {
		return nil, err
	}
	var values []*cgo.Value
	done = func() {
		for _, v := range values {
			v.Close()
		}
	}
	for _, w := range weights {
		// The address may be misaligned, as it may when ORT maps external data itself.
		v, err := cgo.NewValueAt(unsafe.Pointer(unsafe.SliceData(w.data)), len(w.data), cgo.CPUMemory(), w.tensor.Type, w.tensor.Dims...)
		if err != nil {
			done()
			return nil, fmt.Errorf("tensor %q: %w", w.name, err)
		}
		values = append(values, v)
		o.AddInitializer(w.name, v)
	}
	return done, nil
}

func (p *packedWeights) shared() (_ *cgo.PrepackedWeights, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.container == nil {
		p.container, err = cgo.NewPrepackedWeights()
	}
	return p.container, err
}

func (p *packedWeights) free() {
	if p.container != nil {
		p.container.Close()
		cgo.TrimHeap()
	}
}
