package layout

import (
	"github.com/ortlane/ortlane/runtime/tensor"
)

// step is one axis of a strided copy, in units of the slices copied.
type step struct{ count, dstStride, srcStride int }

// copyRegion copies a box of the given shape from src to dst. The box starts at
// 0 on every axis but rowAxis, where it starts at dstRow and srcRow.
func copyRegion(dst, src tensor.Tensor, region []int, rowAxis, dstRow, srcRow int) {
	if dst.Len() == 0 || src.Len() == 0 {
		return
	}
	unit := max(dst.Type().Bits()/8, 1)
	var stack [stackRank]step
	steps := stack[:0] // innermost first
	run, dstStride, srcStride, dstAt, srcAt := unit, unit, unit, 0, 0
	for axis := len(region) - 1; axis >= 0; axis-- {
		if axis == rowAxis {
			dstAt, srcAt = dstRow*dstStride, srcRow*srcStride
		}
		if len(steps) == 0 && run == dstStride && run == srcStride {
			run *= region[axis] // The box is still one block on both sides.
		} else {
			steps = append(steps, step{region[axis], dstStride, srcStride})
		}
		dstStride *= dst.Dim(axis)
		srcStride *= src.Dim(axis)
	}
	if dst.Type() == tensor.String {
		copySteps(Strings(dst)[dstAt:], Strings(src)[srcAt:], steps, run)
		return
	}
	copySteps(dst.Bytes()[dstAt:], src.Bytes()[srcAt:], steps, run)
}

func copySteps[E byte | string](dst, src []E, steps []step, run int) {
	if len(steps) == 0 {
		copy(dst[:run], src[:run])
		return
	}
	outer := steps[len(steps)-1]
	for i := range outer.count {
		copySteps(dst[i*outer.dstStride:], src[i*outer.srcStride:], steps[:len(steps)-1], run)
	}
}
