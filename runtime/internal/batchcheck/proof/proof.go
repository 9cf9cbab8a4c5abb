// Package proof shows from a model's graph that its rows stay apart, and that
// padding changes no real position. It runs nothing.
//
// It walks the graph with a description of each value in place of its elements, and
// keeps one of these true of every value, or stops at the node that would break it:
//
//   - The value is the same however requests are grouped and padded.
//   - Its shape has the number of rows as a factor of one axis, or the padded length
//     as a factor of up to two, or both. Then the part that belongs to one row, without
//     the padding, is what that row gives alone.
//   - It is a few sizes, such as a shape, and those of them that vary are known as
//     products of symbols. Only operators that take a shape may use these.
//   - It numbers the rows, for picking from each row its own elements.
//   - It tells whether any row is selected, for an If that only skips needless work.
//
// Each operator has a rule, in a table in the file of its family. What has no rule is refused.
package proof

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Model is what a proof is about.
type Model struct {
	File *onnxfile.Model
	// Constant reads an initializer. If nil, only those within File are read.
	Constant        func(*onnxfile.Tensor) (tensor.Tensor, error)
	Inputs, Outputs []tensor.Spec
	// ModestScores is the user's word that the weights keep attention's scores far below
	// the 10000 that the weakest masks subtract.
	ModestScores bool
	// AnyPadding lets the padding of all inputs but the mask hold what their other positions may, not only zeros.
	AnyPadding bool
}

const noMask = -1

// prover is the state of one walk over a model.
type prover struct {
	Model
	plan       layout.Layout
	mask       int     // the input taken for the mask, or noMask
	shapes     [][]int // if set, gives the sizes of the inputs' dynamic axes
	pasts      []int   // the inputs of a decoder's cache, in the proof of its steps
	inPlace    bool    // those are padded on the right, and not on the left
	symbols    symbolTable
	path       path
	tables     map[*onnxfile.Tensor][3]span.Span // the triangles that any walk has read
	selections []selection                       // by their symbols
	filled     []size                            // the selections that have rows wherever the present node runs

	// blindQuery is set if attention was refused that may pass when more is asked of the mask.
	blindQuery bool

	steps, depth int
	loops        int     // around the present node
	work         float64 // roughly the multiplications for one row
}

// ProvePadding is [Prove] for a plan that has passed it, and whose inputs now have padded
// axes. It adds the mask, what that must hold, and the least and the greatest padded length.
func ProvePadding(m Model, plan layout.Layout) (layout.Layout, error) {
	var best attempts
	tables := map[*onnxfile.Tensor][3]span.Span{}
	for _, mask := range m.maskCandidates(plan) {
		for _, plan.Mask = range []layout.MaskRule{layout.SomeOne, layout.FirstOne, layout.AllOnes} {
			p := best.try(prover{Model: m, plan: plan, mask: mask, tables: tables})
			if best.err == nil {
				return best.plan, nil
			}
			if !p.blindQuery || mask == noMask {
				break
			}
		}
	}
	return best.plan, best.err
}

// attempts keeps the proof that succeeded, or else the refusal of the one that came furthest.
type attempts struct {
	plan  layout.Layout
	err   error
	steps int
}

func (a *attempts) try(start prover) *prover {
	p, err := walkAll(start)
	if err == nil || a.err == nil || p.steps > a.steps {
		*a = attempts{p.plan, err, p.steps}
	}
	return p
}

// Work estimates the multiplications that one row costs, given a shape for each input.
func Work(m Model, plan layout.Layout, shapes [][]int) float64 {
	plan.Padded = false
	p, _ := walkAll(prover{Model: m, plan: plan, mask: noMask, shapes: shapes}) // What was counted before a refusal is still the best estimate.
	return p.work
}

// maskCandidates lists the inputs that may tell real positions from padding. Having no mask comes
// first, since it asks nothing of requests. Then come those that are named as one: the proof may
// also pass with other data for the mask, but no request would then be fit for padding.
func (m Model) maskCandidates(plan layout.Layout) []int {
	var named, others []int
	padded := 0
	for i, spec := range m.Inputs {
		if plan.Inputs[i].Pad == 0 {
			continue
		}
		padded++
		switch {
		case len(spec.Shape) != 2 || spec.Type == tensor.String:
		case spec.Type == tensor.Bool || strings.Contains(strings.ToLower(spec.Name), "mask"):
			named = append(named, i)
		default:
			others = append(others, i)
		}
	}
	if padded == 1 {
		others = nil // A sole input is the data.
	}
	return slices.Concat([]int{noMask}, named, others)
}

