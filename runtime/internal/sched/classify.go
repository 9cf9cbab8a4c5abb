package sched

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxSharedBytes bounds the shared inputs that are compared to find company.
const maxSharedBytes = 1 << 20

// Classify measures r's inputs, which must match the model's signature, and finds the key of
// its group. Only requests of that group or its neighbours may join r's run, and none if whole is set.
func (r *Request) Classify(l *layout.Layout, whole bool) {
	r.Bytes = layout.Size(r.Inputs...)
	r.key, r.bucket = r.key[:0], 0
	r.Whole = whole || !l.Batched || !r.measure(l)
	r.NoRows = !r.Whole && r.Rows == 0
	r.Whole = r.Whole || r.NoRows // ORT shapes the outputs of empty inputs by rules of its own.
	switch {
	case r.Whole:
		r.measureWhole(l)
	case r.Length == 0:
	case l.MayPad(r.Length):
		r.bucket = 1 + (r.Length-1)/bucketWidth(l)
		r.key = appendBucket(r.key, r.bucket)
	default:
		r.key = appendBucket(r.key, -r.Length)
	}
}

func (r *Request) measureWhole(l *layout.Layout) {
	r.Rows, r.Length, r.size = 1, 0, 0
	for i, input := range slices.Backward(r.Inputs) {
		r.size += input.Len()
		if l.Batched && l.Inputs[i].Batch != layout.Shared && l.Inputs[i].Batch < input.Rank() {
			r.Rows = input.Dim(l.Inputs[i].Batch)
		}
	}
	r.size = max(r.size, 1)
	r.rowSize = max(r.size/max(r.Rows, 1), 1)
}

// measure sets Rows, Length, the size and the key. It returns false if r cannot share a run.
func (r *Request) measure(l *layout.Layout) bool {
	for _, tie := range l.Ties {
		if a, b := tie[0], tie[1]; r.Inputs[a.Input].Dim(a.Axis) != r.Inputs[b.Input].Dim(b.Axis) {
			return false
		}
	}
	rows, length, size := -1, 0, 0
	if l.Padded {
		length = r.commonLength(l)
		r.key = append(r.key, byte(min(length, 1)))
	}
	for i := range r.Inputs {
		input, axes := &r.Inputs[i], l.Inputs[i]
		if input.Type() == tensor.Undefined {
			continue
		}
		if !layout.Divisible(input.Type()) || axes.Batch >= input.Rank() {
			return false
		}
		r.key = append(r.key, byte(input.Rank()))
		for axis := range input.Rank() {
			dim, agrees := input.Dim(axis), true
			switch {
			case axis == axes.Batch:
				agrees, rows = rows < 0 || rows == dim, dim
			case length == 0 || !axes.Pads(axis):
				r.key = binary.AppendUvarint(r.key, uint64(dim))
			}
			if !agrees {
				return false
			}
		}
		switch {
		case axes.Batch != layout.Shared:
			size += input.Len()
		case axes.Pad != 0 || layout.Size(*input) > maxSharedBytes:
			return false
		default:
			r.key = appendValue(r.key, *input)
		}
	}
	r.Rows, r.Length, r.size = rows, length, max(size, rows)
	r.rowSize = r.size
	if rows > 1 {
		r.rowSize /= rows
	}
	return rows >= 0
}

// commonLength returns the size of r's padded axes. If they differ it returns 0, and r is
// grouped as on a model that is not padded.
func (r *Request) commonLength(l *layout.Layout) int {
	length := -1
	for i, axes := range l.Inputs {
		for pad := axes.Pad; pad != 0; pad &= pad - 1 {
			dim := r.Inputs[i].Dim(bits.TrailingZeros64(pad))
			if length >= 0 && dim != length {
				return 0
			}
			length = dim
		}
	}
	return max(length, 0)
}

func appendValue(key []byte, t tensor.Tensor) []byte {
	for _, text := range layout.Strings(t) {
		key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
	}
	return append(key, t.Bytes()...)
}
