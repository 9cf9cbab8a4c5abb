package layout

import (
	"bytes"
	"math"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// The proof of padding assumes something of a request's elements. They are read only once the
// request is about to be padded or trimmed, so that callers who send equal lengths pay nothing.

// maxPaddedFloat is the greatest float16. The proof takes no sum or product of inputs to overflow.
const maxPaddedFloat = 65504

// MayBePadded reports whether the elements of inputs are as the proof of padding assumes.
func (l *Layout) MayBePadded(inputs tensor.List) bool {
	for _, i := range l.Masks {
		m, ok := maskOf(inputs[i], l.Inputs[i].Batch)
		if !ok {
			return false
		}
		for row := range m.rows {
			if !m.follows(l.Mask, row, m.length) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(inputs, hasExtremes)
}

// TrimmedLengths returns the length to which each row may be cut without changing its answer, on a layout
// that [Layout.Trims]. It returns nil unless that saves more than least positions. The inputs
// must agree on their rows and length.
//
// A row loses only the end that its mask turns off, and only if what remains may be padded to its
// present length: that is what has been proved.
func (l *Layout) TrimmedLengths(inputs tensor.List, least int) []int {
	m, ok := maskOf(inputs[l.Masks[0]], l.Inputs[l.Masks[0]].Batch)
	if !ok || !l.MayPad(m.length) {
		return nil
	}
	var lengths []int
	saved := 0
	for row := range m.rows {
		kept := max(m.end(row), l.MinPadLength)
		if kept == m.length || !m.follows(l.Mask, row, kept) {
			continue
		}
		if lengths == nil {
			lengths = slices.Repeat([]int{m.length}, m.rows)
		}
		lengths[row], saved = kept, saved+m.length-kept
	}
	if saved <= least || slices.ContainsFunc(inputs, hasExtremes) {
		return nil
	}
	return lengths
}

// hasExtremes reports whether t holds a NaN, an infinity or a float above maxPaddedFloat in size.
func hasExtremes(t tensor.Tensor) bool {
	return AnyFloat(t, func(v float64) bool { return math.IsNaN(v) || math.Abs(v) > maxPaddedFloat })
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

// mask is a matrix whose rows lie one after another.
type mask struct {
	data, one    []byte
	rows, length int
}

func maskOf(t tensor.Tensor, batchAxis int) (mask, bool) {
	one, known := ones[t.Type()]
	if !known || t.Len() == 0 || batchAxis != 0 && t.Dim(batchAxis) != 1 || t.Rank() != 2 {
		return mask{}, false
	}
	return mask{t.Bytes(), one, t.Dim(batchAxis), t.Len() / t.Dim(batchAxis)}, true
}

func (m *mask) at(row, position int) []byte {
	return m.data[(row*m.length+position)*len(m.one):][:len(m.one)]
}

func (m *mask) isZero(row, position int) bool {
	var zero [8]byte
	return bytes.Equal(m.at(row, position), zero[:len(m.one)])
}

// end returns the position from which a row has only zeros.
func (m *mask) end(row int) int {
	end := m.length
	for end > 0 && m.isZero(row, end-1) {
		end--
	}
	return end
}

// follows reports whether a row, up to length, is zeros and ones, with ones where the rule wants them.
func (m *mask) follows(rule MaskRule, row, length int) bool {
	hasOne := false
	for position := range length {
		if bytes.Equal(m.at(row, position), m.one) {
			hasOne = true
		} else if !m.isZero(row, position) || rule == AllOnes || rule == FirstOne && position == 0 {
			return false
		}
	}
	return hasOne
}
