package onnxfile

import (
	"errors"
	"math"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Parse reads a model. It checks the encoding, not whether the graph makes
// sense. An error says what the file seems to be instead.
func Parse(data []byte) (*Model, error) {
	r := &reader{data: data}
	m := &Model{data: data}
	for f := range r.fields(span{0, len(data)}) {
		switch f.key {
		case 1<<3 | varint:
			m.IRVersion = int64(f.bits)
		case 7<<3 | block:
			r.graph(merged(&m.Graph), f.body)
		case 8<<3 | block:
			m.Opsets = append(m.Opsets, r.opset(f.body))
		case 25<<3 | block:
			m.Functions = append(m.Functions, r.function(f.body))
		}
	}
	if m.Graph == nil {
		r.fail(errors.New("it holds no graph"))
	}
	if r.err != nil {
		return nil, diagnose(data, r.err)
	}
	return m, nil
}

// Opaque returns a model with an empty graph, for a file that only ONNX Runtime can read.
func Opaque(data []byte) *Model { return &Model{Graph: &Graph{}, data: data} }

func (r *reader) domain(f field) string {
	if name := r.text(f); name != "ai.onnx" {
		return name
	}
	return ""
}

func (r *reader) opset(message span) (o Opset) {
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			o.Domain = r.domain(f)
		case 2<<3 | varint:
			o.Version = int64(f.bits)
		}
	}
	return o
}

func (r *reader) graph(g *Graph, message span) *Graph {
	g.message = message
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			g.Nodes = append(g.Nodes, r.node(f.body))
		case 2<<3 | block:
			g.Name = r.text(f)
		case 5<<3 | block:
			g.Initializers = append(g.Initializers, r.tensor(new(Tensor), f.body))
		case 11<<3 | block:
			g.Inputs = append(g.Inputs, r.valueInfo(f.body))
		case 12<<3 | block:
			g.Outputs = append(g.Outputs, r.valueInfo(f.body))
		case 13<<3 | block:
			g.ValueInfo = append(g.ValueInfo, r.valueInfo(f.body))
		case 15<<3 | block:
			g.SparseInitializers = append(g.SparseInitializers, r.sparse(new(SparseTensor), f.body))
		}
	}
	return g
}

func (r *reader) node(message span) *Node {
	n := &Node{message: message}
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			n.Inputs = append(n.Inputs, r.text(f))
		case 2<<3 | block:
			n.Outputs = append(n.Outputs, r.text(f))
		case 3<<3 | block:
			n.Name = r.text(f)
		case 4<<3 | block:
			n.OpType = r.text(f)
		case 5<<3 | block:
			n.Attributes = append(n.Attributes, r.attribute(f.body))
		case 7<<3 | block:
			n.Domain = r.domain(f)
		case 8<<3 | block:
			n.Overload = r.text(f)
		}
	}
	return n
}

func (r *reader) function(message span) *Function {
	fn := new(Function)
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			fn.Name = r.text(f)
		case 4<<3 | block:
			fn.Inputs = append(fn.Inputs, r.text(f))
		case 5<<3 | block:
			fn.Outputs = append(fn.Outputs, r.text(f))
		case 6<<3 | block:
			fn.Attributes = append(fn.Attributes, r.text(f))
		case 7<<3 | block:
			fn.Nodes = append(fn.Nodes, r.node(f.body))
		case 9<<3 | block:
			fn.Opsets = append(fn.Opsets, r.opset(f.body))
		case 10<<3 | block:
			fn.Domain = r.domain(f)
		case 11<<3 | block:
			fn.Defaults = append(fn.Defaults, r.attribute(f.body))
		case 12<<3 | block:
			fn.ValueInfo = append(fn.ValueInfo, r.valueInfo(f.body))
		case 13<<3 | block:
			fn.Overload = r.text(f)
		}
	}
	return fn
}

