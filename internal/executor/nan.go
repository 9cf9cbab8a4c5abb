package executor

import (
	"math"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// spreadsNaN reports whether a padded run gave a request NaN. Padding is proved harmless
// only for finite values: beside others, it can turn more of a request's outputs into NaN.
func (e *Executor) spreadsNaN(batch []*sched.Request, outputs tensor.List) bool {
	for i, output := range outputs {
		if !hasNaN(output) {
			continue
		}
		for j, r := range batch {
			if r == nil {
				continue
			}
			// The padding's own positions may well hold NaN.
			if own, err := layout.Cut(output, e.Layout.Outputs[i], e.results[j].start, r.Rows, r.Length); err != nil || hasNaN(own) {
				return true
			}
		}
	}
	return false
}

func hasNaN(t tensor.Tensor) bool {
	switch t.Type() {
	case tensor.Float32:
		return anyNaN(t, func(v float32) float64 { return float64(v) })
	case tensor.Float64:
		return anyNaN(t, func(v float64) float64 { return v })
	case tensor.Float16:
		return anyNaN(t, func(v tensor.F16) float64 { return float64(v.Float32()) })
	case tensor.BFloat16:
		return anyNaN(t, func(v tensor.BF16) float64 { return float64(v.Float32()) })
	}
	return false
}

func anyNaN[T tensor.Element](t tensor.Tensor, widen func(T) float64) bool {
	data, _ := tensor.Data[T](t) // The type is T.
	return slices.ContainsFunc(data, func(v T) bool { return math.IsNaN(widen(v)) })
}
