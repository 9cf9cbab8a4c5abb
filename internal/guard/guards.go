package guard

import (
	"math"
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// guards lists what each operator must be kept from. The sweep in this package's tests finds the entries.
var guards = map[string]func(*builder){}

func guard(operators string, rule func(*builder)) {
	for _, op := range operatorsIn(operators) {
		guards[op] = rule
	}
}

func init() {
	// These leave their output unwritten.
	guard("MatMulInteger ConvInteger ms.FusedMatMul ms.TransposeMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat", product(1))
	guard("QLinearMatMul ms.QGemm", product(3))
	guard("Concat", concatenation(0, 1))
	guard("ms.QLinearConcat", concatenation(2, 3))
	guard("ms.WordConvEmbedding", wordEmbedding)
	// ORT's optimiser may turn these into one of the others.
	guard("MatMul", matMul)
	guard("Gemm", func(b *builder) {
		if b.in(0).mayBeEmpty && b.in(1).mayBeEmpty {
			b.keepFromFusion(0, 1)
		}
	})
	guard("LayerNormalization SimplifiedLayerNormalization RMSNormalization ReduceMean", func(b *builder) {
		if b.in(0).maker == "Add" {
			b.keepFromFusion(0)
		}
	})

	// These end the process, or never return.
	guard("LSTM GRU ms.DynamicQuantizeLSTM ms.QAttention ms.GroupQueryAttention ms.SparseAttention", filled(0))
	guard("ms.AttnLSTM", filled(0, 11))
	guard("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", skipNormalization)
	guard("ms.MatMulNBits OneHot", filled(1))
	guard("ml.FeatureVectorizer", func(b *builder) { filled(b.allInputs()...)(b) })
	guard("Conv ms.FusedConv nchwc.Conv", convolution(1))
	guard("QLinearConv ms.QLinearConv", convolution(3))
	guard("ConvTranspose ms.ConvTransposeWithDynamicPads", func(b *builder) { filledButForRows(0)(b); filled(1)(b) })
	guard("GlobalAveragePool GlobalMaxPool nchwc.GlobalAveragePool nchwc.GlobalMaxPool InstanceNormalization RoiAlign", filledButForRows(0))
	guard("RotaryEmbedding ms.RotaryEmbedding ms.MoE ms.QMoE", filledButForRows(0))
	guard("ms.LinearAttention", filledButForRows(0, 1))
	guard("Attention ms.MultiHeadAttention ms.DecoderMaskedMultiHeadAttention", filledButForRows(0, 1, 2))
	guard("Unique", ifAttribute("axis", filledButForRows(0)))
	guard("QuantizeLinear", ifAttribute("block_size", filledButForRows(0)))
	guard("ms.Inverse", inverse)
	guard("SplitToSequence", splitToSequence)
	guard("STFT", fourierTransform)
	guard("Div Mod", division)
}

func (b *builder) addGuards() {
	if rule := guards[b.node.Operator()]; rule != nil {
		rule(b)
	}
}

func ifAttribute(name string, rule func(*builder)) func(*builder) {
	return func(b *builder) {
		if b.node.Attribute(name) != nil {
			rule(b)
		}
	}
}

// filled refuses these inputs if they are empty.
func filled(inputs ...int) func(*builder) {
	return func(b *builder) {
		for _, i := range inputs {
			if b.in(i).mayBeEmpty {
				b.checkInput(i, b.isEmpty(b.Inputs[i]), causeEmpty)
			}
		}
	}
}

// filledButForRows refuses these inputs if any axis but the first is empty.
func filledButForRows(inputs ...int) func(*builder) {
	return func(b *builder) {
		for _, i := range inputs {
			if b.in(i).mayBeEmpty {
				empty := b.isZero(b.op("Shape", b.Inputs[i]))
				first := b.cast(b.op("Gather", empty, scalar[int64](b, 0)), tensor.Float32)
				b.checkInput(i, b.cast(b.op("Sub", b.count(empty), first), tensor.Bool), causeEmpty)
			}
		}
	}
}

// convolution lets the input be empty for up to three spatial axes, which have kernels of their own.
func convolution(filters int) func(*builder) {
	return func(b *builder) {
		if rank := len(b.in(filters).dims); rank == 0 || rank > 5 {
			filledButForRows(0)(b)
		}
		filled(filters)(b)
	}
}

func skipNormalization(b *builder) {
	if b.in(1).mayBeEmpty {
		b.checkInput(1, b.op("And", b.isEmpty(b.Inputs[1]), b.op("Not", b.isEmpty(b.Inputs[0]))), causeEmpty)
	}
}

// product refuses a result with elements that are sums of nothing, which takes an empty second factor.
func product(right int) func(*builder) {
	return func(b *builder) {
		if b.in(right).mayBeEmpty {
			b.checkOutput(0, func(y string) string { return b.sumsNothing(y, right) }, causeEmpty)
		}
	}
}

func (b *builder) sumsNothing(y string, factor int) string {
	return b.op("And", b.isEmpty(b.Inputs[factor]), b.op("Not", b.isEmpty(y)))
}

// matMul gives zeros over an empty inner axis, unless it is fused or one factor is a vector.
func matMul(b *builder) {
	if !b.in(0).mayBeEmpty || !b.in(1).mayBeEmpty {
		return
	}
	b.keepFromFusion(0, 1)
	isVector := func(i int) string { return b.op("Equal", b.rank(b.Inputs[i]), scalar[int64](b, 1)) }
	b.checkOutput(0, func(y string) string { return b.op("And", b.sumsNothing(y, 1), b.op("Or", isVector(0), isVector(1))) }, causeEmpty)
}

func (b *builder) keepFromFusion(inputs ...int) {
	for _, i := range inputs {
		if b.in(i).mayBeEmpty {
			b.Inputs[i] = b.barrier(b.Inputs[i], b.isEmpty(b.Inputs[i])).Outputs[0]
		}
	}
}

// concatenation checks the parts, every step-th input from first. ORT compares neither
// the rank of an empty part nor its axes with the others', yet leaves room for it.
func concatenation(first, step int) func(*builder) {
	return func(b *builder) {
		var parts []int
		for i := first; i < len(b.Inputs); i += step {
			parts = append(parts, i)
		}
		some := func(is func(fact) bool) bool {
			return slices.ContainsFunc(parts, func(i int) bool { return is(b.in(i)) })
		}
		if len(parts) < 2 || !some(func(f fact) bool { return f.mayBeEmpty }) || !some(func(f fact) bool { return len(f.dims) != 1 }) {
			return
		}
		if some(func(f fact) bool { return f.dims == nil }) { // ORT refuses a model whose known ranks disagree.
			rank, differs := b.rank(b.Inputs[first]), scalar(b, false)
			for _, i := range parts[1:] {
				differs = b.op("Or", differs, b.op("Not", b.op("Equal", rank, b.rank(b.Inputs[i]))))
			}
			b.checkInput(first, differs, "join tensors of different ranks")
		}
		b.checkOutput(0, func(y string) string {
			unwritten := b.size(y)
			for _, i := range parts {
				unwritten = b.op("Sub", unwritten, b.size(b.Inputs[i]))
			}
			return b.cast(unwritten, tensor.Bool)
		}, causeEmpty)
	}
}

func wordEmbedding(b *builder) {
	filled(0, 1)(b)
	if len(b.Inputs) > 0 {
		letters := b.cast(b.Inputs[0], tensor.Float32)
		first := b.op("Gather", b.op("Transpose", letters), scalar[int64](b, 0))
		b.checkInput(0, b.anyOf(b.op("Less", first, scalar[float32](b, 1))), "embed a word without letters")
	}
}

func inverse(b *builder) {
	if len(b.Inputs) > 0 {
		shape := b.op("Shape", b.Inputs[0])
		rows, columns := b.op("Gather", shape, scalar[int64](b, -2)), b.op("Gather", shape, scalar[int64](b, -1))
		b.checkInput(0, b.op("Not", b.op("Equal", rows, columns)), "invert a matrix that is not square")
	}
}

// splitToSequence hides a constant 0 from ONNX's shape inference, which divides by it.
func splitToSequence(b *builder) {
	if size := b.in(1); len(size.dims) == 0 && slices.Equal(size.values, []float64{0}) {
		b.checkInput(1, b.isZero(b.Inputs[1]), "make parts of size 0")
	}
}

func fourierTransform(b *builder) {
	if filled(2)(b); len(b.Inputs) > 1 && !b.in(1).never.has(zero) {
		b.checkInput(1, b.anyOf(b.isZero(b.Inputs[1])), "take steps of 0")
	}
	if len(b.Inputs) > 3 && b.Inputs[3] != "" && !b.in(3).never.has(zero) {
		b.checkInput(3, b.anyOf(b.isZero(b.Inputs[3])), "take frames of length 0")
	}
}

// division refuses what makes an x86 processor trap. Narrower types are widened first, and cannot overflow.
func division(b *builder) {
	typ := b.out(0).typ
	if len(b.Inputs) != 2 || isFloat(typ) {
		return
	}
	dividend, divisor := b.in(0), b.in(1)
	if !b.checksDivisors && !divisor.never.has(zero) {
		b.checkInput(1, b.anyOf(b.isZero(b.Inputs[1])), "divide an integer by zero")
	}
	if dividend.never.has(lowest) || divisor.never.has(minusOne) {
		return
	}
	equals := func(i int, v int64) string {
		if typ == tensor.Undefined { // It may be a float after all, which a cast to an integer would round.
			return b.isZero(b.op("Sub", b.cast(b.Inputs[i], tensor.Float64), scalar(b, float64(v))))
		}
		return b.op("Equal", b.cast(b.Inputs[i], tensor.Int64), scalar(b, v))
	}
	var isLowest string
	switch typ {
	case tensor.Int32:
		isLowest = equals(0, math.MinInt32)
	case tensor.Int64:
		isLowest = equals(0, math.MinInt64)
	case tensor.Undefined:
		isLowest = b.op("Or", equals(0, math.MinInt32), equals(0, math.MinInt64))
	default:
		return
	}
	b.checkInput(1, b.anyOf(b.op("And", isLowest, equals(1, -1))), "divide the lowest integer by -1")
}
