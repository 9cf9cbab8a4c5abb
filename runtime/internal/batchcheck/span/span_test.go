package span

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/ortlane/ortlane/runtime/tensor"
)

var nan = math.NaN()

func (s Span) holds(v float64) bool {
	switch {
	case math.IsNaN(v):
		return s.odd && s.form != sunk
	case s.form == weight:
		return 0 <= v && v <= 1
	case math.IsInf(v, 0):
		return s.odd && (s.form != sunk || v < 0) || s.Is(v)
	}
	// Div multiplies by a reciprocal, which may round the other way.
	slack := 1e-12 * math.Abs(v)
	lo, hi := s.level()
	return s.lo-slack <= v && v <= s.hi+slack && lo-s.spread()-1e-9 <= v+slack && v-slack <= hi+s.spread()+1e-9
}

// sample is a Span and one of its values.
type sample struct {
	span  Span
	value float64
}

func leaf(random *rand.Rand) sample {
	special := []float64{0, 0, 1, -1, 2, 3, 0.5, -1e4, inf, -inf, nan}
	pick := func() float64 { return special[random.IntN(len(special))] }
	v := random.NormFloat64() * 3
	switch random.IntN(7) {
	case 0:
		return sample{Anything, pick()}
	case 1:
		return sample{Input, v}
	case 2:
		return sample{Ordinary, v}
	case 3:
		return sample{Count, float64(random.IntN(4))}
	case 4:
		return sample{Unit, float64(random.IntN(3)) / 2}
	case 5:
		return sample{Between(v-float64(random.IntN(3)), v+float64(random.IntN(3))), v}
	}
	v = pick()
	return sample{Exactly(v), v}
}

func number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// operation is a function of spans beside the function of numbers that it stands for.
type operation struct {
	spans   func(a, b Span) Span
	numbers func(a, b float64) float64
}

func ofOne(spans func(Span) Span, numbers func(float64) float64) operation {
	return operation{func(a, _ Span) Span { return spans(a) }, func(a, _ float64) float64 { return numbers(a) }}
}

func ofTruths(spans func(a, b Span) Span, truths func(a, b bool) bool) operation {
	return operation{
		func(a, b Span) Span { return spans(a.As(tensor.Bool), b.As(tensor.Bool)) },
		func(a, b float64) float64 { return number(truths(a != 0, b != 0)) },
	}
}

func firstWeight(a, b float64) float64 {
	top := max(a, b)
	return math.Exp(a-top) / (math.Exp(a-top) + math.Exp(b-top))
}

var operations = []operation{
	{Add, func(a, b float64) float64 { return a + b }},
	{Sub, func(a, b float64) float64 { return a - b }},
	{Mul, func(a, b float64) float64 { return a * b }},
	{Div, func(a, b float64) float64 { return a / b }},
	{Pow, math.Pow},
	{Max, func(a, b float64) float64 { return max(a, b) }},
	{Min, func(a, b float64) float64 { return min(a, b) }},
	{Union, func(a, _ float64) float64 { return a }},
	{Union, func(_, b float64) float64 { return b }},
	{Less, func(a, b float64) float64 { return number(a < b) }},
	{LessOrEqual, func(a, b float64) float64 { return number(a <= b) }},
	{Greater, func(a, b float64) float64 { return number(a > b) }},
	{GreaterOrEqual, func(a, b float64) float64 { return number(a >= b) }},
	{Equal, func(a, b float64) float64 { return number(a == b) }},
	{func(a, b Span) Span { return Sum(Union(a, b), a) }, func(a, b float64) float64 { return a + b + b }},
	{func(a, b Span) Span { return Where(Less(a, b), a, b) }, func(a, b float64) float64 {
		if a < b {
			return a
		}
		return b
	}},
	{func(a, b Span) Span { return SumOf(3, Union(a, b)) }, func(a, b float64) float64 { return a + b + b }},
	{func(a, b Span) Span { return Weight([]Span{a, b}, []Span{a}) }, firstWeight},
	{func(a, b Span) Span { return Union(Weight([]Span{a, b}, []Span{b}).WithoutNaN(), Span{}) }, func(a, b float64) float64 {
		if w := firstWeight(a, b); !math.IsNaN(w) {
			return w
		}
		return 0
	}},
	{func(a, b Span) Span { return NormalizedAmong(2, a, []Span{b, a}) }, func(a, b float64) float64 { return a/math.Sqrt(a*a/2+1e-5)*b + a }},
	ofOne(func(a Span) Span { return Quantize(a, Exactly(3), 0, 7) }, func(a float64) float64 {
		if math.IsNaN(a) {
			return 0
		}
		return min(max(math.RoundToEven(a)+3, 0), 7)
	}),
	ofOne(Wave, math.Sin),
	ofTruths(And, func(a, b bool) bool { return a && b }),
	ofTruths(Or, func(a, b bool) bool { return a || b }),
	ofTruths(Xor, func(a, b bool) bool { return a != b }),
	ofOne(Neg, func(a float64) float64 { return -a }),
	ofOne(Abs, math.Abs),
	ofOne(Exp, math.Exp),
	ofOne(Rising(math.Sqrt), math.Sqrt),
	ofOne(Rising(math.Tanh), math.Tanh),
	ofOne(Rising(math.Floor), math.Floor),
	ofOne(Activation, func(a float64) float64 { return a / (1 + math.Exp(-a)) }),
	ofOne(Squash, func(a float64) float64 { return 1 / (1 + math.Exp(-a)) }),
	ofOne(IsNaN, func(a float64) float64 { return number(math.IsNaN(a)) }),
	ofOne(IsInf, func(a float64) float64 { return number(math.IsInf(a, 0)) }),
}

