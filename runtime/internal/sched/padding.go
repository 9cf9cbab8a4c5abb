package sched

import (
	"bytes"
	"math"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// The proof of padding assumes something of a request's elements. They are read only once the
// request is about to be padded, so that callers who send equal lengths pay nothing.

// maxPaddedFloat is the greatest float16. The proof takes no sum or product of inputs to overflow.
const maxPaddedFloat = 65504

// MayBePadded reports whether the elements of a held request are as the proof of padding assumes.
func (r *Request) MayBePadded(l *layout.Layout) bool {
	for _, i := range l.Masks {
		if !isMask(r.Inputs[i], l.Inputs[i].Batch, l.Mask) {
			return false
		}
	}
	return !slices.ContainsFunc(r.Inputs, hasExtremes)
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

// unpaddedKey returns the key of the requests that are like r, and keep their length.
func (r *Request) unpaddedKey() []byte {
	if r.bucket == 0 {
		return bytes.Clone(r.key)
	}
	return appendBucket(bytes.Clone(r.key[:len(r.key)-bucketBytes]), -r.Length)
}

// fitsUnpadded reports whether r joins l as it would on a model that is not padded.
func (s *Seat) fitsUnpadded(l *load, r *Request) bool {
	return s.queue.Layout.Unasked && !l.padded && r.Length == l.length && l.rows+r.Rows <= l.maxRows
}

// exceedsPositions reports whether g has all the positions that a run may have.
func (s *Seat) exceedsPositions(g *group) bool {
	length := g.head.Length
	return length > 0 && g.positions+length > s.limits.Positions && (!s.queue.Layout.Unasked || g.positions != g.rows*length)
}
