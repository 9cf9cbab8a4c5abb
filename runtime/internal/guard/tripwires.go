package guard

import (
	"math"

	"github.com/ortlane/ortlane/runtime/internal/quantize"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// watchForEmptyOutputs keeps true what the main graph assumes of the node's outputs.
func (b *builder) watchForEmptyOutputs() {
	for i := range b.Outputs {
		if b.out(i).assumedFilled {
			b.checkOutput(i, b.isEmpty, causeTripped)
		}
	}
}

// watchForSpecialValues stops a run on the values for which a kernel's paths disagree. Which path a
// row takes depends on the size of its batch and on its address. A false alarm costs only time.
func (b *builder) watchForSpecialValues() {
	x := b.in(0)
	if len(b.Inputs) == 0 || x.typ != tensor.Undefined && !isFloat(x.typ) || x.maker == "DequantizeLinear" || quantize.Made(b.node) {
		return
	}
	var ordinary string
	switch op := b.node.Operator(); {
	case op == "ReduceMax", op == "ReduceMin", op == "Hardmax": // NaN
		sum := b.reduce("ReduceSum", b.cast(b.Inputs[0], tensor.Float32))
		ordinary = b.op("Greater", b.op("Abs", sum), scalar[float32](b, -1))
	case (op == "Cast" || op == "CastLike") && isFloat(x.typ) && (b.out(0).typ == tensor.Uint32 || b.out(0).typ == tensor.Uint64): // out of range
		small := b.op("Less", b.op("Abs", b.cast(b.Inputs[0], tensor.Float32)), scalar[float32](b, math.MaxInt32))
		ordinary = b.op("Not", b.anyOf(b.op("Not", small)))
	default:
		return
	}
	b.failIf(b.op("Not", ordinary), causeTripped)
}