// Expressions are shallow and their values small, since the package assumes no overflow.
func TestSpansHoldTheirValuesProperty(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var expression func(depth int) sample
	expression = func(depth int) sample {
		if depth == 0 {
			return leaf(random)
		}
		a, b, which := expression(random.IntN(depth)), expression(depth-1), random.IntN(len(operations))
		result := sample{operations[which].spans(a.span, b.span), operations[which].numbers(a.value, b.value)}
		if !result.span.holds(result.value) {
			t.Fatalf("operation %d of %+v and %+v gives %+v", which, a, b, result)
		}
		return result
	}
	const trials = 100_000
	informative := 0
	for range trials {
		if expression(3).span.Finite() {
			informative++
		}
	}
	if informative < trials/2 {
		t.Errorf("only %d of %d results are known to be finite", informative, trials)
	}
}

func TestVanishes(t *testing.T) {
	weak, strong := Exactly(-1e4), Exactly(-math.MaxFloat32)
	scaled := Mul(Mul(Ordinary, Exactly(900)), Exactly(900))
	for name, c := range map[string]struct {
		score, kept Span
		want        bool
	}{
		"no mask":                          {Ordinary, Ordinary, false},
		"a weak mask":                      {Add(Ordinary, weak), Ordinary, true},
		"a weak mask on an input":          {Add(Input, weak), Input, false},
		"a weak mask on scaled scores":     {Add(scaled, weak), scaled, false},
		"a weak mask, scaled down":         {Mul(Add(Ordinary, weak), Exactly(0.01)), Ordinary, false},
		"a weak mask on both":              {Add(Ordinary, weak), Add(Ordinary, weak), false},
		"a mask that may be absent":        {Add(Ordinary, Union(weak, Exactly(0))), Ordinary, false},
		"a strong mask on an input":        {Add(Input, strong), Input, true},
		"minus infinity":                   {Exactly(-inf), Input, true},
		"minus infinity beside another":    {Exactly(-inf), Exactly(-inf), false},
		"a strong mask on what may be NaN": {Add(Anything, strong), Ordinary, false},
		"known scores, far apart":          {Exactly(-110), Unit, true},
		"known scores, close":              {Exactly(-20), Unit, false},
	} {
		if got := c.score.Vanishes(c.kept); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAWeakMaskVanishesSurelyOnlyBesideBoundedScores(t *testing.T) {
	weak := Exactly(-1e4)
	for name, c := range map[string]struct {
		kept, mask Span
		want       bool
	}{
		"unbounded":                     {Ordinary, weak, false},
		"unbounded, under -1e9":         {Ordinary, Exactly(-1e9), true},
		"a short sum":                   {SumOf(64, Between(-9, 9)), weak, true},
		"a long sum":                    {SumOf(640, Between(-9, 9)), weak, false},
		"far below zero, and so coarse": {Add(Unit, Exactly(-1e12)), weak, false},
	} {
		if got := Add(c.kept, c.mask).VanishesSurely(c.kept); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAs(t *testing.T) {
	for _, c := range []struct {
		from Span
		typ  tensor.Type
		want Span
	}{
		{Exactly(1e-50), tensor.Float32, Exactly(0)},
		{Exactly(1e-12), tensor.Float16, Exactly(0)},
		{Exactly(-1e9), tensor.Float16, Exactly(-inf)},
		{Between(0, 1e9), tensor.Float16, Anything},
		{Add(Ordinary, Exactly(-1e9)), tensor.Float16, anything(sunk)},
		{Between(-1.5, 2.5), tensor.Int64, Between(-1, 2)},
		{Exactly(-1), tensor.Uint8, Input},
		{Between(2, 3), tensor.Bool, Exactly(1)},
		{Anything, tensor.Bool, Unit},
		{Exactly(0), tensor.String, Anything},
	} {
		if got := c.from.As(c.typ); got != c.want {
			t.Errorf("%+v as %v: got %+v, want %+v", c.from, c.typ, got, c.want)
		}
	}
}
