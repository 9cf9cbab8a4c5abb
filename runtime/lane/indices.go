package lane

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// IndexRange holds the least and the greatest valid index.
type IndexRange struct{ Min, Max int64 }

// Check returns an error if input holds an int32 or int64 outside the range.
func (r IndexRange) Check(input tensor.Tensor) error {
	switch input.Type() {
	case tensor.Int64:
		return checkRange[int64](input, r)
	case tensor.Int32:
		return checkRange[int32](input, r)
	}
	return nil
}

func checkRange[T int32 | int64](t tensor.Tensor, valid IndexRange) error {
	indices, _ := tensor.Data[T](t) // The caller has seen the type.
	for _, index := range indices {
		if int64(index) < valid.Min || int64(index) > valid.Max {
			return fmt.Errorf("the index %d, and the model's table takes %d to %d; send indices in that range", index, valid.Min, valid.Max)
		}
	}
	return nil
}

func (l *Lane) checkIndices(inputs tensor.List) error {
	if len(l.config.Indices) == 0 {
		return nil
	}
	for i, input := range inputs {
		name := l.inputs[i].Name
		if valid, bounded := l.config.Indices[name]; bounded {
			if err := valid.Check(input); err != nil {
				return fmt.Errorf("input %q holds %w", name, err)
			}
		}
	}
	return nil
}
