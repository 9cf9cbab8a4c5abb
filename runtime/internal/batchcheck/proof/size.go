package proof

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// size is a whole number as a factor times some symbols, none of them negative.
// Equal sizes are equal numbers; unequal ones may be too.
type size struct {
	factor  int64
	symbols string // one rune each, sorted
}

// Only the symbols below firstSymbol differ between a request alone and in company.
const (
	cachedSymbol   = 'A'
	rowsSymbol     = 'B'
	lengthSymbol   = 'L'
	firstSelection = 0x100 // of the numbers of rows in a selection
	maxSelections  = 0xd000
	firstSymbol    = 0x10000 // above the runes that UTF-8 cannot hold
)

var (
	one    = size{factor: 1}
	rows   = size{1, string(rowsSymbol)}
	length = size{1, string(lengthSymbol)}
	// cached is the padded length less the new token, in a decoder's step.
	cached = size{1, string(cachedSymbol)}
	// unknown is any number that does not vary, perhaps negative or fractional. It is
	// an element of a value, never the size of an axis.
	unknown = size{0, "?"}
)

func number[T int | int64](n T) size { return size{factor: int64(n)} }

func (s size) constant() (int64, bool) { return s.factor, s.symbols == "" }

func (s size) has(symbol size) bool { return strings.Contains(s.symbols, symbol.symbols) }

// rowCount returns the factor of s that is the number of rows, or of those in a selection, or else 0.
func (s size) rowCount() size {
	for i, r := range s.symbols {
		if r != lengthSymbol && r >= rowsSymbol && r < firstSymbol {
			return size{1, s.symbols[i : i+utf8.RuneLen(r)]}
		}
	}
	return size{}
}

func (s size) hasRows() bool { return s.rowCount() != size{} }

func (s size) isRowCount() bool { return s.hasRows() && s == s.rowCount() }

// positive reports whether s is at least 1, as the rows and the padded length are.
func (s size) positive() bool {
	return s.factor > 0 && strings.Trim(s.symbols, rows.symbols+length.symbols) == ""
}

func (s size) varies() bool { return s.hasRows() || s.has(length) || s.has(cached) }

// countable reports whether s is known not to be negative.
func (s size) countable() bool { return s != unknown && s.factor >= 0 }

// times returns s × t, or unknown if that is no size. The caller must check that
// this loses nothing that varies.
func (s size) times(t size) size {
	product := s.factor * t.factor
	switch {
	case s == unknown || t == unknown, math.Abs(float64(s.factor)*float64(t.factor)) > 1<<62:
		return unknown
	case product == 0 || s.symbols == "" && t.symbols == "":
		return number(product)
	case product < 0:
		return unknown
	case s.symbols == "" || t.symbols == "":
		return size{product, s.symbols + t.symbols}
	}
	symbols := []rune(s.symbols + t.symbols)
	slices.Sort(symbols)
	return size{product, string(symbols)}
}

// over returns s / t, if t is known to divide s.
func (s size) over(t size) (size, bool) {
	if s == unknown || t.factor <= 0 || s.factor%t.factor != 0 {
		return unknown, false
	}
	left := s.symbols
	for _, symbol := range t.symbols {
		before, after, found := strings.Cut(left, string(symbol))
		if !found {
			return unknown, false
		}
		left = before + after
	}
	return size{s.factor / t.factor, left}, true
}

// varyingPart returns the product of the symbols of s that vary.
func (s size) varyingPart() size {
	end := strings.IndexFunc(s.symbols, func(r rune) bool { return r >= firstSymbol })
	if end < 0 {
		end = len(s.symbols)
	}
	return size{1, s.symbols[:end]}
}

// symbolTable hands out the symbols for sizes that do not vary but are not known.
type symbolTable struct {
	count   rune
	derived map[derivation]size
	// covers lists, for a size, those that leave it as it is in a broadcast.
	covers map[size][]size
}

type derivation struct {
	op   string
	a, b size
}

func (t *symbolTable) fresh() size {
	t.count++
	return size{1, string(firstSymbol + t.count)}
}

// derive returns the same symbol for the same operation on the same sizes.
func (t *symbolTable) derive(op string, a, b size) size {
	key := derivation{op, a, b}
	if _, seen := t.derived[key]; !seen {
		if t.derived == nil {
			t.derived = map[derivation]size{}
		}
		t.derived[key] = t.fresh()
	}
	return t.derived[key]
}

// broadcast returns the size that two unknown ones broadcast to.
func (t *symbolTable) broadcast(a, b size) size {
	switch {
	case slices.Contains(t.covers[a], b):
		return a
	case slices.Contains(t.covers[b], a):
		return b
	}
	s := t.derive("broadcast", a, b)
	t.cover(s, slices.Concat([]size{a, b}, t.covers[a][:min(len(t.covers[a]), maxTerms)], t.covers[b][:min(len(t.covers[b]), maxTerms)])...)
	return s
}

// cover notes that s is what it broadcasts to with each of others.
func (t *symbolTable) cover(s size, others ...size) {
	if t.covers == nil {
		t.covers = map[size][]size{}
	}
	for _, other := range others {
		if !slices.Contains(t.covers[s], other) {
			t.covers[s] = append(t.covers[s], other)
		}
	}
}
