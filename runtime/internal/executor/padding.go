package executor

import (
	"errors"
	"math"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/sched"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// errKeepsLength stops a batch before its run. It is then divided, so no caller sees this.
var errKeepsLength = errors.New("a request of the batch may not be padded")

// keptLength returns the length of a request that is short and may not be padded, or 0.
func (e *Executor) keptLength(batch sched.Batch) int {
	longest := slices.MaxFunc(batch, func(a, b *sched.Request) int { return a.Length - b.Length }).Length
	for _, r := range batch {
		if r.Length < longest && !e.Layout.MayBePadded(r.Inputs) {
			return r.Length
		}
	}
	return 0
}

// divide orders a batch that has failed with err, and returns where to cut it in two.
func (e *Executor) divide(batch sched.Batch, err error) int {
	first := 0
	if errors.Is(err, errKeepsLength) {
		length := e.keptLength(batch)
		for i, r := range batch {
			if r.Length == length {
				batch[first], batch[i] = r, batch[first]
				first++
			}
		}
	}
	if first == 0 {
		return len(batch) / 2
	}
	return first
}

// spreadsNaN reports whether a padded run gave a request NaN. Padding is proved harmless only while
// values stay finite. Where the graph overflows, it can turn more of a request's outputs into NaN.
func (e *Executor) spreadsNaN(batch sched.Batch, outputs tensor.List) bool {
	for i, output := range outputs {
		if !hasNaN(output) {
			continue
		}
		for j, r := range batch {
			if r == nil {
				continue
			}
			// The padding's own positions may well hold NaN.
			if own, err := layout.Cut(output, e.Layout.Outputs[i], e.starts[j], r.Rows, r.Length); err != nil || hasNaN(own) {
				return true
			}
		}
	}
	return false
}

func hasNaN(t tensor.Tensor) bool { return layout.AnyFloat(t, math.IsNaN) }
