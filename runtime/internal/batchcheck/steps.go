package batchcheck

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/proof"
	"github.com/ortlane/ortlane/runtime/internal/decoder"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// CheckSteps returns nil if the graph, or under [On] the user, lets a decoder's steps of one token share runs.
func CheckSteps(q Question, d *decoder.Decoder) error {
	if err := q.validate(); err != nil {
		return err
	}
	switch {
	case q.Mode == Off:
		return errors.New("batching is turned off")
	case d.Mask == tensor.Undefined:
		return fmt.Errorf("the decoder has no %q, so caches of unequal length cannot share a run; export it with one", decoder.Mask)
	case q.NoPadding && !d.InPlace:
		return errors.New("the decoder's caches would be padded, which NoPadding or int8 on ARM forbids; export it with GroupQueryAttention")
	case q.Mode == On:
		return nil
	}
	m := q.model()
	m.Inputs, m.Outputs = nil, []tensor.Spec{{Name: decoder.Logits, Type: tensor.Float32}}
	var pasts []int
	for _, t := range d.Cache {
		pasts = append(pasts, len(m.Inputs))
		m.Inputs = append(m.Inputs, tensor.Spec{Name: t.Past, Type: t.Type, Shape: []int{-1, t.Heads, -1, t.Width}})
		m.Outputs = append(m.Outputs, tensor.Spec{Name: t.Present, Type: t.Type})
	}
	mask := len(m.Inputs)
	m.Inputs = append(m.Inputs, tensor.Spec{Name: decoder.Mask, Type: d.Mask, Shape: []int{-1, -1}},
		tensor.Spec{Name: decoder.IDs, Type: d.IDs, Shape: []int{-1, 1}})
	if d.Positions != tensor.Undefined {
		m.Inputs = append(m.Inputs, tensor.Spec{Name: decoder.Positions, Type: d.Positions, Shape: []int{-1, 1}})
	}
	if at := slices.IndexFunc(q.Inputs, func(s tensor.Spec) bool { return !s.Optional && len(s.Shape) > 0 && s.Shape[0] >= 0 }); at >= 0 {
		return fmt.Errorf("input %v has a fixed number of rows; export the model with a dynamic batch axis", q.Inputs[at])
	}
	return proof.ProveSteps(m, pasts, mask, d.InPlace)
}
