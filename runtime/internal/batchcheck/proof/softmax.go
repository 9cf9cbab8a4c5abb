package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

func softmax(c *call) {
	x := c.in[0]
	axes := c.softmaxAxes(c.opset)
	out := &value{typ: x.typ, axes: x.axes}
	switch weights := c.weights(x, axes); c.node.OpType {
	case "Softmax":
		out.facts, out.softmax = known(weights), paddedAxes(axes) > 0
	case "Hardmax":
		c.across(axes...)
	}
	c.emit(out)
}

// passesSoftmax reports whether a softmax's weights are the only input of the node that varies. The
// optimiser removes such a node if it changes nothing, as a Relu or a product with 1.
func (c *call) passesSoftmax(out *value) bool {
	at := slices.IndexFunc(c.in, func(v *value) bool { return v != nil && v.softmax })
	if at < 0 || paddedAxes(c.in[at].axes) != paddedAxes(out.axes) {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(c.in[:at], c.in[at+1:]), func(v *value) bool { return v != nil && v.varies() })
}

// softmaxAxes returns the axes of the first input that a softmax of an opset works along.
func (c *call) softmaxAxes(opset int64) []axis {
	x := c.in[0]
	if opset < 13 {
		return x.axes[c.axisAttribute(x, 1):]
	}
	return []axis{x.axes[c.axisAttribute(x, -1)]}
}

// vanishes reports whether a softmax gives score no weight beside kept.
func (p *prover) vanishes(score, kept span.Span) bool {
	return score.VanishesSurely(kept) || p.ModestScores && score.Vanishes(kept)
}

// weights gives the softmax of scores along some of their axes. It refuses the rows, and padding that may get weight.
func (c *call) weights(scores *value, axes []axis) cells {
	in := c.cellsOf(scores)
	varying := slices.DeleteFunc(slices.Clone(axes), func(a axis) bool { return !a.varies() })
	if len(varying) == 0 {
		return in.each(span.Squash)
	}
	if len(varying) > 1 || varying[0].size.hasRows() {
		c.across(varying...)
	}
	hasQueries := paddedAxes(scores.axes) == 2
	return in.along(varying[0].slot, func(l line, query int) line {
		// Every query meets an attended key, and the key at its own position.
		met := []span.Span{l[attended]}
		if hasQueries {
			met = append(met, in[diagonal][query])
		}
		weight := span.Weight(l[:], met)
		out := line{weight, weight, weight}
		for class := masked; class < classes; class++ {
			vanishes := slices.ContainsFunc(met, func(kept span.Span) bool { return c.vanishes(l[class], kept) })
			if vanishes && weight.Finite() {
				out[class] = span.Exactly(0)
			}
			if !vanishes && class == padding && query != padding {
				c.blindQuery = hasQueries
				c.refuse("gives weight to the padding, as far as the check can tell", curePadding)
			}
		}
		return out
	})
}
