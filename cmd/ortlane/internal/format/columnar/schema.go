package columnar

import (
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/ortlane/ortlane/cmd/ortlane/internal/format/table"
	"github.com/ortlane/ortlane/internal/element"
	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// orderedGroup keeps its fields in the order given. The library's sorts them by name.
type orderedGroup struct {
	parquet.Group
	names []string
}

func (g *orderedGroup) add(name string, node parquet.Node) {
	g.Group[name], g.names = parquet.Optional(node), append(g.names, name)
}

func (g orderedGroup) Fields() []parquet.Field {
	fields := g.Group.Fields()
	slices.SortFunc(fields, func(a, b parquet.Field) int {
		return slices.Index(g.names, a.Name()) - slices.Index(g.names, b.Name())
	})
	return fields
}

func isMap(c table.Column) bool { return c.Spec.Type == tensor.MapType && c.Spec.Elem != nil }

func nodeOf(c table.Column) parquet.Node {
	switch {
	case isMap(c):
		return parquet.Map(leafOf(c.Spec.Key), leafOf(c.Spec.Elem.Type))
	case !c.IsPlain():
		return parquet.String() // of JSON
	}
	node := leafOf(c.Spec.Type)
	for range c.Spec.Shape {
		node = parquet.List(node)
	}
	return node
}

// leafOf widens the types that Parquet lacks.
func leafOf(typ tensor.Type) parquet.Node {
	switch {
	case typ == tensor.String:
		return parquet.String()
	case typ == tensor.Bool:
		return parquet.Leaf(parquet.BooleanType)
	case typ == tensor.Float64:
		return parquet.Leaf(parquet.DoubleType)
	case element.IsFloat(typ):
		return parquet.Leaf(parquet.FloatType)
	case element.IsSigned(typ):
		return parquet.Int(max(typ.Bits(), 8))
	}
	return parquet.Uint(max(typ.Bits(), 8))
}

// valuesOf returns the elements of t as values of its [leafOf].
func valuesOf(t tensor.Tensor) func(i int) parquet.Value {
	typ, data := t.Type(), t.Bytes()
	switch {
	case typ == tensor.String:
		texts := layout.Strings(t)
		return func(i int) parquet.Value { return textValue(texts[i]) }
	case typ == tensor.Bool:
		return func(i int) parquet.Value { return parquet.BooleanValue(data[i] != 0) }
	case typ == tensor.Float64:
		return func(i int) parquet.Value { return parquet.DoubleValue(element.FloatAt(typ, data, i)) }
	case element.IsFloat(typ):
		return func(i int) parquet.Value { return parquet.FloatValue(float32(element.FloatAt(typ, data, i))) }
	case typ.Bits() == 64:
		return func(i int) parquet.Value { return parquet.Int64Value(element.IntAt(typ, data, i)) }
	case element.IsSigned(typ):
		return func(i int) parquet.Value { return parquet.Int32Value(int32(element.IntAt(typ, data, i))) }
	}
	return func(i int) parquet.Value { return parquet.Int32Value(int32(element.UintAt(typ, data, i))) }
}
