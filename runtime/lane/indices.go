package lane

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// IndexRange holds the least and the greatest valid index.
type IndexRange struct{ Min, Max int64 }

func (l *Lane) checkIndices(inputs tensor.List) error {
	if len(l.config.Indices) == 0 {
		return nil
	}
	for i, input := range inputs {
		name := l.inputs[i].Name
		valid, bounded := l.config.Indices[name]
		if !bounded {
			continue
		}
		var index int64
		var found bool
		switch input.Type() {
		case tensor.Int64:
			index, found = firstOutside[int64](input, valid)
		case tensor.Int32:
			index, found = firstOutside[int32](input, valid)
		}
		if found {
			return fmt.Errorf("input %q holds the index %d, and the model's table takes %d to %d; send indices in that range", name, index, valid.Min, valid.Max)
		}
	}
	return nil
}

func firstOutside[T int32 | int64](t tensor.Tensor, valid IndexRange) (index int64, found bool) {
	indices, _ := tensor.Data[T](t) // The caller has seen the type.
	for _, index := range indices {
		if int64(index) < valid.Min || int64(index) > valid.Max {
			return int64(index), true
		}
	}
	return 0, false
}
