// Package span is interval arithmetic for the question of whether padding reaches
// a real position: is this element zero, is it finite, does a softmax ignore it?
//
// It assumes what no reading of a graph can show: that finite values of unknown
// size do not overflow when they are added and multiplied, and that those which a
// request cannot scale up stay far below the -10000 of the weakest masks in use.
package span

import (
	"math"

	"github.com/ortlane/ortlane/runtime/tensor"
)

const (
	moderate    = 1e3  // a known value or factor above this makes what is computed from it wild
	overflowing = 1e30 // and one above this may make it infinite

	// How far a masked score must lie below a real one for its exponential to vanish.
	exactGap = 104
	tameGap  = 5e3
	wildGap  = 1e38
)

var inf = math.Inf(1)

// Span is a set of values. The zero Span holds only 0.
type Span struct {
	// lo and hi are infinite where no bound is known. If they are the same infinity,
	// the value is exactly that.
	lo, hi float64
	odd    bool // may also be NaN or infinite
	wild   bool // unbounded, and grows with a request's values
	// shiftLo and shiftHi bound a known amount that was added to an unbounded value.
	shiftLo, shiftHi float64
	// gain is the known factor by which an unbounded value was multiplied, if above 1.
	gain float64
}

// Spans that say little.
var (
	Anything = Span{lo: -inf, hi: inf, odd: true, wild: true}
	Input    = Span{lo: -inf, hi: inf, wild: true} // finite, and as large as a caller likes
	Ordinary = Span{lo: -inf, hi: inf}             // finite and moderate, like a weight
	Count    = Span{hi: inf, wild: true}           // a size or a position
	Unit     = Span{hi: 1}
)

// Exactly returns the Span that holds only v.
func Exactly(v float64) Span { return Between(v, v) }

// Between returns the Span of values of which lo and hi are the least and the greatest.
func Between(lo, hi float64) Span {
	if math.IsNaN(lo) || math.IsNaN(hi) || lo != hi && (math.IsInf(lo, 0) || math.IsInf(hi, 0)) {
		return Anything
	}
	return Span{lo: lo, hi: hi}
}

// Is reports whether s holds only v.
func (s Span) Is(v float64) bool { return !s.odd && s.lo == v && s.hi == v }

// Finite reports whether s holds neither NaN nor an infinity.
func (s Span) Finite() bool { return !s.odd && !s.infinite() }

// AtMost reports whether no value of s exceeds one of t.
func (s Span) AtMost(t Span) bool { return !s.odd && !t.odd && s.hi <= t.lo }

// Vanishes reports whether a softmax gives s no weight beside a value of kept.
func (s Span) Vanishes(kept Span) bool {
	if s.odd || !kept.Finite() {
		return false
	}
	_, top := s.level()
	bottom, _ := kept.level()
	switch {
	case s.wild || kept.wild:
		return bottom-top >= wildGap
	case s.bounded() && kept.bounded():
		return bottom-top >= exactGap
	}
	return bottom-top >= tameGap
}

// Union returns a Span that holds the values of both.
func Union(a, b Span) Span {
	if a == b {
		return a
	}
	if !a.Finite() || !b.Finite() {
		return Anything
	}
	u := Span{lo: min(a.lo, b.lo), hi: max(a.hi, b.hi), wild: a.wild || b.wild, gain: max(a.gain, b.gain)}
	aLo, aHi := a.level()
	bLo, bHi := b.level()
	return u.shifted(min(aLo, bLo), max(aHi, bHi))
}

// Blend returns the Span of sums and products of the given values with weights.
func Blend(spans ...Span) Span {
	out := Ordinary
	for _, s := range spans {
		if !s.Finite() || s.magnitude() > overflowing {
			return Anything
		}
		out.wild = out.wild || s.wild || s.magnitude() > moderate
		out.gain = max(out.gain, s.gain)
	}
	return out
}

// Normalized returns the Span of values of s after their scale was divided out.
func Normalized(s Span) Span {
	if Blend(s).odd {
		return Anything
	}
	return Ordinary
}

// As returns what becomes of s in the given type, by rounding, truncation or overflow.
func (s Span) As(typ tensor.Type) Span {
	switch typ {
	case tensor.Float64:
		return s
	case tensor.Float32:
		return s.rounded(func(v float64) float64 { return float64(float32(v)) })
	case tensor.Float16:
		return s.rounded(func(v float64) float64 { return float64(tensor.NewF16(float32(v)).Float32()) })
	case tensor.Bool:
		return Not(Equal(s, Span{}))
	case tensor.Int64, tensor.Int32:
		if !s.Finite() || s.magnitude() > math.MaxInt32 || s.wild && typ == tensor.Int32 {
			return Input
		}
		s.lo, s.hi = math.Trunc(s.lo), math.Trunc(s.hi)
		return s
	case tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Uint16, tensor.Uint32, tensor.Uint64:
		if s.odd || s.lo < 0 || s.hi > math.MaxInt8 {
			return Input
		}
		return Between(math.Trunc(s.lo), math.Trunc(s.hi))
	}
	return Anything
}

func (s Span) rounded(round func(float64) float64) Span {
	if s.bounded() && !s.odd {
		return Between(round(s.lo), round(s.hi))
	}
	if math.IsInf(round(s.magnitude()), 0) {
		return Anything
	}
	s.lo, s.hi = round(s.lo), round(s.hi)
	return s
}

func (s Span) infinite() bool { return s.lo == s.hi && math.IsInf(s.lo, 0) }

func (s Span) bounded() bool { return s.lo == s.hi || !math.IsInf(s.lo, 0) && !math.IsInf(s.hi, 0) }

// level returns the bounds of s, apart from any unbounded part.
func (s Span) level() (lo, hi float64) {
	if s.bounded() {
		return s.lo, s.hi
	}
	return s.shiftLo, s.shiftHi
}

func (s Span) magnitude() float64 {
	lo, hi := s.level()
	return max(-lo, hi)
}

// shifted records a known part of s. Bounds say more than that, and than wildness.
func (s Span) shifted(lo, hi float64) Span {
	if s.bounded() {
		return Span{lo: s.lo, hi: s.hi, odd: s.odd}
	}
	s.shiftLo, s.shiftHi = lo, hi
	return s
}

// factor returns how much larger than an ordinary value s is known to be.
func (s Span) factor() float64 { return max(1, s.gain, s.magnitude()) }

// amplified records the factor by which s is larger than an ordinary value.
func (s Span) amplified(gain float64) Span {
	if s.wild = s.wild || gain > moderate; !s.wild && gain > 1 {
		s.gain = gain
	}
	return s
}

// within gives bounds to s, the [Blend] of some operands.
func (s Span) within(lo, hi float64) Span {
	s.lo, s.hi = lo, hi
	return s.shifted(0, 0)
}
