package guard

import (
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// concatFromSequence is [concatenation] for the items of a sequence.
func concatFromSequence(b *builder) {
	if !b.given(0) {
		return
	}
	sequence := b.Inputs[0]
	sizes, ranks := b.measureItems(sequence)
	ranks = b.cast(ranks, tensor.Float32)
	one := b.failIf(b.op("Less", b.reduce("ReduceMin", ranks), b.reduce("ReduceMax", ranks)), causeRank)
	// A barrier for a sequence: add an item that waits for the check, and take it away again.
	item := b.op("SequenceAt", sequence, b.cast(b.op("Not", one), tensor.Int64))
	b.Inputs[0] = b.op("SequenceErase", b.op("SequenceInsert", sequence, item))
	b.checkOutput(0, func(y string) string {
		return b.cast(b.op("Sub", b.size(y), b.reduce("ReduceSum", sizes)), tensor.Bool)
	}, causeEmpty)
}

// measureItems gives the size and the rank of each item of a sequence.
func (b *builder) measureItems(sequence string) (sizes, ranks string) {
	outside, index, more := b.Before, b.newName(), b.newName()
	b.Before = nil
	item := b.op("SequenceAt", sequence, index)
	body := &onnxfile.Graph{
		Name:    b.newName(),
		Inputs:  []tensor.Spec{{Name: index, Type: tensor.Int64}, {Name: more, Type: tensor.Bool}},
		Outputs: []tensor.Spec{{Name: b.op("Identity", more), Type: tensor.Bool}, {Name: b.size(item), Type: tensor.Int64}, {Name: b.rank(item), Type: tensor.Int64}},
	}
	body.Nodes, b.Before = b.Before, outside
	loop := b.add("Loop", []string{b.op("SequenceLength", sequence), scalar(b, true)}, &onnxfile.Attribute{Name: "body", Type: onnxfile.AttrGraph, Graph: body})
	loop.Outputs = append(loop.Outputs, b.newName())
	return loop.Outputs[0], loop.Outputs[1]
}
