package batchcheck

import (
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/bindings/cgo"
	"github.com/ortlane/ortlane/internal/onnxfile"
	"github.com/ortlane/ortlane/internal/testkit/orttest"
	"github.com/ortlane/ortlane/runtime/tensor"
)

// acceptsAll requires that each model is batched, and padded if it has an axis L, and
// that it then gives plain ORT's answers.
func acceptsAll(t *testing.T, models map[string]string) {
	for name, text := range models {
		t.Run(name, func(t *testing.T) {
			s := written(t, text)
			v := s.check(t)
			if !v.Batched || v.Padded != (s.PadAxis != "") || v.Reason != "" {
				t.Fatalf("batched is %v and padded is %v: %s", v.Batched, v.Padded, v.Reason)
			}
			requests := drawRequests(s.Inputs, draw{1, 3, 1}, draw{2, 2, 100}, draw{1, 6, 1}, draw{3, 2, 0.5})
			for _, request := range requests {
				fitMasks(v.Layout, request)
			}
			if err := s.disagreement(t, v.Layout, requests); err != nil {
				t.Error(err)
			}
			for _, extreme := range extremes {
				company := s.changed(requests[2], func(float32) float32 { return extreme })
				if err := near(must(s.together(v.Layout, []tensor.List{company, requests[0], company}))[1], must(s.plain(requests[0]...))); err != nil {
					t.Errorf("between rows of %v: %v", extreme, err)
				}
			}
		})
	}
}

// z is x without its last axis if that has the size 1, as PyTorch exports a squeeze.
const (
	squeezed = "n = Shape x start=2; c = Equal n [1]; z = If c then_branch=@a else_branch=@b; "
	squeezes = "\n a: -> p | p = Squeeze x [2]\n b: -> q | q = Identity x"
)

const (
	// f has the positions of all rows on one axis, and start is where each row's begin.
	flat = "ids:i[B,N] -> y | h = Gather w[4,2] ids; f = Flatten h axis=2; s = Shape ids; b = Gather s 0; n = Gather s 1; r = Range 0 b 1; start = Mul r n; "
	// m selects the rows that begin with a small number, and i has their indices.
	some        = "x[B,4] -> y | first = Gather x 0 axis=1; m = Less first 0.4; found = !NonZero m; i = Transpose found; "
	anySelected = "n = Size i; c = Greater n 0; "
	quantised   = "z = Cast 100 to=2; q = QuantizeLinear x 0.1 z; "
	// key and query are the positions on the two axes of an encoder's scores.
	ordered  = embedded + scores + "n = Shape ids start=1; l = Squeeze n [0]; key = Range 0 l 1; query = Unsqueeze key [1]; real = Cast keys to=9; "
	windowed = ordered + "d = Sub key query; far = Abs d; near = LessOrEqual far 1; seen = And near real; "
)

