package runtime

import (
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// abortsOnEmpty reports whether ORT can end the process if n's first input is empty.
func abortsOnEmpty(n *onnxfile.Node) bool {
	switch n.OpType {
	case "LSTM", "GRU", "DynamicQuantizeLSTM", "AttnLSTM", "QAttention", "GroupQueryAttention", "ConvTranspose":
		return true
	case "Unique":
		return n.Attribute("axis") != nil
	}
	return false
}

// sizedByFirstInput lists operators whose other inputs are often empty in a valid
// request, such as a decoder's past at its first step, and leave the result its size.
var sizedByFirstInput = []string{
	"Attention", "MultiHeadAttention", "QAttention", "GroupQueryAttention", "ScatterND", "ScatterElements", "Resize",
}

// emptyGuard refuses the requests whose empty inputs would reach an operator that
// aborts on them. It is nil for a model that has none.
type emptyGuard struct {
	steps    []flowStep
	constant map[string]bool
	found    bool
}

// flowStep is a node, or the passing of values into or out of a subgraph or function.
type flowStep struct {
	op              string
	inputs, outputs []string
	aborts          bool
}

func newEmptyGuard(file *onnxfile.Model) *emptyGuard {
	if file == nil {
		return nil
	}
	g := &emptyGuard{constant: map[string]bool{"": true}}
	if g.addGraph(file, file.Graph, nil); !g.found {
		return nil
	}
	return g
}

// addGraph flattens graph. Scopes that reuse a name are taken to share the value.
func (g *emptyGuard) addGraph(file *onnxfile.Model, graph *onnxfile.Graph, calling []*onnxfile.Function) {
	for _, t := range graph.Initializers {
		g.constant[t.Name] = true
	}
	for _, n := range graph.Nodes {
		if f := file.Function(n); f != nil && !slices.Contains(calling, f) {
			g.pass(n.Inputs, f.Inputs)
			g.addGraph(file, &onnxfile.Graph{Nodes: f.Nodes}, append(calling, f))
			g.pass(f.Outputs, n.Outputs)
			continue
		}
		for _, body := range n.Subgraphs() {
			names := make([]string, len(body.Inputs))
			for i, spec := range body.Inputs {
				names[i] = spec.Name
			}
			g.pass(n.Inputs, names)
			g.addGraph(file, body, calling)
		}
		switch n.OpType {
		case "Constant":
			for _, name := range n.Outputs {
				g.constant[name] = true
			}
		case "Shape", "Size":
		default:
			step := flowStep{n.OpType, n.Inputs, n.Outputs, abortsOnEmpty(n)}
			if slices.Contains(sizedByFirstInput, n.OpType) {
				step.inputs = n.Inputs[:min(1, len(n.Inputs))]
			}
			g.steps, g.found = append(g.steps, step), g.found || step.aborts
		}
	}
}

func (g *emptyGuard) pass(from, to []string) {
	for i := range min(len(from), len(to)) {
		g.steps = append(g.steps, flowStep{op: "Identity", inputs: from[i : i+1], outputs: to[i : i+1]})
	}
}

func (g *emptyGuard) check(inputs tensor.List) error {
	if g == nil {
		return nil
	}
	var empty map[string]string // from a value to the input that makes it empty
	for i := range inputs {
		if input := &inputs[i]; input.Rank() > 0 && input.Len() == 0 {
			if empty == nil {
				empty = map[string]string{}
			}
			empty[input.Name()] = input.Name()
		}
	}
	if empty == nil {
		return nil
	}
	return g.follow(empty)
}

// follow takes whatever is computed from an empty value to be empty, unless it is
// concatenated with one that is not.
func (g *emptyGuard) follow(empty map[string]string) error {
	isEmpty := func(name string) bool { return empty[name] != "" }
	hasData := func(name string) bool { return !isEmpty(name) && !g.constant[name] }
	for _, step := range g.steps {
		at := slices.IndexFunc(step.inputs, isEmpty)
		if at < 0 || step.op == "Concat" && slices.ContainsFunc(step.inputs, hasData) {
			continue
		}
		cause := empty[step.inputs[at]]
		if at == 0 && step.aborts {
			return invalid("input %q is empty and feeds the model's %s, which ORT cannot run on nothing; give each of its axes a size of at least 1", cause, step.op)
		}
		for _, name := range step.outputs {
			if name != "" {
				empty[name] = cause
			}
		}
	}
	return nil
}
