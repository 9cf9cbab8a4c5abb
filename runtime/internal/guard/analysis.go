package guard

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// use is a node, with what holds of its operands wherever it runs.
type use struct {
	node            *onnxfile.Node
	inputs, outputs []fact
}

func (u *use) in(i int) fact  { return factAt(u.inputs, i) }
func (u *use) out(i int) fact { return factAt(u.outputs, i) }

func factAt(facts []fact, i int) fact {
	if i >= len(facts) {
		return fact{absent: true}
	}
	return facts[i]
}

func (u *use) allInputs() []int {
	all := make([]int, len(u.inputs))
	for i := range all {
		all[i] = i
	}
	return all
}

// analysis walks a model's graphs and functions, and runs nothing.
type analysis struct {
	model *onnxfile.Model
	// inputsMayBeEmpty is set for the fallback graph, which has no tripwires and so assumes nothing.
	inputsMayBeEmpty bool

	usedUnquantized map[string]bool // names that anything but a QuantizeLinear to bytes uses, in any graph

	uses   []*use
	byNode map[*onnxfile.Node]*use
	calls  map[call][]fact // the results; nil while the call is being walked
}

type call struct {
	function  *onnxfile.Function
	arguments string
}

// scope holds the values of one graph.
type scope struct {
	outer    *scope
	facts    map[string]fact
	declared map[string]tensor.Type
}

// newScope takes only types from declarations: ORT checks those, but not declared shapes.
func newScope(outer *scope, declarations ...[]tensor.Spec) *scope {
	s := &scope{outer: outer, facts: map[string]fact{"": {absent: true}}, declared: map[string]tensor.Type{}}
	for _, spec := range slices.Concat(declarations...) {
		if !spec.Optional {
			s.declared[spec.Name] = spec.Type
		}
	}
	return s
}

func (s *scope) get(name string) fact {
	for ; s != nil; s = s.outer {
		if f, ok := s.facts[name]; ok {
			return f
		}
	}
	return unknown
}

func (s *scope) getAll(names []string) []fact {
	facts := make([]fact, len(names))
	for i, name := range names {
		facts[i] = s.get(name)
	}
	return facts
}

func (s *scope) set(name string, f fact) fact {
	if f.typ == tensor.Undefined {
		f.typ = s.declared[name]
	}
	if name != "" {
		s.facts[name] = f
	}
	return f
}

func analyse(m *onnxfile.Model, inputsMayBeEmpty bool) *analysis {
	a := &analysis{model: m, inputsMayBeEmpty: inputsMayBeEmpty, byNode: map[*onnxfile.Node]*use{}, calls: map[call][]fact{}}
	a.usedUnquantized = usedUnquantized(m)
	s := a.enter(nil, m.Graph)
	for _, spec := range m.Graph.Inputs {
		initial, hasDefault := s.facts[spec.Name]
		if hasDefault && m.IRVersion < 4 { // No request can override it.
			continue
		}
		// An optional or a sequence can hold an empty tensor without being empty.
		f := fact{rankVaries: spec.AnyRank || spec.Type <= tensor.Undefined, mayBeEmpty: inputsMayBeEmpty || initial.mayBeEmpty || spec.Optional || spec.Type <= tensor.Undefined}
		if !spec.AnyRank && spec.Type > tensor.Undefined {
			f.dims = make([]int, len(spec.Shape))
			for axis, size := range spec.Shape {
				f.dims[axis] = max(size, 1)
			}
			f.mayBeEmpty = f.mayBeEmpty && slices.ContainsFunc(spec.Shape, func(size int) bool { return size <= 0 }) || spec.Optional
		}
		f.shapeVaries = f.dims == nil || slices.Contains(spec.Shape, -1)
		s.set(spec.Name, f)
	}
	a.walk(s, m.Graph.Nodes)
	return a
}

func usedUnquantized(m *onnxfile.Model) map[string]bool {
	used, bytes := map[string]bool{}, map[string]bool{}
	for t := range m.Tensors() {
		bytes[t.Name] = t.Type == tensor.Uint8 || t.Type == tensor.Int8
	}
	isPlainQuantizer := func(n *onnxfile.Node) bool {
		return n.Operator() == "QuantizeLinear" && n.Attribute("block_size") == nil && len(n.Inputs) == 3 && n.Inputs[2] != "" && bytes[n.Inputs[2]]
	}
	note := func(nodes []*onnxfile.Node) {
		for _, n := range nodes {
			for i, name := range n.Inputs {
				used[name] = used[name] || i > 0 || !isPlainQuantizer(n)
			}
		}
	}
	for g := range m.Graphs() {
		note(g.Nodes)
		for _, output := range g.Outputs {
			used[output.Name] = true
		}
	}
	for _, f := range m.Functions {
		note(f.Nodes)
		for _, name := range f.Outputs {
			used[name] = true
		}
	}
	return used
}

func (a *analysis) enter(outer *scope, g *onnxfile.Graph) *scope {
	s := newScope(outer, g.ValueInfo, g.Inputs, g.Outputs)
	for _, t := range g.Initializers {
		s.set(t.Name, constant(t))
	}
	for _, t := range g.SparseInitializers {
		s.set(t.Values.Name, fact{typ: t.Values.Type, mayBeEmpty: slices.Contains(t.Dims, 0)})
	}
	return s
}

