package text

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

var safetensorTypes = map[string]tensor.Type{"F32": tensor.Float32, "F16": tensor.Float16, "BF16": tensor.BFloat16}

// readSafetensor returns one tensor, which must have the given shape, from the content of a
// safetensors file: the length of a JSON header, the header, and the data.
func readSafetensor(file []byte, name string, shape ...int) ([]float32, error) {
	errDamaged := errors.New("model.safetensors is damaged, cut short or a Git LFS pointer: download it again")
	if len(file) < 8 || binary.LittleEndian.Uint64(file) > uint64(len(file)-8) {
		return nil, errDamaged
	}
	end := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]struct {
		Type    string    `json:"dtype"`
		Shape   []int     `json:"shape"`
		Offsets [2]uint64 `json:"data_offsets"`
	}
	err := json.Unmarshal(file[8:end], &header)
	entry, data := header[name], file[end:]
	from, to := entry.Offsets[0], entry.Offsets[1]
	if err != nil || from > to || to > uint64(len(data)) {
		return nil, errDamaged
	}
	typ, known := safetensorTypes[entry.Type]
	if !known || !slices.Equal(entry.Shape, shape) || slices.Min(shape) < 1 {
		return nil, fmt.Errorf("model.safetensors needs %s as F32, F16 or BF16 of shape %v, and has %q of shape %v", name, shape, entry.Type, entry.Shape)
	}
	return floats(tensor.FromBytes(name, typ, slices.Clone(data[from:to]), shape...)) // the copy is aligned
}

// floats returns the elements of a tensor of float32, or a copy of narrower ones.
func floats(t tensor.Tensor) ([]float32, error) {
	switch t.Type() {
	case tensor.Float16:
		return widen[tensor.F16](t)
	case tensor.BFloat16:
		return widen[tensor.BF16](t)
	}
	return tensor.Data[float32](t)
}

func widen[T interface {
	tensor.F16 | tensor.BF16
	Float32() float32
}](t tensor.Tensor) ([]float32, error) {
	narrow, err := tensor.Data[T](t)
	wide := make([]float32, len(narrow))
	for i, v := range narrow {
		wide[i] = v.Float32()
	}
	return wide, err
}
