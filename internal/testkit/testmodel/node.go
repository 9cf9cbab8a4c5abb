package testmodel

import (
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Node is one call of an operator.
type Node struct {
	Op         string
	Domain     string
	Name       string
	Inputs     []string // "" skips an optional one
	Outputs    []string
	Attributes []Attribute
}

// Op returns a node. inputs and outputs are names separated by spaces, where "_" skips an
// optional one. op may begin with a domain, as in "ai.onnx.ml.ZipMap".
func Op(op, inputs, outputs string, attributes ...Attribute) Node {
	n := Node{Op: op, Inputs: names(inputs), Outputs: names(outputs), Attributes: attributes}
	if dot := strings.LastIndexByte(op, '.'); dot >= 0 {
		n.Domain, n.Op = op[:dot], op[dot+1:]
	}
	return n
}

// Named returns n with a name.
func (n Node) Named(name string) Node {
	n.Name = name
	return n
}

func names(list string) []string {
	fields := strings.Fields(list)
	for i, name := range fields {
		if name == "_" {
			fields[i] = ""
		}
	}
	return fields
}

func (n Node) build() *onnxfile.Node {
	return &onnxfile.Node{
		Name: n.Name, OpType: n.Op, Domain: n.Domain, Inputs: n.Inputs, Outputs: n.Outputs,
		Attributes: each(n.Attributes, func(a Attribute) *Attribute { return &a }),
	}
}

// Attribute is a named constant of a node.
type Attribute = onnxfile.Attribute

// Float returns an attribute that holds a float.
func Float(name string, v float32) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrFloat, Float: v}
}

// Int returns an attribute that holds an integer.
func Int(name string, v int) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrInt, Int: int64(v)}
}

// String returns an attribute that holds a string.
func String(name, v string) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrString, String: v}
}

// Tensor returns an attribute that holds a tensor.
func Tensor(name string, v tensor.Tensor) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrTensor, Tensor: constant(v)}
}

// ExternalTensor returns an attribute that holds a tensor whose data is in another file.
func ExternalTensor(name string, v External) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrTensor, Tensor: v.build()}
}

// Subgraph returns an attribute that holds a graph.
func Subgraph(name string, v Graph) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrGraph, Graph: v.build()}
}

// SparseTensor returns an attribute that holds a sparse tensor.
func SparseTensor(name string, v Sparse) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrSparseTensor, SparseTensor: v.build()}
}

// Type returns an attribute that holds the type of v.
func Type(name string, v tensor.Spec) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrTypeSpec, TypeSpec: &v}
}

// Floats returns an attribute that holds floats.
func Floats(name string, values ...float32) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrFloats, Floats: values}
}

// Ints returns an attribute that holds integers.
func Ints(name string, values ...int) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrInts, Ints: each(values, func(v int) int64 { return int64(v) })}
}

// Strings returns an attribute that holds strings.
func Strings(name string, values ...string) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrStrings, Strings: values}
}

// Tensors returns an attribute that holds tensors.
func Tensors(name string, values ...tensor.Tensor) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrTensors, Tensors: each(values, constant)}
}

// Subgraphs returns an attribute that holds graphs.
func Subgraphs(name string, values ...Graph) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrGraphs, Graphs: each(values, Graph.build)}
}

// SparseTensors returns an attribute that holds sparse tensors.
func SparseTensors(name string, values ...Sparse) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrSparseTensors, SparseTensors: each(values, Sparse.build)}
}

// Types returns an attribute that holds the types of values.
func Types(name string, values ...tensor.Spec) Attribute {
	return Attribute{Name: name, Type: onnxfile.AttrTypeSpecs, TypeSpecs: values}
}

// Ref returns an attribute with the name and kind of like, for a node in a [Function], that
// takes its value from the function's own attribute called target.
func Ref(like Attribute, target string) Attribute {
	return Attribute{Name: like.Name, Type: like.Type, Ref: target}
}