func (a *analysis) walk(s *scope, nodes []*onnxfile.Node) {
	for _, n := range nodes {
		u := &use{node: n, inputs: s.getAll(n.Inputs), outputs: make([]fact, len(n.Outputs))}
		switch f := a.model.Function(n); {
		case f != nil:
			copy(u.outputs, a.call(f, u.inputs))
		case len(n.Subgraphs()) > 0:
			a.controlFlow(s, u)
		default:
			a.infer(u)
		}
		for i, name := range n.Outputs {
			u.outputs[i] = s.set(name, u.outputs[i])
		}
		a.record(u)
	}
}

// record merges the uses of a node in a function that is called in several ways.
func (a *analysis) record(u *use) {
	known := a.byNode[u.node]
	if known == nil {
		a.byNode[u.node], a.uses = u, append(a.uses, u)
		return
	}
	for i := range u.inputs {
		known.inputs[i] = either(known.inputs[i], u.inputs[i])
	}
	for i := range u.outputs {
		known.outputs[i] = either(known.outputs[i], u.outputs[i])
	}
}

// call passes on little of its arguments, so that a function is walked only a few times.
func (a *analysis) call(f *onnxfile.Function, arguments []fact) []fact {
	s, key := newScope(nil, f.ValueInfo), call{function: f}
	for i, name := range f.Inputs {
		argument := factAt(arguments, i)
		argument.maker, argument.dims, argument.values, argument.never, argument.watchedLater = "", nil, nil, 0, false
		key.arguments += fmt.Sprint(s.set(name, argument))
	}
	if _, walked := a.calls[key]; !walked {
		a.calls[key] = nil // ORT refuses a function that calls itself.
		a.walk(s, f.Nodes)
		a.calls[key] = s.getAll(f.Outputs)
	}
	results := slices.Clone(a.calls[key])
	for i := range results {
		results[i].assumedFilled = false // The tripwire is inside.
	}
	return results
}

func (a *analysis) controlFlow(s *scope, u *use) {
	op := u.node.Operator()
	for branch, g := range u.node.Subgraphs() {
		inner := a.enter(s, g)
		for i, spec := range g.Inputs {
			f := unknown
			switch {
			case op == "Loop" && i < 2: // The trip's number and its condition.
				f.mayBeEmpty = false
			case op == "Loop":
				f.typ = u.in(i).typ
			case op == "Scan": // Its states keep their shapes.
				f = fact{mayBeEmpty: slices.ContainsFunc(u.inputs, func(f fact) bool { return f.mayBeEmpty })}
			}
			f.shapeVaries, f.rankVaries = true, u.rankVaries()
			inner.set(spec.Name, f)
		}
		a.walk(inner, g.Nodes)
		for i := range u.outputs {
			f := unknown
			switch {
			case op == "Loop" && i+1 < len(g.Outputs):
				f.typ = inner.get(g.Outputs[i+1].Name).typ
			case i >= len(g.Outputs):
			case op == "Scan":
				result := inner.get(g.Outputs[i].Name)
				f = fact{typ: result.typ, mayBeEmpty: result.mayBeEmpty || slices.ContainsFunc(u.inputs, func(f fact) bool { return f.mayBeEmpty })}
			case op == "If" && branch == 0:
				f = inner.get(g.Outputs[i].Name)
			case op == "If":
				other := inner.get(g.Outputs[i].Name)
				f = either(u.outputs[i], other)
				f.rankVaries = f.rankVaries || other.dims == nil || len(other.dims) != len(u.outputs[i].dims)
			}
			f.shapeVaries = true
			f.rankVaries = f.rankVaries || op != "If" && u.rankVaries()
			u.outputs[i] = f
			u.outputs[i].assumedFilled, u.outputs[i].watchedLater = false, false
		}
	}
}

// infer finds the facts of an operator's outputs.
func (a *analysis) infer(u *use) {
	op := u.node.Operator()
	if op == "Constant" {
		copy(u.outputs, []fact{constantOf(u.node)})
		return
	}
	inherited := u.hasEmptyData()
	for i := range u.outputs {
		f := fact{typ: u.typeOf(i), maker: op, shapeVaries: u.shapeVaries(i), rankVaries: u.rankVaries(), mayBeEmpty: inherited}
		if i == 0 {
			f.dims, f.never = u.dimsOf(), u.neverOf(!a.inputsMayBeEmpty)
		}
		switch emptiness := u.emptiness(i); {
		case emptiness == often, emptiness == seldom && a.inputsMayBeEmpty:
			f.mayBeEmpty = true
		case emptiness == seldom:
			f.assumedFilled = !f.mayBeEmpty
		case op == "QuantizeLinear":
			f.assumedFilled = u.in(0).watchedLater
		}
		// A tripwire would keep ORT from fusing an operator with its quantiser, and so change the rounding.
		if f.assumedFilled && op != "QuantizeLinear" && !a.usedUnquantized[u.node.Outputs[i]] {
			f.assumedFilled, f.watchedLater = false, true
		}
		u.outputs[i] = f
	}
}
