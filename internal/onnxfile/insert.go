package onnxfile

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Insertion puts new nodes around one of a model's own, and gives that other inputs and outputs.
// The new nodes are of the standard domain. Their attributes are integers, tensors from [NewTensor],
// or graphs that take and give scalars.
type Insertion struct {
	Before, After   []*Node
	Inputs, Outputs []string // as many as the node has
}

// NewTensor returns a constant with the elements of t, which has a fixed width.
func NewTensor(t tensor.Tensor) *Tensor {
	data := t.Bytes()
	return &Tensor{Name: t.Name(), Type: t.Type(), Dims: t.Shape(), Storage: Raw, Length: int64(len(data)), data: data, raw: &span{0, len(data)}}
}

// Insert returns a copy of the model's file with the insertions made, and with the standard
// domain at leastOpset if it was older. Every other byte is kept.
func (m *Model) Insert(insertions map[*Node]Insertion, leastOpset int64) []byte {
	standard := appendNumber(appendBlock(nil, 1, nil), 2, max(m.Opset(""), leastOpset))
	w := &patcher{reader: reader{data: m.data}, around: map[span]surroundings{}}
	var patches []patch
	for n, in := range insertions {
		w.around[n.message] = surroundings{before: encodeAll(in.Before), after: encodeAll(in.After)}
		names := map[key][]string{1<<3 | block: in.Inputs, 2<<3 | block: in.Outputs}
		for f := range w.fields(n.message) {
			if rest, ok := names[f.key]; ok {
				patches, names[f.key] = append(patches, patch{span: f.body, content: []byte(rest[0])}), rest[1:]
			}
		}
	}
	// A function that calls only other domains must now import the standard one.
	for _, f := range m.Functions {
		if len(f.Nodes) > 0 && !slices.ContainsFunc(f.Opsets, func(o Opset) bool { return o.Domain == "" }) {
			around := w.around[f.Nodes[0].message]
			around.fields = appendBlock(nil, 9, standard)
			w.around[f.Nodes[0].message] = around
		}
	}
	file := w.apply(patches)
	if m.Opset("") < leastOpset {
		file = appendBlock(file, 8, standard) // The last import counts.
	}
	return file
}

// surroundings are the messages that go before and after a repeated field's, and other fields of its parent.
type surroundings struct {
	before, after [][]byte
	fields        []byte
}

func encodeAll(nodes []*Node) [][]byte {
	messages := make([][]byte, len(nodes))
	for i, n := range nodes {
		messages[i] = n.encode()
	}
	return messages
}

func (n *Node) encode() (b []byte) {
	for _, name := range n.Inputs {
		b = appendBlock(b, 1, []byte(name))
	}
	for _, name := range n.Outputs {
		b = appendBlock(b, 2, []byte(name))
	}
	b = appendBlock(appendBlock(b, 3, []byte(n.Name)), 4, []byte(n.OpType))
	for _, a := range n.Attributes {
		b = appendBlock(b, 5, a.encode())
	}
	return b
}

func (a *Attribute) encode() []byte {
	b := appendNumber(appendBlock(nil, 1, []byte(a.Name)), 20, int64(a.Type))
	switch a.Type {
	case AttrTensor:
		return appendBlock(b, 5, a.Tensor.encode())
	case AttrGraph:
		return appendBlock(b, 6, a.Graph.encode())
	}
	return appendNumber(b, 3, a.Int)
}

func (t *Tensor) encode() (b []byte) {
	for _, dim := range t.Dims {
		b = appendNumber(b, 1, int64(dim))
	}
	return appendBlock(appendNumber(b, 2, int64(t.Type)), rawData, t.data[t.raw.start:t.raw.end])
}

func (g *Graph) encode() (b []byte) {
	scalar := func(s tensor.Spec) []byte {
		tensorType := appendBlock(appendNumber(nil, 1, int64(s.Type)), 2, nil)
		return appendBlock(appendBlock(nil, 1, []byte(s.Name)), 2, appendBlock(nil, 1, tensorType))
	}
	for _, message := range encodeAll(g.Nodes) {
		b = appendBlock(b, 1, message)
	}
	for _, input := range g.Inputs {
		b = appendBlock(b, 11, scalar(input))
	}
	for _, output := range g.Outputs {
		b = appendBlock(b, 12, scalar(output))
	}
	return appendBlock(b, 2, []byte(g.Name))
}
