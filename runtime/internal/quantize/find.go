package quantize

import (
	"maps"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// Below these sizes, preparing a row costs about what its product saves.
const (
	minSide     = 64
	minElements = 1 << 15
)

// maxRows keeps a sum of products of two bytes within an int32.
const maxRows = 1 << 15

// matrix is a tensor of the model, as the right factor of a product.
type matrix struct {
	tensor     *onnxfile.Tensor
	transposed bool
}

func (w matrix) rows() int {
	if w.transposed {
		return w.tensor.Dims[1]
	}
	return w.tensor.Dims[0]
}

func (w matrix) columns() int { return matrix{w.tensor, !w.transposed}.rows() }

func (w matrix) gains() bool {
	return min(w.rows(), w.columns()) >= minSide && w.rows() <= maxRows && w.rows()*w.columns() >= minElements
}

// constant is a value of a graph that is known to be a float32 matrix.
type constant struct {
	matrix
	node   *onnxfile.Node // that gives it; nil for an initializer
	source *constant      // that node's input, if it has one
	uses   int
}

// product is a MatMul or a Gemm by a constant.
type product struct {
	node     *onnxfile.Node
	graph    *onnxfile.Graph
	constant *constant
	matrix   matrix // the constant, as the node uses it
}

// scope holds the constants that a graph can see, by name.
type scope map[string]*constant

// findProducts lists the products that would gain, in each graph's order. It does not look into functions.
func findProducts(m *onnxfile.Model) []product {
	// In the first versions of the format, an initializer is constant although it is an input.
	return scope{}.walk(m.Graph, m.IRVersion < 4)
}

// walk finds the products in g, to which s is the scope outside.
func (s scope) walk(g *onnxfile.Graph, inputsAreConstant bool) (products []product) {
	s = maps.Clone(s)
	for _, t := range g.SparseInitializers {
		delete(s, t.Values.Name)
	}
	for _, t := range g.Initializers {
		s[t.Name] = constantOf(t, nil)
	}
	if !inputsAreConstant {
		for _, input := range g.Inputs {
			delete(s, input.Name)
		}
	}
	for _, n := range g.Nodes {
		for _, name := range n.Inputs {
			s.use(name)
		}
		for _, body := range n.Subgraphs() {
			products = append(products, s.walk(body, false)...)
		}
		if p, ok := s.productOf(n); ok {
			p.graph = g
			products = append(products, p)
		}
		for _, name := range n.Outputs {
			s[name] = s.resultOf(n)
		}
	}
	for _, output := range g.Outputs {
		s.use(output.Name)
	}
	return products
}

func (s scope) use(name string) {
	if c := s[name]; c != nil {
		c.uses++
	}
}

func constantOf(t *onnxfile.Tensor, node *onnxfile.Node) *constant {
	if t == nil || t.Type != tensor.Float32 || len(t.Dims) != 2 {
		return nil
	}
	return &constant{matrix: matrix{tensor: t}, node: node}
}

// resultOf returns the constant that n gives, or nil.
func (s scope) resultOf(n *onnxfile.Node) *constant {
	op := n.Operator()
	if value := n.Attribute("value"); op == "Constant" && value != nil {
		return constantOf(value.Tensor, n)
	}
	if op != "Identity" && op != "Transpose" || len(n.Inputs) != 1 || s[n.Inputs[0]] == nil {
		return nil
	}
	source, order := s[n.Inputs[0]], n.Attribute("perm")
	if order != nil && !slices.Equal(order.Ints, []int64{1, 0}) {
		return nil
	}
	return &constant{matrix: matrix{source.tensor, source.transposed != (op == "Transpose")}, node: n, source: source}
}

func (s scope) productOf(n *onnxfile.Node) (product, bool) {
	op := n.Operator()
	if op != "MatMul" && op != "Gemm" || len(n.Inputs) < 2 || len(n.Outputs) != 1 {
		return product{}, false
	}
	c := s[n.Inputs[1]]
	if c == nil || s[n.Inputs[0]] != nil { // ORT folds a product of two constants.
		return product{}, false
	}
	w := matrix{c.tensor, c.transposed != isSet(n, "transB")}
	return product{node: n, constant: c, matrix: w}, w.gains()
}

func isSet(n *onnxfile.Node, attribute string) bool {
	a := n.Attribute(attribute)
	return a != nil && a.Int != 0
}
