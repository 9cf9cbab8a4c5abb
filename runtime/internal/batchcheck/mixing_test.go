package batchcheck

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/layout"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const culprit = `node "culprit"`

// mixed has requests of ordinary and of huge values, in one batch of seven rows.
var mixed = []draw{{1, 3, 1}, {2, 1, 1e5}, {1, 6, 1}, {3, 2, 0.5}}

// onTrust returns the layout of a server that takes the user's word for it.
func (s *subject) onTrust(t *testing.T, sample tensor.List, length int) layout.Layout {
	t.Helper()
	plan, err := s.inputLayout()
	if err == nil && s.PadAxis != "" {
		plan, err = s.withPadAxis(plan, s.PadAxis)
	}
	if err != nil {
		t.Fatal(err)
	}
	outputs, err := s.plain(sample...)
	if err != nil {
		t.Fatal(err)
	}
	for _, output := range outputs {
		var axes layout.Axes
		for i, n := range output.Shape() {
			if n == length && plan.Padded {
				axes.Pad |= 1 << i
			}
		}
		plan.Outputs = append(plan.Outputs, axes)
	}
	return plan
}

// refusesAll requires of each model that sharing runs on trust would spoil its answers,
// and that the graph alone gives it away, at the culprit. One with an axis L must still
// batch equal lengths.
func refusesAll(t *testing.T, models map[string]string) {
	for name, text := range models {
		t.Run(name, func(t *testing.T) {
			s := written(t, text)
			requests := drawRequests(s.Inputs, mixed...)
			if strings.Contains(name, "NaN") {
				floats := must(tensor.Data[float32](requests[1][0]))
				copy(floats, slices.Repeat([]float32{float32(math.NaN())}, len(floats)))
			}
			const oddLength = 11
			sample := draw{1, oddLength, 1}.request(rand.New(rand.NewPCG(1, 1)), s.Inputs)
			if s.disagreement(t, s.onTrust(t, sample, oddLength), requests) == nil {
				t.Error("the model is harmless, so it tests nothing")
			}
			padding := s.PadAxis != ""
			for _, v := range []Verdict{s.proved(t), s.check(t)} {
				if v.Padded || v.Batched != padding || !strings.Contains(v.Reason, culprit) {
					t.Fatalf("batched is %v and padded is %v: %s", v.Batched, v.Padded, v.Reason)
				}
			}
		})
	}
}

