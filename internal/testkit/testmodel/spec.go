package testmodel

import (
	"fmt"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Spec describes a tensor. Each of axes is an int for a fixed size, a string for a named
// dynamic axis, or -1 for an unnamed one. No axes means a scalar.
func Spec(name string, typ tensor.Type, axes ...any) tensor.Spec {
	s := tensor.Spec{Name: name, Type: typ}
	for _, axis := range axes {
		switch axis := axis.(type) {
		case int:
			s.Shape, s.Axes = append(s.Shape, axis), append(s.Axes, "")
		case string:
			s.Shape, s.Axes = append(s.Shape, -1), append(s.Axes, axis)
		default:
			panic(fmt.Sprintf("testmodel: an axis of %q is a %T, want an int or a string", name, axis))
		}
	}
	return s
}

// AnyRank describes a tensor that declares no shape.
func AnyRank(name string, typ tensor.Type) tensor.Spec {
	return tensor.Spec{Name: name, Type: typ, AnyRank: true}
}

// Optional returns s with an optional type.
func Optional(s tensor.Spec) tensor.Spec {
	s.Optional = true
	return s
}

// SequenceOf describes a sequence of items.
func SequenceOf(name string, item tensor.Spec) tensor.Spec {
	return tensor.Spec{Name: name, Type: tensor.SequenceType, Elem: &item}
}

// MapOf describes a map.
func MapOf(name string, key tensor.Type, value tensor.Spec) tensor.Spec {
	return tensor.Spec{Name: name, Type: tensor.MapType, Key: key, Elem: &value}
}
