package proof

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// In a shared step of a decoder, each row has one new token and a cache that is padded to the longest.
// The padded length counts the cache and the new token, so the cache's own axis is one shorter. The new
// token then lies at another position than it does alone, and so nothing may depend on positions along
// that axis: a value that counts them leaks, and only operators that treat all positions alike may have it.

// ProveSteps shows that steps of one token may share a run, whatever the lengths of their caches.
// The inputs at pasts are [rows, heads, cached tokens, width], and that at mask is [rows, all tokens].
// Any other that is not optional is [rows, 1]. Caches are padded on the left, unless they are updated in place.
func ProveSteps(m Model, pasts []int, mask int, inPlace bool) error {
	plan := layout.Layout{Batched: true, Padded: true, Mask: layout.AllOnes, Inputs: make([]layout.Axes, len(m.Inputs))}
	plan.Inputs[mask].Pad = 1 << 1
	p, err := walkAll(prover{Model: m, plan: plan, mask: mask, pasts: pasts, inPlace: inPlace})
	for i := 0; err == nil && i < len(m.Outputs); i++ {
		if p.plan.Outputs[i].Batch != 0 {
			return fmt.Errorf("output %q does not have its rows on the first axis", m.Outputs[i].Name)
		}
	}
	return err
}

func (p *prover) provesSteps() bool { return p.pasts != nil }

// past describes an input of the cache, whose padding is zeros.
func (p *prover) past(i int) *value {
	spec := p.Inputs[i]
	return &value{
		typ: spec.Type, axes: axesOf(rows, number(spec.Shape[1]), cached, number(spec.Shape[3])),
		origin: &origin{}, facts: known(p.inputCells(spec.Type, 1, false)),
	}
}

// orderBlind lists the operators that give the same, in the same new order, if the positions along a padded axis are reordered.
var orderBlind = strings.Fields("Identity Cast CastLike Shape Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Slice Gather GatherND " +
	"Range ConstantOfShape Add Sub Mul Div Neg Tanh Max Min Not And Or Equal Less LessOrEqual Greater GreaterOrEqual IsNaN Where " +
	"MatMul FusedMatMul Softmax ReduceSum GroupQueryAttention")

// checkOrderBlind follows every rule in the proof of steps.
func (c *call) checkOrderBlind() {
	for _, v := range slices.Concat(c.in, c.out) {
		switch {
		case v == nil:
		case slices.ContainsFunc(v.axes, func(a axis) bool { return a.size == cached }) && !slices.Contains(cacheReaders, c.node.OpType):
			c.refuse("reads the cache before the new token is appended", cureTrust)
		case paddedAxes(v.axes) > 0 && !slices.Contains(orderBlind, c.node.OpType):
			c.refuseOrder()
		}
	}
}

var cacheReaders = []string{"Shape", "Concat", "GroupQueryAttention"}

func (c *call) refuseOrder() { c.refuse("may depend on a token's place in the cache", cureTrust) }

// appended describes a cache with the new token joined to it.
func (c *call) appended(past, token *value, at int) *value {
	if token.axes[at].size != one {
		c.refuseAlong("joins tensors along", past.axes[at])
	}
	c.inStep(replaced(past.axes, at), replaced(token.axes, at))
	latest := c.overall(token).cells[0][0]
	return &value{typ: past.typ, axes: replaced(past.axes, at, axisOf(length)), facts: known(c.cellsOf(past).along(0, func(l line, _ int) line {
		return line{span.Union(l[attended], latest), span.Union(l[masked], latest), l[padding]}
	}))}
}

// compareWithLast describes a causal mask: a comparison of every position with that of the new token, which
// is the last. It returns nil for any other node.
func (c *call) compareWithLast() *value {
	if len(c.in) != 2 {
		return nil
	}
	positions, last, op := c.in[0], c.in[1], c.node.OpType
	if !positions.ramp.followsPadded() {
		positions, last, op = last, positions, map[string]string{"GreaterOrEqual": "LessOrEqual", "Less": "Greater"}[op]
	}
	result, decided := map[string]float64{"LessOrEqual": 1, "Greater": 0}[op]
	if !decided || !positions.ramp.followsPadded() || positions.ramp.shift != 0 || !slices.Equal(last.terms, []size{cached}) {
		return nil
	}
	c.follow(positions)
	c.follow(last)
	axes, _ := c.broadcast(positions, last)
	return &value{typ: tensor.Bool, axes: axes, facts: known(uniform(span.Exactly(result)))}
}

// groupQueryAttention is told each row's length, and reads no further. The padded length only sizes its scratch memory.
func groupQueryAttention(c *call) {
	const pastKey, pastValue, lengths, total, positions, bias = 3, 4, 5, 6, 9, 10
	if !c.provesSteps() {
		c.refuse("has a cache that the check follows only for sequences", cureTrust)
	}
	if !c.inPlace {
		c.refuse("needs caches that are padded on the right", "export the model so that no other operator reads the cache")
	}
	c.forbid(bias)
	query := c.in[0]
	for i, v := range c.in {
		switch {
		case v == nil:
		case i == pastKey || i == pastValue:
			if v.axes[2].size != cached {
				c.refuse("takes a cache that is not the model's input", cureTrust)
			}
		case i < pastKey || i == lengths || i == positions:
			c.together(v.axes[0], axisOf(rows))
			c.across(v.axes[1:]...)
		case i == total && slices.Equal(v.terms, []size{length}):
			c.follow(v)
		default:
			c.across(v.axes...)
		}
	}
	if query.axes[1].size != one {
		c.refuse("takes more than the new token", cureTrust)
	}
	width, _ := c.in[pastValue].axes[3].size.constant()
	c.emit(&value{typ: query.typ, axes: replaced(query.axes, 2, axisOf(number(int(width)*c.integer("num_heads", 0))))})
	for _, past := range c.in[pastKey : pastValue+1] {
		c.emit(&value{typ: past.typ, axes: replaced(past.axes, 2, axisOf(length))})
	}
}
