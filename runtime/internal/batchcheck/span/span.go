// Package span is interval arithmetic for the question of whether padding reaches
// a real position: is this element zero, is it finite, does a softmax ignore it?
//
// It assumes what no reading of a graph can show: that finite values of unknown
// size do not overflow when they are added and multiplied, and that those which a
// request cannot scale up stay below a hundred million. [Span.Vanishes] also takes
// those to stay far below the -10000 of the weakest masks in use.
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
	safeGap  = 5e8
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
	// reach, unless it is 0, is certain to bound the size of an unbounded value without its shift.
	reach float64
	// form may say more of an odd Span.
	form form
}

type form uint8

const (
	anyForm form = iota
	sunk         // finite, or -∞
	weight       // from 0 to 1, or NaN
)

func anything(f form) Span {
	s := Anything
	s.form = f
	return s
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

// Vanishes reports whether a softmax gives s no weight beside a value of kept, if the model's weights are modest.
func (s Span) Vanishes(kept Span) bool { return s.liesBelow(kept, tameGap) }

// VanishesSurely is [Span.Vanishes] for any weights that a model can work with.
func (s Span) VanishesSurely(kept Span) bool { return s.liesBelow(kept, safeGap) }

func (s Span) liesBelow(kept Span, gapIfTame float64) bool {
	if s.odd || !kept.Finite() {
		return false
	}
	_, top := s.level()
	bottom, _ := kept.level()
	gap := bottom - top - math.Abs(bottom)/256 // Rounding swallows a gap that is small beside both.
	return gap >= wildGap || gap >= gapIfTame && !s.wild && !kept.wild || gap >= exactGap+s.spread()+kept.spread()
}

// finiteOrSunk reports whether s holds neither NaN nor +∞, nor a value that would soon become that.
func (s Span) finiteOrSunk() bool {
	_, top := s.level()
	return s.form == sunk || !s.odd && top <= moderate
}

// WithoutNaN returns the values of s other than NaN.
func (s Span) WithoutNaN() Span {
	if s.form == weight {
		return Unit
	}
	return s
}

// Union returns a Span that holds the values of both.
func Union(a, b Span) Span {
	switch {
	case a == b:
		return a
	case !a.Finite() || !b.Finite():
		return sunkIf(a.finiteOrSunk() && b.finiteOrSunk())
	}
	u := Span{lo: min(a.lo, b.lo), hi: max(a.hi, b.hi), wild: a.wild || b.wild, gain: max(a.gain, b.gain)}
	aLo, aHi := a.level()
	bLo, bHi := b.level()
	return u.reaching(max(a.spread(), b.spread())).shifted(min(aLo, bLo), max(aHi, bHi))
}

// sunkIf returns an odd Span, whose only odd value is -∞ if the condition holds.
func sunkIf(condition bool) Span {
	if condition {
		return anything(sunk)
	}
	return Anything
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

// NormalizedAmong returns the Span of s once it is normalised among so many values, and
// then scaled by the first of the parameters and shifted by the others.
func NormalizedAmong(count float64, s Span, parameters []Span) Span {
	reach := math.Sqrt(count)
	for i, p := range parameters {
		if i == 0 {
			reach *= max(1, p.size())
		} else {
			reach += p.size()
		}
	}
	return Blend(append([]Span{Normalized(s)}, parameters...)...).reaching(reach)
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
		s.lo, s.hi, s.reach = math.Trunc(s.lo), math.Trunc(s.hi), 0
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
	lo, hi := s.level()
	switch {
	case s.odd, s.lo == s.hi:
	case math.IsInf(round(lo), 0) || math.IsInf(round(hi), 0):
		return sunkIf(s.finiteOrSunk())
	}
	if s.bounded() && !s.odd {
		return Between(round(s.lo), round(s.hi))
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

// spread returns a certain bound on how far a value of s lies from its level, which may be infinite.
func (s Span) spread() float64 {
	switch {
	case s.odd || !s.bounded() && s.reach == 0:
		return inf
	case s.bounded():
		return 0
	}
	return s.reach
}

// size returns a certain bound on the size of a value of s, which may be infinite.
func (s Span) size() float64 { return s.magnitude() + s.spread() }

// reaching records a certain bound on the size of s without its shift, if that is finite.
func (s Span) reaching(reach float64) Span {
	if !s.odd && reach < overflowing {
		s.reach = reach
	}
	return s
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
	s.wild = s.wild || gain > moderate
	if !s.wild && gain > 1 {
		s.gain = gain
	}
	return s
}

// within gives bounds to s, the [Blend] of some operands.
func (s Span) within(lo, hi float64) Span {
	s.lo, s.hi = lo, hi
	return s.shifted(0, 0)
}
