package sched

import (
	"encoding/binary"
	"math/bits"

	"github.com/ortlane/ortlane/internal/form"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	// maxSharedBytes bounds the shared inputs that are compared to find company.
	maxSharedBytes = 1 << 20
	// stringBytes is what a string costs besides its text.
	stringBytes = 16
)

// Classify measures r's inputs, which must match the model's signature, and
// finds the key of its group. Only requests of that group or its neighbours may join r's run.
func (r *Request) Classify(l *layout.Layout) {
	r.Bytes = 0
	for i := range r.Inputs {
		r.Bytes += SizeAt(&r.Inputs[i])
	}
	r.key, r.bucket = r.key[:0], 0
	if r.Whole = !l.Batched || !r.measure(l); r.Whole {
		r.Rows, r.Length = 1, 0
		return
	}
	if r.Length > 0 {
		if l.MayPad(r.Length) {
			r.bucket = 1 + (r.Length-1)/bucketWidth(l)
			r.key = appendBucket(r.key, r.bucket)
		} else {
			r.key = appendBucket(r.key, -r.Length)
		}
	}
}

// measure sets Rows, Length and the key. It returns false if r cannot share a run.
func (r *Request) measure(l *layout.Layout) bool {
	for _, tie := range l.Ties {
		if a, b := tie[0], tie[1]; r.Inputs[a.Input].Dim(a.Axis) != r.Inputs[b.Input].Dim(b.Axis) {
			return false
		}
	}
	rows, length := -1, 0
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
		if axes.Batch == layout.Shared {
			if axes.Pad != 0 || Size(*input) > maxSharedBytes {
				return false
			}
			r.key = appendValue(r.key, *input)
		}
	}
	r.Rows, r.Length = rows, length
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
	for _, text := range form.Strings(t) {
		key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
	}
	return append(key, t.Bytes()...)
}

// Size returns the bytes that t's elements take in memory.
func Size(t tensor.Tensor) int { return SizeAt(&t) }

// SizeAt is [Size] without the copy.
func SizeAt(t *tensor.Tensor) int {
	if size := len(form.Bytes(t)); size > 0 {
		return size
	}
	return indirectSize(*t)
}

func indirectSize(t tensor.Tensor) (size int) {
	switch t.Type() {
	case tensor.String:
		for _, text := range form.Strings(t) {
			size += stringBytes + len(text)
		}
	case tensor.SequenceType:
		items, _ := tensor.Sequence(t)
		for _, item := range items {
			size += Size(item)
		}
	case tensor.MapType:
		keys, values, _ := tensor.Entries(t)
		size = Size(keys) + Size(values)
	}
	return size
}