func (p *prover) walk() error {
	if p.plan.Padded {
		p.plan.MinPadLength = 1
	}
	if p.mask != noMask {
		p.plan.Masks = []int{p.mask}
	}
	top := p.graphScope(p.File.Graph, nil)
	for i, spec := range p.Inputs {
		if _, hasDefault := top.constants[spec.Name]; hasDefault && spec.Optional {
			continue
		}
		v, err := p.input(i)
		if err != nil {
			return err
		}
		top.values[spec.Name] = v
	}
	p.plan.Outputs = make([]layout.Axes, len(p.Outputs))
	for i, spec := range p.Outputs {
		v, err := top.lookup(spec.Name)
		if err != nil {
			return err
		}
		if p.plan.Outputs[i], err = p.output(spec, v); err != nil {
			return err
		}
	}
	return nil
}

// input describes the model's input i. Dynamic axes get a symbol each unless they are
// tied: equal names do not bind a request to equal sizes.
func (p *prover) input(i int) (*value, error) {
	spec, place := p.Inputs[i], p.plan.Inputs[i]
	if slices.Contains(p.pasts, i) {
		return p.past(i), nil
	}
	if spec.AnyRank && place.Batch != layout.Shared {
		return nil, fmt.Errorf("input %q declares no shape; export the model with one, or %s", spec.Name, CureTrust)
	}
	if spec.AnyRank || spec.Optional {
		return &value{kind: opaque}, nil
	}
	v := &value{typ: spec.Type, axes: make([]axis, len(spec.Shape)), origin: &origin{}}
	slots := 0
	for a, n := range spec.Shape {
		switch {
		case a == place.Batch:
			v.axes[a] = axisOf(rows)
		case p.plan.Padded && place.Pads(a):
			if slots == maxSlots {
				return nil, fmt.Errorf("input %q has more than %d padded axes", spec.Name, maxSlots)
			}
			v.axes[a] = axisOf(length)
			v.axes[a].slot = slots
			slots++
		case n >= 0:
			v.axes[a] = axisOf(number(n))
		case p.shapes != nil:
			v.axes[a] = axisOf(number(p.shapes[i][a]))
		default:
			v.axes[a] = axisOf(p.inputSize(layout.InputAxis{Input: i, Axis: a}))
		}
	}
	v.facts = known(p.inputCells(spec.Type, slots, i == p.mask))
	return v, nil
}

func (p *prover) inputCells(typ tensor.Type, slots int, isMask bool) cells {
	element := span.Input
	switch typ {
	case tensor.String:
		return uniform(span.Anything)
	case tensor.Bool:
		element = span.Unit
	}
	l := line{element, element, span.Exactly(0)}
	if p.AnyPadding && !isMask {
		l[padding] = element
	}
	if isMask {
		l[attended] = span.Exactly(1)
		l[masked] = [...]span.Span{layout.SomeOne: span.Exactly(0), layout.FirstOne: span.Unit, layout.AllOnes: span.Exactly(1)}[p.plan.Mask]
	}
	c := uniform(element)
	for slot := range slots {
		c = c.along(slot, func(was line, _ int) line {
			if slot > 0 && was[attended].Is(0) {
				return was
			}
			return l
		})
	}
	return c
}

// output locates the rows and the padding of an output.
func (p *prover) output(spec tensor.Spec, v *value) (layout.Axes, error) {
	refuse := func(why string) (layout.Axes, error) {
		return layout.Axes{}, fmt.Errorf("output %q, from %s, %s; change that node, or leave the output out of Outputs", spec.Name, Describe(v.maker), why)
	}
	place := layout.Axes{Batch: layout.Shared}
	switch {
	case v.invariant():
		return place, nil
	case v.leaks():
		return refuse("holds " + v.leak())
	case v.kind == rowMaps && v.axes[0].size == rows && !spec.Optional:
		return layout.Axes{}, nil
	case v.kind == sequence && !spec.Optional:
		return p.itemsOutput(spec, v)
	case v.kind != plain || spec.Optional || !layout.Divisible(spec.Type):
		return refuse("is of a kind that cannot be cut into rows")
	}
	for i, a := range v.axes {
		switch {
		case a.size == rows:
			place.Batch = i
		case a.size == length && i < 64:
			place.Pad |= 1 << i
		case a.size.isRowCount():
			return refuse("has only some of the rows")
		case a.varies():
			return refuse("has " + a.subject() + " merged with another axis")
		}
	}
	return place, nil
}

// itemsOutput locates the rows of a sequence of tensors, which must all have them on one axis.
func (p *prover) itemsOutput(spec tensor.Spec, v *value) (layout.Axes, error) {
	var place layout.Axes
	element := tensor.Spec{Name: spec.Name}
	if spec.Elem != nil {
		element.Type = spec.Elem.Type
	}
	for i, item := range v.items {
		next, err := p.output(element, item)
		if err != nil {
			return place, err
		}
		if i > 0 && next != place || next.Pad != 0 || item.kind != plain {
			return place, fmt.Errorf("output %q, from %s, is a sequence whose items cannot be cut alike; leave it out of Outputs", spec.Name, Describe(v.maker))
		}
		place = next
	}
	place.InItems = true
	return place, nil
}
