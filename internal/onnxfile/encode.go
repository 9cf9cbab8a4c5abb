package onnxfile

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Metadata is what a file says about its model. [Parse] skips it.
type Metadata struct {
	Producer        string
	ProducerVersion string
	Domain          string
	Version         int64
	Doc             string
	Properties      map[string]string
}

// Encode returns a new file that holds m. It does not check that the model is valid.
// To change a parsed file, use [Model.Insert] or [Model.Stub], which keep unknown fields.
func (m *Model) Encode(about Metadata) []byte {
	b := proto{}.number(1, m.IRVersion).optionalText(2, about.Producer).optionalText(3, about.ProducerVersion).optionalText(4, about.Domain)
	if about.Version != 0 {
		b = b.number(5, about.Version)
	}
	b = b.optionalText(6, about.Doc).block(7, m.Graph.encode())
	b = repeated(b, 8, m.Opsets, Opset.encode)
	for _, name := range slices.Sorted(maps.Keys(about.Properties)) {
		b = b.entry(14, name, about.Properties[name])
	}
	return repeated(b, 25, m.Functions, (*Function).encode)
}

// Encode returns a file whose model is g, with the standard domain at opset.
func (g *Graph) Encode(opset int64) []byte {
	const irVersion = 8
	return (&Model{IRVersion: irVersion, Opsets: []Opset{{Version: opset}}, Graph: g}).Encode(Metadata{})
}

// NewTensor returns a constant with the name and elements of t. It does not copy elements of a fixed width.
func NewTensor(t tensor.Tensor) *Tensor {
	c := &Tensor{Name: t.Name(), Type: t.Type(), Dims: t.Shape()}
	if texts, err := tensor.Data[string](t); err == nil {
		c.data = proto{}.texts(stringData, texts)
		c.parts = []span{{0, len(c.data)}}
		return c
	}
	c.data = t.Bytes()
	c.Storage, c.Length, c.raw = Raw, int64(len(c.data)), &span{0, len(c.data)}
	return c
}

func (o Opset) encode() proto { return proto{}.text(1, o.Domain).number(2, o.Version) }

func (f *Function) encode() proto {
	b := proto{}.text(1, f.Name).texts(4, f.Inputs).texts(5, f.Outputs).texts(6, f.Attributes)
	b = repeated(b, 7, f.Nodes, (*Node).encode)
	b = repeated(b, 9, f.Opsets, Opset.encode).text(10, f.Domain)
	b = repeated(b, 11, f.Defaults, (*Attribute).encode)
	return repeated(b, 12, f.ValueInfo, encodeValueInfo).optionalText(13, f.Overload)
}

func (g *Graph) encode() proto {
	b := repeated(nil, 1, g.Nodes, (*Node).encode).text(2, g.Name)
	b = repeated(b, 5, g.Initializers, (*Tensor).encode)
	b = repeated(b, 11, g.Inputs, encodeValueInfo)
	b = repeated(b, 12, g.Outputs, encodeValueInfo)
	b = repeated(b, 13, g.ValueInfo, encodeValueInfo)
	return repeated(b, 15, g.SparseInitializers, (*SparseTensor).encode)
}

func (n *Node) encode() proto {
	b := proto{}.texts(1, n.Inputs).texts(2, n.Outputs).optionalText(3, n.Name).text(4, n.OpType)
	return repeated(b, 5, n.Attributes, (*Attribute).encode).optionalText(7, n.Domain).optionalText(8, n.Overload)
}

func (a *Attribute) encode() proto {
	b := proto{}.text(1, a.Name)
	if a.Ref != "" {
		return b.text(21, a.Ref).number(20, int64(a.Type))
	}
	switch a.Type {
	case AttrFloat:
		b = b.floats(2, a.Float)
	case AttrInt:
		b = b.number(3, a.Int)
	case AttrString:
		b = b.text(4, a.String)
	case AttrTensor:
		b = b.block(5, a.Tensor.encode())
	case AttrGraph:
		b = b.block(6, a.Graph.encode())
	case AttrSparseTensor:
		b = b.block(22, a.SparseTensor.encode())
	case AttrTypeSpec:
		b = b.block(14, encodeType(*a.TypeSpec))
	case AttrFloats:
		b = b.floats(7, a.Floats...)
	case AttrInts:
		b = numbers(b, 8, a.Ints)
	case AttrStrings:
		b = b.texts(9, a.Strings)
	case AttrTensors:
		b = repeated(b, 10, a.Tensors, (*Tensor).encode)
	case AttrGraphs:
		b = repeated(b, 11, a.Graphs, (*Graph).encode)
	case AttrSparseTensors:
		b = repeated(b, 23, a.SparseTensors, (*SparseTensor).encode)
	case AttrTypeSpecs:
		b = repeated(b, 15, a.TypeSpecs, encodeType)
	}
	return b.number(20, int64(a.Type))
}