func TestIndependentRowsAreBatched(t *testing.T) {
	const rows = "s = Shape x end=1; n = Squeeze s [0]; "
	acceptsAll(t, map[string]string{
		"a classifier":                    "x[B,4] -> y i:i | a = Gemm x w[3,4] w[3] transB=1; y = Softmax a; i = ArgMax y axis=1 keepdims=0",
		"rows on the last axis":           "x[B,4] -> y | t = Transpose x; a = MatMul w[3,4] t; y = Softmax a axis=0",
		"rows merged with heads":          "x[B,2,3,4] -> y | a = Reshape x [-1,3,4]; t = Transpose a perm=[0,2,1]; p = MatMul a t; y = Reshape p [-1,18]",
		"a shape taken from x":            "x[B,N,2] -> y | " + rows + "c = Concat s [-1] axis=0; y = Reshape x c",
		"a class token":                   "x[B,3,4] -> y | " + rows + "c = Concat s [1,4] axis=0; e = Expand w[1,1,4] c; y = Concat e x axis=1",
		"a column for each row":           "x[B,4] j:i[B,1] -> y | " + rows + "r = Range 0 n 1; c = Unsqueeze r [1]; i = Concat c j axis=1; y = GatherND x i",
		"a constant output":               "x[B,4] -> y c | y = Relu x; c = Neg w[2]",
		"mixing that no output uses":      "x[B,4] -> y | y = Relu x; unused = Softmax x axis=0",
		"an output declared with one row": "x[B,4] -> y[1,4] | y = Relu x",
		"and what follows from it":        "x[B,4] -> y[1,3] p[1,3] i:i[1] | y = Gemm x w[4,3]; p = Softmax y; i = ArgMax p axis=1 keepdims=0",
		"a shared vector":                 "x[B,4] user[4] -> y | u = Softmax user axis=0; y = MatMul x u",
		"images": "x[B,3,H,W] -> y | c = Conv x w[4,3,3,3] pads=[1,1,1,1]; b = BatchNormalization c w[4] w[4] w[4] [1.0,2.0,3.0,4.0]; " +
			"r = Resize b _ [1.0,1.0,2.0,2.0] mode=linear; p = MaxPool r kernel_shape=[2,2] strides=[2,2]; g = GlobalAveragePool p; y = Flatten g",
		"upsampling": "x[B,4,2,2] -> y | t = ConvTranspose x w[4,4,2,2]; d = DepthToSpace t blocksize=2; l = LRN d size=1; y = GridSample l g; " +
			"g = Reshape x [-1,4,2,2]",
		"a spectrum":          "x[B,16,1] -> y z | y = STFT x 4 _ 8; z = DFT x _ 1",
		"static quantisation": "x[B,4] -> y | q = QuantizeLinear x 0.1; y = DequantizeLinear q 0.1",
		"a carried state":     "x[B,4] h[1,B,2] -> y | a = Unsqueeze x [0]; o y = GRU a w[1,6,4] w[1,6,2] _ _ h hidden_size=2",
		"a time-major LSTM":   "x[T,B,4] -> y | y = LSTM x w[2,8,4] w[2,8,2] hidden_size=2 direction=bidirectional",
		"lengths for an LSTM": "x[3,B,4] n:j[B] h[1,B,2] -> o y c | o y c = LSTM x w[1,8,4] w[1,8,2] _ n h h hidden_size=2 direction=reverse",
		"lengths for a GRU":   "x[3,B,4] n:j[B] h[1,B,2] -> o y | o y = GRU x w[1,6,4] w[1,6,2] _ n h hidden_size=2 direction=reverse",
		"lengths for an RNN":  "x[3,B,4] n:j[B] h[1,B,2] -> o y | o y = RNN x w[1,2,4] w[1,2,2] _ n h hidden_size=2 direction=reverse",
		"a sequence":          "x[B,4] -> y | s = SplitToSequence x axis=1; t = SequenceInsert s x; y = ConcatFromSequence t axis=1",
		"a branch on a scalar": `x[B,4] rate:i[] -> y | c = Equal rate 1; y = If c then_branch=@a else_branch=@b
			a: -> p | p = Softmax x
			b: -> q | q = Relu x`,
		"a squeeze if it fits":     `x[B,3,N] -> y | ` + squeezed + `y = Sigmoid z` + squeezes,
		"two squeezes of one size": `x[B,3,N] -> y | ` + squeezed + `e = Equal n [1]; u = If e then_branch=@a else_branch=@b; y = Add z u` + squeezes,
		"a squeeze that an LSTM needs": `x[B,3,1] v[B,3,N] -> y | n = Shape v start=2; c = Less n [9]; z = If c then_branch=@a else_branch=@b;
			u = Unsqueeze z [0]; y = LSTM u w[1,8,3] w[1,8,2] hidden_size=2` + squeezes,
		"a branch on having rows":            `x[B,3,1] -> y | ` + rows + `c = Greater n 0; y = If c then_branch=@a else_branch=@b` + squeezes,
		"a table for each row":               "x[B,3,2] -> y | " + rows + "r = Concat s [1] axis=0; t = Tile w[3,2] r; f = Reshape x [-1,2]; a = Add f t; y = Reshape a [-1,6]",
		"rows repeated":                      "x[B,4] -> y | t = Tile x [3,1]; y = Reshape t [3,-1,4]",
		"rows stacked":                       "x[B,4] -> y | a = ReduceSum x [1]; b = ReduceMax x [1]; c = Concat a b axis=0; r = Reshape c [2,-1]; y = Transpose r",
		"a length from another input":        "x[B,N] m[B,N] -> y | n = Shape x start=1; s = Concat [-1] n axis=0; f = Reshape m s; y = Mul x f",
		"and under another name":             "x[B,N] m[B,M] -> y | n = Shape x start=1; s = Concat [-1] n axis=0; f = Reshape m s; y = Mul x f",
		"and in another place":               "x[B,2,1,N] m[B,M] -> y | n = Shape x start=3; s = Concat [-1,1,1] n axis=0; f = Reshape m s; y = Mul x f",
		"a length through a table":           "x[B,N] -> y | n = Shape x start=1; p = Slice w[16] [0] n; a = Add x p; s = Concat [-1] n axis=0; y = Reshape a s",
		"a pick by a flat index":             flat + "j = ArgMax ids axis=1 keepdims=0; i = Add start j; y = Gather f i",
		"the best two by a flat index":       flat + "v j = TopK ids [2]; u = Unsqueeze start [1]; i = Add j u; y = Gather f i",
		"the last by a flat index":           flat + "last = Sub n 1; i = Add start last; y = Gather f i",
		"one before the next row":            flat + "end = Add start n; i = Sub end 1; y = Gather f i",
		"and by the next row's number":       flat + "next = Add r 1; end = Mul next n; i = Sub end 1; y = Gather f i",
		"a flat index from the end":          flat + "last = Sub n 1; j = ArgMax ids axis=1 keepdims=0; k = Sub last j; i = Add start k; y = Gather f i",
		"a flat index clipped to the length": flat + "last = Sub n 1; j = ReduceSum ids [1] keepdims=0; k = Clip j 0 last; i = Add start k; y = Gather f i",
		"a flat index within Max and Min":    flat + "last = Sub n [1]; j = ReduceSum ids [1] keepdims=0; a = Max j 0; k = Min a last; i = Add start k; y = Gather f i",
		"a flat index within Min and Max":    flat + "last = Sub n 1; j = ReduceSum ids [1] keepdims=0; a = Min last j; k = Max 0 a; i = Add start k; y = Gather f i",
		"elements by a flat index":           "x[B,3] -> y | n = Size x; start = Range 0 n 3; i = Add start 2; f = Reshape x [-1]; y = GatherElements f i",
		"a branch on having elements":        `x[B,3,N] -> y | n = Size x; c = Equal n 0; y = If c then_branch=@a else_branch=@b` + squeezes,
		"a label declared as one, looked up": "x[B,4] -> i:i[1] y | i = ArgMax x axis=1 keepdims=0; c = Gather w[4] i; y = Unsqueeze c [1]",
		"a clipped flat index":               "x[B,3] j:i[B,1] -> y | n = Size x; r = Range 0 n 3; start = Unsqueeze r [1]; k = Clip j 0 2; i = Add start k; f = Reshape x [-1]; y = GatherND f i",
		"a flat index by steps":              "x[B,3] -> y | n = Size x; start = Range 0 n 3; i = Add start 2; f = Reshape x [-1]; y = Gather f i",
		"a quantised softmax":                "x[B,4] -> y:u | " + quantised + "y = ms:QLinearSoftmax q 0.1 z 0.004 z axis=-1 opset=13",
		"other quantised operators": "x[B,4,4,4] -> y:u | " + quantised + "c = ms:QLinearConcat 0.1 z q 0.1 z q 0.2 z axis=1; g = Greater x 0.0; " +
			"w = ms:QLinearWhere g q 0.1 z q 0.2 z 0.1 z; p = ms:QLinearAveragePool c 0.1 z 0.1 z kernel_shape=[2,1] strides=[2,1] channels_last=1; " +
			"m = ms:NhwcMaxPool w kernel_shape=[1,1]; y = Concat p m axis=2",
		"work on some rows": some + "r = GatherND x i; a = Softmax r; y = ScatterND x i a",
		"a table of selected rows": some + "r = Compress x m axis=0; n = Shape r end=1; k = Squeeze n [0]; places = Range 0 k 1; " +
			"s = Shape x end=1; e = Expand 0 s; table = ScatterND e i places; flat = Reshape i [-1]; at = Gather table flat; g = Gather r at; a = Neg g; y = ScatterND x i a",
		"a shortcut that changes nothing": some + anySelected + `y = If c then_branch=@a else_branch=@b
			a: -> p | column = Gather x 1 axis=1; r = GatherND column i; a = Neg r; s = ScatterND column i a; u = Unsqueeze s [1]; e = Shape u; j = Expand 1 e; p = ScatterElements x j u axis=1
			b: -> q | q = Identity x`,
		"a Loop": `x[B,4] -> y all | y all = Loop 3 true x body=@step
			step: i:i[] go:b[] s -> on:b t each | on = Identity go; t = Tanh s; each = Neg s`,
		"a Scan over columns": `x[B,4] -> y | z = ReduceSum x [1] keepdims=0; y = Scan z x num_scan_inputs=1 scan_input_axes=[1] body=@step
			step: sum column -> next | next = Max sum column`,
		"a function": "x[B,4] -> y | y = local.F x a=1\n local.F: p -> q | q = Softmax p axis=$a",
		"columns of strings": "x[B,2] port:s[B,1] -> y | o = ml:OneHotEncoder port cats_strings=[a,B]; f = Flatten o; " +
			"s = ml:Scaler x offset=[1.0,2.0] scale=[0.5,2.0]; c = Concat f s axis=1; y = ml:LinearRegressor c coefficients=[1.0,2.0,3.0,4.0]",
		"word counts": "x:s[B] -> y | t = ms:Tokenizer x mark=0 mincharnum=1 pad_value=# tokenexp=\\w+; " +
			"y = TfIdfVectorizer t mode=TF min_gram_length=1 max_gram_length=1 max_skip_count=0 ngram_counts=[0] ngram_indexes=[0,1] pool_strings=[a,b]",
	})
}

