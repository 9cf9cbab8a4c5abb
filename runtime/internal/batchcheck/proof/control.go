package proof

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// controlRules are for the operators with subgraphs. They are strict, since a
// subgraph may use any value around it.
func controlRules() family {
	return family{
		"If":   {apply: branch, varying: all, containers: true, strict: true},
		"Loop": {apply: loop, varying: all, containers: true, strict: true},
		"Scan": {apply: scan, varying: all, strict: true},
	}
}

// function walks the body of a function that the model defines.
func function(c *call) {
	f := c.File.Function(c.node)
	body := c.newScope(f.Nodes, f.ValueInfo)
	body.doubts = c.doubts
	for _, imported := range f.Opsets {
		if imported.Domain == "" && body.opset == 0 {
			body.opset = imported.Version
		}
	}
	body.attributes = map[string]*onnxfile.Attribute{}
	for _, a := range f.Defaults {
		body.attributes[a.Name] = a
	}
	for _, a := range c.node.Attributes {
		if given := c.resolve(a); given != nil {
			body.attributes[a.Name] = given
		}
	}
	body.absent = map[string]bool{}
	for i, name := range f.Inputs {
		body.absent[name] = !c.has(i)
		if c.has(i) {
			c.follow(c.in[i])
			body.values[name] = c.in[i]
		}
	}
	for _, name := range f.Outputs[:len(c.node.Outputs)] {
		v, err := body.lookup(name)
		if err != nil {
			v = &value{kind: opaque, refusal: c.inside(err)}
		}
		c.emit(v)
	}
}

// inside adds the node to the refusal of a node within it, unless that was done further in.
func (c *call) inside(err error) error {
	if _, done := err.(nestedRefusal); done { //nolint:errorlint // Only the outermost layer counts.
		return err
	}
	return nestedRefusal{fmt.Errorf("within %s, %w", Describe(c.node), err)}
}

type nestedRefusal struct{ error }

func (r nestedRefusal) Unwrap() error { return r.error }

// subgraph describes the outputs of the graph in an attribute.
func (c *call) subgraph(attribute string, inputs ...*value) []*value {
	if c.node.Attribute(attribute).Ref != "" {
		c.refuse("takes its subgraph from the caller of its function", cureTrust)
	}
	return c.withoutDoubt(func(d *doubts) []*value { return c.walkSubgraph(c.attribute(attribute).Graph, inputs, d) })
}

func (c *call) walkSubgraph(g *onnxfile.Graph, inputs []*value, d *doubts) []*value {
	body := c.graphScope(g, c.scope)
	body.doubts = d
	for i, v := range inputs {
		c.checkAxes(v.axes)
		refuseIf(c.misdeclared(v.axes, g.Inputs[i].Shape))
		body.values[g.Inputs[i].Name] = v
	}
	outputs := make([]*value, len(g.Outputs))
	for i, spec := range g.Outputs {
		v, err := body.lookup(spec.Name)
		if err != nil {
			panic(refusal{c.inside(err)})
		}
		refuseIf(v.misdeclared)
		outputs[i] = v
	}
	return outputs
}

// decidedByAll refuses a condition or count that differs between rows or groupings.
func (c *call) decidedByAll(v *value) {
	switch {
	case v == nil || v.invariant():
	case v.leaks():
		c.refuseLeak(v)
	default:
		c.refuse("takes one path for the whole batch, by the values of a row", "export the model with Where in its place, or make the deciding input shared in BatchAxes")
	}
}

var branchNames = map[bool]string{false: "else_branch", true: "then_branch"}

func branch(c *call) {
	if e := c.in[0].emptiness; e != nil {
		shortcut(c, e)
		return
	}
	c.decidedByAll(c.in[0])
	condition := unknown
	if len(c.in[0].terms) == 1 {
		condition = c.in[0].terms[0]
	}
	if n, constant := condition.constant(); constant {
		c.emit(c.subgraph(branchNames[n != 0])...)
		return
	}
	if taken, decided := c.path.decided[condition]; decided {
		c.emit(c.subgraph(branchNames[taken])...)
		return
	}
	outputs := map[bool][]*value{}
	for _, taken := range []bool{false, true} {
		err := catch(c, func() { outputs[taken] = c.subgraph(branchNames[taken]) })
		if errors.Is(err, errImpossible) {
			c.emit(c.subgraph(branchNames[!taken])...)
			return
		}
		refuseIf(err)
	}
	err := catch(c, func() {
		for i, v := range outputs[true] {
			c.emit(c.either(v, outputs[false][i]))
		}
	})
	if err == nil || c.loops > 0 { // Each step of a loop may take another branch.
		refuseIf(err)
		return
	}
	c.out = outputs[c.path.choose(condition)]
}

