package batchcheck

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/ortlane/ortlane/internal/compare"
	"github.com/ortlane/ortlane/internal/testkit/testmodel"
	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	rowWise   = "x[B,4] -> y | y = Tanh x"
	positions = "x[B,L] -> y | y = Tanh x"
)

func expect(t *testing.T, v Verdict, batched, padded bool, reason string) {
	t.Helper()
	if v.Batched != batched || v.Padded != padded || !strings.Contains(v.Reason, reason) || reason == "" && v.Reason != "" {
		t.Errorf("batched is %v and padded is %v, for the reason %q; want %v, %v and %q", v.Batched, v.Padded, v.Reason, batched, padded, reason)
	}
}

func TestBatchOnSkipsTheCheck(t *testing.T) {
	s := written(t, "x[B,4] -> y | y = Softmax x axis=0")
	s.Mode = On
	expect(t, s.check(t), true, false, "")
	if s.runs != 0 {
		t.Errorf("the model was run %d times", s.runs)
	}
}

func TestBatchOnDoesNotVouchForPadding(t *testing.T) {
	s := written(t, "x[B,L] -> y | y = !ReduceMean x [1]")
	s.Mode = On
	expect(t, s.check(t), true, false, culprit)
}

func TestBatchOnAsksTheGraphWhereAnOutputIsInDoubt(t *testing.T) {
	const unknown = "u = com.example.Op x; " // keeps the graph from telling
	for _, c := range []struct {
		text            string
		axes            map[string]int
		batch           int
		reason, failure string
	}{
		{text: "x[B,4] -> y[1,4] | y = Relu x"},
		{text: "x[B,N] -> y[M,K] | y = Transpose x", batch: 1},
		{text: "x[B,4] -> y[2] | y = Neg w[2]", batch: -1},
		{text: "x[B,4] -> y[2] | y = Neg w[2]", axes: map[string]int{"y": -1}, batch: -1},
		{text: "x[B,4] -> y[1,4] | y = Relu x", axes: map[string]int{"y": -1}, failure: "remove the entry"},
		{text: "x[B,4] -> y[1,4] | " + unknown + "y = Relu u", failure: "name in BatchAxes the axis"},
		{text: "x[B,4] -> y[1,4] | " + unknown + "y = Relu u", axes: map[string]int{"y": 0}},
		{text: "x[B,4] -> y[1,4] | " + unknown + "y = Relu u", axes: map[string]int{"y": -1}, reason: "cannot confirm"},
		{text: "x[B,4] -> y | " + unknown + "y = Relu u"},
	} {
		q := ask(t, parseModel(c.text).Write(t))
		q.Mode, q.BatchAxes = On, c.axes
		v, err := q.decide()
		if c.failure != "" || err != nil {
			if err == nil || c.failure == "" || !strings.Contains(err.Error(), c.failure) {
				t.Errorf("%s with %v: got the error %v, want %q", c.text, c.axes, err, c.failure)
			}
			continue
		}
		expect(t, v, c.reason == "", false, c.reason)
		if v.Batched && v.Outputs[0].Batch != c.batch {
			t.Errorf("%s with %v: the rows are on axis %d, want %d", c.text, c.axes, v.Outputs[0].Batch, c.batch)
		}
	}
}

// The session runs another model than the graph tells of, as if a kernel had a fault.
func TestProbeCatchesWhatTheGraphHides(t *testing.T) {
	for name, c := range map[string]struct {
		graph, kernel string
		batched       bool
		reason        string
	}{
		"mixed rows":           {rowWise, "x[B,4] -> y | y = Softmax x axis=0", false, `output "y" is not the same alone and in a batch`},
		"a failure in company": {rowWise, "x[B,4] -> y | y = Reshape x [1,4]", false, "ran alone but not together"},
		"an output of no rows": {rowWise, "x[B,4] -> y | y = Transpose x", false, "one row gave"},
		"harmful padding":      {positions, "x[B,L] -> y | y = Softmax x axis=1", true, "not padded"},
		"both":                 {positions, "x[B,L] -> y | y = Softmax x axis=0", false, "not batched"},
	} {
		t.Run(name, func(t *testing.T) {
			s := written(t, c.graph)
			s.plain = written(t, c.kernel).plain
			expect(t, s.check(t), c.batched, false, c.reason)
		})
	}
}

