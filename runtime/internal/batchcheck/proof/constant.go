package proof

import (
	"cmp"
	"math"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxWholeFloat is the greatest float32 below which every whole number is one too.
const maxWholeFloat = 1 << 24

// constant describes an initializer or an attribute's tensor.
func (p *prover) constant(t *onnxfile.Tensor) *value {
	v := &value{typ: t.Type, axes: fixedAxes(t.Dims), facts: &facts{unread: t}, origin: &origin{}, cornerOf: t}
	if _, small := smallShape(v.axes); small {
		if data, err := p.read(t); err == nil {
			v.terms = termsOf(data)
		}
	}
	return v
}

// literal describes a constant that is at hand.
func literal(t tensor.Tensor) *value {
	v := &value{typ: t.Type(), axes: fixedAxes(t.Shape()), facts: known(uniform(boundsOf(t)))}
	if _, small := smallShape(v.axes); small {
		v.terms = termsOf(t)
	}
	return v
}

func fixedAxes(dims []int) []axis {
	axes := make([]axis, len(dims))
	for i, n := range dims {
		axes[i] = axisOf(number(max(n, 0)))
	}
	return axes
}

func (p *prover) read(t *onnxfile.Tensor) (tensor.Tensor, error) {
	if p.Constant == nil || t.Storage != onnxfile.External {
		return t.Value()
	}
	return p.Constant(t)
}

func (p *prover) bounds(t *onnxfile.Tensor) span.Span {
	data, err := p.read(t)
	if err != nil {
		return span.Anything
	}
	return boundsOf(data)
}

// triangles returns the cells of a constant whose last two axes are padded, the last in the given slot.
func (p *prover) triangles(t *onnxfile.Tensor, lastSlot int) cells {
	parts, seen := p.tables[t]
	if !seen {
		parts = p.readTriangles(t)
		p.tables[t] = parts
	}
	return p.ordered(lastSlot, parts[0], parts[1], parts[2])
}

// readTriangles bounds the elements left of the diagonal, on it, and right of it.
func (p *prover) readTriangles(t *onnxfile.Tensor) [3]span.Span {
	height, width := t.Dims[len(t.Dims)-2], t.Dims[len(t.Dims)-1]
	var lo, hi [3]float64
	for part := range lo {
		lo[part], hi[part] = math.Inf(1), math.Inf(-1)
	}
	var row, column int
	data, err := p.read(t)
	if err != nil || !eachNumber(data, func(f float64) {
		if part := 1 + cmp.Compare(column, row); f != lo[part] {
			lo[part], hi[part] = min(lo[part], f), max(hi[part], f)
		}
		column++
		if column == width {
			row, column = (row+1)%height, 0
		}
	}) {
		return [3]span.Span{span.Anything, span.Anything, span.Anything}
	}
	return [3]span.Span{span.Between(lo[0], hi[0]), span.Between(lo[1], hi[1]), span.Between(lo[2], hi[2])}
}

// termsOf returns the whole numbers of t, with unknown for the others.
func termsOf(t tensor.Tensor) []size {
	terms := make([]size, 0, t.Len())
	if ints, err := tensor.Data[int64](t); err == nil {
		for _, n := range ints {
			terms = append(terms, number(n))
		}
		return terms
	}
	numeric := eachNumber(t, func(f float64) {
		if f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
			terms = append(terms, number(int64(f)))
		} else {
			terms = append(terms, unknown)
		}
	})
	if !numeric {
		return nil
	}
	return terms
}

func boundsOf(t tensor.Tensor) span.Span {
	lo, hi := math.Inf(1), math.Inf(-1)
	if !eachNumber(t, func(f float64) { lo, hi = min(lo, f), max(hi, f) }) {
		return span.Anything
	}
	if t.Len() == 0 {
		return span.Exactly(0)
	}
	return span.Between(lo, hi)
}

// eachNumber calls f with t's elements, and reports whether it knows their type.
func eachNumber(t tensor.Tensor, f func(float64)) bool {
	return eachAs(t, f, widen[float32]) || eachAs(t, f, widen[float64]) ||
		eachAs(t, f, widen[int64]) || eachAs(t, f, widen[int32]) ||
		eachAs(t, f, widen[int8]) || eachAs(t, f, widen[uint8]) ||
		eachAs(t, f, func(h tensor.F16) float64 { return float64(h.Float32()) }) ||
		eachAs(t, f, func(b bool) float64 { return float64(truth(b).factor) })
}

func widen[T float32 | float64 | int64 | int32 | int8 | uint8](n T) float64 { return float64(n) }

func eachAs[T tensor.Element](t tensor.Tensor, f func(float64), convert func(T) float64) bool {
	if t.Type() != tensor.TypeOf[T]() {
		return false
	}
	data, err := tensor.Data[T](t)
	for _, element := range data {
		f(convert(element))
	}
	return err == nil
}
