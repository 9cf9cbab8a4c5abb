// Package layout says where a model's rows and padding lie, joins the tensors
// of several requests into one, and cuts each request's part out again.
package layout

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Shared is the batch axis of a tensor that is the same for all rows of a run.
const Shared = -1

// Axes locates the rows and the padding of one input or output.
type Axes struct {
	Batch int    // the axis of the rows, or Shared
	Pad   uint64 // bit i is set if axis i has the padded length
	// InItems says that each item of a sequence has the rows. Otherwise each item is a row.
	InItems bool
}

// Pads reports whether axis has the padded length.
func (a Axes) Pads(axis int) bool { return axis < 64 && a.Pad>>axis&1 != 0 }

// Contiguous reports whether each request's part of a batch is one block of memory.
func (a Axes) Contiguous() bool { return a == Axes{} }

// Resize appends to dst the shape that t would have with these rows and this
// length. A length of 0 leaves the padded axes as they are.
func (a Axes) Resize(dst []int, t tensor.Tensor, rows, length int) []int {
	first := len(dst)
	dst = t.AppendShape(dst)
	for axis := range dst[first:] {
		switch {
		case axis == a.Batch:
			dst[first+axis] = rows
		case length > 0 && a.Pads(axis):
			dst[first+axis] = length
		}
	}
	return dst
}

// Holds reports whether t has these rows and, unless it is 0, this length.
func (a Axes) Holds(t tensor.Tensor, rows, length int) bool {
	if a.InItems {
		items, err := tensor.Sequence(t)
		return err == nil && !slices.ContainsFunc(items, func(item tensor.Tensor) bool { return !a.ofItem().Holds(item, rows, length) })
	}
	if t.Type() == tensor.SequenceType && a.Batch == 0 {
		return t.Len() == rows
	}
	if a.Batch != Shared && (t.Dim(a.Batch) != rows || !Divisible(t.Type())) {
		return false
	}
	for axis := 0; length > 0 && a.Pad>>axis != 0; axis++ {
		if a.Pads(axis) && (t.Dim(axis) != length || !Divisible(t.Type())) {
			return false
		}
	}
	return true
}

// Divisible reports whether tensors of a type can be cut between any two elements.
func Divisible(typ tensor.Type) bool { return typ == tensor.String || typ.Bits() >= 8 }

// InputAxis is one axis of one input, by their numbers.
type InputAxis struct{ Input, Axis int }

// Tie is two axes that must have the same size.
type Tie [2]InputAxis

// MaskRule says where each row of a mask must have ones. Each asks more than the one before.
type MaskRule int

// The rules.
const (
	SomeOne  MaskRule = iota // for attention to all keys
	FirstOne                 // for causal attention
	AllOnes                  // for attention within a window
)

// Layout says how the requests of one model may share a run.
type Layout struct {
	Batched, Padded bool
	Inputs, Outputs []Axes // in the order of the specs

	// FixedRows, if above 0, is the only number of rows that the model takes. Short
	// batches are filled with copies of their first row.
	FixedRows int
	// Ties must hold in a request for it to share a run, or to be split.
	Ties []Tie
	// Masks lists the inputs that must hold only 0 and 1, as Mask says, for a request to be
	// padded. A softmax over a query that sees no 1 would spread into the padding.
	Masks []int
	Mask  MaskRule
	// MinPadLength is the length below which a request is never padded.
	MinPadLength int
	// MaxPadLength, if above 0, is the greatest length that any request is padded to.
	MaxPadLength int
	// Trims says that no output has the length, and that padding is harmless whatever the inputs but the
	// mask hold in it. The padding that a caller has added may then be cut off.
	Trims bool
	// WantsFullRuns says that a short run costs a wait or filler rows, and so more than some padding does.
	WantsFullRuns bool
}

// MayPad reports whether a request of this length may share a run with other lengths.
func (l *Layout) MayPad(length int) bool {
	return length >= l.MinPadLength && (l.MaxPadLength == 0 || length <= l.MaxPadLength)
}

// ReadsValues reports whether a request's company depends on its elements, and not only on its shapes.
func (l *Layout) ReadsValues() bool {
	return l.Batched && slices.ContainsFunc(l.Inputs, func(a Axes) bool { return a.Batch == Shared })
}
