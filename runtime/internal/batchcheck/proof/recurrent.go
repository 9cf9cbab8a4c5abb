package proof

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/internal/batchcheck/span"
)

// The inputs of RNN, GRU and LSTM that may have rows, after the first.
const (
	sequenceLengths = 4
	initialHidden   = 5
	initialCell     = 6
)

func recurrentRules() family {
	return family{
		"RNN GRU LSTM":    {apply: recur, varying: first | 1<<sequenceLengths | 1<<initialHidden | 1<<initialCell},
		"ReverseSequence": {apply: reverseSequence, varying: all},
	}
}

func recur(c *call) {
	x, recurrence := c.in[0], c.in[2]
	c.needsRank(x.rank() == 3)
	batchAt := 1
	if c.integer("layout", 0) != 0 {
		batchAt = 0
	}
	time, batch := x.axes[1-batchAt], x.axes[batchAt]
	directions, hidden := recurrence.axes[0], recurrence.axes[2]
	c.across(x.axes[2])
	forward := c.given("direction").String == "" || c.given("direction").String == "forward"
	switch {
	case time.size.hasRows():
		c.refuse("takes the rows for its time steps", "if the model is time-major, give its inputs and outputs axis 1 in BatchAxes")
	case time.varies() && (time.size != length || !forward || c.has(sequenceLengths)):
		c.refuse("may step through the padding before real positions", "do without padding")
	}
	state := []axis{directions, batch, hidden}
	steps := []axis{time, directions, batch, hidden}
	if batchAt == 0 {
		state, steps = []axis{batch, directions, hidden}, []axis{batch, time, directions, hidden}
	}
	if c.has(sequenceLengths) {
		c.inStep(c.in[sequenceLengths].axes, []axis{batch})
	}
	finite := span.Normalized(c.overall(x).cells[0][0])
	for _, i := range []int{initialHidden, initialCell} {
		if c.has(i) {
			c.inStep(c.in[i].axes, state)
			finite = span.Blend(finite, c.overall(c.in[i]).cells[0][0])
		}
	}
	if c.attribute("activations") != nil && slices.ContainsFunc(c.given("activations").Strings, func(f string) bool { return f != "Tanh" && f != "Sigmoid" }) {
		finite = span.Anything
	}
	c.work += float64(volume(x.axes[:2]).factor) * float64(volume(c.in[1].axes).factor+volume(recurrence.axes).factor)
	last := &value{typ: x.typ, axes: state}
	if time.varies() {
		last = c.unusable("gives its state after it has stepped through the padding", "do without padding")
	}
	c.emit(&value{typ: x.typ, axes: steps, facts: known(uniform(finite))}, last, last)
}

func reverseSequence(c *call) {
	x := c.in[0]
	c.across(x.axes[c.integer("time_axis", 0)])
	c.inStep(c.in[1].axes, []axis{x.axes[c.integer("batch_axis", 1)]})
	c.emit(x.moved(x.axes))
}
