package batchcheck

import (
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// maxTrace is the most nodes between an encoder and its input.
const maxTrace = 16

// column is one position on the last axis of a value.
type column struct {
	value string
	index int
}

type categories struct {
	words   []string
	numbers []int64
}

// vocabulary holds the categories that a model knows for the columns of its inputs.
// An encoder may fail on any other, as scikit-learn's do by default.
type vocabulary map[column]categories

func (q *Question) vocabulary() vocabulary {
	found := vocabulary{}
	var t *tracer
	for _, n := range q.File.Graph.Nodes {
		var known categories
		for _, a := range n.Attributes {
			switch a.Name {
			case "cats_strings", "keys_strings":
				known.words = a.Strings
			case "cats_int64s", "keys_int64s":
				known.numbers = a.Ints
			}
		}
		if known.words == nil && known.numbers == nil || len(n.Inputs) == 0 {
			continue
		}
		if t == nil {
			t = newTracer(q.File.Graph)
		}
		at := column{value: n.Inputs[0]}
		for range maxTrace {
			at = t.back(at)
		}
		found[at] = known
	}
	return found
}

// tracer follows a column back towards the model's inputs. A wrong turn only spoils a guess.
type tracer struct {
	graph     *onnxfile.Graph
	makers    map[string]*onnxfile.Node
	constants map[string]*onnxfile.Tensor
}

func newTracer(g *onnxfile.Graph) *tracer {
	t := &tracer{graph: g, makers: map[string]*onnxfile.Node{}, constants: map[string]*onnxfile.Tensor{}}
	for _, c := range g.Initializers {
		t.constants[c.Name] = c
	}
	for _, n := range g.Nodes {
		switch value := n.Attribute("value"); {
		case len(n.Outputs) == 0:
		case len(n.Inputs) > 0:
			t.makers[n.Outputs[0]] = n
		case value != nil:
			t.constants[n.Outputs[0]] = value.Tensor
		}
	}
	return t
}

func (t *tracer) back(at column) column {
	n := t.makers[at.value]
	if n == nil {
		return at
	}
	switch n.OpType {
	case "Gather", "ArrayFeatureExtractor":
		if indices := t.integers(n); at.index < len(indices) {
			return column{n.Inputs[0], int(indices[at.index])}
		}
	case "Slice":
		if starts := t.integers(n); len(starts) > 0 {
			return column{n.Inputs[0], at.index + int(starts[len(starts)-1])}
		}
	case "Concat":
		for _, part := range n.Inputs {
			width := t.width(part)
			if at.index < width {
				return column{part, at.index}
			}
			at.index -= width
		}
	}
	return column{n.Inputs[0], max(at.index, 0)}
}

// integers returns the second input of n, if it is a constant with no negative element.
func (t *tracer) integers(n *onnxfile.Node) []int64 {
	if len(n.Inputs) < 2 || t.constants[n.Inputs[1]] == nil {
		return nil
	}
	value, _ := t.constants[n.Inputs[1]].Value() // What cannot be read has no data.
	data, _ := tensor.Data[int64](value)
	if len(data) > 0 && slices.Min(data) < 0 {
		return nil
	}
	return data
}

func (t *tracer) width(name string) int {
	for _, spec := range t.graph.Inputs {
		if spec.Name == name && len(spec.Shape) > 1 {
			return max(spec.Shape[len(spec.Shape)-1], 1)
		}
	}
	return 1
}
