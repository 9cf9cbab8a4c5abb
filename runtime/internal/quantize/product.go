package quantize

import (
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// leastPeak keeps the division by the peak of a row or column of zeros finite.
const leastPeak = 1e-36

// operand is the left factor of products. Those that share one, as attention's three do, share its bytes.
type operand struct {
	graph      *onnxfile.Graph
	name       string
	transposed bool
}

// scaledRows names an operand in bytes, and the magnitude that the largest code has in each of its rows.
type scaledRows struct{ codes, peaks string }

// replace puts the int8 form of p in its place.
func (b *builder) replace(p product, q *quantized) {
	n, width := p.node, p.matrix.rows()
	x := operand{p.graph, n.Inputs[0], isSet(n, "transA")}
	if b.rows[x].codes == "" {
		b.rows[x] = b.scaleRows(x, width)
	}
	if b.weights[q] == "" {
		b.weights[q] = b.initializer(&onnxfile.Tensor{
			Type: q.typ, Dims: []int{width, p.matrix.columns()}, Storage: onnxfile.External, Location: q.location, Length: -1,
		})
	}
	y := b.add(onnxfile.Node{Domain: microsoft, OpType: "MatMulIntegerToFloat", Inputs: []string{
		b.rows[x].codes, b.weights[q], scalar(b, factor(n, "alpha")/largestCode), vector(b, q.scales...),
		scalar[uint8](b, middleCode), b.constant(tensor.FromBytes("", q.typ, []byte{zeroCode(q.typ)})),
	}})
	// The kernel could take the peaks as its scales, but it then rounds a lone row in another order. The
	// next layer would turn that into a whole step. Its bias is of no use either, as it comes before them.
	y = b.op("Mul", y, b.rows[x].peaks)
	if beta := factor(n, "beta"); len(n.Inputs) > 2 && n.Inputs[2] != "" && beta != 0 {
		b.op("Add", y, b.op("Mul", n.Inputs[2], scalar(b, beta)))
	}
	b.nodes[len(b.nodes)-1].Outputs = n.Outputs
	b.changes.Nodes[n], b.nodes = b.nodes, nil
	b.release(p.constant)
}

// factor returns Gemm's alpha or beta.
func factor(n *onnxfile.Node, attribute string) float32 {
	if a := n.Attribute(attribute); a != nil {
		return a.Float
	}
	return 1
}

func (b *builder) scaleRows(in operand, width int) scaledRows {
	x := in.name
	if in.transposed {
		x = b.op("Transpose", x)
	}
	sums := b.reduce("ReduceSum", x)
	// Reshape keeps an axis for which it is given 0. So these shapes depend on x's rank alone, and ORT
	// makes them constants without trusting the sizes that the model declares.
	leading := b.op("Tile", vector[int64](b, 0), b.op("Sub", b.op("Shape", b.op("Shape", x)), vector[int64](b, 1)))
	reshapeRows := func(v string, sizes ...int64) string {
		return b.op("Reshape", v, b.concat(leading, vector(b, sizes...)))
	}
	if size := blockSize(width); size > 1 {
		blocks := reshapeRows(x, int64(width/size), int64(size))
		x = reshapeRows(b.op("MatMul", blocks, b.constant(tensor.New("", rotation(size), size, size))), int64(width))
	}
	peaks := b.op("Max", b.reduce("ReduceMax", x), b.op("Neg", b.reduce("ReduceMin", x)))
	// A maximum may pass over a NaN, and no byte holds one. A sum less itself is NaN for such a row, and else 0.
	peaks = b.op("Add", peaks, b.op("Add", b.op("Sub", sums, sums), scalar[float32](b, leastPeak)))
	scaled := b.op("Mul", x, b.op("Div", scalar[float32](b, largestCode), peaks))
	// The standard operator is missing from old opsets.
	codes := b.add(onnxfile.Node{Domain: microsoft, OpType: "QuantizeLinear", Inputs: []string{scaled, scalar[float32](b, 1), scalar[uint8](b, middleCode)}})
	return scaledRows{codes, reshapeRows(peaks, 1)} // ORT does not reduce axis -1 of an empty tensor.
}