func TestProbeIsSmall(t *testing.T) {
	s := written(t, "x[B,65536] -> y | y = Relu x")
	expect(t, s.check(t), true, false, "")
	if s.runs != probeRows+1 {
		t.Errorf("a cheap model was run %d times", s.runs)
	}
	s = written(t, "x[B,16,224,224] -> y | y = Conv x w[16,16,3,3]")
	expect(t, s.check(t), true, false, "")
	if s.runs != 0 {
		t.Errorf("a model that runs for longer than it loads was run %d times", s.runs)
	}
	s = written(t, "x[B,16,64,64] -> y[1,16,62,62] | y = Conv x w[16,16,3,3]")
	expect(t, s.check(t), true, false, "")
	if s.runs != probeRows+1 {
		t.Errorf("a model with a wrong declaration was run %d times", s.runs)
	}
}

func TestExampleStandsInForAGuess(t *testing.T) {
	s := written(t, "x[B,N] -> y | y = MatMul x w[7,2]")
	expect(t, s.check(t), false, false, "set Example")
	s.Example = tensor.List{testmodel.Random(1, "x", 1, 7)}
	expect(t, s.check(t), true, false, "")
	if err := compare.Tensors(s.Example[0], testmodel.Random(1, "x", 1, 7), 0, 0); err != nil {
		t.Errorf("Example was changed: %v", err)
	}
	s.Example = tensor.List{testmodel.Random(1, "x", 0, 7)}
	expect(t, s.check(t), false, false, "is empty")
}

func TestGuessesKnowAnEncodersCategories(t *testing.T) {
	s := written(t, "x:s[B,2] -> y | c = Gather x [1] axis=1; y = ml:OneHotEncoder c cats_strings=[red,green] zeros=0")
	expect(t, s.check(t), true, false, "")
}

func TestBinaryProbitIsNotBatched(t *testing.T) {
	s := written(t, "x[B,2] -> l:i y | l y = !ml:LinearClassifier x coefficients=[0.1,0.2] intercepts=[0.5] classlabels_ints=[0,1] post_transform=PROBIT")
	expect(t, s.proved(t), false, false, culprit)
}

// ORT 1.31 gives one row the right product, and several a mix of each other's elements.
func TestATransposedMatrixTimesAVectorIsNotBatched(t *testing.T) {
	for _, step := range []string{"t = Transpose x; y = !MatMul t w[4]", "t = Transpose x; a = Relu t; y = !MatMul a w[4]", "y = !ms:FusedMatMul x w[4] transA=1"} {
		expect(t, written(t, "x[4,B] -> y | "+step).proved(t), false, false, culprit)
	}
	expect(t, written(t, "x[4,B] -> y | t = Transpose x; y = MatMul t w[4,1]").check(t), true, false, "")
}

func TestStaleShapesThatTheOptimiserWouldUseAreNotBatched(t *testing.T) {
	for _, text := range []string{
		"x[B,4] -> y[1,4] z | y = !Relu x; s = Shape y; z = Reshape x s",
		"x[B,4] -> y[1,4] z | y = !Relu x; a = Softmax y; z = Transpose a",
		"x[B,4] -> y[1,4] z | y = !Relu x; z = Add x y",
		"x[B,4] -> y | y = If true then_branch=@a else_branch=@a\n a: -> p[1,4] | p = !Relu x",
		"x[B,4] -> y | y = !Loop 2 true x body=@step\n step: i:i[] go:b[] s[1,4] -> on:b t | on = Identity go; t = Relu s",
	} {
		q := ask(t, parseModel(text).Write(t))
		expect(t, q.proved(t), false, false, "is declared to give the fixed size 1")
	}
}