func TestWorkAcrossRowsIsNotBatched(t *testing.T) {
	models := map[string]string{}
	for name, step := range map[string]string{
		"ReduceSum":       "r = !ReduceSum a [K]; b = Add a r",
		"ReduceMean":      "r = !ReduceMean a [K]; b = Sub a r",
		"ReduceMax":       "r = !ReduceMax a [K]; b = Sub a r",
		"ReduceMin":       "r = !ReduceMin a [K]; b = Sub a r",
		"ReduceProd":      "r = !ReduceProd a [K]; b = Sub a r",
		"ReduceL2":        "r = !ReduceL2 a [K]; b = Div a r",
		"ReduceLogSumExp": "r = !ReduceLogSumExp a [K]; b = Sub a r",
		"all axes":        "r = !ReduceSum a; b = Add a r",
		"ArgMax":          "i = !ArgMax a axis=K; r = Cast i to=1; b = Add a r",
		"Softmax":         "b = !Softmax a axis=K",
		"LogSoftmax":      "b = !LogSoftmax a axis=K",
		"Hardmax":         "b = !Hardmax a axis=K",
		"CumSum":          "b = !CumSum a K",
		"sorting":         "s = Shape x end=1; b i = !TopK a s axis=K",
		"reversal":        "b = !Slice a [-1] [-1000] [K] [-1]",
		"the first row":   "r = !Gather a [0] axis=K; b = Sub a r",
		"LpNormalization": "b = !LpNormalization a axis=K",
		"layer norm":      "b = !LayerNormalization a [1.0] axis=K",
		"mean, variance":  "b = !MeanVarianceNormalization a axes=[K]",
	} {
		along := func(axis string) string {
			return strings.NewReplacer("[K]", "["+axis+"]", "=K", "="+axis, " K", " "+axis).Replace(step)
		}
		models[name] = "x[B,4] -> y | a = Identity x; " + along("0") + "; y = Identity b"
		models[name+" behind a transpose"] = "x[B,4] -> y | a = Transpose x; " + along("1") + "; y = Transpose b"
		models[name+" behind a reshape"] = "x[B,4] -> y | a = Reshape x [1,-1,2]; " + along("1") + "; y = Reshape b [-1,4]"
	}
	delete(models, "sorting behind a reshape") // It would sort only half of the axis.
	refusesAll(t, models)
	refusesAll(t, map[string]string{
		"a reshape that deals rows out": "x[B,4] -> y | a = !Reshape x [4,-1]; y = Transpose a",
		"a reshape for a transpose":     "x[B,4] -> y | a = Transpose x; y = !Reshape a [-1,4]",
		"a flattened transpose":         "x[B,4] -> y | a = Transpose x; f = Reshape a [-1]; s = Shape x; y = !Reshape f s",
		"an old softmax, which flattens": `x[B,4] -> y | a = Unsqueeze x axes=[0]; b = !Softmax a axis=0; y = Squeeze b axes=[0]
			opset: 11`,
		"batch norm in training":              "x[B,4] -> y | y m v = !BatchNormalization x w[4] w[4] w[4] w[4] training_mode=1",
		"instance norm over rows":             "x[B,4] -> y | a = Reshape x [1,1,-1]; b = !InstanceNormalization a w[1] w[1]; y = Reshape b [-1,4]",
		"a Gram matrix":                       "x[B,4] -> y | t = Transpose x; g = !MatMul t x; y = MatMul x g",
		"Gemm with transA":                    "x[B,4] -> y | g = !Gemm x x transA=1; y = MatMul x g",
		"Einsum":                              "x[B,4] -> y | y = !Einsum x x equation=bi,ci->bi",
		"attention between rows":              "x[B,4] -> y | t = Transpose x; s = !MatMul x t; p = Softmax s; y = MatMul p x",
		"a window over rows":                  "x[B,4] -> y | a = Unsqueeze x [0,1]; b = !Conv a w[1,1,3,1] pads=[2,0,0,0]; y = Squeeze b [0,1]",
		"a shift by one row":                  "x[B,4] -> y | y = !Pad x [1,0,-1,0]",
		"a table of one axis":                 "x[B] -> y | y = !ml:Normalizer x norm=L1",
		"interpolation beside NaN":            "x[B,4] -> y | y = !Resize x _ [1.0,2.0] mode=linear",
		"three axes beside NaN":               "x[B,2,4] -> y | y = !Resize x _ [1.0,1.0,2.0] mode=linear",
		"a quantised softmax of an old opset": "x[B,4] -> y:u | " + quantised + "y = !ms:QLinearSoftmax q 0.1 z 0.004 z axis=0 opset=12",
		"indices of a pool":                   "x[B,1,4] -> y:i | p y = !MaxPool x kernel_shape=[2]",
	})
}

func TestTimeMajorModelsAreNotBatched(t *testing.T) {
	refusesAll(t, map[string]string{
		"LSTM": "x[B,1,4] -> y | y = !LSTM x w[1,8,4] w[1,8,2] hidden_size=2",
		"GRU":  "x[B,1,4] -> y | y = !GRU x w[1,6,4] w[1,6,2] hidden_size=2",
		"RNN":  "x[B,4] -> y | a = Unsqueeze x [1]; y = !RNN a w[1,2,4] w[1,2,2] hidden_size=2",
		"Scan": `x[B,4] -> y | last y = !Scan w[4] x num_scan_inputs=1 body=@step
			step: sum[4] row[4] -> next out | next = Add sum row; out = Identity next`,
	})
}

func TestUnrelatedFirstAxesAreNotBatched(t *testing.T) {
	// Both axes are B here so that the requests are the hard ones, with equal sizes.
	refusesAll(t, map[string]string{
		"queries and documents": "q[B,4] d[B,4] -> y | s = !Gemm q d transB=1; y = ReduceMax s [1]",
		"an outer difference":   "a[B] b[B] -> y | c = Unsqueeze a [1]; d = !Sub c b; y = ReduceSum d [1]",
		"a table and indices":   "table[B,4] ids:i[B] -> y | i = Mul ids 0; y = !Gather table i",
		"a concatenation":       "a[B,4] b[B,4] -> y | y = !Concat a b axis=0",
	})
}