func (t *Tensor) encode() proto {
	b := numbers(nil, 1, t.Dims).number(2, int64(t.Type)).optionalText(8, t.Name)
	switch t.Storage {
	case External:
		return b.external(t.Location, t.Offset, t.Length)
	case Raw:
		return b.block(rawData, t.data[t.raw.start:t.raw.end])
	}
	r := &reader{data: t.data}
	for f := range t.typedFields(r) {
		b = append(b, r.bytes(f.whole)...)
	}
	return b
}

// external appends the fields of a TensorProto whose elements are in another file. A length of -1 is left out.
func (b proto) external(location string, offset, length int64) proto {
	b = b.entry(externalData, "location", location)
	if offset != 0 {
		b = b.entry(externalData, "offset", strconv.FormatInt(offset, 10))
	}
	if length != -1 {
		b = b.entry(externalData, "length", strconv.FormatInt(length, 10))
	}
	return b.number(dataLocation, 1)
}

func (s *SparseTensor) encode() proto {
	return numbers(proto{}.block(1, s.Values.encode()).block(2, s.Indices.encode()), 3, s.Dims)
}

func encodeValueInfo(s tensor.Spec) proto {
	if s.Type == tensor.Undefined {
		return proto{}.text(1, s.Name) // ORT infers the type.
	}
	return proto{}.text(1, s.Name).block(2, encodeType(s))
}

func encodeType(s tensor.Spec) proto {
	switch {
	case s.Optional:
		s.Optional = false
		return proto{}.block(9, proto{}.block(1, encodeType(s)))
	case s.Type == tensor.SequenceType:
		return proto{}.block(4, proto{}.block(1, encodeType(*s.Elem)))
	case s.Type == tensor.MapType:
		return proto{}.block(5, proto{}.number(1, int64(s.Key)).block(2, encodeType(*s.Elem)))
	}
	b := proto{}.number(1, int64(s.Type))
	if !s.AnyRank {
		b = b.block(2, encodeShape(s))
	}
	return proto{}.block(1, b)
}

func encodeShape(s tensor.Spec) (shape proto) {
	for i, size := range s.Shape {
		var axis proto
		if size >= 0 {
			axis = axis.number(1, int64(size))
		} else if i < len(s.Axes) {
			axis = axis.optionalText(2, s.Axes[i])
		}
		shape = shape.block(1, axis)
	}
	return shape
}

// proto is an encoded message. Its methods append a field, as append does.
type proto []byte

func (b proto) key(number, typ key) proto { return protowire.AppendVarint(b, uint64(number<<3|typ)) }

func (b proto) number(field key, v int64) proto {
	return protowire.AppendVarint(b.key(field, varint), uint64(v))
}

func (b proto) floats(field key, values ...float32) proto {
	for _, v := range values {
		b = protowire.AppendFixed32(b.key(field, fixed32), math.Float32bits(v))
	}
	return b
}

func (b proto) block(field key, content []byte) proto {
	return protowire.AppendBytes(b.key(field, block), content)
}

func (b proto) text(field key, v string) proto { return protowire.AppendString(b.key(field, block), v) }

func (b proto) optionalText(field key, v string) proto {
	if v == "" {
		return b
	}
	return b.text(field, v)
}

func (b proto) texts(field key, values []string) proto {
	for _, v := range values {
		b = b.text(field, v)
	}
	return b
}

func (b proto) entry(field key, name, value string) proto {
	return b.block(field, proto{}.text(1, name).text(2, value))
}

func numbers[T int | int64](b proto, field key, values []T) proto {
	for _, v := range values {
		b = b.number(field, int64(v))
	}
	return b
}

func repeated[T any](b proto, field key, items []T, encode func(T) proto) proto {
	for _, item := range items {
		b = b.block(field, encode(item))
	}
	return b
}
