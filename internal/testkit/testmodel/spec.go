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

func encodeValueInfo(s tensor.Spec) message {
	if s.Type == tensor.Undefined {
		return message{}.string(1, s.Name) // ORT infers the type.
	}
	return message{}.string(1, s.Name).bytes(2, encodeType(s))
}

func encodeType(s tensor.Spec) message {
	switch {
	case s.Optional:
		s.Optional = false
		return message{}.bytes(9, message{}.bytes(1, encodeType(s)))
	case s.Type == tensor.SequenceType:
		return message{}.bytes(4, message{}.bytes(1, encodeType(*s.Elem)))
	case s.Type == tensor.MapType:
		return message{}.bytes(5, message{}.int(1, int64(s.Key)).bytes(2, encodeType(*s.Elem)))
	}
	b := message{}.int(1, int64(s.Type))
	if !s.AnyRank {
		b = b.bytes(2, encodeShape(s))
	}
	return message{}.bytes(1, b)
}

func encodeShape(s tensor.Spec) message {
	var shape message
	for i, size := range s.Shape {
		var axis message
		if size >= 0 {
			axis = axis.int(1, int64(size))
		} else if i < len(s.Axes) {
			axis = axis.optionalString(2, s.Axes[i])
		}
		shape = shape.bytes(1, axis)
	}
	return shape
}
