package decoder

import (
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// graph is a main graph with its values indexed by name.
type graph struct {
	*onnxfile.Graph
	constants map[string]*onnxfile.Tensor
	makers    map[string]*onnxfile.Node
	users     map[string][]*onnxfile.Node // at any depth
}

func index(main *onnxfile.Graph) *graph {
	g := &graph{main, map[string]*onnxfile.Tensor{}, map[string]*onnxfile.Node{}, map[string][]*onnxfile.Node{}}
	for _, t := range main.Initializers {
		g.constants[t.Name] = t
	}
	for _, n := range main.Nodes {
		for _, name := range n.Outputs {
			g.makers[name] = n
		}
		if value := n.Attribute("value"); n.Operator() == "Constant" && value != nil && len(n.Outputs) == 1 {
			g.constants[n.Outputs[0]] = value.Tensor
		}
	}
	for nested := range main.Graphs() {
		for _, n := range nested.Nodes {
			for _, name := range n.Inputs {
				g.users[name] = append(g.users[name], n)
			}
		}
	}
	return g
}

func (g *graph) output(name string) (tensor.Spec, bool) { return named(g.Outputs, name) }

func named(specs []tensor.Spec, name string) (tensor.Spec, bool) {
	if at := slices.IndexFunc(specs, func(s tensor.Spec) bool { return s.Name == name }); at >= 0 {
		return specs[at], true
	}
	return tensor.Spec{}, false
}

// input returns the name of n's input i, or "".
func input(n *onnxfile.Node, i int) string {
	if i < len(n.Inputs) {
		return n.Inputs[i]
	}
	return ""
}

// extends reports whether t's present is its past followed by the new tokens, which are all that a step keeps of it.
func (g *graph) extends(t Tensor) bool {
	n := g.makers[g.source(t.Present)]
	isPast := func(name string) bool { return g.source(name) == t.Past }
	switch {
	case n == nil:
		return false
	case n.Operator() == "Concat":
		return isPast(input(n, 0))
	}
	return strings.HasSuffix(n.OpType, "Attention") && slices.ContainsFunc(n.Inputs, isPast)
}

// appender returns the GroupQueryAttention node that turns t's past into its present, if no other node sees either.
func (g *graph) appender(t Tensor) *onnxfile.Node {
	n := g.makers[t.Present]
	if n == nil || n.Operator() != groupQueryAttention || len(g.users[t.Past]) != 1 || len(g.users[t.Present]) != 0 {
		return nil
	}
	// Inputs 3 and 4 are the past keys and values, and outputs 1 and 2 the present ones.
	if at := slices.Index(n.Outputs, t.Present); at != 1 && at != 2 || input(n, at+2) != t.Past {
		return nil
	}
	return n
}

// headWidth returns the width of an attention node's heads, going by that of its result, or 0.
func (g *graph) headWidth(attention *onnxfile.Node) int {
	heads := attention.Attribute("num_heads")
	result, _ := named(g.ValueInfo, attention.Outputs[0])
	if heads == nil || heads.Int < 1 || len(result.Shape) != 3 {
		return 0
	}
	return result.Shape[2] / int(heads.Int)
}

// context returns the length of the shortest table that positions index, or 0.
func (g *graph) context() (tokens int) {
	for _, n := range g.Nodes {
		var table string
		switch n.Operator() {
		case groupQueryAttention:
			table = input(n, 7)
		case "com.microsoft.RotaryEmbedding":
			table = input(n, 2)
		case "Gather":
			if axis := n.Attribute("axis"); (axis == nil || axis.Int == 0) && g.source(input(n, 1)) == Positions {
				table = input(n, 0)
			}
		}
		if t := g.constants[table]; t != nil && len(t.Dims) == 2 && (tokens == 0 || t.Dims[0] < tokens) {
			tokens = t.Dims[0]
		}
	}
	return tokens
}

// source returns the value of which name is a copy in another shape or type.
func (g *graph) source(name string) string {
	for range len(g.Nodes) { // A damaged graph may have a cycle.
		n := g.makers[name]
		if n == nil || !slices.Contains([]string{"Reshape", "Cast", "Unsqueeze", "Identity"}, n.Operator()) {
			break
		}
		name = input(n, 0)
	}
	return name
}