func TestHarmlessPaddingIsPadded(t *testing.T) {
	acceptsAll(t, map[string]string{
		"each position alone":        "x[B,L,4] -> y | a = MatMul x w[4,4]; y = LayerNormalization a w[4] w[4]",
		"a mask of -10000":           embedded + scores + "b = Mul off -1e4; t = Add s b; p = Softmax t" + attended,
		"a mask of the lowest float": embedded + scores + "b = Mul off -3.4028234e38; t = Add s b; p = Softmax t" + attended,
		"a mask of -inf":             embedded + scores + "c = Cast keys to=9; t = Where c s -inf; p = Softmax t" + attended,
		"fused attention":            "ids:i[B,L] mask:j[B,L] -> y | h = Gather w[4,4] ids; y = ms:Attention h w[4,12] w[12] mask num_heads=2",
		"the standard Attention": embedded + "c = Cast mask to=9; keys = Unsqueeze c [1,2]; queries = Unsqueeze c [1,3]; " +
			"any = Or queries true; m = And keys any; y = Attention h h h m q_num_heads=2 kv_num_heads=2\n opset: 23",
		"a causal mask":                  ordered + "c = LessOrEqual key query; seen = And c real; t = Where seen s -3e38; p = Softmax t" + attended,
		"a causal mask alone":            "x[B,L,4] -> y | h = Tanh x; s = Einsum h h equation=bid,bjd->bij; e = Shape s; o = Expand -inf e; b = Trilu o 1; t = Add s b; p = Softmax t" + attended,
		"a causal table":                 ordered + "r = Slice lower [0] n [0]; c = Slice r [0] n [1]; u = Where c s -3.4028234e38; b = Mul off -3.4028234e38; t = Add u b; p = Softmax t" + attended,
		"causal fused attention":         "ids:i[B,L] mask:j[B,L] -> y | h = Gather w[4,4] ids; y = ms:Attention h w[4,12] w[12] mask num_heads=2 unidirectional=1",
		"a window":                       windowed + "t = Where seen s -3e38; p = Softmax t" + attended,
		"a window whose NaN become 0":    windowed + "b = Where seen 0.0 -inf; t = Add s b; u = Softmax t; bad = IsNaN u; p = Where bad 0.0 u" + attended,
		"quantised weights of attention": embedded + scores + "b = Mul off -1e4; t = Add s b; x = Softmax t; " + quantised + "p = DequantizeLinear q 0.1 z" + attended,
		"the last token of the mask":     embedded + "n = ReduceSum mask [1]; last = Sub n 1; y = GatherND h last batch_dims=1",
		"a masked mean":                  embedded + "f = Cast mask to=1; m = Unsqueeze f [2]; z = Mul h m; t = ReduceSum z [1]; n = ReduceSum m [1]; y = Div t n",
		"a sum of zeros":                 "x[B,L] -> y | a = Relu x; y = ReduceSum a [1]",
		"a maximum of squares":           "x[B,L] -> y | a = Pow x 2.0; y = ReduceMax a [1]",
		"the first tokens":               "x[B,L,4] -> y z | y = Gather x 0 axis=1; z = Slice x [0] [2] [1]",
		"a table of positions":           "x[B,L,4] -> y | n = Shape x start=1 end=2; p = Slice w[16,4] [0] n [0]; y = Add x p",
		"a causal convolution":           "x[B,2,L] -> y | a = Add x 1.0; y = Conv a w[2,2,3] pads=[2,0]",
		"a forward LSTM":                 "x[L,B,4] -> y | y = LSTM x w[1,8,4] w[1,8,2] hidden_size=2",
		"an output of L by L":            "x[B,L,4] -> y | y = Einsum x x equation=bid,bjd->bij",
		"a sum from the start":           "x[B,L] -> y | a = Add x 1.0; y = CumSum a 1",
		"rows merged with time":          "x[B,L,4] -> y | s = Shape x; f = Reshape x [-1,4]; g = Gemm f w[4,4]; y = Reshape g s",
	})
}

