package guard

import (
	"math"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// fact is what is known of a value before any request.
type fact struct {
	typ   tensor.Type // Undefined if unknown
	maker string      // the operator that gives it
	// dims holds the least size of each axis while the value is not empty, or is nil.
	dims   []int
	never  numbers
	values []float64 // of a small constant

	absent      bool // an optional input that is left out, here or by a function's caller
	shapeVaries bool // from one request to another
	rankVaries  bool
	mayBeEmpty  bool
	// assumedFilled marks a value that is not empty only because a tripwire sees to that.
	assumedFilled bool
	watchedLater  bool // that tripwire follows its quantiser
}

var unknown = fact{shapeVaries: true, mayBeEmpty: true}

// numbers is a set of kinds of numbers.
type numbers uint8

const (
	zero numbers = 1 << iota
	minusOne
	lowest // of int32 or int64
	otherNegative

	negative = minusOne | lowest | otherNegative
)

func (n numbers) has(kinds numbers) bool { return n&kinds == kinds }

// either returns what holds of both a and b.
func either(a, b fact) fact {
	if a.absent || b.absent {
		return fact{absent: true}
	}
	f := fact{never: a.never & b.never, shapeVaries: a.shapeVaries || b.shapeVaries, rankVaries: a.rankVaries || b.rankVaries, mayBeEmpty: a.mayBeEmpty || b.mayBeEmpty, assumedFilled: a.assumedFilled || b.assumedFilled}
	if a.typ == b.typ {
		f.typ = a.typ
	}
	if a.maker == b.maker {
		f.maker = a.maker
	}
	if b.dims != nil && slices.Equal(a.dims, b.dims) {
		f.dims = a.dims
	}
	return f
}

// maxValues is the size up to which a constant's elements are read.
const maxValues = 1024

func constant(t *onnxfile.Tensor) fact {
	f := fact{typ: t.Type, dims: append([]int{}, t.Dims...), mayBeEmpty: slices.Contains(t.Dims, 0)}
	if count, err := tensor.Count(t.Dims); err != nil || count > maxValues {
		return f
	}
	value, _ := t.Value() // What cannot be read is none of these types.
	switch value.Type() {
	case tensor.Int64:
		return f.holding(elements[int64](value))
	case tensor.Int32:
		return f.holding(elements[int32](value))
	case tensor.Float32:
		return f.holding(elements[float32](value))
	}
	return f
}

func elements[T int64 | int32 | float32](t tensor.Tensor) []float64 {
	data, _ := tensor.Data[T](t)
	return widen(data)
}

func widen[T int64 | int32 | float32](data []T) []float64 {
	values := make([]float64, len(data))
	for i, v := range data {
		values[i] = float64(v)
	}
	return values
}

func (f fact) holding(values []float64) fact {
	f.values, f.never = values, zero|negative
	for _, v := range values {
		switch {
		case v == 0:
			f.never &^= zero
		case v == -1:
			f.never &^= minusOne
		case v == math.MinInt32 || v == math.MinInt64:
			f.never &^= lowest
		case v < 0:
			f.never &^= otherNegative
		}
	}
	return f
}

// constantOf returns the value of a Constant node.
func constantOf(n *onnxfile.Node) fact {
	if len(n.Attributes) != 1 || n.Attributes[0].Ref != "" {
		return unknown
	}
	switch a := n.Attributes[0]; {
	case a.Tensor != nil:
		return constant(a.Tensor)
	case a.Type == onnxfile.AttrInt:
		return fact{typ: tensor.Int64, dims: []int{}}.holding([]float64{float64(a.Int)})
	case a.Type == onnxfile.AttrInts:
		return fact{typ: tensor.Int64, dims: []int{len(a.Ints)}, mayBeEmpty: len(a.Ints) == 0}.holding(widen(a.Ints))
	case a.Type == onnxfile.AttrFloat:
		return fact{typ: tensor.Float32, dims: []int{}}
	case a.Type == onnxfile.AttrFloats:
		return fact{typ: tensor.Float32, dims: []int{len(a.Floats)}, mayBeEmpty: len(a.Floats) == 0}.holding(widen(a.Floats))
	}
	return unknown
}

func isFloat(t tensor.Type) bool {
	return t == tensor.Float32 || t == tensor.Float64 || t == tensor.Float16 || t == tensor.BFloat16
}

// attribute returns an attribute's integers, the given ones if it is absent, or nil if a function's caller sets it.
func (u *use) attribute(name string, absent ...float64) []float64 {
	switch a := u.node.Attribute(name); {
	case a == nil:
		return absent
	case a.Ref != "":
		return nil
	case a.Type == onnxfile.AttrInt:
		return []float64{float64(a.Int)}
	default:
		return widen(a.Ints)
	}
}

// operand returns the values of input i, or of the attribute that took its place in early opsets. They are nil if unknown.
func (u *use) operand(i int, attribute string, absent ...float64) []float64 {
	if u.given(i) {
		return u.in(i).values
	}
	return u.attribute(attribute, absent...)
}

func (u *use) given(i int) bool { return !u.in(i).absent }

var domains = strings.NewReplacer("ms.", "com.microsoft.", "ml.", "ai.onnx.ml.", "nchwc.", "com.microsoft.nchwc.")

// operatorsIn returns the names in a list, with their domains written out.
func operatorsIn(list string) []string { return strings.Fields(domains.Replace(list)) }

type operators map[string]bool

func setOf(list string) operators {
	set := operators{}
	for _, op := range operatorsIn(list) {
		set[op] = true
	}
	return set
}
