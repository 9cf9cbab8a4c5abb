package span

import (
	"math"
	"slices"
)

// Add returns the Span of a + b.
func Add(a, b Span) Span {
	switch {
	case a.odd || b.odd:
		return sunkIf(a.finiteOrSunk() && b.finiteOrSunk())
	case a.infinite() && b.infinite():
		return Exactly(a.lo + b.lo)
	case a.infinite():
		return a
	case b.infinite():
		return b
	}
	aLo, aHi := a.level()
	bLo, bHi := b.level()
	return Span{lo: a.lo + b.lo, hi: a.hi + b.hi, wild: a.wild || b.wild, gain: max(a.gain, b.gain)}.
		reaching(a.spread()+b.spread()).shifted(aLo+bLo, aHi+bHi)
}

// Neg returns the Span of -a.
func Neg(a Span) Span {
	a.lo, a.hi, a.shiftLo, a.shiftHi = -a.hi, -a.lo, -a.shiftHi, -a.shiftLo
	a.form = anyForm
	return a
}

// Sub returns the Span of a - b.
func Sub(a, b Span) Span { return Add(a, Neg(b)) }

// Mul returns the Span of a × b.
func Mul(a, b Span) Span {
	if b.lo != b.hi {
		a, b = b, a
	}
	switch {
	case a.Is(a.lo) && b.Is(b.lo):
		return Exactly(a.lo * b.lo)
	case !a.Finite() || !b.Finite():
		return Anything
	case b.Is(0):
		return Span{}
	case b.lo == b.hi:
		return scale(a, b.lo)
	}
	corners := [...]float64{times(a.lo, b.lo), times(a.lo, b.hi), times(a.hi, b.lo), times(a.hi, b.hi)}
	lo, hi := min(corners[0], corners[1], corners[2], corners[3]), max(corners[0], corners[1], corners[2], corners[3])
	if a.bounded() && b.bounded() {
		return Between(lo, hi)
	}
	return Blend(a, b).amplified(a.factor()*b.factor()).reaching(a.size()*b.size()).within(lo, hi)
}

func scale(a Span, by float64) Span {
	if by < 0 {
		a, by = Neg(a), -by
	}
	return Span{lo: a.lo * by, hi: a.hi * by, wild: a.wild}.amplified(max(1, a.gain)*by).reaching(a.spread()*by).shifted(a.shiftLo*by, a.shiftHi*by)
}

// times multiplies bounds, of which an infinite one stands for a finite value.
func times(a, b float64) float64 {
	if a == 0 || b == 0 {
		return 0
	}
	return a * b
}

// Div returns the Span of a / b.
func Div(a, b Span) Span {
	switch {
	case !b.Finite() || b.lo <= 0 && b.hi >= 0:
		return Anything
	case a.Is(a.lo) && b.lo == b.hi:
		return Exactly(a.lo / b.lo)
	case a.bounded() && !a.odd:
		quotients := [...]float64{a.lo / b.lo, a.lo / b.hi, a.hi / b.lo, a.hi / b.hi}
		return Between(min(quotients[0], quotients[1], quotients[2], quotients[3]), max(quotients[0], quotients[1], quotients[2], quotients[3]))
	case b.bounded():
		return Mul(a, Between(1/b.hi, 1/b.lo))
	}
	// Such a divisor is a norm plus an epsilon, which says nothing of the quotient's size.
	quotient := Blend(a)
	quotient.wild = quotient.wild || b.wild
	return quotient
}

// Pow returns the Span of a to the power b.
func Pow(a, b Span) Span {
	switch {
	case b.Is(2):
		return Mul(Abs(a), Abs(a))
	case b.Is(3):
		return Mul(a, Pow(a, Exactly(2)))
	case b.Is(0.5):
		return Rising(math.Sqrt)(a)
	}
	return Anything
}

// Abs returns the Span of |a|.
func Abs(a Span) Span { return Max(Max(a, Neg(a)), Span{}) }

// Max returns the Span of the greater of a and b.
func Max(a, b Span) Span {
	switch {
	case a.AtMost(b):
		return b
	case b.AtMost(a):
		return a
	}
	return Blend(a, b).within(max(a.lo, b.lo), max(a.hi, b.hi))
}

// Min returns the Span of the lesser of a and b.
func Min(a, b Span) Span { return Neg(Max(Neg(a), Neg(b))) }

// Sum returns the Span of a sum of any number of values of terms, at least one of them of some.
func Sum(terms, some Span) Span {
	switch {
	case terms.Is(0):
		return terms
	case terms.lo >= 0 && terms.Finite():
		return Blend(terms).within(some.lo, inf)
	}
	return Blend(terms)
}

// SumOf returns the Span of a sum of n values of terms, where n is at least 1.
func SumOf(n float64, terms Span) Span {
	if terms.Is(0) {
		return terms
	}
	return Sum(terms, terms).reaching(n * terms.size())
}

// Rising lifts a function that never falls to spans.
func Rising(f func(float64) float64) func(Span) Span {
	return func(a Span) Span {
		lo, hi := f(a.lo), f(a.hi)
		switch {
		case a.odd || math.IsNaN(lo) || math.IsNaN(hi):
			return Anything
		case a.infinite(), !math.IsInf(a.lo, 0) && math.IsInf(lo, 0), !math.IsInf(a.hi, 0) && math.IsInf(hi, 0):
			return Between(lo, hi)
		case !math.IsInf(lo, 0) && !math.IsInf(hi, 0):
			return Between(lo, hi)
		}
		return Blend(a).within(lo, hi)
	}
}

// Exp returns the Span of e to the power a, which may overflow unless a is bounded above.
func Exp(a Span) Span {
	if a.odd {
		return Anything
	}
	return Between(math.Exp(a.lo), math.Exp(a.hi))
}

// Activation returns the Span of a function that keeps 0 and grows about as fast as a, at most.
func Activation(a Span) Span {
	if a.Is(0) {
		return a
	}
	return Blend(a)
}

// Squash returns the Span of a function from the finite values to [0, 1].
func Squash(a Span) Span {
	if !a.Finite() {
		return Anything
	}
	return Unit
}

// Wave returns the Span of a sine or cosine.
func Wave(a Span) Span {
	if !a.Finite() {
		return Anything
	}
	return Between(-1, 1)
}

// Weight returns the Span of a softmax over scores, among which is a value of each of met.
func Weight(scores, met []Span) Span {
	switch {
	case slices.ContainsFunc(scores, func(s Span) bool { return !s.Finite() && !s.finiteOrSunk() }):
		return Anything
	case slices.ContainsFunc(met, Span.Finite):
		return Unit
	}
	return anything(weight) // All scores may be -∞.
}

// Quantize returns the Span of the codes from lo to hi for a, which is in units of the scale.
func Quantize(a, zeroPoint Span, lo, hi float64) Span {
	if a.odd || !zeroPoint.Finite() {
		return Between(lo, hi)
	}
	const slack = 1e-3 // Kernels divide in ways of their own, which may round a tie to the other side.
	least, most := math.Round(a.lo-slack)+zeroPoint.lo, math.Round(a.hi+slack)+zeroPoint.hi
	if math.IsNaN(least + most) {
		return Between(lo, hi)
	}
	return Between(min(max(least, lo), hi), min(max(most, lo), hi))
}
