package sched

import (
	"bytes"
	"encoding/binary"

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
		if l.Padded && r.Length >= l.MinPadLength && r.masksAllowPadding(l) {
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
	rows, length := -1, -1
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
			case axes.Pads(axis):
				agrees, length = dim > 0 && (length < 0 || length == dim), dim
			default:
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
	r.Rows, r.Length = rows, max(length, 0)
	return rows >= 0
}

func appendValue(key []byte, t tensor.Tensor) []byte {
	for _, text := range form.Strings(t) {
		key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
	}
	return append(key, t.Bytes()...)
}

func (r *Request) masksAllowPadding(l *layout.Layout) bool {
	for _, i := range l.Masks {
		if !isMask(r.Inputs[i], l.Inputs[i].Batch) {
			return false
		}
	}
	return true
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

// isMask reports whether t is rows of zeros and ones, with a one in each row.
func isMask(t tensor.Tensor, batchAxis int) bool {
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
			} else if !bytes.Equal(element, zero[:len(one)]) {
				return false
			}
		}
		if !hasOne {
			return false
		}
	}
	return true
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
