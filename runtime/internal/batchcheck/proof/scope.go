package proof

import (
	"fmt"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Limits that keep a hostile file from exhausting the stack or the time.
const (
	maxSteps = 500_000 // nodes visited
	maxDepth = 50_000  // nodes on one path
)

// scope is a graph or a function's body. It visits a node when a value is asked of
// it, so nodes that no wanted output depends on play no part.
type scope struct {
	*prover
	outer      *scope                         // of a subgraph
	attributes map[string]*onnxfile.Attribute // of the function call that the scope is in
	opset      int64                          // of the standard domain
	doubts     *doubts                        // of the subgraph that the scope is in, if any
	absent     map[string]bool                // the inputs of that function which the call leaves out

	makers    map[string]*onnxfile.Node
	constants map[string]*onnxfile.Tensor
	declared  map[string][][]int
	values    map[string]*value
}

func (p *prover) newScope(nodes []*onnxfile.Node, declared ...[]tensor.Spec) *scope {
	s := &scope{
		prover:   p,
		opset:    p.File.Opset(""),
		makers:   make(map[string]*onnxfile.Node, len(nodes)),
		declared: map[string][][]int{},
		values:   make(map[string]*value, len(nodes)),
	}
	for _, n := range nodes {
		for _, name := range n.Outputs {
			s.makers[name] = n
		}
	}
	for _, specs := range declared {
		for _, spec := range specs {
			s.declared[spec.Name] = append(s.declared[spec.Name], spec.Shape)
		}
	}
	return s
}

func (p *prover) graphScope(g *onnxfile.Graph, outer *scope) *scope {
	s := p.newScope(g.Nodes, g.ValueInfo, g.Outputs)
	if outer != nil {
		s.outer, s.attributes, s.opset, s.absent = outer, outer.attributes, outer.opset, outer.absent
	}
	s.constants = make(map[string]*onnxfile.Tensor, len(g.Initializers))
	for _, t := range g.Initializers {
		s.constants[t.Name] = t
	}
	for _, t := range g.SparseInitializers {
		s.values[t.Values.Name] = &value{typ: t.Values.Type, axes: fixedAxes(t.Dims)}
	}
	return s
}

// lookup describes a value, or returns the refusal of a node that it depends on.
func (s *scope) lookup(name string) (*value, error) {
	if s.values[name] == nil {
		switch {
		case s.constants[name] != nil:
			s.values[name] = s.constant(s.constants[name])
		case s.makers[name] != nil:
			if err := s.visit(s.makers[name]); err != nil {
				return nil, err
			}
		case s.outer != nil:
			return s.outer.lookup(name)
		default:
			return nil, fmt.Errorf("nothing in the graph makes %q", name)
		}
	}
	return s.values[name], s.values[name].refusal
}

// visit describes the outputs of n. A cycle ends at maxDepth.
func (s *scope) visit(n *onnxfile.Node) error {
	s.depth++
	defer func() { s.depth-- }()
	if s.depth > maxDepth || s.steps > maxSteps {
		return fmt.Errorf("the graph is too large to check (%d nodes, or %d in a row); %s", maxSteps, maxDepth, cureTrust)
	}
	c := &call{scope: s, node: n, in: make([]*value, len(n.Inputs))}
	for i, name := range n.Inputs {
		if name == "" || s.absent[name] {
			continue
		}
		var err error
		if c.in[i], err = s.lookup(name); err != nil {
			return err
		}
		if c.in[i].leaks() {
			// A rule may answer for one use of a value and not for another.
			use := *c.in[i]
			c.in[i] = &use
		}
	}
	s.steps++
	if err := c.run(); err != nil {
		return err
	}
	for i, name := range n.Outputs {
		s.values[name] = c.out[i]
	}
	return nil
}
