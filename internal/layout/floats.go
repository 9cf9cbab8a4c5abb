package layout

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// AnyFloat reports whether t holds floats of 16 bits or more, and one of them passes test.
func AnyFloat(t tensor.Tensor, test func(float64) bool) bool {
	switch t.Type() {
	case tensor.Float32:
		return anyElement(t, func(v float32) bool { return test(float64(v)) })
	case tensor.Float64:
		return anyElement(t, test)
	case tensor.Float16:
		return anyElement(t, func(v tensor.F16) bool { return test(float64(v.Float32())) })
	case tensor.BFloat16:
		return anyElement(t, func(v tensor.BF16) bool { return test(float64(v.Float32())) })
	}
	return false
}

func anyElement[T tensor.Element](t tensor.Tensor, test func(T) bool) bool {
	data, _ := tensor.Data[T](t) // The caller has checked the type.
	return slices.ContainsFunc(data, test)
}
