package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// origin is the identity of a value, which stays as nodes hand the value on unchanged.
type origin struct {
	call *call // nil for an input or an initializer
}

func (v *value) is(other *value) bool { return v.origin != nil && v.origin == other.origin }

// madeBy returns the call that computed v, if that is of one of some standard operators.
func (v *value) madeBy(ops ...string) *call {
	if v.origin == nil || v.origin.call == nil || v.origin.call.node.Domain != "" || !slices.Contains(ops, v.origin.call.node.OpType) {
		return nil
	}
	return v.origin.call
}

// truthOf returns the booleans that v was cast from, or else v.
func truthOf(v *value) *value {
	if cast := v.madeBy("Cast"); cast != nil {
		if truth := truthOf(cast.in[0]); truth.typ == tensor.Bool {
			return truth
		}
	}
	return v
}
