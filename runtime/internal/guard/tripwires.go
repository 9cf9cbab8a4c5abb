package guard

import (
	"math"
	"runtime"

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
	case (op == "Cast" || op == "CastLike") && isFloat(x.typ): // out of range
		low, high := evenCastRange(b.out(0).typ)
		if low == high {
			return
		}
		value := b.cast(b.Inputs[0], tensor.Float32)
		within := b.op("And", b.op("Greater", value, scalar(b, low)), b.op("Less", value, scalar(b, high)))
		ordinary = b.op("Not", b.anyOf(b.op("Not", within)))
	default:
		return
	}
	b.failIf(b.op("Not", ordinary), causeTripped)
}

// evenCastRange returns the open range of floats that all paths cast to a type alike, or zeros if they always agree.
// On ARM, some paths saturate a narrow integer and others wrap it.
func evenCastRange(to tensor.Type) (low, high float32) {
	switch arm := runtime.GOARCH != "amd64"; {
	case to == tensor.Uint32, to == tensor.Uint64, arm && to == tensor.Int32:
		return math.MinInt32, math.MaxInt32
	case arm && (to == tensor.Int8 || to == tensor.Int16):
		limit := float32(int(1) << (8*to.ByteSize(1) - 1))
		return -limit - 1, limit
	case arm && (to == tensor.Uint8 || to == tensor.Uint16):
		return -1, float32(int(1) << (8 * to.ByteSize(1)))
	}
	return 0, 0
}