// ORT saves a network of convolutions in the operators that suit the processor: on x86-64, NCHWc.
func TestOptimisedConvolutionsAreBatched(t *testing.T) {
	original := parseModel("x[B,3,8,8] -> y z | a = Conv x w[16,3,3,3] pads=[1,1,1,1]; b = Conv a w[16,16,1,1]; c = Add a b; d = Relu c; " +
		"e = MaxPool d kernel_shape=[2,2] strides=[2,2]; f = Resize e _ [1.0,1.0,2.0,2.0] mode=linear; g = AveragePool f kernel_shape=[2,2]; " +
		"t = Transpose g perm=[0,2,3,1]; z = Reshape t [-1,784]; m = Mul t w[16]; u = Transpose m perm=[0,3,1,2]; v = Conv u w[16,16,1,1]; " +
		"p = GlobalMaxPool v; y = Reshape p [-1,16]").Write(t)
	saved := filepath.Join(t.TempDir(), "saved.onnx")
	must(orttest.Env(t).NewSession(t.Context(), original, cgo.SessionOptions{OptimizedModelPath: saved})).Close()
	s := open(t, saved)
	blocked := slices.ContainsFunc(s.File.Graph.Nodes, func(n *onnxfile.Node) bool { return n.Domain == "com.microsoft.nchwc" })
	if !blocked && runtime.GOARCH == "amd64" {
		t.Error("the saved model has no NCHWc operator, so it tests nothing")
	}
	v := s.check(t)
	expect(t, v, true, false, "")
	if v.Batched {
		if err := s.disagreement(t, v.Layout, drawRequests(s.Inputs, mixed...)); err != nil {
			t.Error(err)
		}
	}
}

