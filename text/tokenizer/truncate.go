package tokenizer

import (
	"unicode"
	"unicode/utf8"
)

const (
	windowPerToken = 6  // bytes; enough at the first try for most prose
	growth         = 4  // of each further try
	minContext     = 32 // characters; more than any pattern or normalizer looks at
)

// window returns about size bytes of whole characters at the start of text, or at its end if left is set.
func window(text string, size int, left bool) (start, end int) {
	if size >= len(text) {
		return 0, len(text)
	}
	if !left {
		for size < len(text) && !utf8.RuneStart(text[size]) {
			size++
		}
		return 0, size
	}
	// A control character at the start would shift the offsets of the Precompiled normalizer.
	for start = len(text) - size; start > 0; start-- {
		r, _ := utf8.DecodeRuneInString(text[start:])
		if r != utf8.RuneError && unicode.IsGraphic(r) {
			break
		}
	}
	return start, len(text)
}

// settledWords returns how many of a window's words are sure to be the same in the whole text:
// those with context characters between them and the cut, which is after the last word.
//
// Spaces and marks do not count, as components look across any number of them. Digits in groups
// and added tokens that overlap are matched from the left, so a cut on the left carries through them.
func settledWords(w *worker, context int, left bool) int {
	ignored := space | mark
	if left {
		ignored |= number
	}
	seen := 0
	for i := len(w.pieces) - 1; i > 0; i-- {
		p := w.pieces[i]
		if p.added {
			if left {
				seen = 0
			}
			continue
		}
		for _, r := range string(w.text.bytes[p.start:p.end]) {
			if !ignored.has(r) {
				seen++
			}
		}
		if seen >= context {
			return i
		}
	}
	return 0
}

// share returns how many tokens each of two texts keeps. The longer is cut first. If both
// must be, each gets half, and the longer (or else the second) gets the odd token.
func share(room, a, b int) (int, int) {
	switch {
	case a+b <= room:
		return a, b
	case a > b:
		b = min(b, room/2)
		return room - b, b
	default:
		a = min(a, room/2)
		return a, room - a
	}
}

// truncate keeps n tokens, and returns how many bytes of the text lie beyond them.
func truncate(tokens []token, n, textSize int, left bool) (kept []token, cutBytes int) {
	switch {
	case n == 0:
		return nil, textSize
	case left:
		kept = tokens[len(tokens)-n:]
		return kept, kept[0].Start
	default:
		return tokens[:n], textSize - tokens[n-1].End
	}
}
