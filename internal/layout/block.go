package layout

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// stackRank is the rank up to which shapes stay on the stack.
const stackRank = 8

// Place copies all of part into batch, from row start on. Padding is left as it is.
func Place(batch, part tensor.Tensor, axes Axes, start int) {
	var region [stackRank]int
	copyRegion(batch, part, part.AppendShape(region[:0]), axes.Batch, start, 0)
}

// Take fills all of part from batch, from row start on.
func Take(part, batch tensor.Tensor, axes Axes, start int) {
	var region [stackRank]int
	copyRegion(part, batch, part.AppendShape(region[:0]), axes.Batch, 0, start)
}

// Fill overwrites the rows of batch from start on with its first row.
func Fill(batch tensor.Tensor, axes Axes, start int) {
	if axes.Batch == Shared {
		return
	}
	var dims [stackRank]int
	region := axes.Resize(dims[:0], batch, 1, 0)
	for row := start; row < batch.Dim(axes.Batch); row++ {
		copyRegion(batch, batch, region, axes.Batch, row, 0)
	}
}

// Clear sets t's elements to zero.
func Clear(t tensor.Tensor) {
	clear(t.Bytes())
	clear(Strings(t))
}

// Copy copies the elements of src to dst, which has the same type and shape.
func Copy(dst, src tensor.Tensor) {
	copy(dst.Bytes(), src.Bytes())
	copy(Strings(dst), Strings(src))
}

// SameShape reports whether a and b have equal dimensions.
func SameShape(a, b tensor.Tensor) bool {
	var dimsA, dimsB [stackRank]int
	return slices.Equal(a.AppendShape(dimsA[:0]), b.AppendShape(dimsB[:0]))
}

// Join returns a batch of the given rows and length that holds parts one after
// another, padded with zeros and filled up with its first row. A length of 0 pads nothing.
func Join(parts tensor.List, axes Axes, rows, length int) (tensor.Tensor, error) {
	if axes.InItems {
		return joinItems(parts, axes, rows)
	}
	first := parts[0]
	if axes.Batch == Shared {
		parts = parts[:1]
		if axes.Pad == 0 || length == 0 {
			return first, nil
		}
	}
	if first.Type() == tensor.SequenceType {
		return joinSequences(parts)
	}
	batch := tensor.Zeros(first.Name(), first.Type(), axes.Resize(nil, first, rows, length)...)
	if err := batch.Err(); err != nil {
		return tensor.Tensor{}, err
	}
	start := 0
	for _, part := range parts {
		if !fits(batch, part, axes, start) {
			return tensor.Tensor{}, fmt.Errorf("%v does not fit into %v at row %d", part, batch, start)
		}
		Place(batch, part, axes, start)
		start += part.Dim(axes.Batch)
	}
	Fill(batch, axes, start)
	return batch, nil
}

func joinSequences(parts tensor.List) (tensor.Tensor, error) {
	var all tensor.List
	for _, part := range parts {
		items, err := tensor.Sequence(part)
		if err != nil {
			return tensor.Tensor{}, err
		}
		all = append(all, items...)
	}
	joined := tensor.NewSequence(parts[0].Name(), all...)
	return joined, joined.Err()
}

// Cut returns a copy of some rows of batch, cut back to length unless that is 0.
func Cut(batch tensor.Tensor, axes Axes, start, rows, length int) (tensor.Tensor, error) {
	if axes.InItems {
		return cutItems(batch, axes, start, rows)
	}
	if axes.Batch == Shared && (axes.Pad == 0 || length == 0) {
		return batch.Clone(), nil
	}
	if batch.Type() == tensor.SequenceType {
		items, err := tensor.Sequence(batch)
		if err != nil || start+rows > len(items) {
			return tensor.Tensor{}, fmt.Errorf("%v has no rows %d to %d", batch, start, start+rows)
		}
		return tensor.NewSequence(batch.Name(), items[start:start+rows].Clone()...), nil
	}
	var dims [stackRank]int
	part := tensor.Zeros(batch.Name(), batch.Type(), axes.Resize(dims[:0], batch, rows, length)...)
	if part.Err() != nil || !fits(batch, part, axes, start) {
		return tensor.Tensor{}, fmt.Errorf("%v has no rows %d to %d of length %d", batch, start, start+rows, length)
	}
	Take(part, batch, axes, start)
	return part, nil
}

// View returns some rows of t's first axis, over the same memory. t's type must be [Divisible].
func View(t tensor.Tensor, start, rows int) tensor.Tensor {
	var dims [stackRank]int
	shape := Axes{}.Resize(dims[:0], t, rows, 0)
	perRow := t.Len() / t.Dim(0)
	if t.Type() == tensor.String {
		return tensor.New(t.Name(), Strings(t)[start*perRow:(start+rows)*perRow], shape...)
	}
	perRow = t.Type().ByteSize(perRow)
	return tensor.FromBytes(t.Name(), t.Type(), t.Bytes()[start*perRow:(start+rows)*perRow], shape...)
}

// fits reports whether part lies within batch from row start on.
func fits(batch, part tensor.Tensor, axes Axes, start int) bool {
	if part.Type() != batch.Type() || !Divisible(part.Type()) || part.Rank() != batch.Rank() || axes.Batch >= part.Rank() {
		return false
	}
	for axis := range part.Rank() {
		spare := batch.Dim(axis) - part.Dim(axis)
		if axis == axes.Batch {
			spare -= start
		}
		if spare < 0 || spare > 0 && axis != axes.Batch && !axes.Pads(axis) {
			return false
		}
	}
	return true
}
