// Package onnxfile reads and writes ONNX models and values. It reads over bytes that
// are usually a mapped file, without copying their weights.
//
// Names, shapes and attributes are copied, and outlive the bytes. A [Tensor]
// refers to them: its fields stay valid, but [Tensor.Value] needs the bytes.
package onnxfile

import (
	"iter"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Model is a parsed ONNX file. It is safe for concurrent reading.
type Model struct {
	IRVersion int64
	Opsets    []Opset
	Graph     *Graph
	Functions []*Function

	data []byte
}

// Opset is the version of an operator domain in use. The standard domain is
// always "", also where the file spells it "ai.onnx".
type Opset struct {
	Domain  string
	Version int64
}

// Graph is a model's main graph, or the body of a control-flow node.
//
// In a Spec, AnyRank is set for a tensor without a declared shape and for a value
// without a declared type (Type is then Undefined). Optional is set for an
// optional type only: an input that has an initializer is listed like any other.
type Graph struct {
	Name               string
	Nodes              []*Node
	Inputs             []tensor.Spec
	Outputs            []tensor.Spec
	ValueInfo          []tensor.Spec
	Initializers       []*Tensor
	SparseInitializers []*SparseTensor

	message span
}

// Node is one use of an operator or of a [Function].
type Node struct {
	Name       string
	OpType     string
	Domain     string // "" for the standard domain, however the file spells it
	Overload   string
	Inputs     []string // "" for an optional input that is left out
	Outputs    []string
	Attributes []*Attribute

	message span
}

// Function is an operator that the model defines by a list of nodes.
type Function struct {
	Name       string
	Domain     string
	Overload   string
	Inputs     []string
	Outputs    []string
	Attributes []string     // the names of the attributes without a default
	Defaults   []*Attribute // the attributes with one
	Nodes      []*Node
	Opsets     []Opset
	ValueInfo  []tensor.Spec
}

// AttributeType says which field of an [Attribute] holds its value.
type AttributeType int32

// The attribute types, with ONNX's own codes.
const (
	AttrUndefined AttributeType = iota
	AttrFloat
	AttrInt
	AttrString
	AttrTensor
	AttrGraph
	AttrFloats
	AttrInts
	AttrStrings
	AttrTensors
	AttrGraphs
	AttrSparseTensor
	AttrSparseTensors
	AttrTypeSpec
	AttrTypeSpecs
)

// Attribute is a named constant of a node.
type Attribute struct {
	Name string
	Type AttributeType
	// Ref, inside a function, names the caller's attribute that gives the value.
	Ref string

	Float         float32
	Int           int64
	String        string
	Tensor        *Tensor
	Graph         *Graph
	SparseTensor  *SparseTensor
	TypeSpec      *tensor.Spec
	Floats        []float32
	Ints          []int64
	Strings       []string
	Tensors       []*Tensor
	Graphs        []*Graph
	SparseTensors []*SparseTensor
	TypeSpecs     []tensor.Spec
}

// SparseTensor is a tensor of shape Dims that is zero except at Indices. Values
// carries its name. Neither is nil.
type SparseTensor struct {
	Values  *Tensor
	Indices *Tensor
	Dims    []int
}

// Bytes returns the file that the model was read from.
func (m *Model) Bytes() []byte { return m.data }

// Opset returns the model's version of a domain, or 0 if it does not import it.
func (m *Model) Opset(domain string) int64 {
	for _, opset := range slices.Backward(m.Opsets) {
		if opset.Domain == domain {
			return opset.Version
		}
	}
	return 0
}

// Function returns the function that n calls, or nil if the model defines none.
func (m *Model) Function(n *Node) *Function {
	for _, f := range slices.Backward(m.Functions) {
		if f.Name == n.OpType && f.Domain == n.Domain && f.Overload == n.Overload {
			return f
		}
	}
	return nil
}

// Operator returns n's type, after its domain and a dot unless that is the standard one.
func (n *Node) Operator() string {
	if n.Domain == "" {
		return n.OpType
	}
	return n.Domain + "." + n.OpType
}

// Attribute returns n's attribute of the given name, or nil. Of several it
// returns the last, which is the one that ONNX Runtime keeps.
func (n *Node) Attribute(name string) *Attribute {
	for _, a := range slices.Backward(n.Attributes) {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// Subgraphs returns the graphs in n's attributes, without those nested in them.
func (n *Node) Subgraphs() []*Graph {
	var graphs []*Graph
	for _, a := range n.Attributes {
		graphs = append(graphs, a.graphs()...)
	}
	return graphs
}

func (a *Attribute) graphs() []*Graph {
	if a.Graph == nil {
		return a.Graphs
	}
	return append([]*Graph{a.Graph}, a.Graphs...)
}

// Graphs yields every graph of the model, the main one first, at any depth and
// in functions too.
func (m *Model) Graphs() iter.Seq[*Graph] {
	return func(yield func(*Graph) bool) {
		visitor{graph: yield, attribute: func(*Attribute) bool { return true }}.model(m)
	}
}

// Graphs yields g and the graphs nested in it at any depth.
func (g *Graph) Graphs() iter.Seq[*Graph] { return (&Model{Graph: g}).Graphs() }

// Tensors yields every tensor of the model: initializers, attributes and the
// parts of sparse tensors, at any depth and in functions too.
func (m *Model) Tensors() iter.Seq[*Tensor] {
	return func(yield func(*Tensor) bool) {
		dense := func(t *Tensor) bool { return t == nil || yield(t) }
		sparse := func(s *SparseTensor) bool { return s == nil || yield(s.Values) && yield(s.Indices) }
		visitor{
			graph: func(g *Graph) bool { return every(g.Initializers, dense) && every(g.SparseInitializers, sparse) },
			attribute: func(a *Attribute) bool {
				return dense(a.Tensor) && every(a.Tensors, dense) && sparse(a.SparseTensor) && every(a.SparseTensors, sparse)
			},
		}.model(m)
	}
}

// Attributes yields the attributes of every node, at any depth and in functions too.
func (m *Model) Attributes() iter.Seq[*Attribute] {
	return func(yield func(*Attribute) bool) {
		visitor{graph: func(*Graph) bool { return true }, attribute: yield}.model(m)
	}
}

// visitor walks a model until one of its functions returns false.
type visitor struct {
	graph     func(*Graph) bool
	attribute func(*Attribute) bool
}

func (v visitor) model(m *Model) bool {
	return v.inGraph(m.Graph) && every(m.Functions, func(f *Function) bool {
		return every(f.Defaults, v.inAttribute) && every(f.Nodes, v.inNode)
	})
}

func (v visitor) inGraph(g *Graph) bool { return v.graph(g) && every(g.Nodes, v.inNode) }
func (v visitor) inNode(n *Node) bool   { return every(n.Attributes, v.inAttribute) }
func (v visitor) inAttribute(a *Attribute) bool {
	return v.attribute(a) && every(a.graphs(), v.inGraph)
}

func every[T any](items []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !ok(item) })
}
