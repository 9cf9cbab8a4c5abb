package quantize

import (
	"fmt"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const microsoft = "com.microsoft"

// builder collects the changes to a model.
type builder struct {
	opset   int64
	changes onnxfile.Rewrite

	nodes     []*onnxfile.Node // those that will replace the present product
	names     int
	constants map[string]string // the names of small constants, by their content
	weights   map[*quantized]string
	rows      map[operand]scaledRows
}

func newBuilder(opset int64) *builder {
	return &builder{
		opset:     opset,
		changes:   onnxfile.Rewrite{Nodes: map[*onnxfile.Node][]*onnxfile.Node{}, Opset: onnxfile.Opset{Domain: microsoft, Version: 1}},
		constants: map[string]string{}, weights: map[*quantized]string{}, rows: map[operand]scaledRows{},
	}
}

func (b *builder) newName() string {
	b.names++
	return fmt.Sprint(prefix, b.names)
}

// add appends a node, and returns its output.
func (b *builder) add(n onnxfile.Node) string {
	n.Name = b.newName()
	n.Outputs = []string{n.Name}
	b.nodes = append(b.nodes, &n)
	return n.Name
}

func (b *builder) op(op string, inputs ...string) string {
	return b.add(onnxfile.Node{OpType: op, Inputs: inputs})
}

// reduce works along the last axis, and keeps it.
func (b *builder) reduce(op, x string) string {
	if b.opset >= 18 || b.opset >= 13 && op == "ReduceSum" {
		return b.op(op, x, vector[int64](b, -1))
	}
	axes := &onnxfile.Attribute{Name: "axes", Type: onnxfile.AttrInts, Ints: []int64{-1}}
	return b.add(onnxfile.Node{OpType: op, Inputs: []string{x}, Attributes: []*onnxfile.Attribute{axes}})
}

func (b *builder) concat(vectors ...string) string {
	return b.add(onnxfile.Node{OpType: "Concat", Inputs: vectors, Attributes: []*onnxfile.Attribute{{Name: "axis", Type: onnxfile.AttrInt}}})
}

func (b *builder) initializer(t *onnxfile.Tensor) string {
	t.Name = b.newName()
	b.changes.Added = append(b.changes.Added, t)
	return t.Name
}

func (b *builder) constant(t tensor.Tensor) string {
	key := fmt.Sprint(t.Type(), t.Shape(), string(t.Bytes()))
	if b.constants[key] == "" {
		b.constants[key] = b.initializer(onnxfile.NewTensor(t))
	}
	return b.constants[key]
}

func scalar[T tensor.Element](b *builder, v T) string { return b.constant(tensor.New("", []T{v})) }

func vector[T tensor.Element](b *builder, v ...T) string {
	return b.constant(tensor.New("", v, len(v)))
}

// release drops one use of c, and with the last removes it from the model.
func (b *builder) release(c *constant) {
	for ; c != nil; c = c.source {
		c.uses--
		switch {
		case c.uses > 0:
			return
		case c.node == nil:
			b.changes.Removed = append(b.changes.Removed, c.tensor)
		default:
			b.changes.Nodes[c.node] = nil
		}
	}
}
