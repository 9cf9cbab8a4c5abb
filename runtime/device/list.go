package device

import "github.com/ortlane/ortlane/bindings/cgo"

// Info describes a GPU.
type Info struct {
	Config      Config // selects it, with default settings
	Product     string // such as "NVIDIA L4"
	MemoryBytes int64
}

// List describes the GPUs that the process may use, by ordinal. It needs no open runtime,
// and takes no memory on them. If there are none, the error says why, and what to install.
func List() ([]Info, error) {
	cuda, err := cgo.LoadCUDA()
	if err != nil {
		return nil, err
	}
	devices, err := cuda.Devices()
	if err != nil {
		return nil, err
	}
	list := make([]Info, len(devices))
	for ordinal, d := range devices {
		list[ordinal] = Info{CUDA(ordinal), d.Name, d.MemoryBytes}
	}
	return list, nil
}
