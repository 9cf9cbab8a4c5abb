package wordpiece

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

type normalizer struct{ clean, splitChinese, stripAccents, lowercase bool }

// normalize returns valid UTF-8.
func (n normalizer) normalize(text string) string {
	var cleaned strings.Builder
	cleaned.Grow(len(text))
	for _, r := range text {
		switch {
		case n.clean && isDropped(r):
		case n.splitChinese && unicode.Is(chinese, r):
			cleaned.WriteString(" " + string(r) + " ")
		default:
			cleaned.WriteRune(r)
		}
	}
	text = cleaned.String()
	if n.stripAccents {
		text = strings.Map(dropAccent, norm.NFD.String(text))
	}
	if n.lowercase {
		// İ is the one letter whose lower case is two characters.
		text = strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307"))
	}
	return text
}

func isDropped(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r'
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) && unicode.Is(unicode8, r)
}

// Version 1 of the tokenizers package takes its accents and control characters from Unicode 8,
// and its punctuation from Unicode 16. These tables and the exceptions below give the same
// classes, whichever Unicode the Go release has.
var (
	unicode8  = rangetable.Assigned("8.0.0")
	unicode15 = rangetable.Assigned("15.0.0")
)

func dropAccent(r rune) rune {
	switch r {
	case 0x1734, 0x1171E:
		return -1
	case 0x1885, 0x1886, 0xA9BD, 0x111C9:
		return r
	}
	if r >= utf8.RuneSelf && unicode.Is(unicode.Mn, r) && unicode.Is(unicode8, r) {
		return -1
	}
	return r
}

func isPunctuation(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	switch r {
	case 0x1B4E, 0x1B4F, 0x1B7F, 0x10D6E, 0x113D4, 0x113D5, 0x113D7, 0x113D8, 0x11BE1, 0x16D6D, 0x16D6E, 0x16D6F, 0x1E5FF:
		return true
	}
	return unicode.IsPunct(r) && unicode.Is(unicode15, r)
}

// chinese holds the ideographs that BERT treats as words by themselves.
var chinese = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x3400, Hi: 0x4DBF, Stride: 1},
		{Lo: 0x4E00, Hi: 0x9FFF, Stride: 1},
		{Lo: 0xF900, Hi: 0xFAFF, Stride: 1},
	},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1},
		{Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1},
		{Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}
