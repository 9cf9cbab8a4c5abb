package layout

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// ofItem returns the axes of each item of a sequence that has InItems set.
func (a Axes) ofItem() Axes { return Axes{Batch: a.Batch} }

// cutItems is [Cut] for such a sequence.
func cutItems(batch tensor.Tensor, axes Axes, start, rows int) (tensor.Tensor, error) {
	items, err := tensor.Sequence(batch)
	parts := make(tensor.List, len(items))
	for i := 0; err == nil && i < len(items); i++ {
		parts[i], err = Cut(items[i], axes.ofItem(), start, rows, 0)
	}
	if err != nil {
		return tensor.Tensor{}, err
	}
	return tensor.NewSequence(batch.Name(), parts...), nil
}

// joinItems is [Join] for such sequences.
func joinItems(parts tensor.List, axes Axes, rows int) (tensor.Tensor, error) {
	byItem := make([]tensor.List, parts[0].Len())
	for _, part := range parts {
		items, err := tensor.Sequence(part)
		if err != nil || len(items) != len(byItem) {
			return tensor.Tensor{}, fmt.Errorf("%v is no sequence of %d items", part, len(byItem))
		}
		for i, item := range items {
			byItem[i] = append(byItem[i], item)
		}
	}
	joined := make(tensor.List, len(byItem))
	for i, pieces := range byItem {
		var err error
		if joined[i], err = Join(pieces, axes.ofItem(), rows, 0); err != nil {
			return tensor.Tensor{}, err
		}
	}
	return tensor.NewSequence(parts[0].Name(), joined...), nil
}
