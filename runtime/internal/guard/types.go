package guard

import (
	"slices"

	"github.com/ortlane/ortlane/runtime/tensor"
)

var (
	givesBool  = setOf("And Or Xor Not Equal Greater GreaterOrEqual Less LessOrEqual IsInf IsNaN RegexFullMatch OptionalHasElement")
	givesInt64 = setOf("ArgMax ArgMin NonZero NonMaxSuppression SequenceLength Shape Size")
	givesInt32 = setOf("ConvInteger MatMulInteger")
	givesFloat = setOf("TfIdfVectorizer ml.FeatureVectorizer ml.LinearRegressor ml.Normalizer ml.OneHotEncoder ml.Scaler " +
		"ml.SVMRegressor ml.TreeEnsembleRegressor ms.MatMulIntegerToFloat ms.QAttention")
	classifiers = setOf("ml.LinearClassifier ml.SVMClassifier ml.TreeEnsembleClassifier")
	// The first output has the type of this input.
	typedBy = map[string]int{
		"CastLike": 1, "Where": 1, "OneHot": 2, "DequantizeLinear": 1, "QLinearConv": 7, "QLinearMatMul": 7,
		"com.microsoft.DequantizeLinear": 1, "com.microsoft.EmbedLayerNormalization": 2, "com.microsoft.GatherBlockQuantized": 2,
		"com.microsoft.QLinearConcat": 1,
	}
	// The first output of all other standard operators has the type of the first input.
	typedOtherwise = setOf("Bernoulli BitCast BlackmanWindow ConcatFromSequence DynamicQuantizeLinear EyeLike HammingWindow HannWindow " +
		"ImageDecoder MelWeightMatrix Multinomial Optional OptionalGetElement QuantizeLinear RandomNormalLike RandomUniformLike " +
		"SequenceAt SequenceConstruct SplitToSequence ms.QuantizeLinear ms.DynamicTimeWarping ms.MurmurHash3")
	keepType = setOf("ml.ArrayFeatureExtractor ml.Binarizer ml.Imputer ml.TreeEnsemble")
	uniform  = setOf("Add Sub Mul Div Mod Max Min Sum Mean Concat MatMul Gemm")
)

// typeOf returns the type of output i, or Undefined.
func (u *use) typeOf(i int) tensor.Type {
	op, first := u.node.Operator(), u.in(0).typ
	by, isTypedBy := typedBy[op]
	switch {
	case i > 0 && (op == "TopK" || op == "MaxPool" || op == "Unique"), i == 0 && givesInt64[op]:
		return tensor.Int64
	case i == 1 && (classifiers[op] || op == "DynamicQuantizeLinear"), i == 0 && givesFloat[op]:
		return tensor.Float32
	case i > 0 && op != "Split" && op != "LSTM" && op != "GRU" && op != "RNN":
		return tensor.Undefined
	case givesBool[op]:
		return tensor.Bool
	case givesInt32[op]:
		return tensor.Int32
	case isTypedBy:
		return u.in(by).typ
	case op == "Cast":
		if to := u.attribute("to"); len(to) == 1 {
			return tensor.Type(to[0])
		}
	case op == "ConstantOfShape":
		return u.filler().typ
	case uniform[op]:
		if at := slices.IndexFunc(u.inputs, func(f fact) bool { return f.typ != tensor.Undefined }); at >= 0 {
			return u.in(at).typ
		}
	case typedOtherwise[op]:
	case u.node.Domain == "", keepType[op], isFloat(first) && (u.node.Domain == "com.microsoft" || u.node.Domain == "com.microsoft.nchwc"):
		return first
	}
	return tensor.Undefined
}

// filler returns the element of a ConstantOfShape.
func (u *use) filler() fact {
	switch a := u.node.Attribute("value"); {
	case a == nil:
		return fact{typ: tensor.Float32}
	case a.Tensor == nil:
		return fact{}
	default:
		return constant(a.Tensor)
	}
}

var movesElements = setOf("Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Gather")

// neverOf returns the kinds of numbers that the first output cannot hold. It follows the arithmetic on
// shapes only if sizesAreReal: an empty tensor may claim sizes that overflow.
func (u *use) neverOf(sizesAreReal bool) numbers {
	const positive = zero | negative
	a, b := u.in(0).never, u.in(1).never
	switch op := u.node.Operator(); {
	case movesElements[op]:
		return a
	case op == "ConstantOfShape":
		return u.filler().never
	case op == "Where":
		return b & u.in(2).never
	case op == "Concat":
		for _, f := range u.inputs {
			a &= f.never
		}
		return a
	case op == "Cast":
		from, to := u.in(0).typ, u.typeOf(0)
		fits := to == tensor.Int64 || to == tensor.Int32 && !isHuge(u.in(0)) && (sizesAreReal || u.in(0).values != nil) || isFloat(to)
		if (from == tensor.Int64 || from == tensor.Int32) && fits {
			return a
		}
	case !sizesAreReal:
	case op == "Shape" || op == "Size":
		if !u.in(0).mayBeEmpty {
			return positive
		}
		return negative
	case !a.has(negative) || !b.has(negative) || isHuge(u.in(0)) || isHuge(u.in(1)):
	case op == "Add":
		return a | b
	case op == "Mul" && !isFloat(u.typeOf(0)):
		return a & b
	case op == "Div", op == "Mod", op == "Range" && u.in(2).never.has(negative):
		return negative
	}
	return 0
}

// isHuge reports whether a constant could make the arithmetic on sizes overflow.
func isHuge(f fact) bool {
	return slices.ContainsFunc(f.values, func(v float64) bool { return max(v, -v) > 1<<15 })
}