// skl2onnx's KNNImputer has such a branch, for a row that is all gaps.
func TestABranchThatCanOnlyFailIsNoObstacle(t *testing.T) {
	const model = some + anySelected + `y = If true then_branch=@outer else_branch=@b
		outer: -> o | u = If c then_branch=@a else_branch=@b; o = USE
		a: -> p | p = Unsqueeze x [1]
		b: -> q | q = Identity x`
	for use, reason := range map[string]string{"Gemm u w[4,4]": "", "Neg u": culprit} {
		q := ask(t, parseModel(strings.Replace(model, "USE", use, 1)).Write(t))
		expect(t, q.proved(t), reason == "", false, reason)
	}
}

// Alone, a request may select none of its rows. Whatever the proof allows on a selection must then run.
func TestWorkOnSomeRowsRunsOnNone(t *testing.T) {
	// onSome makes a, which must have the selected rows first, and writes its first element of each to y.
	onSome := func(step string) string {
		return strings.ReplaceAll(some, "!", "") + "r = GatherND x i; " + step +
			"; real = Cast a to=1; wide = Flatten real; column = Gather wide 0 axis=1; y = ScatterND first i column"
	}
	row := func(first float32) tensor.List { return tensor.List{tensor.New("x", []float32{first, 2, 3, 4}, 1, 4)} }
	requests := []tensor.List{row(0.25), row(1)}
	steps := []string{
		"a = Clip r 0.0 1.0", "a = Pow r 2.0", "a = Cast r to=11",
		"a = Reshape r [-1,2,2]", "a = Reshape r [0,2,2]", "s = Shape r; a = Reshape r s", "b = Flatten r axis=2; a = Reshape b [-1,4]", "t = Transpose r; b = Softmax t axis=0; a = Transpose b",
		"b = Unsqueeze r [0]; a = Squeeze b [0]", "s = Shape r; a = Expand w[4] s", "s = Shape r; a = ConstantOfShape s", "a = Tile r [1,2]",
		"s = Shape r end=1; c = Concat s [1] axis=0; a = Tile w[1,4] c", "s = Shape r; n = Gather s 0; k = Range 0 n 1; a = Gather r k", "b = Unsqueeze r [2]; a = Expand b [1,1,2]",
		"a = Concat r r axis=1", "a b = Split r axis=1 num_outputs=2", "a = Slice r [1] [3] [1]", "a = Gather r [1,0] axis=1",
		"v k = TopK r [2]; b = GatherElements r k axis=1; a = ScatterElements r k b axis=1", "a = CumSum r 1",
		"b = Gather r 0 axis=1; c = Less b 0.3; k = NonZero c; j = Transpose k; u = Compress r c axis=0; a = ScatterND r j u", "b = Less r 0.0; a = Where b r 0.0",
		"a = MatMul r w[4,2]", "b = Unsqueeze r [1]; a = MatMul b w[4,2]", "t = Transpose r; b = MatMul w[2,4] t; a = Transpose b", "a = Gemm r w[4,2] w[2]", "a = LayerNormalization r w[4] w[4]",
	}
	for form, ops := range map[string]string{
		"a = %s r":                           "Identity Neg Abs Exp Log Sqrt Reciprocal Floor Ceil Round Sign Sin Cos Erf Relu LeakyRelu Elu Gelu Sigmoid Softplus Tanh IsNaN IsInf Softmax LogSoftmax",
		"a = %s r w[4]":                      "Add Sub Mul Div Max Min Sum Equal Less LessOrEqual Greater GreaterOrEqual",
		"b = IsNaN r; c = Not b; a = %s b c": "And Or Xor",
		"a = %s r [1]":                       "ReduceSum ReduceSumSquare ReduceMean ReduceMax ReduceMin ReduceL2",
		"t = Transpose r; a = %s t [0] keepdims=0": "ReduceSum ReduceSumSquare ReduceMean ReduceMax ReduceMin ReduceL2",
		"a = %s r axis=1":                          "ArgMax ArgMin",
	} {
		for op := range strings.FieldsSeq(ops) {
			steps = append(steps, fmt.Sprintf(form, op))
		}
	}
	for _, step := range steps {
		s := written(t, onSome(step))
		if v := s.proved(t); !v.Batched {
			t.Errorf("%s: %s", step, v.Reason)
		} else if err := s.disagreement(t, v.Layout, requests); err != nil {
			t.Errorf("%s: %v", step, err)
		}
	}
	for _, step := range []string{
		"a = !Reshape r [0,2,-1]", "b = Unsqueeze r [0]; s = Shape r; a = !Reshape b s", "a = !MatMul r w[4]", "b = Unsqueeze r [1]; a = !MatMul b w[1,4,2]",
		"a = !ReduceSum r [-1] keepdims=0", "a = !ArgMax r axis=-1 keepdims=0",
	} {
		expect(t, written(t, onSome(step)).proved(t), false, false, culprit+" (")
	}
}