func TestBatchSizeAndPositionAreNotBatched(t *testing.T) {
	const rows = "s = !Shape x end=1; n = Squeeze s [0]; "
	const positions = rows + "r = Range 0 n 1; "
	refusesAll(t, map[string]string{
		"the size as an output":          "x[B,4] -> y:i | y = !Shape x",
		"a division by the size":         "x[B,4] -> y | " + rows + "f = Cast s to=1; y = Div x f",
		"the number of elements":         "x[B,4] -> y | n = !Size x; f = Cast n to=1; y = Add x f",
		"the size in a table":            "x[B,4] -> y | " + rows + "f = Gather w[9] n; y = Add x f",
		"the size as a limit":            "x[B,4] -> y | " + rows + "f = Cast n to=1; y = Clip x f",
		"the size as a width":            "x[B,9] -> y | " + rows + "c = Slice x [0] s [1]; y = ReduceSum c [1]",
		"the size repeated by itself":    "x[B,4] -> y:i | " + rows + "y = Tile s s",
		"the size expanded to itself":    "x[B,4] -> y:i | " + rows + "y = Expand s s",
		"the size twice in a function":   "x[B,4] -> y:i | " + rows + "y = local.F s s\n local.F: a b -> c | c = Expand a b",
		"a count of ones":                "x[B,4] -> y | s = Shape x; z = ConstantOfShape s; o = Add z 1.0; n = !ReduceSum o [0]; y = Mul x n",
		"the position as an output":      "x[B,4] -> y:i | s = Shape x end=1; n = Squeeze s [0]; y = !Range 0 n 1",
		"the position added":             "x[B] -> y | " + positions + "f = Cast r to=1; y = Add x f",
		"the position in a table":        "x[B,4] -> y | " + positions + "y = Gather w[9,4] r",
		"the position as a column":       "x[B,9] -> y | " + positions + "c = Unsqueeze r [1]; i = Concat c c axis=1; y = GatherND x i",
		"a stride that misses the rows":  "x[B,4] -> y | s = Shape x end=1; n = Squeeze s [0]; r = Range 0 n 1; i = Mul r 2; f = Reshape x [-1]; y = !Gather f i",
		"a table dealt out to the rows":  "x[B,2] -> y | s = Shape x end=1; t = Tile w[2] s; u = Transpose x; f = Reshape u [-1]; a = !Add f t; b = Reshape a [2,-1]; y = Transpose b",
		"stacked rows taken for columns": "x[B,1] -> y | n = Neg x; c = Concat x n axis=0; y = !Reshape c [-1,2]",
		"a flat index before the row":    flat + "j = ArgMax ids axis=1 keepdims=0; k = Mul j 0; l = Sub k 1; i = Add start l; y = !Gather f i",
		"a flat index from the end":      flat + "i = Add start -1; y = !Gather f i",
		"a triangle":                     "x[B,4] -> y | y = !Trilu x",
		"an identity matrix":             "x[B,4] -> y | y = !EyeLike x",
		"a squeeze of the only row":      "x[B,4] -> y | y = !Squeeze x",
	})
}

func TestDynamicQuantisationIsNotBatched(t *testing.T) {
	refusesAll(t, map[string]string{
		"DynamicQuantizeLinear": "x[B,4] -> y | q s z = !DynamicQuantizeLinear x; y = DequantizeLinear q s z",
		"DynamicQuantizeMatMul": "x[B,2] -> y | a = Reshape [1,2,3,4] [2,2]; u = Cast a to=2; y = !ms:DynamicQuantizeMatMul x u 0.5",
		"written out":           "x[B,4] -> y | a = Abs x; m = !ReduceMax a keepdims=0; s = Div m 255.0; q = QuantizeLinear a s; y = DequantizeLinear q s",
	})
}

