package executor

import (
	"bytes"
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
		if r.Length < longest && !mayBePadded(r.Inputs, e.Layout) {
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

// The proof of padding assumes something of a request's elements. They are read only once the
// request is about to be padded, so that callers who send equal lengths pay nothing.

// maxPaddedFloat is the greatest float16. The proof takes no sum or product of inputs to overflow.
const maxPaddedFloat = 65504

// mayBePadded reports whether the elements of inputs are as the proof of padding assumes.
func mayBePadded(inputs tensor.List, l *layout.Layout) bool {
	for _, i := range l.Masks {
		if !isMask(inputs[i], l.Inputs[i].Batch, l.Mask) {
			return false
		}
	}
	return !slices.ContainsFunc(inputs, hasExtremes)
}

// hasExtremes reports whether t holds a NaN, an infinity or a float above maxPaddedFloat in size.
func hasExtremes(t tensor.Tensor) bool {
	return layout.AnyFloat(t, func(v float64) bool { return math.IsNaN(v) || math.Abs(v) > maxPaddedFloat })
}

// ones holds the bytes of 1 in each type that a mask can have.
var ones = map[tensor.Type][]byte{
	tensor.Bool: {1}, tensor.Uint8: {1}, tensor.Int8: {1},
	tensor.Int32:   tensor.New("", []int32{1}).Bytes(),
	tensor.Int64:   tensor.New("", []int64{1}).Bytes(),
	tensor.Float16: tensor.New("", []tensor.F16{tensor.NewF16(1)}).Bytes(),
	tensor.Float32: tensor.New("", []float32{1}).Bytes(),
	tensor.Float64: tensor.New("", []float64{1}).Bytes(),
}

// isMask reports whether t is rows of zeros and ones, with ones where the rule wants them.
func isMask(t tensor.Tensor, batchAxis int, rule layout.MaskRule) bool {
	one, known := ones[t.Type()]
	if !known || t.Len() == 0 || batchAxis != 0 && t.Dim(batchAxis) != 1 || t.Rank() != 2 {
		return false
	}
	var zero [8]byte
	data := t.Bytes()
	for rowBytes := len(data) / t.Dim(batchAxis); len(data) > 0; data = data[rowBytes:] {
		hasOne := false
		for at := 0; at < rowBytes; at += len(one) {
			element := data[at : at+len(one)]
			if bytes.Equal(element, one) {
				hasOne = true
			} else if !bytes.Equal(element, zero[:len(one)]) || rule == layout.AllOnes || rule == layout.FirstOne && at == 0 {
				return false
			}
		}
		if !hasOne {
			return false
		}
	}
	return true
}
