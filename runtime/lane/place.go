package lane

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/ortlane/ortlane/bindings/cgo"
)

// place finds where the session wants each input and output, and opens its GPU if it has one.
func (l *Lane) place() error {
	providers := l.session.Providers()
	if len(providers) == 0 {
		return nil
	}
	ordinal := -1
	if at := slices.IndexFunc(providers, func(p cgo.Provider) bool { return p.Name == cgo.CUDAProvider }); at >= 0 {
		options := providers[at].Options
		if graphs := options["enable_cuda_graph"]; graphs != "" && graphs != "0" {
			return fmt.Errorf("the session has enable_cuda_graph=%s, and a replayed graph ignores a lane's bindings; pass such a session to Capture", graphs)
		}
		var err error
		if ordinal, err = strconv.Atoi(cmp.Or(options["device_id"], "0")); err != nil {
			return fmt.Errorf("the session's device_id: %w", err)
		}
		if l.gpu, err = openGPU(l.session, ordinal); err != nil {
			return err
		}
		l.gpu.runStaged = l.runStaged
	}
	// Where ORT cannot say, as for an overridable initializer, it does the copying itself.
	inputs, _ := l.session.InputMemory()
	outputs, _ := l.session.OutputMemory()
	for i := range l.inputs {
		p := &l.inputs[i]
		isOutput := slices.ContainsFunc(l.outputs, func(output port) bool { return output.Name == p.Name })
		p.floating = p.floating || i >= len(inputs) || isOutput || !l.lay(p, inputs[i], ordinal)
		p.remote = p.floating || p.gpu != nil
	}
	for i, spec := range l.session.Outputs() {
		for j := range l.outputs {
			if p := &l.outputs[j]; p.Name == spec.Name && !p.floating {
				p.floating = i >= len(outputs) || !l.lay(p, outputs[i], ordinal)
			}
		}
	}
	return nil
}

// lay puts p's buffer in the given memory, and reports whether the lane can.
func (l *Lane) lay(p *port, memory cgo.MemoryInfo, ordinal int) bool {
	switch own := cgo.CUDAMemory(ordinal); {
	case memory.Pinned:
		return false
	case memory.DeviceType == cgo.DeviceCPU:
		return true
	case memory.Name == own.Name && memory.DeviceID == ordinal && p.Type.Bits() > 0:
		p.gpu = l.gpu
		return true
	}
	return false
}
