package runtime

import (
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// abortsOnEmpty lists the operators with which ORT ends the process if their first input is empty.
var abortsOnEmpty = []string{"LSTM", "GRU", "DynamicQuantizeLSTM", "AttnLSTM"}

// recurrentGuard refuses the requests whose empty inputs would reach one of those
// operators. It is nil for a model that has none.
type recurrentGuard struct {
	steps    []flowStep
	constant map[string]bool
	found    bool
}

// flowStep is a node, or the passing of values into or out of a subgraph or function.
type flowStep struct {
	op              string
	inputs, outputs []string
}

func newRecurrentGuard(file *onnxfile.Model) *recurrentGuard {
	if file == nil {
		return nil
	}
	g := &recurrentGuard{constant: map[string]bool{"": true}}
	if g.addGraph(file, file.Graph, nil); !g.found {
		return nil
	}
	return g
}

// addGraph flattens graph. Scopes that reuse a name are taken to share the value.
func (g *recurrentGuard) addGraph(file *onnxfile.Model, graph *onnxfile.Graph, calling []*onnxfile.Function) {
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
			g.found = g.found || slices.Contains(abortsOnEmpty, n.OpType)
			g.steps = append(g.steps, flowStep{n.OpType, n.Inputs, n.Outputs})
		}
	}
}

func (g *recurrentGuard) pass(from, to []string) {
	for i := range min(len(from), len(to)) {
		g.steps = append(g.steps, flowStep{"Identity", from[i : i+1], to[i : i+1]})
	}
}

func (g *recurrentGuard) check(inputs tensor.List) error {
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
func (g *recurrentGuard) follow(empty map[string]string) error {
	isEmpty := func(name string) bool { return empty[name] != "" }
	hasData := func(name string) bool { return !isEmpty(name) && !g.constant[name] }
	for _, step := range g.steps {
		at := slices.IndexFunc(step.inputs, isEmpty)
		if at < 0 || step.op == "Concat" && slices.ContainsFunc(step.inputs, hasData) {
			continue
		}
		cause := empty[step.inputs[at]]
		if at == 0 && slices.Contains(abortsOnEmpty, step.op) {
			return invalid("input %q is empty and feeds the model's %s, which ORT cannot run on nothing; give it at least one row and one step", cause, step.op)
		}
		for _, name := range step.outputs {
			if name != "" {
				empty[name] = cause
			}
		}
	}
	return nil
}
