package drift_test

import (
	"math"
	"testing"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/drift"
	"github.com/ortlane/ortlane/runtime/tensor"
)

func TestAdd(t *testing.T) {
	floats := func(rows int, v ...float32) tensor.Tensor { return tensor.New("y", v, rows, len(v)/rows) }
	nan, low := float32(math.NaN()), float32(math.Inf(-1))
	for name, c := range map[string]struct {
		got, exact tensor.Tensor
		want       drift.Output
	}{
		"vectors": {floats(2, 0, 2, 3, 4), floats(2, 1, 0, 3, 4),
			drift.Output{Changed: 1, LargestError: 2, LargestValue: 4, Vectors: 2, MeanCosine: 0.5, TopChanged: 1}},
		"masked logits": {floats(1, low, 3, 4), floats(1, low, 4, 3),
			drift.Output{Changed: 1, LargestError: 1, LargestValue: 4, Vectors: 1, MeanCosine: 0.96, WorstCosine: 0.96, TopChanged: 1}},
		"zeros":         {floats(1, 0, 0), floats(1, 0, 0), drift.Output{Vectors: 1, MeanCosine: 1, WorstCosine: 1}},
		"scores":        {floats(2, 1, -2), floats(2, 1.5, -2), drift.Output{Changed: 1, LargestError: 0.5, LargestValue: 2}},
		"a scalar":      {tensor.New("y", []float64{1}), tensor.New("y", []float64{3}), drift.Output{Changed: 1, LargestError: 2, LargestValue: 3}},
		"a new NaN":     {floats(1, nan, 1), floats(1, 0, 1), drift.Output{Changed: 1, Incomparable: 1}},
		"another shape": {floats(1, 0, 1), floats(2, 0, 1), drift.Output{Changed: 1, Incomparable: 1}},
		"labels":        {tensor.New("y", []int64{1, 2}, 1, 2), tensor.New("y", []int64{1, 3}, 1, 2), drift.Output{Changed: 1}},
	} {
		var got drift.Output
		got.Add(c.got, c.exact)
		c.want.Name = "y"
		if got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