// either describes a value that is a or b, by a choice that does not vary.
func (c *call) either(a, b *value) *value {
	alike := a.kind == plain && b.kind == plain && a.rank() == b.rank()
	switch {
	case alike && a.terms != nil && slices.Equal(a.terms, b.terms) && slices.Equal(a.axes, b.axes):
		return &value{typ: a.typ, axes: a.axes, terms: a.terms}
	case a.leaks():
		c.refuseLeak(a)
	case b.leaks():
		c.refuseLeak(b)
	case !alike && a.invariant() && b.invariant():
		return &value{kind: opaque}
	case !alike:
		c.refuse("gives values whose rank or kind depends on the path taken", cureTrust)
	}
	c.inStep(a.axes, b.axes)
	axes, aligned := c.broadcast(a, b)
	for i := range axes {
		if a.axes[i].size != b.axes[i].size {
			axes[i] = c.freshAxis()
		}
	}
	return &value{typ: a.typ, axes: axes, facts: known(aligned[0].with(aligned[1], span.Union)), transposed: a.transposed || b.transposed}
}

// iterate describes the state after any number of steps, and what each step gives besides.
func (c *call) iterate(initial []*value, step func(state []*value) []*value) (state, each []*value) {
	c.loops++
	defer func() { c.loops-- }()
	state = make([]*value, len(initial))
	for i, v := range initial {
		// Whatever is known of the elements may not hold after a step.
		state[i] = c.either(&value{kind: v.kind, typ: v.typ, axes: v.axes, items: v.items}, v)
	}
	// An axis that a step resizes gets a symbol that stands for any size, and the step is tried again.
	widened := map[[2]int]bool{}
	for {
		next, settled := step(state), true
		for i, v := range state {
			state[i] = c.either(v, next[i])
			state[i].facts = nil
			settled = settled && state[i].kind == v.kind
			for k, a := range state[i].axes {
				if a.size != v.axes[k].size && !widened[[2]int{i, k}] {
					widened[[2]int{i, k}], settled = true, false
				}
			}
		}
		if settled {
			return state, next[len(state):]
		}
	}
}

// stacked describes what the steps gave, on a new axis at the given place.
func (c *call) stacked(v *value, at int, steps axis) *value {
	if v.leaks() {
		c.refuseLeak(v)
	}
	if v.kind != plain && v.invariant() {
		return &value{kind: opaque}
	}
	c.plain(v)
	return v.moved(slices.Insert(slices.Clone(v.axes), c.index(at, v.rank()+1), steps))
}

func loop(c *call) {
	c.decidedByAll(c.in[0])
	c.decidedByAll(c.in[1])
	state, each := c.iterate(c.in[2:], func(state []*value) []*value {
		// ONNX Runtime gives these two the rank that the body declares.
		declared := c.attribute("body").Graph.Inputs
		counter := func(i int, typ tensor.Type) *value {
			if declared[i].AnyRank {
				return &value{kind: opaque}
			}
			return &value{typ: typ, axes: slices.Repeat(axesOf(one), len(declared[i].Shape))}
		}
		outputs := c.subgraph("body", append([]*value{counter(0, tensor.Int64), counter(1, tensor.Bool)}, state...)...)
		c.decidedByAll(outputs[0])
		return outputs[1:]
	})
	c.emit(state...)
	for _, v := range each {
		c.emit(c.stacked(v, 0, c.freshAxis()))
	}
}

func scan(c *call) {
	if c.opset < 9 {
		c.refuse("is of an opset below 9", "convert the model to a newer opset")
	}
	listed := func(name string, i int) int {
		if list := c.given(name).Ints; len(list) > 0 {
			return int(list[i])
		}
		return 0
	}
	carried := len(c.in) - c.integer("num_scan_inputs", 0)
	var steps axis
	var slabs []*value
	for i, v := range c.in[carried:] {
		at := c.index(listed("scan_input_axes", i), v.rank())
		steps = v.axes[at]
		if steps.varies() {
			c.refuseAlong("steps through", steps)
		}
		slabs = append(slabs, v.moved(replaced(v.axes, at)))
	}
	state, each := c.iterate(c.in[:carried], func(state []*value) []*value {
		return c.subgraph("body", slices.Concat(state, slabs)...)
	})
	c.emit(state...)
	for i, v := range each {
		c.emit(c.stacked(v, listed("scan_output_axes", i), steps))
	}
}