// These may fail alone, but in company reach another request's rows.
func TestIndicesThatMayLeaveTheirRowAreNotBatched(t *testing.T) {
	const starts = "x[B,3] j:i[B] -> y | n = Size x; start = Range 0 n 3; f = Reshape x [-1]; "
	for _, text := range []string{
		starts + "i = Add start j; y = !Gather f i",
		starts + "i = Add start 3; y = !Gather f i",
		starts + "k = Clip j 0 3; i = Add start k; y = !Gather f i",
		starts + "k = Mod j 3 fmod=1; i = Add start k; y = !Gather f i",
		starts + "c = Concat x x axis=1; k = ArgMax c axis=1 keepdims=0; i = Add start k; y = !Gather f i",
		starts + "last = Sub 5 1; a = Mod 1 5; k = Sub last a; i = Add start k; y = !Gather f i",
		starts + "k = Min j 2; i = Add start k; y = !Gather f i",
		starts + "a = Max j -1; k = Min a 2; i = Add start k; y = !Gather f i",
		starts + "a = Min j 3; k = Max a 0; i = Add start k; y = !Gather f i",
		starts + "i = Add start j; y = !GatherElements f i",
		flat + "k = Sub n 2; i = Add start k; y = !Gather f i",
		flat + "j = ReduceSum ids [1] keepdims=0; k = Clip j 0 n; i = Add start k; y = !Gather f i",
		flat + "last = Sub n 1; j = ReduceSum ids [1] keepdims=0; k = Sub last j; i = Add start k; y = !Gather f i",
		flat + "last = Sub n 1; j = ArgMax ids axis=1 keepdims=0; k = Sub j last; i = Add start k; y = !Gather f i",
		flat + "end = Add start n; i = !Sub end 2; y = Gather f i",
		flat + "i = !Sub start 1; y = Gather f i",
		"x[B,3] j:i[B,1] -> y | y = !ScatterND w[4,3] j x",
		"x[B,3] j:i[B,1] -> y | y = !ScatterND x j x",
	} {
		q := ask(t, parseModel(text).Write(t))
		expect(t, q.proved(t), false, false, culprit)
	}
}

func TestPaddingEndsWithATable(t *testing.T) {
	for _, cut := range []string{"y = !Slice w[4,2] [0] s [0]", "n = Squeeze s [0]; r = Range 0 n 1; y = !Gather w[4,2] r"} {
		s := written(t, "x[B,L] -> y | s = Shape x start=1; "+cut)
		v := s.check(t)
		expect(t, v, true, true, "")
		if v.MaxPadLength != 4 {
			t.Errorf("%s: requests are padded up to the length %d", cut, v.MaxPadLength)
		}
	}
	s := written(t, "x[B,L] table[N,2] -> y | s = Shape x start=1; n = Squeeze s [0]; r = Range 0 n 1; y = !Gather table r")
	s.BatchAxes["table"] = -1
	expect(t, s.check(t), true, false, culprit)
}

// In a batch fixed at four, a 4 in the graph may or may not stand for the rows.
func TestFixedBatchKeepsItsRowsApart(t *testing.T) {
	for body, reason := range map[string]string{
		"a = Reshape x [4,2,2]; y = Softmax a":     "",
		"a = Reshape x [16]; y = Reshape a [4,-1]": "",
		"y = !Reshape x [2,8]":                     culprit,
		"y = !Add x w[4,4]":                        culprit,
		"y = !MatMul x x":                          culprit,
		"y = !Gather x [3,2,1,0]":                  culprit,
	} {
		s := written(t, "x[4,4] -> y | "+body)
		s.BatchAxes["x"] = 0
		expect(t, s.check(t), reason == "", false, reason)
	}
}

func TestBrokenGraphsGetAReason(t *testing.T) {
	for text, reason := range map[string]string{
		"x[B,4] -> y | y = Relu z; z = Relu y":                           "too large to check",
		"x[B,4] -> y | y = local.F x\n local.F: a -> b | b = local.F a":  "too large to check",
		"x[B,4] -> y | y = Relu z":                                       `nothing in the graph makes "z"`,
		"x[B,4] -> y | y = !MatMul x":                                    culprit,
		"x[B,4] -> y | y = !Softmax x axis=7":                            culprit,
		"x[B,4] -> y | y = !Transpose x perm=[0,0]":                      culprit,
		"x[B,4] -> y | y = !Reshape x [4611686018427387904,1e18,1e18,0]": culprit,
		"x -> y | y = Relu x":                                            "declares no shape",
		"x[1,4] -> y | y = Relu x":                                       "no input has a dynamic batch axis",
	} {
		q := ask(t, parseModel(text).Write(t))
		expect(t, q.proved(t), false, false, reason)
	}
}

