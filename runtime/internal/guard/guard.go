package guard

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ortlane/ortlane/internal/onnxfile"
)

// Graph names one of the graphs that are made from a model.
type Graph int

// The graphs.
const (
	Shared   Graph = iota // the main graph, for runs that requests may share
	Unshared              // the main graph, for one request at a time
	Fallback
)

const (
	// checksDivisorsFrom is the first version of ORT that reports an integer division by zero.
	checksDivisorsFrom = 25
	// oldestOpset has the arithmetic of the checks. Those older operators that ORT runs mean the same in it.
	oldestOpset = 7
)

// Plan holds the checks that one model needs.
type Plan struct {
	model  *onnxfile.Model
	graphs [Fallback + 1]map[*onnxfile.Node]onnxfile.Insertion
	// GuardsEmptyInputs is set if a request with an empty input must run on the fallback graph.
	GuardsEmptyInputs bool
}

// Unchecked returns a plan that leaves a model as it is.
func Unchecked(m *onnxfile.Model) *Plan { return &Plan{model: m} }

// NewPlan plans the checks of m, for the ORT with this version of the API.
func NewPlan(m *onnxfile.Model, apiVersion int) *Plan {
	p := &Plan{model: m}
	fallback, main := analyse(m, true), analyse(m, false)
	build := func(a *analysis, add func(*builder)) map[*onnxfile.Node]onnxfile.Insertion {
		insertions := map[*onnxfile.Node]onnxfile.Insertion{}
		for serial, use := range a.uses {
			b := newBuilder(use, serial, apiVersion >= checksDivisorsFrom)
			add(b)
			if len(b.Before)+len(b.After) > 0 {
				insertions[use.node] = b.Insertion
			}
		}
		return insertions
	}
	p.graphs[Fallback] = build(fallback, (*builder).addGuards)

	// These are the guards that the main graph does without.
	var missing []*onnxfile.Node
	guarded := build(main, (*builder).addGuards)
	for n, all := range p.graphs[Fallback] {
		if some := guarded[n]; len(all.Before)+len(all.After) > len(some.Before)+len(some.After) {
			missing = append(missing, n)
		}
	}
	p.GuardsEmptyInputs = len(missing) > 0
	feedsMissing := upstreamOf(m, missing)
	unshared := func(b *builder) {
		b.addGuards()
		if feedsMissing(b.node) {
			b.watchForEmptyOutputs()
		}
	}
	p.graphs[Unshared] = build(main, unshared)
	p.graphs[Shared] = build(main, func(b *builder) {
		b.watchForSpecialValues()
		unshared(b)
	})
	return p
}

// Apply returns the model's file with the checks of g.
func (p *Plan) Apply(g Graph) []byte {
	if len(p.graphs[g]) == 0 {
		return p.model.Bytes()
	}
	return p.model.Insert(p.graphs[g], oldestOpset)
}

// upstreamOf returns a test of whether a node's results may reach any of targets.
// It follows names in the main graph only, and takes all other nodes to reach everything.
func upstreamOf(m *onnxfile.Model, targets []*onnxfile.Node) func(*onnxfile.Node) bool {
	reaches, makers := map[*onnxfile.Node]bool{}, map[string]*onnxfile.Node{}
	for _, n := range m.Graph.Nodes {
		reaches[n] = false
		for _, name := range n.Outputs {
			makers[name] = n
		}
	}
	delete(makers, "")
	hasTargets := len(targets) > 0
	for len(targets) > 0 {
		n := targets[0]
		targets = targets[1:]
		if _, inMain := reaches[n]; !inMain || len(n.Subgraphs()) > 0 {
			return func(*onnxfile.Node) bool { return true }
		}
		for _, name := range n.Inputs {
			if maker := makers[name]; maker != nil && !reaches[maker] {
				reaches[maker], targets = true, append(targets, maker)
			}
		}
	}
	return func(n *onnxfile.Node) bool {
		reached, inMain := reaches[n]
		return reached || !inMain && hasTargets
	}
}

// ErrTripped means that the run was stopped for the fallback graph to make.
var ErrTripped = errors.New("the request must run alone, on the model's fallback graph")

// Refusal is the error of a guard.
type Refusal struct {
	Operator string
	Empty    bool // an operand is empty, rather than of a wrong value
	cause    string
}

func (r *Refusal) Error() string {
	return "the model's " + r.Operator + " would " + r.cause + ", which ONNX Runtime cannot do"
}

// The failing node's name carries its message, since ORT's error quotes that.
var nameSyntax = regexp.MustCompile(`ortlane check \d+\.\d+: (\w+) would ([^;]+);`)

const (
	causeTripped = "trip"
	causeRank    = "work on a tensor of the wrong rank"
	causeEmpty   = "work on an empty tensor"
)

// A tripwire is known by the size that it asks for. Under Wine, ORT's message sometimes lacks the node's name.
const trippedSize = 709_181

var trippedSyntax = fmt.Sprintf("requested shape:{%d}", trippedSize)

// Explain returns [ErrTripped] or a [*Refusal] if one of the checks caused a run's error, and otherwise nil.
func Explain(err error) error {
	switch name := nameSyntax.FindStringSubmatch(err.Error()); {
	case strings.Contains(err.Error(), trippedSyntax):
		return ErrTripped
	case name == nil:
		return nil
	default:
		return &Refusal{Operator: name[1], Empty: name[2] == causeEmpty, cause: name[2]}
	}
}
