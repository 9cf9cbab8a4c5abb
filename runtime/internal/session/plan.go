package session

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Shape inference reads the values of some constants, and does so before ORT is
// given the mappings, so those stay in the stub.
const (
	minMappedBytes      = 1 << 10
	minMappedIndexBytes = 1 << 20 // for int32 and int64, the types of shapes, axes and splits
)

// weight is a constant that ORT can take from a mapping.
type weight struct {
	tensor *onnxfile.Tensor
	name   string // in the stub's main graph
	// hoisted is set if it comes from a subgraph: ORT takes only the main graph's
	// weights from memory, and subgraphs can use those.
	hoisted bool
	// fixed is set if the optimiser either leaves it alone or replaces it under
	// another name. Only then may it be given to AddInitializer, which goes by name
	// and would silently undo a rewrite such as a transposition.
	fixed bool
}

// weightInputs gives, for the operators whose weights are worth sharing, the first
// input that can be one. All of their inputs from there on are fixed.
var weightInputs = map[string]int{
	"MatMul": 0, "Gemm": 0, "Gather": 0, "Conv": 1, "ConvTranspose": 1, "LSTM": 1, "GRU": 1, "RNN": 1,
	"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 1, "QLinearConv": 1,

	"com.microsoft.FusedMatMul": 0, "com.microsoft.FusedGemm": 0, "com.microsoft.QGemm": 1,
	"com.microsoft.DynamicQuantizeMatMul": 1, "com.microsoft.MatMulIntegerToFloat": 1, "com.microsoft.DynamicQuantizeLSTM": 1,
	"com.microsoft.Attention": 1, "com.microsoft.QAttention": 1, "com.microsoft.EmbedLayerNormalization": 2,
	"com.microsoft.nchwc.Conv": 1,
}

// names is how a graph and those nested in it define and use each name.
type names struct {
	definitions map[string]int
	outputs     map[string]bool
	rewritable  map[string]bool // some node uses it other than as a weight
}

func namesIn(scope *onnxfile.Graph) names {
	n := names{map[string]int{}, map[string]bool{}, map[string]bool{}}
	for g := range scope.Graphs() {
		for name, count := range definedBy(g) {
			n.definitions[name] += count
		}
		for _, out := range g.Outputs {
			n.outputs[out.Name] = true
		}
		for _, node := range g.Nodes {
			first, known := weightInputs[node.Operator()]
			for i, in := range node.Inputs {
				n.rewritable[in] = n.rewritable[in] || !known || i < first
			}
		}
	}
	return n
}

// definedBy counts g's own definitions. An input and its default value are one.
func definedBy(g *onnxfile.Graph) map[string]int {
	defined := map[string]int{}
	for _, t := range g.Initializers {
		defined[t.Name]++
	}
	for _, in := range g.Inputs {
		defined[in.Name] = max(defined[in.Name], 1)
	}
	for _, s := range g.SparseInitializers {
		defined[s.Values.Name]++
	}
	for _, node := range g.Nodes {
		for _, out := range node.Outputs {
			defined[out]++
		}
	}
	return defined
}

func isInput(g *onnxfile.Graph, name string) bool {
	return slices.ContainsFunc(g.Inputs, func(s tensor.Spec) bool { return s.Name == name })
}

func worthMapping(t *onnxfile.Tensor) bool {
	size, err := t.ByteSize()
	if _, _, inline := t.Inline(); err != nil || !inline && t.Storage != onnxfile.External {
		return false
	}
	if t.Type == tensor.Int64 || t.Type == tensor.Int32 {
		return size >= minMappedIndexBytes
	}
	return size >= minMappedBytes
}

// planner finds the weights that can be mapped without changing what the model means.
type planner struct {
	model   *onnxfile.Model
	names   names
	weights []weight
}

func planWeights(m *onnxfile.Model) []weight {
	p := &planner{model: m, names: namesIn(m.Graph)}
	for _, t := range m.Graph.Initializers {
		p.addMain(t, t.Name)
	}
	for _, node := range m.Graph.Nodes {
		// ORT turns these into initializers as it loads.
		if value := node.Attribute("value"); node.Operator() == "Constant" && len(node.Outputs) == 1 &&
			len(node.Attributes) == 1 && value != nil && value.Type == onnxfile.AttrTensor && value.Tensor != nil {
			p.addMain(value.Tensor, node.Outputs[0])
		}
	}
	if m.IRVersion >= 4 { // Before, a new initializer would have to be a new input too.
		p.addSubgraphs(m.Graph, nil)
	}
	return p.weights
}

func (p *planner) addMain(t *onnxfile.Tensor, name string) {
	// An output must not be a view of pages that are read-only and go with the model.
	if !worthMapping(t) || p.names.outputs[name] {
		return
	}
	overridable := p.model.IRVersion >= 4 && isInput(p.model.Graph, name)
	fixed := !overridable && p.names.definitions[name] == 1 && !p.names.rewritable[name]
	p.weights = append(p.weights, weight{tensor: t, name: name, fixed: fixed})
}

// addSubgraphs hoists the weights of the graphs nested in parent. outer holds the
// names that the graphs around parent define.
func (p *planner) addSubgraphs(parent *onnxfile.Graph, outer []map[string]int) {
	outer = append(slices.Clip(outer), definedBy(parent))
	for _, node := range parent.Nodes {
		for _, g := range node.Subgraphs() {
			inner := namesIn(g)
			for _, t := range g.Initializers {
				shadows := slices.ContainsFunc(outer, func(defined map[string]int) bool { return defined[t.Name] > 0 })
				if worthMapping(t) && !shadows && inner.definitions[t.Name] == 1 && !inner.outputs[t.Name] && !isInput(g, t.Name) {
					p.weights = append(p.weights, weight{tensor: t, name: p.newName(t.Name), hoisted: true, fixed: !inner.rewritable[t.Name]})
				}
			}
			p.addSubgraphs(g, outer)
		}
	}
}

func (p *planner) newName(old string) string {
	for i := len(p.weights); ; i++ {
		if name := fmt.Sprintf("%s/hoisted/%d", old, i); p.names.definitions[name] == 0 {
			p.names.definitions[name]++
			return name
		}
	}
}