func TestMistakenSettingsFail(t *testing.T) {
	for want, change := range map[string]func(*Question){
		`BatchAxes names "z"`:    func(q *Question) { q.BatchAxes["z"] = 1 },
		"BatchAxes gives axis 2": func(q *Question) { q.BatchAxes["x"] = 2 },
		`PadAxis is "time"`:      func(q *Question) { q.PadAxis = "time" },
		"BatchOn is set, but":    func(q *Question) { q.Mode, q.BatchAxes["x"] = On, -1 },
	} {
		s := written(t, rowWise)
		change(&s.Question)
		if _, err := Check(t.Context(), s.Question, s.run); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestCancellationIsNoVerdict(t *testing.T) {
	s := written(t, rowWise)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Check(ctx, s.Question, s.run); !errors.Is(err, context.Canceled) || s.runs != 0 {
		t.Errorf("got %v after %d runs", err, s.runs)
	}
}

func TestOnlyPadAxisVouchesForAWeakMask(t *testing.T) {
	const unread = "ids:i[B,L] mask:i[B,L] -> y | h = Gather w[4096,8] ids; " // The table is too large to be read.
	const normalised = "ids:i[B,L] mask:i[B,L] -> y | e = Gather w[4096,8] ids; n = LayerNormalization e w[8] w[8]; h = MatMul n w[8,2]; "
	for _, c := range []struct {
		start, mask string
		unasked     bool
	}{{embedded, "-1e4", true}, {normalised, "-1e4", true}, {unread, "-1e4", false}, {unread, "-1e9", true}} {
		s := written(t, c.start+scores+"b = Mul off "+c.mask+"; t = Add s b; p = !Softmax t"+attended)
		expect(t, s.check(t), true, true, "")
		s.PadAxis = ""
		v := s.check(t)
		expect(t, v, true, c.unasked, "")
		if strings.Contains(v.NotPadded, culprit) == c.unasked {
			t.Errorf("%s with %s is not padded since %q", c.start, c.mask, v.NotPadded)
		}
	}
}

func TestTheFirstAxisThatCanBePaddedIs(t *testing.T) {
	q := ask(t, parseModel("x[B,N,L] -> y | y = Softmax x axis=1").Write(t))
	if v := q.proved(t); !v.Padded || v.Inputs[0].Pad != 1<<2 || v.Reason != "" || v.NotPadded != "" {
		t.Errorf("got %+v", v)
	}
}

func TestAFailedProbeOfUnaskedPaddingCostsOnlyThePadding(t *testing.T) {
	s := written(t, positions)
	s.PadAxis, s.plain = "", written(t, "x[B,L] -> y | y = Add x w[4]").plain
	expect(t, s.check(t), true, false, "")
}

// ORT fuses these three into a QLinearSoftmax, which gives 0 for the weight of a sole position.
func TestASoftmaxTooShortForItsCodesKeepsItsLength(t *testing.T) {
	s := written(t, "x[B,L] mask:i[B,L] -> y | c = Cast mask to=9; a = Tanh x; b = Where c a -120.0; z = Cast 127 to=2; q = QuantizeLinear b 1.0 z; "+
		"d = DequantizeLinear q 1.0 z; p = Softmax d; zero = Cast 0 to=2; r = QuantizeLinear p 0.00390625 zero; y = DequantizeLinear r 0.00390625 zero")
	v := s.check(t)
	expect(t, v, true, true, "")
	if v.MinPadLength != 2 {
		t.Fatalf("requests are padded from the length %d", v.MinPadLength)
	}
	if err := s.disagreement(t, v.Layout, drawRequests(s.Inputs, draw{1, 2, 1}, draw{2, 7, 1})); err != nil {
		t.Error(err)
	}
}