func (r *reader) attribute(message span) *Attribute {
	a := new(Attribute)
	var seen AttributeType // The oldest files do not state the type.
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			a.Name = r.text(f)
		case 20<<3 | varint:
			a.Type = AttributeType(f.bits)
		case 21<<3 | block:
			a.Ref = r.text(f)
		case 2<<3 | fixed32:
			seen, a.Float = AttrFloat, math.Float32frombits(uint32(f.bits))
		case 3<<3 | varint:
			seen, a.Int = AttrInt, int64(f.bits)
		case 4<<3 | block:
			seen, a.String = AttrString, r.text(f)
		case 5<<3 | block:
			seen, a.Tensor = AttrTensor, r.tensor(merged(&a.Tensor), f.body)
		case 6<<3 | block:
			seen, a.Graph = AttrGraph, r.graph(merged(&a.Graph), f.body)
		case 7<<3 | fixed32, 7<<3 | block:
			seen = AttrFloats
			for bits := range r.numbers(f, fixed32) {
				a.Floats = append(a.Floats, math.Float32frombits(uint32(bits)))
			}
		case 8<<3 | varint, 8<<3 | block:
			seen, a.Ints = AttrInts, appendInts(r, a.Ints, f)
		case 9<<3 | block:
			seen, a.Strings = AttrStrings, append(a.Strings, r.text(f))
		case 10<<3 | block:
			seen, a.Tensors = AttrTensors, append(a.Tensors, r.tensor(new(Tensor), f.body))
		case 11<<3 | block:
			seen, a.Graphs = AttrGraphs, append(a.Graphs, r.graph(new(Graph), f.body))
		case 14<<3 | block:
			spec := r.typeSpec(f.body)
			seen, a.TypeSpec = AttrTypeSpec, &spec
		case 15<<3 | block:
			seen, a.TypeSpecs = AttrTypeSpecs, append(a.TypeSpecs, r.typeSpec(f.body))
		case 22<<3 | block:
			seen, a.SparseTensor = AttrSparseTensor, r.sparse(merged(&a.SparseTensor), f.body)
		case 23<<3 | block:
			seen, a.SparseTensors = AttrSparseTensors, append(a.SparseTensors, r.sparse(new(SparseTensor), f.body))
		}
	}
	if a.Type == AttrUndefined {
		a.Type = seen
	}
	return a
}

func (r *reader) sparse(s *SparseTensor, message span) *SparseTensor {
	values, indices := merged(&s.Values), merged(&s.Indices)
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			r.tensor(values, f.body)
		case 2<<3 | block:
			r.tensor(indices, f.body)
		case 3<<3 | varint, 3<<3 | block:
			s.Dims = appendInts(r, s.Dims, f)
		}
	}
	return s
}

func (r *reader) valueInfo(message span) tensor.Spec {
	var name string
	spec := tensor.Spec{AnyRank: true}
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block:
			name = r.text(f)
		case 2<<3 | block:
			spec = r.typeSpec(f.body)
		}
	}
	spec.Name = name
	return spec
}

func (r *reader) typeSpec(message span) tensor.Spec {
	spec := tensor.Spec{AnyRank: true}
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | block, 8<<3 | block: // dense and sparse
			spec = r.tensorType(f.body)
		case 4<<3 | block:
			elem := r.innerType(f.body, 1)
			spec = tensor.Spec{Type: tensor.SequenceType, Elem: &elem}
		case 5<<3 | block:
			elem := r.innerType(f.body, 2)
			spec = tensor.Spec{Type: tensor.MapType, Elem: &elem}
			for f := range r.fields(f.body) {
				if f.key == 1<<3|varint {
					spec.Key = elementType(f.bits)
				}
			}
		case 9<<3 | block:
			spec = r.innerType(f.body, 1)
			spec.Optional = true
		}
	}
	return spec
}

// innerType reads the type that a container type holds in the given field.
func (r *reader) innerType(message span, number key) tensor.Spec {
	spec := tensor.Spec{AnyRank: true}
	for f := range r.fields(message) {
		if f.key == number<<3|block {
			spec = r.typeSpec(f.body)
		}
	}
	return spec
}

// elementType keeps a negative code from passing for a container type.
func elementType(bits uint64) tensor.Type { return max(tensor.Type(bits), tensor.Undefined) }

func (r *reader) tensorType(message span) tensor.Spec {
	spec := tensor.Spec{AnyRank: true}
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | varint:
			spec.Type = elementType(f.bits)
		case 2<<3 | block:
			spec.AnyRank = false
			for f := range r.fields(f.body) {
				if f.key == 1<<3|block {
					size, name := r.dimension(f.body)
					spec.Shape, spec.Axes = append(spec.Shape, size), append(spec.Axes, name)
				}
			}
		}
	}
	return spec
}

func (r *reader) dimension(message span) (size int, name string) {
	size = -1
	for f := range r.fields(message) {
		switch f.key {
		case 1<<3 | varint:
			size, name = max(int(f.bits), -1), ""
		case 2<<3 | block:
			size, name = -1, r.text(f)
		}
	}
	return size, name
}
