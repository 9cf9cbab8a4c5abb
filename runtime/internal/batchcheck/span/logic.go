package span

// truth returns the Span of a condition that is known to hold, known not to, or neither.
func truth(holds, fails bool) Span {
	switch {
	case holds:
		return Exactly(1)
	case fails:
		return Span{}
	}
	return Unit
}

// Less returns the Span of a < b.
func Less(a, b Span) Span { return truth(!a.odd && !b.odd && a.hi < b.lo, b.AtMost(a)) }

// LessOrEqual returns the Span of a <= b.
func LessOrEqual(a, b Span) Span { return truth(a.AtMost(b), Less(b, a).Is(1)) }

// Greater returns the Span of a > b.
func Greater(a, b Span) Span { return Less(b, a) }

// GreaterOrEqual returns the Span of a >= b.
func GreaterOrEqual(a, b Span) Span { return LessOrEqual(b, a) }

// Equal returns the Span of a == b.
func Equal(a, b Span) Span {
	return truth(a.Is(a.lo) && b.Is(a.lo), Less(a, b).Is(1) || Less(b, a).Is(1))
}

// Not returns the Span of !a.
func Not(a Span) Span { return truth(a.Is(0), a.Is(1)) }

// And returns the Span of a && b.
func And(a, b Span) Span { return truth(a.Is(1) && b.Is(1), a.Is(0) || b.Is(0)) }

// Or returns the Span of a || b.
func Or(a, b Span) Span { return Not(And(Not(a), Not(b))) }

// Xor returns the Span of a != b.
func Xor(a, b Span) Span { return Not(Equal(a, b)) }

// IsNaN returns the Span of the test whether a is NaN.
func IsNaN(a Span) Span { return truth(false, !a.odd) }

// IsInf returns the Span of the test whether a is an infinity of some sign.
func IsInf(a Span) Span { return truth(false, a.Finite()) }

// Where returns the Span of a if condition holds, else b.
func Where(condition, a, b Span) Span {
	switch {
	case condition.Is(1):
		return a
	case condition.Is(0):
		return b
	}
	return Union(a, b)
}
