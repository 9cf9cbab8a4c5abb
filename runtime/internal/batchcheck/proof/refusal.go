package proof

import (
	"fmt"

	"github.com/ortlane/ortlane/internal/onnxfile"
)

// CureTrust is the advice for a model that the check cannot follow, with the condition on which it is safe.
const CureTrust = "set BatchOn if you know that each output has one row for each row of the inputs, on its first axis or the one in BatchAxes, computed from that row alone"

// What the user can do about a refusal.
const (
	cureTrust   = "export the model without it, or " + CureTrust
	cureRows    = "if the rows are on another axis, name it in BatchAxes; else export the model so that each row is computed alone"
	cureShare   = "if it is an input that all rows share, give it -1 in BatchAxes; else export the model with it constant"
	curePadding = "export the model so that a mask keeps padding out of this node, or do this step outside the model"
)

// refusal says why a node stops the proof. A rule panics with it, which spares every
// step of every rule an error check; catch turns it back into an error.
type refusal struct{ error }

func (c *call) refusal(why, cure string) error {
	return fmt.Errorf("%s %s; %s", Describe(c.node), why, cure)
}

func (c *call) refuse(why, cure string) { panic(refusal{c.refusal(why, cure)}) }

func refuseIf(err error) {
	if err != nil {
		panic(refusal{err})
	}
}

// refuseAlong refuses what the node does along an axis that varies. verb ends in a preposition, if any.
func (c *call) refuseAlong(verb string, a axis) {
	if a.size.hasRows() {
		c.refuse(verb+" the rows", cureRows)
	}
	c.refuse(verb+" the padded axis", curePadding)
}

func (c *call) refuseLeak(v *value) {
	c.refuse("computes with "+v.leak(), "export the model so that no result depends on it")
}

// across refuses a node that mixes elements along axes, unless none of them varies.
func (c *call) across(axes ...axis) {
	for _, a := range axes {
		if a.varies() {
			c.refuseAlong("works across", a)
		}
	}
}

// unusable returns an output that refuses whatever uses it.
func (c *call) unusable(why, cure string) *value {
	return &value{kind: opaque, refusal: c.refusal(why, cure)}
}

// catch returns the refusal with which f panics. Any other panic is a rule's index
// out of range on a node whose inputs or attributes are not as its operator demands.
func catch(c *call, f func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case refusal:
			err = cause.error
		default:
			err = c.refusal(fmt.Sprintf("has a form that the check cannot follow (%v)", cause), cureTrust)
		}
	}()
	f()
	return nil
}

// Describe names a node for a message. Nil stands for the inputs.
func Describe(n *onnxfile.Node) string {
	if n == nil {
		return "the model's inputs"
	}
	op := n.OpType
	if n.Domain != "" {
		op = n.Domain + "." + op
	}
	if n.Name == "" && len(n.Outputs) > 0 {
		return fmt.Sprintf("the %s node that makes %q", op, n.Outputs[0])
	}
	return fmt.Sprintf("node %q (%s)", n.Name, op)
}