func TestRandomOperatorsAreNotBatched(t *testing.T) {
	refusesAll(t, map[string]string{
		"RandomNormalLike":        "x[B,4] -> y | y = !RandomNormalLike x seed=1.0",
		"noise that rows share":   "x[B,4] -> y | r = !RandomUniform shape=[4]; y = Add x r",
		"noise like a constant":   "x[B,4] -> y | r = !RandomUniformLike w[4]; y = Add x r",
		"Multinomial":             "x[B,4] -> y:j | y = !Multinomial x sample_size=32",
		"Dropout in training":     "x[B,32] -> y | y = !Dropout x 0.5 true",
		"Dropout of the weights":  "x[B,32] -> y | d = !Dropout w[32] 0.5 true; y = Mul x d",
		"noise within a function": "x[B,4] -> y | r = local.F w[4]; y = Add x r\n local.F: a -> b | b = !RandomNormalLike a",
	})
}

func TestUnknownOperatorsAreNotBatched(t *testing.T) {
	refusesAll(t, map[string]string{
		"a contributed operator": "x[B,4] -> y | d = !ms:CDist x x metric=euclidean; y = ReduceSum d [1]",
		"a map over a sequence": `x[B,4] -> y | s = SequenceConstruct x; m = !SequenceMap s body=@each; y = SequenceAt m 0
			each: a -> b | b = Softmax a axis=0`,
	})
	// ORT loads these only with the library of their operators, if at all.
	for _, text := range []string{
		"x[B,4] -> y | y = !com.example.Relu x",
		"x[B,4] -> y | c = !com.example.Counter w[4]; y = Add x c",
		"x[B,4] -> y | y = !Gelu x\n .Gelu: a -> b | b = Softmax a axis=0",
	} {
		q := ask(t, parseModel(text).Write(t))
		if v := q.proved(t); v.Batched || !strings.Contains(v.Reason, culprit) {
			t.Errorf("%s: batched is %v: %s", text, v.Batched, v.Reason)
		}
	}
}

// The probe's two small rows pass all of these.
func TestRareMixingIsNotBatched(t *testing.T) {
	innocent := strings.ReplaceAll(some, "!", "")
	rarely := strings.NewReplacer("m = Less first 0.4", "size = Abs first; m = Greater size 2.0").Replace
	refusesAll(t, map[string]string{
		"by large values": "x[B,4] -> y | m = !ReduceMax x; d = Max m 1000.0; y = Div x d",
		"by a NaN":        "x[B,4] -> y | m = !ReduceSum x [0]; z = Mul m 0.0; y = Add x z",
		"by a branch on values": `x[B,4] -> y | m = !ReduceMax x keepdims=0; c = Greater m 1000.0; y = If c then_branch=@a else_branch=@b
			a: -> p | p = Neg x
			b: -> q | q = Identity x`,
		"by a branch on the size": `x[B,4] -> y | s = !Shape x end=1; c = Greater s [5]; y = If c then_branch=@a else_branch=@b
			a: -> p | p = Neg x
			b: -> q | q = Identity x`,
		"by a size of seven":          "x[B,4] -> y | s = !Shape x end=1; c = Equal s [7]; n = Neg x; y = Where c n x",
		"by more than 5 rows":         "x[B,4] -> y | y = !Slice x [0] [5] [0]",
		"by a filter":                 "x[B] -> y | c = Less x 1000.0; a = Greater x -1000.0; k = And c a; y = !Compress x k",
		"by the other selected rows":  innocent + "r = GatherND x i; a = !Softmax r axis=0; y = ScatterND x i a",
		"by the place in a selection": rarely(innocent) + "n = Shape i end=1; k = Squeeze n [0]; places = Range 0 k 1; b = !Gather x places; y = ScatterND x i b",
		"by a shortcut that differs": rarely(some) + anySelected + `y = If c then_branch=@a else_branch=@b
			a: -> p | r = GatherND x i; a = Neg r; p = ScatterND x i a
			b: -> q | q = Abs x`,
		"by a stop word":       "x:s[B] -> y:s | y = !StringNormalizer x stopwords=[a,c] locale=C is_case_sensitive=1",
		"by the longest texts": "x:s[B] -> y:s | y n = !StringSplit x",
	})
}

