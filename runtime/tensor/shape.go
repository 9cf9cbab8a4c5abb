package tensor

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// maxElements leaves room to count the bits of the widest type in an int.
const maxElements = math.MaxInt >> 8

// Count returns the number of elements in a shape: 1 for a scalar. It is an
// error if a dimension is negative or the product overflows.
func Count(shape []int) (int, error) {
	count, ok := countElements(shape)
	if !ok {
		return 0, shapeError(append([]int(nil), shape...))
	}
	return count, nil
}

// countElements bounds the other dimensions of an empty shape too, since strides multiply them.
func countElements(shape []int) (int, bool) {
	product, empty := uint(1), false
	for _, dim := range shape {
		high, low := bits.Mul(product, uint(max(dim, 1)))
		if dim < 0 || high != 0 || low > maxElements {
			return 0, false
		}
		product, empty = low, empty || dim == 0
	}
	if empty {
		return 0, true
	}
	return int(product), true
}

func shapeError(shape []int) error {
	if slices.Min(shape) < 0 {
		return fmt.Errorf("shape %v has a negative dimension; give every axis its real size", shape)
	}
	return fmt.Errorf("shape %v has too many elements to count", shape)
}

// Spec describes an input or output of a model.
type Spec struct {
	Name  string
	Type  Type
	Shape []int    // -1 for a dynamic axis
	Axes  []string // a name for each axis; "" where the model gives none

	// AnyRank is set where the model declares no shape; Shape and Axes are then empty.
	AnyRank bool
	// Optional marks an input that may be left out, because it has an optional type
	// or overrides an initializer, and an output that may be [None].
	Optional bool
	// Elem describes a sequence's items or a map's values, and Key a map's keys.
	Elem *Spec
	Key  Type
}

// Clone returns a deep copy of s.
func (s Spec) Clone() Spec {
	s.Shape, s.Axes = slices.Clone(s.Shape), slices.Clone(s.Axes)
	if s.Elem != nil {
		elem := s.Elem.Clone()
		s.Elem = &elem
	}
	return s
}

// String describes s, such as `"input_ids" int64[batch_size sequence_length]`.
// A dynamic axis without a name is "?".
func (s Spec) String() string {
	if s.Optional {
		return fmt.Sprintf("%q optional %s", s.Name, s.describe())
	}
	return fmt.Sprintf("%q %s", s.Name, s.describe())
}

func (s Spec) describe() string {
	switch {
	case s.Type == SequenceType && s.Elem != nil:
		return "sequence of " + s.Elem.describe()
	case s.Type == MapType && s.Elem != nil:
		return fmt.Sprintf("map from %v to %v", s.Key, s.Elem.Type)
	case s.AnyRank:
		return s.Type.String() + "[...]"
	}
	axes := make([]string, len(s.Shape))
	for i, dim := range s.Shape {
		switch {
		case dim >= 0:
			axes[i] = strconv.Itoa(dim)
		case i < len(s.Axes) && s.Axes[i] != "":
			axes[i] = s.Axes[i]
		default:
			axes[i] = "?"
		}
	}
	return fmt.Sprintf("%v[%s]", s.Type, strings.Join(axes, " "))
}
