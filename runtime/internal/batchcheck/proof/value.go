package proof

import (
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxTerms is the most elements of which a value's contents are followed.
const maxTerms = 64

type kind int

const (
	plain    kind = iota // a tensor of known rank
	opaque               // anything that does not vary
	sequence             // a known number of tensors
	rowMaps              // one map for each index of axes[0]
	tokens               // strings, filled up to the longest row of the run with filler
)

// value describes a value of the graph. It is not changed once its node has ended.
type value struct {
	kind kind
	typ  tensor.Type // Undefined where the rule does not say
	axes []axis
	// terms are the elements of a small tensor, if any of them is known.
	terms []size
	facts *facts // nil if nothing is known
	ramp  *ramp  // set if the elements count positions
	// emptiness is set on a single number that tells whether any row is selected.
	emptiness *emptiness

	items    []*value         // of a sequence
	filler   string           // of tokens
	cornerOf *onnxfile.Tensor // the constant that this is, or is the leading part of on every axis
	maskOf   *value           // the mask whose ones this counts in each row

	origin *origin
	maker  *onnxfile.Node
	source *onnxfile.Node // where what it leaks was first taken
	// transposed is set if ONNX Runtime's optimiser may make this the result of a Transpose.
	transposed bool
	// softmax is set if the optimiser may make this the result of a softmax along a padded axis.
	softmax bool
	// misdeclared is set if ONNX Runtime takes an axis that varies for a fixed one.
	misdeclared error
	// refusal is set on an output that must not be used, although its node's others may.
	refusal error
}

// axis is one axis of a value. The rows or the length may be merged with other
// factors in it, as after a Reshape.
type axis struct {
	size size
	// beforeRows and beforeLength are the products of the factors outside those.
	beforeRows, beforeLength size
	slot                     int // which index of the value's cells goes with this axis, if it is padded
}

func axisOf(s size) axis { return axis{size: s, beforeRows: one, beforeLength: one} }

func axesOf(sizes ...size) []axis {
	axes := make([]axis, len(sizes))
	for i, s := range sizes {
		axes[i] = axisOf(s)
	}
	return axes
}

func (a axis) varies() bool { return a.size.varies() }

func (a axis) padded() bool { return a.size.has(length) }

// matches reports whether an index means the same row and position on both axes.
func (a axis) matches(b axis) bool {
	return a.size == b.size && a.beforeRows == b.beforeRows && a.beforeLength == b.beforeLength
}

// subject names what varies along a, for a message.
func (a axis) subject() string {
	if a.size.hasRows() {
		return "the rows"
	}
	return "the padded axis"
}

func volume(axes []axis) size {
	product := one
	for _, a := range axes {
		product = product.times(a.size)
	}
	return product
}

// smallShape returns the dimensions of axes, if they are known and hold few elements.
func smallShape(axes []axis) ([]int, bool) {
	dims, count := make([]int, len(axes)), 1
	for i, a := range axes {
		n, ok := a.size.constant()
		if !ok || n > maxTerms {
			return nil, false
		}
		dims[i] = int(n)
		count *= dims[i]
		if count > maxTerms {
			return nil, false
		}
	}
	return dims, true
}

func (v *value) rank() int { return len(v.axes) }

// varies reports whether v has rows or padding.
func (v *value) varies() bool {
	return slices.ContainsFunc(v.axes, axis.varies) || slices.ContainsFunc(v.items, (*value).varies)
}

// leaks reports whether v's elements tell how requests were grouped or padded.
func (v *value) leaks() bool {
	return slices.ContainsFunc(v.terms, size.varies) || v.ramp.leaks() || v.emptiness != nil
}

func (v *value) invariant() bool { return !v.varies() && !v.leaks() }

// leak says what v leaks, for a message.
func (v *value) leak() string {
	what := "the padded length"
	switch {
	case v.ramp.countsRows():
		what = "each row's position in the batch"
	case v.ramp.leaks():
		what = "each token's place in the padded cache"
	case v.emptiness != nil:
		what = "a test of all rows"
	case slices.ContainsFunc(v.terms, size.hasRows):
		what = "the number of rows"
	}
	return what + ", as taken by " + Describe(v.source)
}

// moved returns a value with some or all of v's elements, on other axes.
func (v *value) moved(axes []axis) *value {
	return &value{typ: v.typ, axes: axes, facts: v.facts}
}

// replaced returns axes with the one at i replaced by any number of others.
func replaced(axes []axis, i int, with ...axis) []axis {
	return slices.Concat(axes[:i], with, axes[i+1:])
}