func TestMixingWithinSubgraphsIsNotBatched(t *testing.T) {
	refusesAll(t, map[string]string{
		"If": `x[B,4] flag:i[] -> y | c = Less flag 9; y = If c then_branch=@a else_branch=@b
			a: -> p | p = !Softmax x axis=0
			b: -> q | q = Identity x`,
		"one of two shapes": `x[B,3,N] -> y | ` + squeezed + `y = !Softmax z axis=-3` + squeezes,
		"a squeeze of the rows": `x[B,3] -> y | s = !Shape x end=1; c = Equal s [1]; y = If c then_branch=@a else_branch=@b
			a: -> p | p = Squeeze x [0]
			b: -> q | q = Identity x`,
		"Loop": `x[B,4] -> y | y = Loop 2 true x body=@step
			step: i:i[] go:b[] s -> on:b t | on = Identity go; t = !Softmax s axis=0`,
		"a Loop that turns its state": `x[B,4] -> y | y = !Loop 2 true x body=@step
			step: i:i[] go:b[] s -> on:b t | on = Identity go; u = Softmax s axis=1; t = Transpose u`,
		"a Loop of one step for each row": `x[B,4] -> y | s = !Shape x end=1; n = Squeeze s [0]; y = Loop n true x body=@step
			step: i:i[] go:b[] v -> on:b t | on = Identity go; t = Add v 1.0`,
		"a Loop that carries the size": `x[B,4] -> y | s = !Shape x end=1; n = Loop 1 true [0] body=@step; f = Cast n to=1; y = Add x f
			step: i:i[] go:b[] v:i -> on:b t:i | on = Identity go; t = Identity s`,
		"a Loop that counts its axis": `x[B,4] -> y | y = Loop 2 true x body=@step
			step: i:i[] go:b[] s -> on:b t | on = Identity go; t = !CumSum s i`,
		"Scan": `x[B,4] -> y | y = Scan x num_scan_inputs=1 scan_input_axes=[1] scan_output_axes=[1] body=@step
			step: column -> out | out = !Softmax column`,
		"a function":             "x[B,4] -> y | y = local.F x\n local.F: p -> q | q = !Softmax p axis=0",
		"a function's attribute": "x[B,4] -> y | z = local.F x a=1; y = local.F z a=0\n local.F: p -> q | q = !Softmax p axis=$a",
		"a function in a branch in a function": `x[B,4] -> y | y = local.Outer x
			a: -> r | r = local.Inner p a=0
			b: -> s | s = Identity p
			local.Inner: u -> v | v = !Softmax u axis=$a
			local.Outer: p -> q | q = If true then_branch=@a else_branch=@b`,
	})
}

// An encoder's layer is cut here at its scores, s, and goes on from the weights, p.
const (
	embedded = "ids:i[B,L] mask:i[B,L] -> y | h = Gather w[4,8] ids; "
	scores   = "k = Transpose h perm=[0,2,1]; s = MatMul h k; f = Cast mask to=1; keys = Unsqueeze f [1]; off = Sub 1.0 keys; "
	attended = "; y = MatMul p h"
)

