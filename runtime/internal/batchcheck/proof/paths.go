package proof

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/layout"
)

// An If whose condition is the same for all rows takes one branch for the whole run. Where no one
// description fits both, as when only one squeezes an axis, the model is walked once for each.

// maxPaths is the most walks of one proof.
const maxPaths = 64

// errImpossible marks a node that fails whenever it is reached, alone or in company.
var errImpossible = errors.New("cannot run")

// path is the branches that one walk takes where it has to choose.
type path struct {
	choices []bool // in the order in which they come up
	made    int
	decided map[size]bool // by the symbol of the condition
}

// choose returns the branch to take on a condition, which may be unknown.
func (p *path) choose(condition size) bool {
	if taken, seen := p.decided[condition]; seen {
		return taken
	}
	if p.made == len(p.choices) {
		p.choices = append(p.choices, false)
	}
	taken := p.choices[p.made]
	p.made++
	if condition != unknown {
		p.decided[condition] = taken
	}
	return taken
}

// next returns the choices of the next path, or nil after the last.
func (p *path) next() []bool {
	for i, taken := range slices.Backward(p.choices) {
		if !taken {
			return append(p.choices[:i:i], true)
		}
	}
	return nil
}

// walkAll walks every path from a start, and returns the last walk, whose plan holds for all.
func walkAll(start prover) (*prover, error) {
	var proved *prover
	var choices []bool
	for range maxPaths {
		p := start
		p.path = path{choices: choices, decided: map[size]bool{}}
		err := p.walk()
		if err == nil && proved != nil {
			err = p.reconcile(proved.plan)
		}
		choices = p.path.next()
		switch {
		case err == nil:
			proved = &p
		case !errors.Is(err, errImpossible), choices == nil && proved == nil:
			return &p, err
		}
		if choices == nil {
			return proved, nil
		}
	}
	return &start, fmt.Errorf("the graph's If nodes make more than %d paths of different shapes; %s", maxPaths, CureTrust)
}

// reconcile makes p's plan hold for another path too.
func (p *prover) reconcile(other layout.Layout) error {
	p.plan.MinPadLength = max(p.plan.MinPadLength, other.MinPadLength)
	p.plan.MaxPadLength = lesserLimit(p.plan.MaxPadLength, other.MaxPadLength)
	for i, spec := range p.Outputs {
		if p.plan.Outputs[i] != other.Outputs[i] {
			return fmt.Errorf("the axes of output %q depend on the branch that an If takes; export the model with one order of axes, "+
				"or leave the output out of Outputs", spec.Name)
		}
	}
	return nil
}

// needsRank ends the path unless ONNX Runtime takes the ranks of the node's inputs. It is only
// for operators that the optimiser never removes.
func (c *call) needsRank(fits bool) {
	const why = "on inputs of these ranks"
	switch {
	case fits:
	case c.loops > 0: // The loop may have no step.
		c.refuse("cannot run "+why, "export the model again")
	default:
		refuseIf(fmt.Errorf("%s %w %s; export the model again", Describe(c.node), errImpossible, why))
	}
}
