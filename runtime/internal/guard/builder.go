package guard

import (
	"fmt"
	"slices"

	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// builder writes the checks around one node. It uses only operators, types and attributes
// that mean the same in every opset from 7 on.
type builder struct {
	*use
	onnxfile.Insertion
	checksDivisors bool // ORT does

	serial, names int
	after         bool // new nodes go after the node
}

func newBuilder(u *use, serial int, checksDivisors bool) *builder {
	b := &builder{use: u, serial: serial, checksDivisors: checksDivisors}
	b.Inputs, b.Outputs = slices.Clone(u.node.Inputs), slices.Clone(u.node.Outputs)
	return b
}

func (b *builder) newName() string {
	b.names++
	return fmt.Sprintf("ortlane check %d.%d", b.serial, b.names)
}

func (b *builder) add(op string, inputs []string, attributes ...*onnxfile.Attribute) *onnxfile.Node {
	name := b.newName()
	n := &onnxfile.Node{Name: name, OpType: op, Inputs: inputs, Outputs: []string{name}, Attributes: attributes}
	if b.after {
		b.After = append(b.After, n)
	} else {
		b.Before = append(b.Before, n)
	}
	return n
}

func (b *builder) op(op string, inputs ...string) string { return b.add(op, inputs).Outputs[0] }

func (b *builder) constant(t tensor.Tensor) string {
	return b.add("Constant", nil, &onnxfile.Attribute{Name: "value", Type: onnxfile.AttrTensor, Tensor: onnxfile.NewTensor(t)}).Outputs[0]
}

func scalar[T tensor.Element](b *builder, v T) string { return b.constant(tensor.New("", []T{v})) }

func (b *builder) cast(x string, to tensor.Type) string {
	return b.add("Cast", []string{x}, &onnxfile.Attribute{Name: "to", Type: onnxfile.AttrInt, Int: int64(to)}).Outputs[0]
}

// reduce gives a scalar.
func (b *builder) reduce(op, x string) string {
	return b.add(op, []string{x}, &onnxfile.Attribute{Name: "keepdims", Type: onnxfile.AttrInt}).Outputs[0]
}

// size is not the operator Size, which lacks some types and is never folded into a constant.
func (b *builder) size(x string) string { return b.reduce("ReduceProd", b.op("Shape", x)) }

func (b *builder) rank(x string) string { return b.size(b.op("Shape", x)) }
func (b *builder) dim(x string, axis int64) string {
	return b.op("Gather", b.op("Shape", x), scalar(b, axis))
}
func (b *builder) isZero(x string) string  { return b.op("Not", b.cast(x, tensor.Bool)) }
func (b *builder) isEmpty(x string) string { return b.isZero(b.size(x)) }

func (b *builder) count(conditions string) string {
	return b.reduce("ReduceSum", b.cast(conditions, tensor.Float32))
}

func (b *builder) anyOf(conditions string) string { return b.cast(b.count(conditions), tensor.Bool) }

// failIf fails the run if the scalar bad is true, by a shape that does not fit: on CUDA, an index out
// of range is no error. Otherwise it gives true. ORT runs it even if nothing uses that, but at no certain time.
func (b *builder) failIf(bad, cause string) string {
	misfit := int64(2)
	if cause == causeTripped {
		misfit = trippedSize
	}
	shape := b.op("Gather", b.constant(tensor.New("", []int64{1, misfit}, 2, 1)), b.cast(bad, tensor.Int64))
	n := b.add("Reshape", []string{b.constant(tensor.New("", []bool{true}, 1)), shape})
	n.Name += fmt.Sprintf(": %s would %s;", b.node.OpType, cause)
	return b.op("Gather", n.Outputs[0], scalar[int64](b, 0))
}

// barrier gives x again once one, which is true, has been computed. No fusion crosses it.
// An If would do for every type, but ORT's optimiser aborts on a branch that takes a dequantised value.
func (b *builder) barrier(x string, typ tensor.Type, one string) *onnxfile.Node {
	if typ == tensor.Float32 || typ == tensor.Float64 || typ == tensor.Int32 || typ == tensor.Int64 {
		return b.add("Mul", []string{x, b.cast(one, typ)})
	}
	// This hides the shape of x from the optimiser.
	return b.add("Reshape", []string{x, b.op("Mul", b.op("Shape", x), b.cast(one, tensor.Int64))})
}

// checkInput keeps the node from running if bad is true.
func (b *builder) checkInput(i int, bad, cause string) {
	b.Inputs[i] = b.barrier(b.Inputs[i], b.in(i).typ, b.failIf(bad, cause)).Outputs[0]
}

// checkOutput keeps output i from its users if the condition that bad makes of it is true.
func (b *builder) checkOutput(i int, bad func(output string) string, cause string) {
	if i >= len(b.Outputs) || b.Outputs[i] == "" {
		return
	}
	b.after = true
	defer func() { b.after = false }()
	// The new nodes go first, ahead of any earlier check of this output.
	later, name := b.After, b.Outputs[i]
	b.After, b.Outputs[i] = nil, b.newName()
	b.barrier(b.Outputs[i], b.out(i).typ, b.failIf(bad(b.Outputs[i]), cause)).Outputs[0] = name
	b.After = append(b.After, later...)
}