func TestHarmfulPaddingIsNotPadded(t *testing.T) {
	overflow := "b = Mul a 1e9; c = Cast b to=6"
	if runtime.GOARCH != "amd64" { // ARM saturates a float that is too large, so only an integer wraps.
		overflow = "r = Ceil a; i = Cast r to=7; b = Mul i 3000000000; c = Cast b to=6"
	}
	const pooled = embedded + "f = Cast mask to=1; m = Unsqueeze f [2]; z = Mul h m; "
	refusesAll(t, map[string]string{
		"an encoder with no mask":     embedded + scores + "p = !Softmax s" + attended,
		"a mask that is too weak":     embedded + scores + "b = Mul off -2.0; t = Add s b; p = !Softmax t" + attended,
		"a mask that is multiplied":   embedded + scores + "t = Mul s keys; p = !Softmax t" + attended,
		"a mask turned the wrong way": embedded + scores + "b = Mul keys -1e9; t = Add s b; p = !Softmax t" + attended,
		"a mask on the queries":       embedded + scores + "q = Transpose off perm=[0,2,1]; b = Mul q -1e9; t = Add s b; p = !Softmax t" + attended,
		"a mask that is scaled down":  embedded + scores + "b = Mul off -1e4; t = Add s b; u = Mul t 1e-4; p = !Softmax u" + attended,
		"a mask that is capped":       embedded + scores + "b = Mul off -1e9; t = Add s b; u = Tanh t; p = !Softmax u" + attended,
		"a mask that an input outweighs": "x[B,L] mask:i[B,L] -> y | f = Cast mask to=1; off = Sub 1.0 f; b = Mul off -1e4; " +
			"a = Abs x; t = Sub b a; y = !Softmax t",
		"a mask that the weights outweigh":        embedded + scores + "g = Mul s -900.0; e = Mul g [900.0]; b = Mul off -1e4; t = Add e b; p = !Softmax t" + attended,
		"a query that does not see itself":        ordered + "c = Less key query; seen = And c real; t = Where seen s -3e38; p = !Softmax t" + attended,
		"a mask on the earlier keys":              ordered + "c = GreaterOrEqual key query; t = Where c s -3e38; p = !Softmax t" + attended,
		"a look at the next key":                  ordered + "next = Add query 1; c = LessOrEqual key next; t = Where c s -3e38; p = !Softmax t" + attended,
		"a table of later keys":                   ordered + "r = Slice upper [0] n [0]; c = Slice r [0] n [1]; t = Where c s -3e38; p = !Softmax t" + attended,
		"a window that leaves the padding no key": ordered + "c = Equal key query; seen = And c real; t = Where seen s -inf; p = Softmax t; a = MatMul p h; y = !ReduceSum a [1]",
		"another zero point":                      "x[B,L] -> y | " + quantised + "d = DequantizeLinear q 0.1; y = !ReduceSum d [1]",
		"the token before the last of the mask":   embedded + "n = ReduceSum mask [1]; i = Sub n 2; y = !GatherND h i batch_dims=1",
		"fused attention with no mask":            "x[B,L,4] -> y | y = !ms:Attention x w[4,12] w[12] num_heads=2",

		"a mean":                      "x[B,L,4] -> y | y = !ReduceMean x [1]",
		"a mean after the mask":       pooled + "y = !ReduceMean z [1]",
		"a sum after a bias":          pooled + "b = Add z w[8]; y = !ReduceSum b [1]",
		"a sum over the length":       "x[B,L] -> y | t = ReduceSum x [1]; s = !Shape x start=1; n = Cast s to=1; y = Div t n",
		"zero times an infinity":      "x[B,L] -> y | a = Abs x; l = Log a; p = Mul a l; y = !ReduceSum p [1]",
		"a maximum":                   "x[B,L,4] -> y | y = !ReduceMax x [1]",
		"a maximum that wraps around": "x[B,L,2] -> y | a = Abs x; " + overflow + "; f = Cast c to=1; y = !ReduceMax f [1]",
		"a count of empty sums": "x[B,L,2] -> y | a = Abs x; b = Add a 1.0; e = Slice b [0] [0] [2]; s = ReduceSum e [2]; " +
			"n = Less s 0.5; f = Cast n to=1; y = !ReduceSum f [1]",
		"a global pool":             "x[B,2,L] -> y | y = !GlobalAveragePool x",
		"a norm along the length":   "x[B,2,L] -> y | y = !InstanceNormalization x w[2] w[2]",
		"the last position":         "x[B,L,4] -> y | y = !Gather x -1 axis=1",
		"a reversal":                "x[B,L] -> y | y = !Slice x [-1] [-1000] [1] [-1]",
		"a sum from the end":        "x[B,L] -> y | a = Add x 1.0; y = !CumSum a 1 reverse=1",
		"a token appended":          "x[B,L] -> y | t = ReduceSum x [1]; c = !Concat x t axis=1; y = Slice c [1] [1000] [1]",
		"a convolution":             "x[B,2,L] -> y | a = Conv x w[2,2,1] w[2]; y = !Conv a w[2,2,3] pads=[1,1]",
		"a convolution, SAME":       "x[B,2,L] -> y | a = Add x 1.0; y = !Conv a w[2,2,2] auto_pad=SAME_UPPER",
		"a pool that reaches ahead": "x[B,2,L] -> y | y = !AveragePool x kernel_shape=[3] pads=[1,1]",
		"a backward LSTM": "x[B,L,4] -> y | t = Transpose x perm=[1,0,2]; o = !LSTM t w[1,8,4] w[1,8,2] w[1,16] hidden_size=2 direction=reverse; " +
			"y = Transpose o perm=[2,0,1,3]",
		"a last state": "x[B,L,4] -> y | t = Transpose x perm=[1,0,2]; o h = !GRU t w[1,6,4] w[1,6,2] hidden_size=2; y = Squeeze h [0]",
	})
}
