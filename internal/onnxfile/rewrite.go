package onnxfile

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// Rewrite replaces some of a model's nodes and initializers.
type Rewrite struct {
	Nodes   map[*Node][]*Node // what stands in the place of each; none removes it
	Removed []*Tensor         // initializers of any graph
	Added   []*Tensor         // initializers for the main graph
	Inputs  []tensor.Spec     // further inputs of the main graph
	Opset   Opset             // imported unless it is zero, or the model has its domain
}

// Rewrite returns a copy of the model's file with the changes made. Every other byte is kept.
// A node that is replaced must have no subgraphs.
func (m *Model) Rewrite(changes Rewrite) []byte {
	w := &patcher{reader: reader{data: m.data}, around: map[span]surroundings{}}
	var patches []patch
	for n, others := range changes.Nodes {
		w.around[n.message] = surroundings{before: others}
		patches = append(patches, patch{span: n.message, remove: true})
	}
	removed := map[string]bool{} // from the main graph
	for _, t := range changes.Removed {
		removed[t.Name] = removed[t.Name] || slices.Contains(m.Graph.Initializers, t)
		for _, part := range t.parts {
			patches = append(patches, patch{span: part, remove: true})
		}
	}
	added := repeated(nil, 5, changes.Added, (*Tensor).encode)
	added = repeated(added, 11, changes.Inputs, encodeValueInfo)
	if m.IRVersion < 4 { // Every initializer is an input too.
		patches = append(patches, w.removeInputs(removed)...)
		added = repeated(added, 11, changes.Added, func(t *Tensor) proto {
			return encodeValueInfo(tensor.Spec{Name: t.Name, Type: t.Type, Shape: t.Dims})
		})
	}
	file := w.apply(patches).block(7, added) // Readers merge a second graph field into the first.
	if changes.Opset.Version > 0 && m.Opset(changes.Opset.Domain) == 0 {
		file = file.block(8, changes.Opset.encode())
	}
	return file
}

// removeInputs returns the patches that take inputs out of the main graph.
func (r *reader) removeInputs(names map[string]bool) (patches []patch) {
	for graph := range r.fields(span{0, len(r.data)}) {
		if graph.key != 7<<3|block {
			continue
		}
		for f := range r.fields(graph.body) {
			if f.key == 11<<3|block && names[r.valueInfo(f.body).Name] {
				patches = append(patches, patch{span: f.body, remove: true})
			}
		}
	}
	return patches
}
