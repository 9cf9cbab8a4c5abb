package testmodel

import (
	"strings"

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

func (n Node) encode() message {
	b := message{}.strings(1, n.Inputs).strings(2, n.Outputs).optionalString(3, n.Name).string(4, n.Op)
	return repeated(b, 5, n.Attributes, Attribute.encode).optionalString(7, n.Domain)
}

// Attribute is a named constant of a node.
type Attribute struct {
	name  string
	kind  attributeKind
	value message
}

type attributeKind int64

const (
	kindFloat attributeKind = iota + 1
	kindInt
	kindString
	kindTensor
	kindGraph
	kindFloats
	kindInts
	kindStrings
	kindTensors
	kindGraphs
	kindSparse
	kindSparses
	kindType
	kindTypes
)

func (a Attribute) encode() message {
	return append(message{}.string(1, a.name), a.value...).int(20, int64(a.kind))
}

// Float returns an attribute that holds a float.
func Float(name string, v float32) Attribute {
	return Attribute{name, kindFloat, message{}.float(2, v)}
}

// Int returns an attribute that holds an integer.
func Int(name string, v int) Attribute { return Attribute{name, kindInt, message{}.int(3, int64(v))} }

// String returns an attribute that holds a string.
func String(name, v string) Attribute { return Attribute{name, kindString, message{}.string(4, v)} }

// Tensor returns an attribute that holds a tensor.
func Tensor(name string, v tensor.Tensor) Attribute {
	return Attribute{name, kindTensor, message{}.bytes(5, encodeTensor(v))}
}

// ExternalTensor returns an attribute that holds a tensor whose data is in another file.
func ExternalTensor(name string, v External) Attribute {
	return Attribute{name, kindTensor, message{}.bytes(5, v.encode())}
}

// Subgraph returns an attribute that holds a graph.
func Subgraph(name string, v Graph) Attribute {
	return Attribute{name, kindGraph, message{}.bytes(6, v.encode())}
}

// SparseTensor returns an attribute that holds a sparse tensor.
func SparseTensor(name string, v Sparse) Attribute {
	return Attribute{name, kindSparse, message{}.bytes(22, v.encode())}
}

// Type returns an attribute that holds the type of v.
func Type(name string, v tensor.Spec) Attribute {
	return Attribute{name, kindType, message{}.bytes(14, encodeType(v))}
}

// Floats returns an attribute that holds floats.
func Floats(name string, values ...float32) Attribute {
	var b message
	for _, v := range values {
		b = b.float(7, v)
	}
	return Attribute{name, kindFloats, b}
}

// Ints returns an attribute that holds integers.
func Ints(name string, values ...int) Attribute {
	return Attribute{name, kindInts, message{}.ints(8, values)}
}

// Strings returns an attribute that holds strings.
func Strings(name string, values ...string) Attribute {
	return Attribute{name, kindStrings, message{}.strings(9, values)}
}

// Tensors returns an attribute that holds tensors.
func Tensors(name string, values ...tensor.Tensor) Attribute {
	return Attribute{name, kindTensors, repeated(nil, 10, values, encodeTensor)}
}

// Subgraphs returns an attribute that holds graphs.
func Subgraphs(name string, values ...Graph) Attribute {
	return Attribute{name, kindGraphs, repeated(nil, 11, values, Graph.encode)}
}

// SparseTensors returns an attribute that holds sparse tensors.
func SparseTensors(name string, values ...Sparse) Attribute {
	return Attribute{name, kindSparses, repeated(nil, 23, values, Sparse.encode)}
}

// Types returns an attribute that holds the types of values.
func Types(name string, values ...tensor.Spec) Attribute {
	return Attribute{name, kindTypes, repeated(nil, 15, values, encodeType)}
}

// Ref returns an attribute with the name and kind of like, for a node in a [Function], that
// takes its value from the function's own attribute called target.
func Ref(like Attribute, target string) Attribute {
	like.value = message{}.string(21, target)
	return like
}
