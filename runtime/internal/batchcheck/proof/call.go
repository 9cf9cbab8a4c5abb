package proof

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
)

// call is one node while its rule is applied.
type call struct {
	*scope
	node    *onnxfile.Node
	in, out []*value // nil for an input that is left out
	// followed has the inputs whose leaks the rule has taken into account.
	followed map[*value]bool
}

// run applies the node's rule, and makes the checks that hold for every rule.
func (c *call) run() error {
	r, found := c.rule()
	if !found {
		return c.refusal("is an operator that the check does not know", cureTrust)
	}
	err := catch(c, func() {
		c.admit(r)
		r.apply(c)
		if c.provesSteps() {
			c.checkOrderBlind()
		}
		c.finish()
	})
	if err != nil && !r.strict && !slices.ContainsFunc(c.in, func(v *value) bool { return v != nil && !v.invariant() }) {
		// The same inputs give the same outputs, even if their shape is beyond the rule.
		c.out = slices.Repeat([]*value{{kind: opaque, maker: c.node}}, len(c.node.Outputs))
		return nil
	}
	return err
}

func (c *call) rule() (rule, bool) {
	r, isOperator := rules()[operator{c.node.Domain, c.node.OpType}]
	if c.File.Function(c.node) == nil {
		return r, isOperator
	}
	// Which of an operator and a function of its name runs depends on the opset.
	return rule{apply: function, varying: all, containers: true, strict: true}, !isOperator
}

func (c *call) admit(r rule) {
	for i, v := range c.in {
		switch {
		case v == nil:
		case v.kind != plain && !r.containers:
			c.plain(v)
		case v.varies() && !r.varying.has(i):
			c.refuse(fmt.Sprintf("needs %q to be the same for all rows and lengths", c.node.Inputs[i]), cureShare)
		}
	}
}

// plain refuses an input that is no tensor of known rank.
func (c *call) plain(v *value) {
	if v.kind != plain {
		c.refuse(fmt.Sprintf("takes a value from %s whose shape the check cannot follow", Describe(v.maker)), cureTrust)
	}
}

func (c *call) finish() {
	source, inherited := c.node, c.inheritedMistake()
	for _, v := range c.in {
		if v == nil || !v.leaks() {
			continue
		}
		if !c.followed[v] {
			c.refuseLeak(v)
		}
		source = v.source
	}
	for len(c.out) < len(c.node.Outputs) {
		c.out = append(c.out, c.unusable("has an output that the check cannot follow", cureTrust))
	}
	c.checkEmptySelections()
	for i, name := range c.node.Outputs {
		v := *c.out[i] // A rule may hand on an input.
		v.maker, v.source, v.origin = c.node, source, cmp.Or(v.origin, &origin{c})
		v.misdeclared = cmp.Or(v.misdeclared, inherited, c.misdeclared(v.axes, c.declared[name]...))
		v.transposed = v.transposed || c.passesTranspose()
		v.softmax = v.softmax || c.passesSoftmax(&v)
		c.checkAxes(v.axes)
		c.out[i] = &v
		c.work += elementWork * float64(volume(v.axes).factor)
	}
}

// elementWork is how many multiplications of a matrix product take as long as writing one element.
const elementWork = 8

// checkAxes refuses axes that cannot be cut into rows and real positions.
func (c *call) checkAxes(axes []axis) {
	var rowAxes int
	var taken [maxSlots]bool
	for _, a := range axes {
		if part := a.size.varyingPart(); a.size == unknown || part != one && !part.isRowCount() && part != length && part != rows.times(length) {
			c.refuse("makes an axis whose size the check cannot follow", cureTrust)
		}
		if a.size.hasRows() {
			rowAxes++
			if rowAxes > 1 {
				c.refuse("pairs each row with every other", cureRows)
			}
		}
		if a.padded() {
			if taken[a.slot] {
				c.refuse("combines padded axes in a way that the check cannot follow", curePadding)
			}
			taken[a.slot] = true
		}
	}
}

func (c *call) emit(outputs ...*value) { c.out = append(c.out, outputs...) }

// has reports whether the node is given input i.
func (c *call) has(i int) bool { return i < len(c.in) && c.in[i] != nil }

// follow notes that the rule answers for what v leaks.
func (c *call) follow(v *value) {
	if !v.leaks() {
		return
	}
	if c.followed == nil {
		c.followed = map[*value]bool{}
	}
	c.followed[v] = true
}

// contents returns the elements of v, or nil if there are too many. The caller
// answers for those that vary.
func (c *call) contents(v *value) []size {
	if v.terms != nil {
		c.follow(v)
		return v.terms
	}
	if _, small := smallShape(v.axes); !small || v.kind != plain {
		return nil
	}
	return slices.Repeat([]size{unknown}, int(volume(v.axes).factor))
}

// sizes returns the whole numbers that an attribute or else input i gives, or nil if
// neither is there. Opsets moved many a list from the one to the other.
func (c *call) sizes(attribute string, i int) []size {
	if a := c.attribute(attribute); a != nil {
		terms := make([]size, len(a.Ints))
		for k, n := range a.Ints {
			terms[k] = number(n)
		}
		return terms
	}
	if !c.has(i) {
		return nil
	}
	terms := c.contents(c.in[i])
	if terms == nil {
		c.refuse(fmt.Sprintf("takes %q, whose length the check cannot follow", c.node.Inputs[i]), cureTrust)
	}
	return terms
}

// numbers is sizes for a list that must be constant.
func (c *call) numbers(attribute string, i int) []int {
	terms := c.sizes(attribute, i)
	numbers, ok := constants(terms)
	if !ok {
		c.refuse(fmt.Sprintf("takes %q, which is not constant", c.node.Inputs[i]), cureTrust)
	}
	return numbers
}

func constants(terms []size) (numbers []int, ok bool) {
	for _, t := range terms {
		n, ok := t.constant()
		if !ok {
			return nil, false
		}
		numbers = append(numbers, int(n))
	}
	return numbers, terms == nil || len(numbers) == len(terms)
}

// dimension turns an element into the size of an axis.
func (c *call) dimension(term size) size {
	if term.countable() {
		return term
	}
	return c.symbols.fresh()
}

func (c *call) freshAxis() axis { return axisOf(c.symbols.fresh()) }

func (c *call) attribute(name string) *onnxfile.Attribute {
	return c.resolve(c.node.Attribute(name))
}

// resolve follows an attribute's reference to the caller of its function.
func (c *call) resolve(a *onnxfile.Attribute) *onnxfile.Attribute {
	if a != nil && a.Ref != "" {
		return c.attributes[a.Ref]
	}
	return a
}

// given returns an attribute, which is empty if the node lacks it.
func (c *call) given(name string) *onnxfile.Attribute {
	if a := c.attribute(name); a != nil {
		return a
	}
	return &onnxfile.Attribute{}
}

func (c *call) integer(name string, otherwise int) int {
	if a := c.attribute(name); a != nil {
		return int(a.Int)
	}
	return otherwise
}

// index turns an axis that may count from the end into one below rank.
func (c *call) index(axis, rank int) int {
	if axis < -rank || axis >= rank {
		c.refuse(fmt.Sprintf("names axis %d of %d", axis, rank), cureTrust)
	}
	return (axis + rank) % rank
}

// axisAttribute returns the axis of v that the attribute "axis" names.
func (c *call) axisAttribute(v *value, otherwise int) int {
	return c.index(c.integer("axis", otherwise), v.rank())
}
