package onnxfile

import "slices"

// Insertion puts new nodes around one of a model's own, and gives that other inputs and outputs.
// The new nodes are of the standard domain.
type Insertion struct {
	Before, After   []*Node
	Inputs, Outputs []string // as many as the node has
}

// Insert returns a copy of the model's file with the insertions made, and with the standard
// domain at leastOpset if it was older. Every other byte is kept.
func (m *Model) Insert(insertions map[*Node]Insertion, leastOpset int64) []byte {
	standard := Opset{Version: max(m.Opset(""), leastOpset)}.encode()
	w := &patcher{reader: reader{data: m.data}, around: map[span]surroundings{}}
	var patches []patch
	for n, in := range insertions {
		w.around[n.message] = surroundings{before: in.Before, after: in.After}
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
			around.fields = proto{}.block(9, standard)
			w.around[f.Nodes[0].message] = around
		}
	}
	file := w.apply(patches)
	if m.Opset("") < leastOpset {
		file = file.block(8, standard) // The last import counts.
	}
	return file
}

// surroundings are the nodes that go before and after one, and other fields of its parent.
type surroundings struct {
	before, after []*Node
	fields        proto
}
