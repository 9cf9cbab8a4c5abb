package guard

import (
	"math"
	"slices"
	"strings"

	"github.com/ortlane/ortlane/runtime/tensor"
)

// guards lists what each operator must be kept from. The sweep in this package's tests finds the entries.
var guards = map[string][]func(*builder){}

func guard(operators string, rules ...func(*builder)) {
	for _, op := range operatorsIn(operators) {
		guards[op] = append(guards[op], rules...)
	}
}

func init() {
	// These read axes that their operand may not have.
	guard("ConvInteger QLinearConv ms.QLinearConv DFT STFT ReverseSequence", ranked(0, 2, anyRank))
	guard("ConvInteger", ranked(1, 3, anyRank))
	guard("QLinearConv ms.QLinearConv", ranked(3, 3, anyRank))
	guard("STFT", ranked(2, 1, 1))
	guard("MaxRoiPool RoiAlign ms.CropAndResize", ranked(0, 4, 4), ranked(1, 2, 2), ranked(2, 1, 1))
	guard("ms.AttnLSTM", ranked(0, 3, 3))
	guard("Multinomial", ranked(0, 2, 2))
	guard("ms.EmbedLayerNormalization", ranked(0, 2, 2), ranked(8, 2, 2))
	guard("AffineGrid", ranked(1, 1, 1))
	guard("Attention", ranked(4, 4, 4), ranked(5, 4, 4))
	guard("Upsample", func(b *builder) {
		if scales := len(b.in(1).values); scales > 0 {
			ranked(0, scales, scales)(b)
		}
	})
	guard("Einsum", einsum)

	// These leave their output unwritten.
	guard("MatMulInteger ConvInteger ms.FusedMatMul ms.TransposeMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat", product(1))
	guard("QLinearMatMul ms.QGemm", product(3))
	guard("Concat", concatenation(0, 1))
	guard("ms.QLinearConcat", concatenation(2, 3))
	guard("ConcatFromSequence", concatFromSequence)
	guard("RotaryEmbedding ms.RotaryEmbedding ms.MRotaryEmbedding", rotation)
	guard("ms.MultiHeadAttention", pastValues)
	guard("ms.WordConvEmbedding", wordEmbedding)
	// ORT's optimiser may turn these into one of the others.
	guard("MatMul", matMul)
	guard("Gemm", func(b *builder) {
		if b.in(0).mayBeEmpty && b.in(1).mayBeEmpty {
			b.keepFromFusion(0, 1)
		}
	})
	guard("LayerNormalization SimplifiedLayerNormalization RMSNormalization ReduceMean", func(b *builder) { b.keepFromFusion(0) })

	// These end the process, or never return.
	guard("LSTM GRU ms.DynamicQuantizeLSTM ms.QAttention ms.GroupQueryAttention ms.SparseAttention", filled(0))
	guard("ms.AttnLSTM", filled(0, 11))
	guard("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", skipNormalization)
	guard("ms.MatMulNBits OneHot", filled(1))
	guard("ml.FeatureVectorizer", func(b *builder) { filled(b.allInputs()...)(b) })
	guard("Conv ms.FusedConv nchwc.Conv", convolution(1))
	guard("QLinearConv ms.QLinearConv", convolution(3))
	guard("ConvTranspose ms.ConvTransposeWithDynamicPads", filledButForRows(0), filled(1))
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
	for _, rule := range guards[b.node.Operator()] {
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

const anyRank = math.MaxInt16

// ranked refuses input i unless its rank is from least to most.
func ranked(i, least, most int) func(*builder) {
	return func(b *builder) {
		if b.given(i) && b.in(i).rankVaries {
			rank := b.cast(b.rank(b.Inputs[i]), tensor.Float32)
			b.checkInput(i, b.op("Or", b.op("Less", rank, scalar(b, float32(least))), b.op("Greater", rank, scalar(b, float32(most)))), causeRank)
		}
	}
}

func einsum(b *builder) {
	equation := b.node.Attribute("equation")
	if equation == nil || equation.Ref != "" {
		return
	}
	operands, _, _ := strings.Cut(strings.ReplaceAll(equation.String, " ", ""), "->")
	for i, axes := range strings.Split(operands, ",") {
		if letters := strings.ReplaceAll(axes, "...", ""); letters != axes {
			ranked(i, len(letters), anyRank)(b)
		} else {
			ranked(i, len(axes), len(axes))(b)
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
			empty := b.isEmpty(b.Inputs[i])
			b.Inputs[i] = b.barrier(b.Inputs[i], b.in(i).typ, b.op("Or", empty, b.op("Not", empty))).Outputs[0]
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
			b.checkInput(first, differs, causeRank)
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

// rotation refuses heads of an odd size, whose last element has no partner.
func rotation(b *builder) {
	heads := b.attribute("num_heads", 1)
	if !b.given(0) || !slices.Equal(b.attribute("rotary_embedding_dim", 0), []float64{0}) || len(heads) != 1 {
		return
	}
	// With three axes, the last holds all heads.
	joined := b.cast(b.op("Equal", b.rank(b.Inputs[0]), scalar[int64](b, 3)), tensor.Int64)
	pair := b.op("Add", b.op("Mul", joined, scalar(b, 2*int64(max(heads[0], 1))-2)), scalar[int64](b, 2))
	width := b.dim(b.Inputs[0], -1)
	b.failIf(b.cast(b.op("Sub", width, b.op("Mul", b.op("Div", width, pair), pair)), tensor.Bool), "rotate heads of an odd size")
}

// pastValues refuses past values whose heads are not the size of the new ones.
func pastValues(b *builder) {
	if heads := b.attribute("num_heads"); b.given(0) && b.given(2) && b.given(7) && len(heads) == 1 {
		width, past := b.dim(b.Inputs[2], -1), b.dim(b.Inputs[7], -1)
		apart := b.op("And", b.op("Equal", b.rank(b.Inputs[2]), scalar[int64](b, 4)), b.op("Equal", width, past))
		joined := b.op("Equal", width, b.op("Mul", past, scalar(b, int64(heads[0]))))
		b.checkInput(0, b.op("Not", b.op("Or", apart, joined)), "join values of different widths")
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
		rows, columns := b.dim(b.Inputs[0], -2), b.dim(b.Inputs[0], -1)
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
	filled(2)(b)
	if b.given(1) && !b.in(1).never.has(zero) {
		b.checkInput(1, b.anyOf(b.isZero(b.Inputs[1])), "take steps of 0")
	}
	if b.given(3) && !b.in(3).never.has(zero) {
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
	if dividend.never.has(lowest) || divisor.never.has(minusOne) || slices.Equal(b.attribute("fmod"), []float64{1}) {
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
